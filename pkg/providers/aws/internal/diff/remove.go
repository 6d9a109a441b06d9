package diff

import (
	"slices"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/ownership"
)

// planRemoval plans for a Service that wants no load balancer. It goes by recorded
// ownership, as the Service's annotations may say anything by now.
func planRemoval(s *service) {
	keep := s.owned.LoadBalancers.Find(func(lb *model.LoadBalancer) bool { return s.cluster.Retained(lb.Tags) })
	if keep == nil && retains(s) {
		keep = s.serving
	}
	if doomed := s.owned.LoadBalancers.Where(func(lb *model.LoadBalancer) bool { return lb != keep }); len(doomed) > 0 {
		// While AWS refuses this, listeners and rules stay and go on serving.
		planDeletion(s, doomed, keep == nil)
		s.result.State = identify(s.serving)
		return
	}
	if keep != nil && !s.cluster.Retained(keep.Tags) {
		planRetention(s, keep)
		s.result.State = identify(keep)
	}

	// The Service's own rules and groups no longer count as in use.
	groups := s.securityGroups()
	if !s.settings.LeaveNodeRules {
		groups.RevokeCIDR(nil, s.req.Owner != nlb.Owner{})
	}
	// Target groups go last: after a restart, they are the trace of the interfaces.
	spare := s.owned.TargetGroups.Where(func(group *model.TargetGroup) bool { return keep == nil || group.LoadBalancer != keep.ID })
	var released *op.Operation
	if len(spare) > 0 || s.snap.Memory.Deleted {
		released = s.plan.Add(op.AwaitRelease{}).Once(interfacesReleased{s.owned.Names(s.req.Owner)})
		released.AwaitIsSlow = true
	}
	var last []*op.Operation
	for _, group := range s.owned.SecurityGroups {
		if !s.owned.Carries(group.ID) {
			groups.Delete(group, released)
		}
	}
	for _, deleted := range groups.CloseShared(nil, false) {
		if released != nil {
			deleted.After = append(deleted.After, released)
		}
	}
	if slices.ContainsFunc(spare, func(group *model.TargetGroup) bool { return ownership.FromLBC(group.Tags) }) {
		// They are also all that ties the Service to what the LBC shared.
		last = slices.Clone(s.plan.Operations)
	}
	for _, group := range spare {
		s.plan.Add(op.DeleteTargetGroup{Group: group.Ref()}, append(last, released)...)
	}
}

// retains goes by the tag where the Service no longer says, as when its class has gone.
func retains(s *service) bool {
	silent := s.req.Last != nil && !s.req.Last.Stated(nlb.SettingRetain)
	return s.req.Retain || silent && s.serving != nil && s.serving.Tags.Has(ownership.Retain)
}

func planDeletion(s *service, doomed []*model.LoadBalancer, all bool) {
	if all {
		planInheritance(s)
	}
	var marked []*op.Operation
	for _, group := range s.owned.SecurityGroups {
		// Only its load balancer tells whose a group of cloud-provider-aws is.
		if !group.Tags.Has(ownership.ServiceName) && group.Name != s.cluster.LegacySecurityGroupName(s.req.Owner) {
			mark := op.Tag{Kind: model.KindSecurityGroup, Resource: group.Ref(), Purpose: op.MarkForDelete, Add: s.cluster.OwnerTags(s.req.Owner)}
			marked = append(marked, s.plan.Add(mark))
		}
	}
	for _, group := range s.owned.TargetGroups {
		// Without a UID, only this tells the name in the nodes' rules once the load balancer has gone.
		if lb := s.owned.LoadBalancers.Get(group.LoadBalancer); lb != nil && s.req.Owner.UID == "" && !group.Tags.Has(ownership.MadeFor) {
			mark := op.Tag{Kind: model.KindTargetGroup, Resource: group.Ref(), Purpose: op.MarkForDelete, Add: model.Tags{ownership.MadeFor: lb.Name}}
			marked = append(marked, s.plan.Add(mark))
		}
	}
	for _, lb := range doomed {
		var lifted *op.Operation
		if liftsProtection(s.req.Last) {
			s.snap.Need(model.LoadBalancerAttributes, lb.ID, lb.Attributes != nil)
			lifted = planAttributes(s, lb, model.Attributes{model.DeletionProtection: "false"}, nil)
		}
		s.plan.Add(op.DeleteLoadBalancer{LoadBalancer: lb}, append(slices.Clip(marked), lifted)...).Effect.Deletes = lb.ID
	}
}

// interfacesReleased is that deleted load balancers of some names block no subnet or address.
type interfacesReleased struct{ names []string }

func (r interfacesReleased) Unmet(s *model.Snapshot) (unmet string) {
	for _, name := range r.names {
		for _, eni := range s.FindInterfaces(model.InterfacesByLoadBalancerName, name) {
			// One that is not attached has leaked, and would be waited for in vain.
			if eni.Attached && !slices.ContainsFunc(s.LoadBalancers, func(lb *model.LoadBalancer) bool { return lb.Owns(eni) }) {
				unmet = "AWS to release the load balancer's network interfaces"
			}
		}
	}
	return unmet
}

// planRetention cuts a load balancer loose from the cluster. Its own tags change
// last, so that they vouch for the rest.
func planRetention(s *service, lb *model.LoadBalancer) {
	marks := s.cluster.RetainedTags(s.req.Owner)
	mark := func(kind model.Kind, resource model.Meta, after ...*op.Operation) {
		if !s.cluster.Retained(resource.Tags) {
			s.plan.Add(op.Tag{Kind: kind, Resource: resource.Ref(), Purpose: op.Retain, Add: marks}, after...)
		}
	}
	for _, group := range s.owned.TargetGroups {
		if group.LoadBalancer != lb.ID {
			continue
		}
		// Another Service may be given the same node port.
		s.snap.Need(model.TargetHealth, group.ID, !group.HealthAsOf.IsZero())
		var emptied *op.Operation
		if registered := slices.DeleteFunc(group.Targets.Refs(), func(t nlb.TargetRef) bool {
			return !group.Targets.Has(t) || group.Tags.Has(ownership.SharedTargets) && !s.req.Registered.Has(t)
		}); len(registered) > 0 {
			emptied = s.plan.Add(op.Deregister{GroupRef: op.GroupRef{Group: group.Ref(), Port: group.Name}, Targets: registered})
		}
		mark(model.KindTargetGroup, group.Meta, emptied)
	}
	for _, group := range s.owned.SecurityGroups {
		if slices.Contains(lb.SecurityGroups, group.ID) {
			mark(model.KindSecurityGroup, group.Meta)
		}
	}
	if shared := s.cluster.SharedGroup(s.snap.Region); shared != nil && len(lb.SecurityGroups) > 1 && slices.Contains(lb.SecurityGroups, shared.ID) {
		detach := op.SetSecurityGroups{LoadBalancer: lb.Ref(), FilterPrivateLink: lb.FilterPrivateLink}
		for _, id := range lb.SecurityGroups {
			if id != shared.ID {
				detach.Groups = append(detach.Groups, model.Ref{ID: id})
			}
		}
		s.plan.Add(detach)
	}
	s.snap.Need(model.Listeners, lb.ID, lb.Listeners != nil)
	s.plan.Add(op.TagListeners{LoadBalancer: lb.Ref(), Tags: marks})
	marks = marks.With(model.Tags{ownership.ListenerTags: retainedListeners})
	mark(model.KindLoadBalancer, lb.Meta, s.plan.Operations...)
}
