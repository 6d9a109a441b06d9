package diff

import (
	"fmt"
	"slices"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/ownership"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/secgroups"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/targets"
)

// namesGroups reports whether a Service asks for places in others' target groups, and no load balancer.
func namesGroups(spec *nlb.Spec) bool {
	return spec != nil && slices.ContainsFunc(spec.Ports, func(port nlb.Port) bool { return port.TargetGroup != "" })
}

// usesOthersGroups also holds while what the Service says of them is refused.
func usesOthersGroups(s *service) bool {
	if s.req.Spec == nil || s.req.TargetsOnly {
		return len(s.req.Registered.Groups) > 0
	}
	return namesGroups(s.req.Spec) || len(s.req.Registered.Groups) > 0 && (s.req.Problems.Blocks(false) || s.req.Spec.SharesTargets && sharedByAnother(s) != nil)
}

// sharedByAnother returns the published load balancer if it is another Service's, which lets others use its groups.
func sharedByAnother(s *service) *model.LoadBalancer {
	if lb := s.snap.LoadBalancers.Find(s.publishes); lb != nil && lb.Tags.Has(ownership.SharedTargets) && !s.cluster.OwnsLoadBalancer(s.req.Owner, lb) {
		return lb
	}
	return nil
}

// stayBehind has a Service go on using the groups of a load balancer that it no longer, or not yet, owns.
func stayBehind(s *service, lb *model.LoadBalancer) {
	s.snap.Need(model.Listeners, lb.ID, lb.Listeners != nil && s.req.Freshness != nlb.FreshAll)
	s.changeSpec(func(spec *nlb.Spec) {
		spec.Ports, spec.Firewall.SourceRanges, spec.Firewall.PrefixLists = slices.Clone(spec.Ports), nil, nil
		for i, port := range spec.Ports {
			spec.Ports[i].TargetGroup, spec.Ports[i].TLS = lb.Listeners[port.Number].Group, nil
		}
	})
	s.plan.Problems.Add(nlb.Note, nlb.ReasonNotOwned, nlb.Origin{}, "load balancer "+lb.Name+" belongs to Service "+lb.Tags[ownership.ServiceName]+
		" of cluster "+ownership.OwningCluster(lb.Tags)+", so this Service only keeps its targets there", "delete this Service to take them out")
}

// readGroup returns nil if there is no such group.
func readGroup(s *service, nameOrARN string) *model.TargetGroup {
	snap := s.snap
	group := snap.TargetGroups.Find(func(group *model.TargetGroup) bool { return group.Name == nameOrARN || group.ID == nameOrARN })
	if group == nil {
		snap.Need(model.TargetGroupByName, nameOrARN, false)
		return nil
	}
	snap.Need(model.TargetGroupByName, nameOrARN, !group.Stale && s.req.Freshness != nlb.FreshAll && (group.Tags != nil || s.req.TargetsOnly))
	snap.Need(model.TargetHealth, group.ID, !group.HealthAsOf.IsZero() && s.req.Freshness == nlb.Cached)
	if group.LoadBalancer != "" {
		snap.Need(model.LoadBalancerSummary, group.LoadBalancer, snap.LoadBalancers.Get(group.LoadBalancer) != nil)
	}
	return group
}

// planInOthersGroups keeps the Service's targets in the groups that it names, and touches nothing else of them.
func planInOthersGroups(s *service) {
	if lb := sharedByAnother(s); lb != nil && s.req.Spec.SharesTargets && !namesGroups(s.req.Spec) {
		stayBehind(s, lb)
	}
	spec := s.req.Spec
	var groups model.Table[*model.TargetGroup]
	var registrations []*targets.Registration
	for _, port := range spec.Ports {
		if port.TargetGroup == "" || s.req.Problems.Concern(spec.Origins[nlb.SettingTargetGroups]) {
			continue
		}
		if group := readGroup(s, port.TargetGroup); checkOthersGroup(s, port, group) {
			groups, registrations = groups.With(group), append(registrations, &targets.Registration{Port: port, Group: group})
		}
	}
	if spec.Firewall.Restricts() || slices.ContainsFunc(spec.Ports, func(port nlb.Port) bool { return port.TLS != nil }) {
		s.plan.Refuse(nlb.ReasonConflict, spec.Origins[nlb.SettingTargetGroups], "source ranges and TLS are up to the owner of the load balancer", "remove them from the Service")
	}
	blocked := s.req.TargetsOnly || s.req.Problems.Blocks(len(s.req.Registered.Groups) > 0) || s.plan.Problems.Blocks(true)
	for _, id := range s.req.Registered.Groups {
		if group := readGroup(s, id); group != nil && blocked {
			groups = groups.With(group)
		}
	}
	if s.candidates = targets.Find(s.snap, s.settings, s.cluster, s.req, groups); s.snap.Incomplete() {
		return
	}
	if blocked {
		registrations = keptInOthersGroups(s, groups, registrations)
	}
	for _, r := range registrations {
		if r.Wanted == nil && r.Port.TargetGroup != "" {
			r.Wanted = s.candidates.Wanted(s.plan, r.Port, r.Group)
		}
		lb := &model.LoadBalancer{Listeners: map[int32]model.Listener{r.Port.Number: {Group: r.Group.ID}}}
		if user := s.snap.LoadBalancers.Get(r.Group.LoadBalancer); user != nil {
			if lb.Layout = user.Layout; r.Group.Tags.Has(ownership.SharedTargets) {
				groups := s.securityGroups()
				groups.Join(user, groups.NodeGroups(s.candidates.Each), []secgroups.Port{{Group: r.Group.Shape, TargetPorts: targets.Ports(r.Wanted), Check: r.Group.Check}})
			}
		}
		s.shared = s.shared.With(r.Group)
		s.candidates.Plan(s.plan, s.settings.Quotas, lb, false, true, []*targets.Registration{r})
		describeOthersGroup(s, r)
	}
}

// keptInOthersGroups is for a refused Service. It enters no further group, and where it is
// not known which port a group is for, it only takes out what no port wants.
func keptInOthersGroups(s *service, groups []*model.TargetGroup, named []*targets.Registration) (kept []*targets.Registration) {
	for _, group := range groups {
		if !slices.Contains(s.req.Registered.Groups, group.ID) {
			continue
		}
		r := &targets.Registration{Group: group}
		if i := slices.IndexFunc(named, func(r *targets.Registration) bool { return r.Group == group }); i >= 0 {
			kept = append(kept, named[i])
			continue
		}
		for _, port := range s.req.Spec.Ports {
			for _, target := range s.candidates.Wanted(&op.Plan{}, port, group) {
				if group.Targets.Has(target.TargetRef) {
					r.Port.Number, r.Port.Protocol, r.Wanted = port.Number, port.Protocol, append(r.Wanted, target)
				}
			}
		}
		kept = append(kept, r)
	}
	return kept
}

func checkOthersGroup(s *service, port nlb.Port, group *model.TargetGroup) bool {
	refuse := func(reason nlb.Reason, cause, remedy string) bool {
		s.plan.Refuse(reason, s.req.Spec.Origins[nlb.SettingTargetGroups], "target group "+port.TargetGroup+" "+cause, remedy)
		return false
	}
	switch {
	case group == nil:
		return refuse(nlb.ReasonNotFound, "is not in "+s.settings.VPC, "correct it")
	case group.Tags.Has(ownership.ServiceName) && !group.Tags.Has(ownership.SharedTargets) && !ownership.Adoptable(group.Tags):
		return refuse(nlb.ReasonNotOwned, "belongs to Service "+group.Tags[ownership.ServiceName]+", whose controller would take these targets out",
			"annotate that Service with "+nlb.SharedTargetsKey+"=true")
	case group.Pods && s.req.Spec.Targets != nlb.Pods:
		return refuse(nlb.ReasonConflict, "takes IP addresses", "annotate the Service with "+nlb.TargetsKey+"=pods")
	case !group.Pods && s.req.Spec.Targets == nlb.Pods:
		return refuse(nlb.ReasonConflict, "takes instances", "have the Service target nodes")
	case group.Protocol.CarriesUDP() != port.Protocol.CarriesUDP():
		return refuse(nlb.ReasonConflict, fmt.Sprintf("is for %s, and the port is %s", group.Protocol, port), "name another group")
	}
	return true
}

func describeOthersGroup(s *service, r *targets.Registration) {
	state, lb := &s.result.State, s.snap.LoadBalancers.Get(r.Group.LoadBalancer)
	if lb == nil {
		s.plan.Problems.Add(nlb.Warning, nlb.ReasonNotFound, s.req.Spec.Origins[nlb.SettingTargetGroups],
			"no load balancer sends traffic to target group "+r.Group.Name, "have its owner add a listener")
		lb = &model.LoadBalancer{Meta: model.Meta{ID: r.Group.ID}}
	}
	if state.Hostname == "" {
		listeners, asOf := state.Listeners, state.HealthAsOf
		*state = identify(lb)
		state.Phase, state.Publishable, state.Listeners, state.HealthAsOf = nlb.Active, lb.Hostname != "", listeners, asOf
	}
	if state.HealthAsOf.IsZero() || r.Group.HealthAsOf.Before(state.HealthAsOf) {
		state.HealthAsOf = r.Group.HealthAsOf
	}
	listener := nlb.ListenerState{Port: r.Port.Number, Protocol: r.Port.Protocol}
	describeTargets(s, r.Group, &listener)
	checkFirewalls(s, lb, 0, r.Group, &listener)
	state.Listeners = append(state.Listeners, listener)
}

// planRegistered takes the Service's targets out of the groups of others that it has left, and
// says which targets are its own wherever others have some too.
func planRegistered(s *service) {
	was := s.req.Registered
	if len(was.Groups)+len(s.shared) == 0 && (s.req.Spec == nil || !s.req.Spec.SharesTargets) {
		return
	}
	now := &nlb.Registered{}
	note := func(group string, target nlb.TargetRef) {
		now.Groups, now.IDs, now.Ports = append(now.Groups, group), append(now.IDs, target.ID), append(now.Ports, target.Port)
	}
	for _, group := range s.owned.TargetGroups {
		if s.req.Spec != nil && targets.IsShared(s.req, group) {
			s.shared = s.shared.With(group)
		}
	}
	for _, group := range s.shared {
		now.Groups = append(now.Groups, group.ID)
		for _, target := range group.Targets.Refs() {
			if s.candidates.Owns(group, target) {
				note(group.ID, target)
			}
		}
	}
	for _, operation := range s.plan.Operations {
		if register, registers := operation.Action.(op.Register); registers && (len(s.shared) > 0 || s.req.Spec.SharesTargets) {
			for _, target := range register.Targets {
				note(register.Group.ID, target)
			}
		}
	}
	for _, id := range was.Groups {
		if s.shared.Get(id) != nil || s.owned.TargetGroups.Get(id) != nil {
			continue
		}
		if group := readGroup(s, id); group != nil {
			for _, target := range leaveGroup(s, group) {
				note(id, target)
			}
		}
	}
	now.Groups = slices.DeleteFunc(now.Groups, func(id string) bool { return id == "" })
	slices.Sort(now.Groups)
	slices.Sort(now.IDs)
	slices.Sort(now.Ports)
	s.result.Registered = &nlb.Registered{Groups: slices.Compact(now.Groups), IDs: slices.Compact(now.IDs), Ports: slices.Compact(now.Ports)}
}

// leaveGroup returns the Service's targets that the group still holds. The nodes' rules go once those have drained.
func leaveGroup(s *service, group *model.TargetGroup) []nlb.TargetRef {
	ours := slices.DeleteFunc(group.Targets.Refs(), func(t nlb.TargetRef) bool { return !s.req.Registered.Has(t) })
	lb := s.snap.LoadBalancers.Get(group.LoadBalancer)
	joined := lb != nil && group.Tags.Has(ownership.SharedTargets) && !slices.ContainsFunc(s.shared, func(other *model.TargetGroup) bool { return other.LoadBalancer == lb.ID })
	switch registered := slices.DeleteFunc(slices.Clone(ours), func(t nlb.TargetRef) bool { return !group.Targets.Has(t) }); {
	case len(registered) > 0:
		leaving := s.plan.Add(op.Deregister{GroupRef: op.GroupRef{Group: group.Ref(), Port: group.Name}, Targets: registered})
		leaving.Effect = nlb.Effect{Closes: true, Interrupts: "takes the Service's targets out of " + group.Name}
	case !joined:
		return nil
	case len(ours) > 0 && !s.req.Preview:
		s.plan.Waits = append(s.plan.Waits, &nlb.Wait{For: "the targets to drain", After: 15 * time.Second, Health: true})
	default:
		s.securityGroups().Leave(lb)
	}
	return ours
}

// recheckOwner reads a shared load balancer again, as another cluster may have adopted it: before
// anything but targets is written, and when the Service asks to adopt it back.
func recheckOwner(s *service) {
	writes := slices.ContainsFunc(s.plan.Operations, func(operation *op.Operation) bool {
		return len(operation.Effect.Register)+len(operation.Effect.Deregister) == 0
	})
	adopts := s.req.Spec != nil && s.req.Spec.Adopt != "" && !s.req.TargetsOnly
	for _, lb := range s.owned.LoadBalancers {
		switch {
		case !writes && !adopts || !lb.Tags.Has(ownership.SharedTargets) || op.IsSupposed(lb.ID):
		case !model.Recent(lb.WrittenAt, s.snap.Now):
			s.snap.Need(model.LoadBalancerAgain, lb.ID, false)
		case adopts:
			s.plan.Revisit = model.ConsistencyLag
		}
	}
}
