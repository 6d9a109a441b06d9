package balancer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// lookBeyondEstate finds a balancer that the Service does not own yet: one to
// adopt, or one to keep away from.
func (p *planner) lookBeyondEstate(ctx context.Context) error {
	e, wanted := p.estate, p.spec.Adopt
	refuse := func(reason nlb.Reason, cause, remedy string) error {
		p.plan.Problems.Add(nlb.Refusal, reason, p.spec.Origins[nlb.SettingAdopt], cause, remedy)
		return nil
	}
	switch {
	case wanted == "" && len(e.balancers) == 0:
		return p.checkForeign(ctx)
	case wanted == "" || slices.ContainsFunc(e.balancers, func(lb *balancer) bool { return lb.name == wanted || lb.arn == wanted }):
		return nil
	case len(e.balancers) > 0:
		return refuse(nlb.ReasonConflict, "the Service already has load balancer "+e.balancers[0].name,
			"remove the annotation, or adopt from a new Service")
	}

	input := &elb.DescribeLoadBalancersInput{Names: []string{wanted}}
	if strings.HasPrefix(wanted, "arn:") {
		input = &elb.DescribeLoadBalancersInput{LoadBalancerArns: []string{wanted}}
	}
	lb, err := p.reader.findBalancer(ctx, input)
	if err != nil {
		return err
	}
	if lb == nil || !lb.network || lb.vpc != p.cloud.VPC {
		return refuse(nlb.ReasonNotFound, "there is no such Network Load Balancer in "+p.cloud.VPC,
			"give its name or ARN, or remove the annotation to get a new one")
	}
	switch leftBy, retained := p.leftBy(lb); {
	case p.cluster.ownsBalancer(p.req.Owner, lb):
	case !retained && lb.tags.has(tagServiceName):
		return refuse(nlb.ReasonNotOwned, "the load balancer belongs to Service "+lb.tags[tagServiceName]+" and has not been retained",
			"delete that Service with "+nlb.RetainKey+"=true first")
	case !retained:
		return refuse(nlb.ReasonNotOwned, "the load balancer was not retained by a Service", "only a retained balancer can be adopted")
	case !p.mayTake(leftBy):
		return refuse(nlb.ReasonNotAllowed, "the load balancer was left behind by "+leftBy,
			fmt.Sprintf("the operator can allow this in --mooring-config, or set the balancer's tag %s to %s", tagAdoptableBy, p.adoptableBy()))
	}
	// Its tags do not name this Service yet, so the next plan looks again.
	e.balancers = append(e.balancers, lb)
	p.adopting = lb
	return p.firewalls.refresh(ctx, lb.securityGroups...)
}

// leftBy returns the "cluster/namespace" that left a balancer for adoption. A
// Service that went with its cluster could not say so, but had said it would.
func (p *planner) leftBy(lb *balancer) (string, bool) {
	if adoptable(lb.tags) {
		return lb.tags[tagAdoptableBy], true
	}
	owner, ours := p.cluster.ownerOf(lb.tags)
	return p.cluster.id + "/" + owner.Namespace, ours && lb.tags.has(tagRetain) && p.req.IsLive != nil && !p.req.IsLive(owner)
}

func (p *planner) adoptableBy() string { return p.cluster.id + "/" + p.req.Owner.Namespace }

// mayTake reports whether the Service may have what "cluster/namespace" left behind.
func (p *planner) mayTake(leftBy string) bool {
	slash := strings.LastIndex(leftBy, "/")
	return p.req.MayTake(p.cluster.id, leftBy[:max(slash, 0)], leftBy[slash+1:])
}

// inheritOnAdoption lets an adopter leave out what it wants to stay as it is.
func (p *planner) inheritOnAdoption(lb *balancer) {
	if p.spec.Adopt == "" {
		return
	}
	spec := *p.spec
	if spec.Scheme == "" {
		spec.Scheme = lb.scheme
	}
	p.keepAddresses = p.keepAddresses || len(spec.Addresses)+len(spec.AddressTags) == 0
	p.spec = &spec
}

// planInheritance names the Service on the parts of an adopted balancer. Until
// then only their attachment says whose they are, so every later step follows it.
func (p *planner) planInheritance() {
	var writes []action
	inherit := func(resource tagged, ours tags) {
		if passesOn(resource.tags) && !resource.tags.matches(ours) {
			writes = append(writes, func(ctx context.Context) error { return resource.add(ctx, ours) })
		}
	}
	for _, group := range p.estate.groups {
		ours := p.cluster.ownerTags(p.req.Owner)
		if !group.tags.has(tagServiceUID) {
			// The UID comes with the record of the settings that it keeps.
			delete(ours, tagServiceUID)
		}
		inherit(p.taggedGroup(group), ours)
	}
	for _, group := range p.ownFirewalls() {
		inherit(p.taggedFirewall(group), p.cluster.ownerTags(p.req.Owner))
	}
	if len(writes) == 0 {
		return
	}
	p.root = p.step("adopt the load balancer's target groups and security group", func(ctx context.Context) error {
		for _, write := range writes {
			if err := write(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}
