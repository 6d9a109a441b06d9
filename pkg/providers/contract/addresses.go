package contract

import "github.com/mooring-nlb/mooring/pkg/nlb"

func staticAddresses(r *trial) {
	first := r.create(r.newPinnedService("first", 0))
	r.create(r.newPinnedService("second", 1))
	r.edit(first, "restarting", r.restart)
	r.doing = "deleting the first Service"
	r.remove(first)
	r.create(r.newPinnedService("successor", 0))
}

func busyAddress(r *trial) {
	holder := r.create(r.newPinnedService("holder", 0))
	held := r.balancer(holder)
	ask := func(name string) *service {
		r.doing = "asking for an address that another Service holds"
		s := r.newPinnedService(name, 0)
		r.expectReport(r.attempt(s, persistence))
		r.expectEqual(len(r.before.Balancers)+1, len(r.view().Balancers), "the number of balancers is wrong")
		r.expectEqual(held, r.balancer(holder), "the holder's balancer changed")
		return s
	}
	r.remove(ask("rival"))
	r.expectEqual(held, r.balancer(holder), "deleting the rival changed the holder's balancer")

	r.restart()
	heir := ask("heir")
	r.doing = "releasing the address"
	r.remove(holder)
	r.settle(heir)
}

func addressChangeNeedsConsent(r *trial) {
	s := r.create(r.newPinnedService("web", 0))
	held := func(what string) string {
		r.doing = what
		before := r.balancer(s)
		result := r.attempt(s, patience)
		r.expectEqual(before.Addresses, r.balancer(s).Addresses, "the addresses changed without consent")
		if result.PendingChange == "" {
			r.failf("no change awaits approval: %s", describe(result))
		}
		r.expectTraffic(s, r.balancer(s).Listeners[0], s.Spec.Ports[0].NodePort)
		return result.PendingChange
	}
	s.pin(r.cloud.Pins[1])
	change := held("asking for other addresses")

	s.nodes = s.nodes[:len(s.nodes)-1]
	s.Annotations[nlb.ApproveKey] = "c012345678"
	r.restart()
	r.expectEqual(change, held("restarting with a node fewer and the wrong approval"), "the change's ID is not stable")

	r.doing = "approving the change"
	s.Annotations[nlb.ApproveKey] = change
	r.settle(s)

	s.pin(r.cloud.Pins[0])
	held("asking for the first addresses under the old approval")
}
