package balancer

import (
	"context"
	"fmt"
	"slices"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

func (d *design) changesPrefixes() bool {
	return slices.ContainsFunc(d.layout.mappings, func(to mapping) bool {
		from, enabled := d.lb.mappingIn(to.zone)
		return enabled && from.subnet == to.subnet && to.natPrefix.IsValid() && to.natPrefix != from.natPrefix
	})
}

// planUDPClearance takes UDP out of a design whose IP families change, as AWS
// allows no state in between. The plan after the change adds it again.
func (p *planner) planUDPClearance(d *design, u *usage) []*nlb.Step {
	lb := d.lb
	if lb.dualStack == d.layout.dualStack && (!lb.sourceNAT || !d.changesPrefixes()) {
		return nil
	}
	var steps []*nlb.Step
	for _, port := range sortedKeys(lb.listeners) {
		l := lb.listeners[port]
		if !l.protocol.CarriesUDP() {
			continue
		}
		summary := fmt.Sprintf("remove listener %d/%s", l.port, l.protocol)
		if slices.ContainsFunc(d.routes, func(r *route) bool { return r.live == l }) {
			steps = append(steps, p.gated(nlb.Disruptive, summary+" until the IP families have changed", p.listenerRemoval(lb, l)))
		} else {
			steps = append(steps, p.step(summary, p.listenerRemoval(lb, l)))
		}
		d.cleared = append(d.cleared, l)
		u.releaseGroup(p.estate.group(l.group), steps[len(steps)-1])
	}
	d.routes = slices.DeleteFunc(d.routes, func(r *route) bool { return carriesUDP(r.port) || slices.Contains(d.cleared, r.live) })
	u.changes = append(u.changes, steps...)
	return steps
}

// planWidening turns on IPv6 or source NAT.
func (p *planner) planWidening(d *design, after []*nlb.Step) *nlb.Step {
	lb, wanted := d.lb, d.layout
	summary := "enable IPv6"
	switch {
	case wanted.dualStack && !lb.dualStack:
	case wanted.sourceNAT && (!lb.sourceNAT || d.changesPrefixes()):
		summary = "set the prefixes for IPv6 source NAT"
	default:
		return nil
	}
	return p.step(summary, func(ctx context.Context) error {
		mappings := slices.Clone(lb.mappings)
		for i := range mappings {
			to, _ := mappingIn(wanted.mappings, mappings[i].zone)
			if !lb.dualStack {
				mappings[i].ipv6 = to.ipv6
			}
			if to.natPrefix.IsValid() {
				mappings[i].natPrefix = to.natPrefix
			}
		}
		return p.setSubnets(ctx, lb, mappings, true, wanted.sourceNAT)
	}, after...)
}

// planNarrowing turns off source NAT or IPv6.
func (p *planner) planNarrowing(d *design, after []*nlb.Step) *nlb.Step {
	lb := d.lb
	if lb.sourceNAT {
		after = []*nlb.Step{p.step("disable IPv6 source NAT", func(ctx context.Context) error {
			return p.setSubnets(ctx, lb, lb.mappings, true, false)
		}, after...)}
	}
	if d.layout.dualStack {
		return after[0]
	}
	return p.gated(nlb.Disruptive, "give up the IPv6 addresses", func(ctx context.Context) error {
		if lb.provisioning() {
			return p.poll(provisioningWait)
		}
		input := &elb.SetIpAddressTypeInput{LoadBalancerArn: &lb.arn, IpAddressType: addressType(false)}
		if _, err := p.cloud.ELB.SetIpAddressType(ctx, input); err != nil {
			return err
		}
		p.recordSubnets(lb, lb.mappings, false, false)
		return nil
	}, after...)
}
