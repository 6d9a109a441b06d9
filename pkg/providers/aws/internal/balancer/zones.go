package balancer

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
)

// zoneChange adds a zone, removes one, or does both: AWS changes neither the
// subnet nor the address of a zone that stays.
type zoneChange struct {
	from, to *mapping
	// frees are the addresses that from holds, chosen or not.
	frees []netip.Addr
}

// orderZoneChanges finds a way to the layout that takes one zone at a time.
func (p *planner) orderZoneChanges(ctx context.Context, lb *balancer, a *assessment) error {
	pending := diffZones(lb, a.layout)
	if len(pending) > 0 && lb.interfaces == nil {
		// Pinning the address that AWS assigned is no change.
		if err := p.readInterfaces(ctx, lb); err != nil {
			return err
		}
		pending = diffZones(lb, a.layout)
	}
	enabled := len(lb.mappings)
	for len(pending) > 0 {
		next := slices.IndexFunc(pending, func(z zoneChange) bool {
			return (z.from == nil || enabled > 1) && !slices.ContainsFunc(pending, z.waitsFor)
		})
		if next < 0 {
			p.noWayByZones(lb, pending, a)
			return nil
		}
		if pending[next].from == nil {
			enabled++
		} else if pending[next].to == nil {
			enabled--
		}
		a.zoneChanges = append(a.zoneChanges, pending[next])
		pending = slices.Delete(pending, next, next+1)
	}
	return nil
}

func (z zoneChange) waitsFor(other zoneChange) bool {
	return z.to != nil && z.from != other.from && slices.ContainsFunc(z.to.addresses(), func(address netip.Addr) bool {
		return slices.Contains(other.frees, address)
	})
}

func (p *planner) noWayByZones(lb *balancer, stuck []zoneChange, a *assessment) {
	a.zoneChanges = nil
	if z := stuck[0]; len(stuck) == 1 && z.from != nil && z.to != nil && z.from.subnet != z.to.subnet {
		a.problems.Add(nlb.Refusal, nlb.ReasonConflict, p.spec.Origins[nlb.SettingSubnets],
			fmt.Sprintf("%s cannot take the place of %s, as AWS cannot remove a load balancer's only subnet", z.to.subnet, z.from.subnet),
			"add a subnet in a second zone for the time of the swap")
		return
	}
	a.replaceBecause = "its addresses from " + strings.Join(texts(lb.mappings), ", ")
}

// diffZones lists additions, then exchanges, then removals.
func diffZones(lb *balancer, wanted layout) []zoneChange {
	var additions, exchanges, removals []zoneChange
	for _, to := range wanted.mappings {
		if _, enabled := lb.mappingIn(to.zone); !enabled {
			additions = append(additions, zoneChange{to: &to})
		}
	}
	for _, from := range lb.mappings {
		eni := lb.interfaceIn(from)
		z := zoneChange{from: &from, frees: slices.Concat(from.addresses(), eni.addresses)}
		same := func(chosen, actual, wanted netip.Addr) bool {
			return wanted == chosen || !chosen.IsValid() && wanted == actual
		}
		switch to, stays := mappingIn(wanted.mappings, from.zone); {
		case !stays:
			removals = append(removals, z)
		case to.subnet != from.subnet || to.allocation != from.allocation || !same(from.private, eni.private, to.private),
			lb.dualStack && wanted.dualStack && !same(from.ipv6, eni.ipv6, to.ipv6):
			z.to = &to
			exchanges = append(exchanges, z)
		}
	}
	return slices.Concat(additions, exchanges, removals)
}

func (p *planner) readInterfaces(ctx context.Context, lb *balancer) error {
	interfaces, err := p.network.interfacesOf(ctx, lb)
	if err != nil {
		return err
	}
	lb.interfaces = interfaces
	return nil
}

func (lb *balancer) interfaceIn(m mapping) networkInterface {
	for _, eni := range lb.interfaces {
		if eni.subnet == m.subnet {
			return eni
		}
	}
	return networkInterface{}
}

// planZones returns the last of a chain of steps, or nil.
func (p *planner) planZones(lb *balancer, changes []zoneChange, after []*nlb.Step) *nlb.Step {
	var last *nlb.Step
	for _, z := range changes {
		if z.from != nil {
			summary := fmt.Sprintf("remove %s from zone %s", z.from, z.from.zone)
			if z.to != nil {
				summary += " to make way for " + z.to.String()
			}
			last = p.gated(nlb.Disruptive, summary, p.zoneRemoval(lb, z.from.zone), append(slices.Clip(after), last)...)
		}
		if z.to != nil {
			last = p.step(fmt.Sprintf("add %s in zone %s", z.to, z.to.zone), p.zoneAddition(lb, *z.to), append(slices.Clip(after), last)...)
		}
	}
	return last
}

func (p *planner) zoneAddition(lb *balancer, to mapping) action {
	return func(ctx context.Context) error {
		interfaces, err := p.network.interfacesOf(ctx, lb)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(interfaces, func(eni networkInterface) bool { return eni.zone == to.zone }) {
			return p.poll("AWS to finish removing zone " + to.zone)
		}
		if err := p.awaitRelease(ctx, []mapping{to}); err != nil {
			return err
		}
		return p.setSubnets(ctx, lb, append(slices.Clone(lb.mappings), to), lb.dualStack, lb.sourceNAT)
	}
}

func (p *planner) zoneRemoval(lb *balancer, zone string) action {
	var groups []*targetGroup
	for _, l := range lb.listeners {
		if group := p.estate.group(l.group); group != nil {
			groups = append(groups, group)
		}
	}
	return func(ctx context.Context) error {
		rest := slices.DeleteFunc(slices.Clone(lb.mappings), func(m mapping) bool { return m.zone == zone })
		if err := p.awaitServing(ctx, lb, rest, groups); err != nil {
			return err
		}
		return p.setSubnets(ctx, lb, rest, lb.dualStack, lb.sourceNAT)
	}
}

// awaitServing waits for zones that were just added to be able to take over.
func (p *planner) awaitServing(ctx context.Context, lb *balancer, zones []mapping, groups []*targetGroup) error {
	interfaces, err := p.network.interfacesOf(ctx, lb)
	if err != nil {
		return err
	}
	starting := map[string]bool{}
	for _, group := range groups {
		targets, err := p.reader.targets(ctx, group)
		if err != nil && !isNotFound(err) {
			return err
		}
		unchecked, healthy := map[string]bool{}, map[string]bool{}
		for key, status := range targets {
			zone := p.fleet.locate(key.id).zone
			healthy[zone] = healthy[zone] || status.health == nlb.Healthy
			unchecked[zone] = unchecked[zone] || status.health == nlb.Registering || status.detail == string(elbtypes.TargetHealthReasonEnumNotInUse)
		}
		for zone := range unchecked {
			starting[zone] = starting[zone] || unchecked[zone] && !healthy[zone]
		}
	}
	for _, m := range zones {
		if starting[m.zone] || !slices.ContainsFunc(interfaces, func(eni networkInterface) bool { return eni.subnet == m.subnet }) {
			return p.poll("zone " + m.zone + " to start serving")
		}
	}
	return nil
}

func (p *planner) setSubnets(ctx context.Context, lb *balancer, mappings []mapping, dualStack, sourceNAT bool) error {
	if lb.provisioning() {
		return p.poll(provisioningWait)
	}
	if err := p.awaitCreateToken(); err != nil {
		return err
	}
	input := &elb.SetSubnetsInput{LoadBalancerArn: &lb.arn, SubnetMappings: subnetMappings(mappings, dualStack, sourceNAT)}
	if dualStack != lb.dualStack {
		input.IpAddressType = addressType(dualStack)
	}
	if sourceNAT || lb.sourceNAT {
		input.EnablePrefixForIpv6SourceNat = onOff[elbtypes.EnablePrefixForIpv6SourceNatEnum](sourceNAT)
	}
	if _, err := p.cloud.ELB.SetSubnets(ctx, input); api.IsCode(err, codeInUse) && len(mappings) < len(lb.mappings) {
		return inUse(lb, "taken out of a zone", err)
	} else if err != nil {
		return err
	}
	p.recordSubnets(lb, mappings, dualStack, sourceNAT)
	return nil
}

func (p *planner) recordSubnets(lb *balancer, mappings []mapping, dualStack, sourceNAT bool) {
	mappings = sortMappings(slices.Clone(mappings))
	for i := range mappings {
		if !dualStack {
			mappings[i].ipv6 = netip.Addr{}
		}
		if !sourceNAT {
			mappings[i].natPrefix = netip.Prefix{}
		}
	}
	p.estate.update(func() {
		lb.mappings, lb.dualStack, lb.sourceNAT, lb.interfaces = mappings, dualStack, sourceNAT, nil
		// Targets start or stop being used with their zone.
		p.estate.healthDue = time.Now()
	})
}
