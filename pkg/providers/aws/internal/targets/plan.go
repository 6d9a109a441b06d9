package targets

import (
	"slices"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
)

// Registration is what one group of a load balancer should hold.
type Registration struct {
	Port   nlb.Port
	Group  *model.TargetGroup
	Wanted []Target
	// Outgoing is set for a group that another is going to replace.
	Outgoing bool
	// After creates the group, if it is new.
	After *op.Operation

	// Registered is set by Plan, if targets are added.
	Registered *op.Operation

	add    []Target
	remove []nlb.TargetRef
}

// Live keeps the groups that a load balancer has now up to date, whatever else
// the Service has come to ask for. A port that the Service lacks loses its targets.
func (c *Candidates) Live(plan *op.Plan, lb *model.LoadBalancer, groups model.Table[*model.TargetGroup]) []*Registration {
	var all []*Registration
	for _, listener := range lb.SortedListeners() {
		group := groups.Get(listener.Group)
		if group == nil || slices.ContainsFunc(all, func(r *Registration) bool { return r.Group == group }) {
			continue
		}
		r := &Registration{Port: nlb.Port{Number: listener.Port, Protocol: listener.Protocol}, Group: group}
		if i := slices.IndexFunc(c.req.Spec.Ports, func(port nlb.Port) bool {
			return port.Number == listener.Port && port.Protocol.Overlaps(listener.Protocol)
		}); i >= 0 {
			r.Wanted = c.Wanted(plan, c.req.Spec.Ports[i], group)
		}
		all = append(all, r)
	}
	return all
}

// Plan registers and deregisters the targets of one load balancer, within its
// quotas. published is set if the core is told of the same one in its state.
func (c *Candidates) Plan(plan *op.Plan, quotas model.Quotas, lb *model.LoadBalancer, crossZone, published bool, registrations []*Registration) {
	room := c.room(quotas, lb, crossZone, registrations)
	for _, r := range registrations {
		c.cap(plan, lb, room, r)
		r.diff()
		if IsShared(c.req, r.Group) {
			r.remove = slices.DeleteFunc(r.remove, func(target nlb.TargetRef) bool { return !c.Owns(r.Group, target) })
		}
	}
	if c.fit(lb, room, registrations) {
		plan.Waits = append(plan.Waits, &nlb.Wait{For: "draining targets to make room under the quota", Health: true})
	}
	for _, r := range registrations {
		ref, effect := op.GroupRef{Group: r.Group.Ref(), Port: r.Port.String()}, nlb.Effect{}
		// A group that a port is moving to has a spare listener, and none of the port's traffic yet.
		if published && lb.Uses(r.Group) && lb.Listeners[r.Port.Number].Group == r.Group.ID {
			effect.Port = r.Port.Number
		}
		if len(r.add) > 0 {
			action := op.Register{GroupRef: ref, OutsideVPC: map[string]bool{}}
			for _, t := range r.add {
				if action.Targets = append(action.Targets, t.TargetRef); t.OutsideVPC {
					action.OutsideVPC[t.ID] = true
				}
			}
			r.Registered = plan.Add(action, r.After)
			r.Registered.Effect = nlb.Effect{Port: effect.Port, Register: action.Targets}
		}
		if effect.Deregister = r.remove; len(r.remove) > 0 {
			plan.Add(op.Deregister{GroupRef: ref, Targets: r.remove}).Effect = effect
		}
	}
}

func (r *Registration) diff() {
	wanted := make(map[nlb.TargetRef]bool, len(r.Wanted))
	for _, t := range r.Wanted {
		if !wanted[t.TargetRef] && !r.Group.Targets.Has(t.TargetRef) {
			r.add = append(r.add, t)
		}
		wanted[t.TargetRef] = true
	}
	for _, target := range r.Group.Targets {
		if !wanted[target.TargetRef] && target.Health != nlb.Draining {
			r.remove = append(r.remove, target.TargetRef)
		}
	}
}
