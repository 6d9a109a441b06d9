package diff

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/ownership"
)

func (s *service) refuseAdoption(reason nlb.Reason, cause, remedy string) {
	s.plan.Refuse(reason, s.req.Spec.Origins[nlb.SettingAdopt], cause, remedy)
}

func answersTo(lb *model.LoadBalancer, nameOrARN string) bool {
	return lb.Name == nameOrARN || lb.ID == nameOrARN
}

// findAdoptable returns the load balancer that the Service names, if it may have it.
func findAdoptable(s *service) model.Table[*model.LoadBalancer] {
	wanted := s.req.Spec.Adopt
	if s.req.Problems.Concern(s.req.Spec.Origins[nlb.SettingAdopt]) {
		return nil
	}
	name := wanted
	if parts := strings.Split(wanted, "/"); len(parts) == 4 {
		name = parts[2]
	}
	s.snap.Need(model.LoadBalancerByName, name, false)
	lb := s.snap.LoadBalancers.Find(func(lb *model.LoadBalancer) bool { return answersTo(lb, wanted) })
	if lb == nil || !lb.Network || lb.VPC != s.settings.VPC {
		s.refuseAdoption(nlb.ReasonNotFound, "there is no such Network Load Balancer in "+s.settings.VPC,
			"give its name or ARN, or remove the annotation to get a new one")
		return nil
	}
	leftBy, left := leftBy(s, lb)
	slash := strings.LastIndex(leftBy, "/")
	switch {
	case !left && lb.Tags.Has(ownership.ServiceName):
		s.refuseAdoption(nlb.ReasonNotOwned, "the load balancer belongs to Service "+lb.Tags[ownership.ServiceName]+" and has not been retained",
			"delete that Service with "+nlb.RetainKey+"=true first")
	case !left:
		s.refuseAdoption(nlb.ReasonNotOwned, "the load balancer was not retained by a Service", "only a retained load balancer can be adopted")
	case !s.req.MayTake(s.cluster.ID, leftBy[:max(slash, 0)], leftBy[slash+1:]):
		s.refuseAdoption(nlb.ReasonNotAllowed, "the load balancer was left behind by "+leftBy,
			fmt.Sprintf("the operator can allow this in --mooring-config, or set the load balancer's tag %s to %s/%s",
				ownership.AdoptableBy, s.cluster.ID, s.req.Owner.Namespace))
	default:
		s.adopting = true
		return model.Table[*model.LoadBalancer]{lb}
	}
	return nil
}

// leftBy returns the "cluster/namespace" that may pass a load balancer on. A
// Service that went with its cluster could not retain it, but had said it would.
func leftBy(s *service, lb *model.LoadBalancer) (string, bool) {
	if ownership.Adoptable(lb.Tags) {
		return lb.Tags[ownership.AdoptableBy], true
	}
	owner, ours := s.cluster.OwnerOf(lb.Tags)
	// A restore from a backup gives a Service a new UID.
	restored := ours && owner.String() == s.req.Owner.String()
	gone := !ours || s.req.IsLive != nil && !s.req.IsLive(owner)
	if !gone || !lb.Tags.Has(ownership.Retain) && !restored {
		return "", false
	}
	if granted := lb.Tags[ownership.AdoptableBy]; granted != "" {
		return granted, true
	}
	return ownership.OwningCluster(lb.Tags) + "/" + owner.Namespace, true
}

// inheritOnAdoption lets an adopter leave out what it wants to stay as it is.
func inheritOnAdoption(s *service) {
	spec := s.req.Spec
	if spec.Adopt == "" {
		return
	}
	if !slices.ContainsFunc(s.owned.LoadBalancers, func(lb *model.LoadBalancer) bool { return answersTo(lb, spec.Adopt) }) {
		s.refuseAdoption(nlb.ReasonConflict, "the Service already has load balancer "+s.serving.Name, "remove the annotation, or adopt from a new Service")
	}
	s.keepAddresses = s.keepAddresses || len(spec.Addresses)+len(spec.AddressTags) == 0
	if spec.Scheme == "" {
		s.changeSpec(func(spec *nlb.Spec) { spec.Scheme = s.serving.Scheme })
	}
}

// planAdoption touches nothing of an adopted load balancer until its tags say whose it is.
func planAdoption(s *service, d decision) {
	if s.adopting && d.keep != nil {
		lb := d.keep
		claim := s.cluster.PlanTags(s.plan, model.KindLoadBalancer, lb.Meta, desire(s, lb, d.layout.Layout).tags).Once(unclaimed{lb}, lb.ID)
		if cluster := ownership.OwningCluster(lb.Tags); cluster != "" && cluster != s.cluster.ID && servesOthers(s) {
			claim.NeedsApproval(nlb.Disruptive, nlb.Change{Name: "adopt-from", Value: cluster})
		}
		s.plan.First = claim
	}
	planInheritance(s)
}

// servesOthers reports whether the load balancer has healthy targets outside this cluster.
func servesOthers(s *service) bool {
	for _, group := range s.owned.TargetGroups {
		for _, target := range group.Targets {
			if at := s.candidates.Locate(target.ID); target.Health == nlb.Healthy && at.Node+at.Pod == "" {
				return true
			}
		}
	}
	return false
}

// unclaimed is that no other Service has adopted a load balancer since it was read.
type unclaimed struct{ lb *model.LoadBalancer }

func (u unclaimed) Unmet(s *model.Snapshot) string {
	if lb := s.LoadBalancers.Get(u.lb.ID); lb == nil || !maps.Equal(lb.Tags, u.lb.Tags) {
		return "another look at load balancer " + u.lb.Name
	}
	return ""
}

// planInheritance names the Service on the parts of an adopted load balancer. Until
// then only their attachment says whose they are, so every later operation follows it.
func planInheritance(s *service) {
	inherit := func(kind model.Kind, part model.Meta) {
		ours := s.cluster.OwnerTags(s.req.Owner)
		if !part.Tags.Has(ownership.ServiceUID) {
			// The UID comes with the record of the settings that it keeps.
			ours = ours.Without(ownership.ServiceUID)
		}
		if owner, owned := s.cluster.OwnerOf(part.Tags); part.Tags.Has(ownership.ServiceName) &&
			(!owned || !s.cluster.Owns(part.Tags) || owner.String() != s.req.Owner.String() || owner.UID != "" && owner.UID != s.req.Owner.UID) {
			s.plan.First = s.plan.Add(op.Tag{Kind: kind, Resource: part.Ref(), Purpose: op.Adopt, Add: ours})
		}
	}
	for _, group := range s.owned.TargetGroups {
		inherit(model.KindTargetGroup, group.Meta)
	}
	for _, group := range s.owned.SecurityGroups {
		inherit(model.KindSecurityGroup, group.Meta)
	}
}
