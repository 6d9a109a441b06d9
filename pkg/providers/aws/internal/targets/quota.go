package targets

import (
	"fmt"
	"slices"

	"github.com/mooring-nlb/mooring/internal/quota"
	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
)

// room is how many targets one load balancer may have. A node counts once for
// each port, and a draining target counts too.
type room struct {
	total, perZone, perGroup int
	ports                    int
}

func (c *Candidates) room(quotas model.Quotas, lb *model.LoadBalancer, crossZone bool, registrations []*Registration) room {
	q := room{total: quotas.TargetsPerLoadBalancer, perZone: quotas.TargetsPerZone, perGroup: quotas.TargetsPerGroup}
	if crossZone {
		q.total = min(q.total, quotas.TargetsCrossZone)
	}
	// What AWS has accepted proves a raised quota, which must not cost targets.
	total, perZone, wasCrossZone := 0, map[string]int{}, lb.Attributes.On(model.CrossZone)
	for _, r := range registrations {
		if !r.Outgoing {
			q.ports++
		}
		if !lb.Uses(r.Group) {
			continue
		}
		wasCrossZone = wasCrossZone || r.Group.Attributes.On(model.CrossZone)
		before := total
		for _, target := range r.Group.Targets {
			if target.Health != nlb.Draining {
				total++
				perZone[c.Locate(target.ID).Zone]++
			}
		}
		q.perGroup = max(q.perGroup, total-before)
	}
	if wasCrossZone || !crossZone || lb.Attributes == nil {
		q.total = max(q.total, total)
	}
	delete(perZone, "")
	for _, n := range perZone {
		q.perZone = max(q.perZone, n)
	}
	q.ports = max(q.ports, 1)
	return q
}

// cap cuts a group's wanted targets down to its share of the room.
func (c *Candidates) cap(plan *op.Plan, lb *model.LoadBalancer, q room, r *Registration) {
	// Under Local, a pod's new node must not have to wait for another to drain.
	limit := quota.Limit{Total: min(q.total/q.ports, q.perGroup), PerZone: q.perZone / q.ports, Headroom: c.req.Spec.Local && !r.Group.Pods}
	if len(r.Wanted) <= min(limit.Total, limit.PerZone) {
		return
	}
	candidates := make([]quota.Candidate, len(r.Wanted))
	for i, t := range r.Wanted {
		_, enabled := lb.In(t.Zone)
		candidates[i] = quota.Candidate{
			ID: t.ID, Zone: t.Zone, Needed: t.needed, Urgent: t.urgent, Useless: !enabled && !t.OutsideVPC, Registered: r.Group.Targets.Has(t.TargetRef),
		}
	}
	chosen := quota.Share(string(c.req.Owner.UID), candidates, limit)
	if len(chosen) == len(r.Wanted) {
		return
	}
	kept := make([]Target, len(chosen))
	for i, index := range chosen {
		kept[i] = r.Wanted[index]
	}
	r.Wanted = kept
	// No count of nodes is given, as it would change the report with every node.
	plan.Problems.Add(quota.Severity(candidates, chosen), nlb.ReasonTargetsCapped, nlb.Origin{},
		fmt.Sprintf("not all targets are registered: AWS's quota leaves each port %d, and %d in a zone", limit.Total, limit.PerZone),
		"use fewer ports, select nodes, or raise the quota and its setting in the cloud config")
}

// fit drops the additions that have no room yet, taking the ports in turns, and reports whether there were any.
func (c *Candidates) fit(lb *model.LoadBalancer, q room, registrations []*Registration) (dropped bool) {
	longest := 0
	for _, r := range registrations {
		longest = max(longest, len(r.add))
	}
	if longest == 0 {
		return false
	}
	total, perZone, perGroup := 0, map[string]int{}, map[*model.TargetGroup]int{}
	for _, group := range c.snapshot.TargetGroups {
		if lb.Uses(group) || slices.ContainsFunc(registrations, func(r *Registration) bool { return r.Group == group }) {
			for _, target := range group.Targets {
				perZone[c.Locate(target.ID).Zone]++
			}
			total, perGroup[group] = total+len(group.Targets), len(group.Targets)
		}
	}

	queues := make([][]Target, len(registrations))
	for i, r := range registrations {
		slices.SortStableFunc(r.add, func(a, b Target) int { return a.rank() - b.rank() })
		queues[i], r.add = r.add, nil
	}
	for turn := range longest {
		for i, r := range registrations {
			if turn >= len(queues[i]) {
				continue
			}
			t := queues[i][turn]
			if counted := r.Group.Targets.Health(t.TargetRef) != ""; !counted {
				// A target that has left the cluster could be in any zone.
				inZone := perZone[t.Zone] + perZone[""]
				if total >= q.total || t.Zone != "" && inZone >= q.perZone || perGroup[r.Group] >= q.perGroup {
					dropped = true
					continue
				}
				total, perZone[t.Zone], perGroup[r.Group] = total+1, perZone[t.Zone]+1, perGroup[r.Group]+1
			}
			r.add = append(r.add, t)
		}
	}
	return dropped
}

// rank is lowest for the target that should get room first.
func (t Target) rank() int {
	switch {
	case t.urgent:
		return 0
	case t.needed:
		return 1
	}
	return 2
}
