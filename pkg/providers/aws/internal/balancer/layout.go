package balancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

const (
	// subnetTrust is how old a list of subnets may be when a balancer is placed.
	subnetTrust = 30 * time.Second
	// freeAddressesNeeded is AWS's demand on a subnet in which it picks the address.
	freeAddressesNeeded = 8
)

// layout is where a balancer should be, and at which addresses.
type layout struct {
	// mappings are sorted by zone.
	mappings             []mapping
	dualStack, sourceNAT bool
	// elasticIPs are those in the mappings, as far as they had to be read.
	elasticIPs []*elasticIP
}

// placement works out a layout. It reads, but writes nothing.
type placement struct {
	*planner
	// live is the balancer whose subnets and addresses are preferred, if any.
	live *balancer
	// maxAge applies to all lists of the VPC.
	maxAge   time.Duration
	chosen   []*subnet
	layout   layout
	problems nlb.Problems
}

// resolveLayout goes by remembered lists, unless they would refuse the Service
// or give it a new Elastic IP.
func (p *planner) resolveLayout(ctx context.Context, live *balancer) (layout, nlb.Problems, error) {
	pl := &placement{planner: p, live: live, maxAge: anyAge}
	if live == nil || p.reread {
		pl.maxAge = subnetTrust
	}
	err := pl.resolve(ctx)
	acquires := slices.ContainsFunc(pl.layout.elasticIPs, func(eip *elasticIP) bool { return !live.holds(eip.allocation) })
	if err == nil && (acquires || pl.problems.Blocks(true)) {
		pl = &placement{planner: p, live: live}
		err = pl.resolve(ctx)
	}
	return pl.layout, pl.problems, err
}

func (lb *balancer) holds(allocation string) bool {
	return lb != nil && slices.ContainsFunc(lb.mappings, func(m mapping) bool { return m.allocation == allocation })
}

func (pl *placement) refuse(reason nlb.Reason, origin nlb.Origin, cause, remedy string) {
	pl.problems.Add(nlb.Refusal, reason, origin, cause, remedy)
}

func (pl *placement) resolve(ctx context.Context) (err error) {
	if pl.subnets, err = pl.network.subnets.get(ctx, pl.maxAge); err != nil {
		return err
	}
	complete, err := pl.chooseSubnets(ctx)
	if err != nil {
		return err
	}
	for _, s := range pl.chosen {
		if other, taken := mappingIn(pl.layout.mappings, s.zone); taken {
			pl.refuse(nlb.ReasonConflict, pl.subnetsOrigin(),
				fmt.Sprintf("%s and %s are both in zone %s", other.subnet, s.id, s.zone), "keep one subnet for each zone")
		}
		pl.layout.mappings = append(pl.layout.mappings, mapping{zone: s.zone, subnet: s.id})
	}
	pl.chooseFamilies()
	if err := pl.pairAddresses(ctx, complete); err != nil {
		return err
	}
	pl.checkRoom()
	sortMappings(pl.layout.mappings)
	return nil
}

func (pl *placement) subnetsOrigin() nlb.Origin {
	return cmp.Or(pl.spec.Origins[nlb.SettingSubnets], pl.spec.Origins[nlb.SettingAddresses])
}

// chooseSubnets reports whether it found all that were asked for.
func (pl *placement) chooseSubnets(ctx context.Context) (complete bool, err error) {
	switch {
	case len(pl.spec.Subnets) > 0:
		return pl.chooseNamedSubnets(), nil
	case pl.chooseSubnetsByAddress():
		return true, nil
	case pl.live != nil:
		return true, pl.keepSubnets(ctx)
	}
	found, rejected, err := pl.discoverSubnets(ctx, schemeOf(pl.spec), pl.subnets, pl.maxAge)
	if pl.chosen = found; err == nil && len(found) == 0 {
		pl.problems.Append(noSubnets(pl.cloud.VPC, schemeOf(pl.spec), rejected))
	}
	return len(found) > 0, err
}

func (pl *placement) chooseNamedSubnets() (complete bool) {
	complete = true
	for _, name := range pl.spec.Subnets {
		switch found := subnetsNamed(pl.subnets, name); {
		case len(found) == 0:
			complete = false
			pl.refuse(nlb.ReasonNotFound, pl.subnetsOrigin(),
				fmt.Sprintf("%s has no subnet with the ID or Name tag %q", pl.cloud.VPC, name), "correct it")
		case len(found) > 1:
			complete = false
			pl.refuse(nlb.ReasonConflict, pl.subnetsOrigin(),
				fmt.Sprintf("%s and %s are both named %q", found[0].id, found[1].id, name), "give the subnet's ID")
		case !slices.Contains(pl.chosen, found[0]):
			// One subnet may be listed by name and paired by ID.
			pl.chosen = append(pl.chosen, found[0])
		}
	}
	return complete
}

// subnetsNamed matches IDs and Name tags, heeding case only where it decides.
func subnetsNamed(subnets []*subnet, name string) []*subnet {
	var exact, folded []*subnet
	for _, s := range subnets {
		switch {
		case strings.EqualFold(s.id, name):
			return []*subnet{s}
		case s.tags["Name"] == name:
			exact = append(exact, s)
		case strings.EqualFold(s.tags["Name"], name):
			folded = append(folded, s)
		}
	}
	if len(exact) > 0 {
		return exact
	}
	return folded
}

// chooseSubnetsByAddress takes the subnets that contain the Service's addresses.
func (pl *placement) chooseSubnetsByAddress() bool {
	private := false
	for _, address := range pl.spec.Addresses {
		if !pl.inSubnet(address) {
			continue
		}
		private = true
		if s := find(pl.subnets, func(s *subnet) bool { return s.contains(address.IP) }); s != nil && !slices.Contains(pl.chosen, s) {
			pl.chosen = append(pl.chosen, s)
		}
	}
	slices.SortStableFunc(pl.chosen, byZone)
	return private
}

func byZone(a, b *subnet) int { return strings.Compare(a.zone, b.zone) }

// keepSubnets stays on the subnets that were discovered once, and follows nodes
// into new zones unless something is pinned or the balancer is not of our making.
func (pl *placement) keepSubnets(ctx context.Context) error {
	ids := readChange(pl.live.tags).subnets
	for _, m := range pl.live.mappings {
		ids = append(ids, m.subnet)
	}
	for _, id := range slices.Backward(ids) {
		s := find(pl.subnets, func(s *subnet) bool { return s.id == id })
		switch {
		case s == nil && pl.maxAge > 0:
			pl.refuse(nlb.ReasonNotFound, nlb.Origin{}, "AWS does not list subnet "+id, "wait for it to")
		case s != nil && !slices.ContainsFunc(pl.chosen, func(other *subnet) bool { return other.zone == s.zone }):
			pl.chosen = append(pl.chosen, s)
		}
	}
	slices.SortFunc(pl.chosen, byZone)
	if len(pl.spec.Addresses)+len(pl.spec.AddressTags) > 0 || pl.keepAddresses || takenOver(pl.live.tags) {
		return nil
	}

	sought := slices.DeleteFunc(slices.Clone(pl.fleet.zones), func(zone string) bool {
		return slices.ContainsFunc(pl.chosen, func(s *subnet) bool { return s.zone == zone })
	})
	maxAge := pl.maxAge
	if pl.reread || !slices.Equal(sought, pl.estate.soughtZones) {
		maxAge = 0
	}
	if len(sought) > 0 {
		var err error
		if pl.subnets, err = pl.network.subnets.get(ctx, maxAge); err != nil {
			return err
		}
		found, _, err := pl.discoverSubnets(ctx, pl.live.scheme, pl.subnets, maxAge)
		if err != nil {
			return err
		}
		for _, s := range found {
			if slices.Contains(sought, s.zone) && (s.ipv6.IsValid() || !pl.live.dualStack) {
				pl.chosen = append(pl.chosen, s)
			}
		}
	}
	pl.estate.soughtZones = sought
	return nil
}

func (pl *placement) chooseFamilies() {
	spec := pl.spec
	if spec.IPv6 == nlb.Unwanted {
		return
	}
	origin := spec.Origins[nlb.SettingIPv6]
	if lacking := find(pl.chosen, func(s *subnet) bool { return !s.ipv6.IsValid() }); lacking != nil {
		cause, remedy := "subnet "+lacking.id+" has no IPv6 range", "give it one, or choose another subnet"
		if spec.IPv6 == nlb.Required || spec.IPv6Targets {
			pl.refuse(nlb.ReasonConflict, origin, cause, remedy)
		} else {
			pl.problems.Add(nlb.Fault, nlb.ReasonSingleStack, origin, cause+", so only IPv4 is served", remedy)
		}
		return
	}
	pl.layout.dualStack = true
	pl.layout.sourceNAT = spec.SourceNAT.Enabled || slices.ContainsFunc(spec.Ports, carriesUDP)

	prefixes, origin := spec.SourceNAT.Prefixes, spec.Origins[nlb.SettingSourceNAT]
	if len(prefixes) > 0 && len(prefixes) != len(pl.chosen) {
		pl.refuse(nlb.ReasonConflict, origin,
			fmt.Sprintf("there are %d prefixes for %s", len(prefixes), pl.describeChosen()), "give one for each subnet")
		return
	}
	for i, prefix := range prefixes {
		if prefix.IsValid() && !pl.chosen[i].contains(prefix.Addr()) {
			pl.refuse(nlb.ReasonInvalidValue, origin,
				fmt.Sprintf("%s is outside subnet %s (%s)", prefix, pl.chosen[i].id, pl.chosen[i].ipv6), "list the prefixes in the order of the subnets")
		}
		pl.layout.mappings[i].natPrefix = prefix
	}
}

func carriesUDP(port nlb.Port) bool { return port.Protocol.CarriesUDP() }

func (pl *placement) describeChosen() string {
	var names []string
	for _, s := range pl.chosen {
		names = append(names, fmt.Sprintf("%s %s", s.id, s.ipv4))
	}
	return fmt.Sprintf("%s (%s)", count(len(names), "subnet"), strings.Join(names, ", "))
}

func (pl *placement) checkRoom() {
	for i, s := range pl.chosen {
		inUse := pl.live != nil && slices.ContainsFunc(pl.live.mappings, func(m mapping) bool { return m.subnet == s.id })
		if !inUse && !pl.layout.mappings[i].private.IsValid() && s.free < freeAddressesNeeded {
			pl.refuse(nlb.ReasonAddressesExhausted, pl.subnetsOrigin(),
				fmt.Sprintf("subnet %s has fewer than the %d free addresses that AWS needs", s.id, freeAddressesNeeded),
				"free some, or choose another subnet")
		}
	}
}
