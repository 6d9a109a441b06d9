package diff

import (
	"fmt"
	"slices"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/targets"
)

// AWS checks a group's targets only once a listener uses it. So before a port moves to
// another group, that gets a listener of its own, on a spare port that nobody is admitted to.
const highestPort = 65535

// spareListener returns the listener that has a port's next group checked, if there is one.
func spareListener(spec *nlb.Spec, lb *model.LoadBalancer, p *port) (model.Listener, bool) {
	for _, listener := range lb.SortedListeners() {
		if p.moves() && listener.Group == p.group.ID && listener.Group != "" && !hasPort(spec, listener.Port) {
			return listener, true
		}
	}
	return model.Listener{}, false
}

func hasPort(spec *nlb.Spec, number int32) bool {
	return slices.ContainsFunc(spec.Ports, func(port nlb.Port) bool { return port.Number == number })
}

func count(group *model.TargetGroup, health nlb.Health) (n int) {
	for _, target := range group.Targets {
		if target.Health == health {
			n++
		}
	}
	return n
}

// awaitNextGroup reports whether a port has to stay with its group until the next one serves.
func awaitNextGroup(s *service, lb *model.LoadBalancer, p *port, after []*op.Operation) bool {
	if !p.moves() || p.current == nil || count(p.current, nlb.Healthy)+count(p.current, nlb.Registering) == 0 {
		return false
	}
	if _, exists := spareListener(s.req.Spec, lb, p); !exists {
		if len(lb.Listeners)+len(s.sparePorts) >= model.MaxListeners {
			return false
		}
		spare := p.listener
		for spare.Port = highestPort; hasPort(s.req.Spec, spare.Port) || lb.Listeners[spare.Port].ID != "" || slices.Contains(s.sparePorts, spare.Port); {
			spare.Port--
		}
		s.sparePorts = append(s.sparePorts, spare.Port)
		s.plan.Add(op.PutListener{
			ListenerRef: listenerRef(lb, spare.Port, spare.Protocol), Listener: spare, Group: p.group.Ref(), For: p.spec.String(),
			Tags: listenerTags(s), Origin: s.req.Spec.Origins[nlb.SettingTLS],
		}, after...).NeedsApproval(nlb.Disruptive, moveChanges(p)...)
		return true
	}
	if s.req.Preview || count(p.group, nlb.Healthy) > 0 && count(p.group, nlb.Registering) == 0 {
		return false
	}
	if count(p.group, nlb.Registering) == 0 {
		s.plan.Problems.Add(nlb.Warning, nlb.ReasonTargetsKept, nlb.Origin{},
			fmt.Sprintf("port %s stays with its old targets, as none of target group %s is healthy", p.spec, p.group.Name), "see why in that group's health, or undo the edit")
	}
	s.plan.Waits = append(s.plan.Waits, &nlb.Wait{For: "the new targets to turn healthy", After: 10 * time.Second, Health: true})
	return true
}

// drainPreviousGroup reports whether a group that a port has moved away from has to stay.
// Open connections go on using it, so its targets drain as any others would.
func drainPreviousGroup(s *service, want *desired, group *model.TargetGroup) bool {
	isAlike := func(p *port) bool { return p.group.Shape == group.Shape }
	couldServe := func(p *port) bool { return p.group.Protocol.Overlaps(group.Protocol) }
	if len(group.Targets) == 0 || slices.ContainsFunc(want.ports, isAlike) || !slices.ContainsFunc(want.ports, couldServe) ||
		// Others would register their targets again.
		targets.IsShared(s.req, group) {
		return false
	}
	if registered := slices.DeleteFunc(group.Targets.Refs(), func(t nlb.TargetRef) bool { return !group.Targets.Has(t) }); len(registered) > 0 {
		s.plan.Add(op.Deregister{GroupRef: op.GroupRef{Group: group.Ref(), Port: group.Name}, Targets: registered})
		return true
	}
	if s.req.Preview {
		return false
	}
	s.plan.Waits = append(s.plan.Waits, &nlb.Wait{For: "the previous targets to drain", After: 15 * time.Second, Health: true})
	return true
}

// moveChanges are all that moving a port's listener changes.
func moveChanges(p *port) []nlb.Change {
	if dropsTLS(p.live, p.spec) {
		return []nlb.Change{moveChange(p), tlsChange(p.spec)}
	}
	return []nlb.Change{moveChange(p)}
}
