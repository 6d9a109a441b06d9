package balancer

import (
	"fmt"
	"slices"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// targetQuota is how many targets one balancer may have. A node counts once for
// each port, and a draining target counts too.
type targetQuota struct {
	total, perZone, perGroup int
	ports                    int
}

func (p *planner) targetQuota(lb *balancer, crossZone bool, registrations []*registration) targetQuota {
	limits := p.config.Mooring
	q := targetQuota{total: limits.TargetsPerBalancer, perZone: limits.TargetsPerZone, perGroup: limits.TargetsPerGroup}
	if crossZone {
		q.total = min(q.total, limits.TargetsCrossZone)
	}
	// What AWS has accepted proves a raised quota, which must not cost targets.
	total, perZone, wasCrossZone := 0, map[string]int{}, lb.attributes.on(attrCrossZone)
	for _, r := range registrations {
		if !r.outgoing {
			q.ports++
		}
		if !lb.uses(r.group) {
			continue
		}
		wasCrossZone = wasCrossZone || r.group.attributes.on(attrCrossZone)
		before := total
		for key, status := range r.group.targets {
			if status.health != nlb.Draining {
				total++
				perZone[p.fleet.locate(key.id).zone]++
			}
		}
		q.perGroup = max(q.perGroup, total-before)
	}
	if wasCrossZone || !crossZone {
		q.total = max(q.total, total)
	}
	delete(perZone, "")
	for _, n := range perZone {
		q.perZone = max(q.perZone, n)
	}
	q.ports = max(q.ports, 1)
	return q
}

// applyShare cuts a group's wanted targets down to its share of the quota.
func (p *planner) applyShare(lb *balancer, q targetQuota, r *registration) {
	limit := nlb.Limit{Total: min(q.total/q.ports, q.perGroup), PerZone: q.perZone / q.ports}
	if len(r.wanted) <= min(limit.Total, limit.PerZone) {
		return
	}
	candidates := make([]nlb.Candidate, len(r.wanted))
	for i, t := range r.wanted {
		_, enabled := lb.mappingIn(t.zone)
		candidates[i] = nlb.Candidate{
			ID: t.key.id, Zone: t.zone, Needed: t.needed, Useless: !enabled && !t.outsideVPC,
			Registered: r.group.targets.holds(t.key),
		}
	}
	// Under Local, a pod's new node must not have to wait for another to drain.
	limit.Headroom = p.spec.Local && !r.group.pods
	chosen := nlb.Share(string(p.req.Owner.UID), candidates, limit)
	if len(chosen) == len(r.wanted) {
		return
	}

	kept, severity := make([]target, len(chosen)), nlb.Note
	for i, index := range chosen {
		kept[i], candidates[index].Needed = r.wanted[index], false
	}
	if slices.ContainsFunc(candidates, func(c nlb.Candidate) bool { return c.Needed && !c.Useless }) {
		severity = nlb.Fault
	}
	r.wanted = kept
	// No count of nodes is given, as it would change the report with every node.
	p.plan.Problems.Add(severity, nlb.ReasonTargetsCapped, nlb.Origin{},
		fmt.Sprintf("not all targets are registered: AWS's quota leaves each port %d, and %d in a zone", limit.Total, limit.PerZone),
		"use fewer ports, select nodes, or raise the quota and its setting in the cloud config")
}

// ration drops the additions that have no room yet, taking the ports in turns.
func (p *planner) ration(lb *balancer, q targetQuota, registrations []*registration) {
	total, perZone, perGroup := 0, map[string]int{}, map[*targetGroup]int{}
	longest := 0
	for _, r := range registrations {
		longest = max(longest, len(r.add))
	}
	if longest == 0 {
		return
	}
	for _, group := range p.estate.groups {
		if lb.uses(group) || slices.ContainsFunc(registrations, func(r *registration) bool { return r.group == group }) {
			for key := range group.targets {
				total++
				perZone[p.fleet.locate(key.id).zone]++
			}
			perGroup[group] = len(group.targets)
		}
	}

	queues := make([][]target, len(registrations))
	for i, r := range registrations {
		slices.SortStableFunc(r.add, func(a, b target) int { return neededFirst(a) - neededFirst(b) })
		queues[i], r.add = r.add, nil
	}
	for turn := range longest {
		for i, r := range registrations {
			if turn >= len(queues[i]) {
				continue
			}
			t := queues[i][turn]
			if _, counted := r.group.targets[t.key]; !counted {
				// A target that has left the cluster could be in any zone.
				inZone := perZone[t.zone] + perZone[""]
				if total >= q.total || t.zone != "" && inZone >= q.perZone || perGroup[r.group] >= q.perGroup {
					r.starved = true
					continue
				}
				total, perZone[t.zone], perGroup[r.group] = total+1, perZone[t.zone]+1, perGroup[r.group]+1
			}
			r.add = append(r.add, t)
		}
	}
}

func neededFirst(t target) int {
	if t.needed {
		return 0
	}
	return 1
}
