package contract

import (
	"slices"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// owners lists the UIDs of the Services that hold something.
func (r *trial) owners() []string {
	var uids []string
	for _, holding := range r.holdings() {
		if len(holding.Resources) == 0 {
			r.failf("the holding of %s lists no resources", holding.Owner)
		}
		if holding.Owner != (nlb.Owner{}) {
			uids = append(uids, string(holding.Owner.UID))
		}
	}
	slices.Sort(uids)
	return uids
}

func holdings(r *trial) {
	r.doing = "listing an unused cloud"
	r.expectEqual([]nlb.Holding{}, r.holdings(), "foreign resources are claimed")
	kept, lost := r.create(r.newService("kept")), r.create(r.newService("lost"))
	want := r.balancer(kept)

	r.doing = "listing after a restart"
	r.restart()
	r.expectNoWrites(func() {
		r.expectEqual([]string{string(kept.UID), string(lost.UID)}, r.owners(), "the wrong Services hold resources")
	})

	r.doing = "removing the holding of a Service that has vanished"
	lost.deleted, lost.published = true, nlb.State{}
	for _, holding := range r.holdings() {
		if holding.Owner.UID == lost.UID {
			r.expectEqual(lost.owner(), holding.Owner, "the holding does not name its Service")
			r.release(holding)
		}
	}
	r.expectEqual([]string{string(kept.UID)}, r.owners(), "the wrong Services hold resources")
	r.expectEqual(want, r.balancer(kept), "another Service's balancer changed")
}

func recreatedService(r *trial) {
	old := r.create(r.newService("web"))
	r.remove(old)
	r.create(r.newService("web"))
	r.doing = "repeating the deletion of an earlier Service with the same name"
	r.restart()
	r.expectNoWrites(func() { r.attempt(old, persistence) })
}

func otherCluster(r *trial) {
	ours := r.create(r.newService("web"))
	want := r.balancer(ours)

	r.doing = "listing the holdings of another cluster"
	r.cluster = OtherCluster
	r.restart()
	r.expectEqual([]nlb.Holding{}, r.holdings(), "this cluster's resources are claimed")

	// A cluster restored from this one's backup has the very same Service.
	r.doing = "deleting the same Service in another cluster"
	twin := &service{Service: ours.DeepCopy(), nodes: ours.nodes, deleted: true}
	r.expectNoWrites(func() { r.attempt(twin, persistence) })

	r.doing = "syncing the same Service in another cluster"
	twin.deleted, twin.Spec.Ports[0] = false, r.newPort(443)
	r.attempt(twin, persistence)
	r.expectEqual(want, r.balancer(ours), "this cluster's balancer changed")
	twin.deleted = true
	r.attempt(twin, patience)
	for _, holding := range r.holdings() {
		r.release(holding)
	}

	r.cluster = Cluster
	r.restart()
	r.expectNoWrites(func() { r.settle(ours) })
}
