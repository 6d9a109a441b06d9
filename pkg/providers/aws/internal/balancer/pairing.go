package balancer

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// inSubnet reports whether an address has to lie in one of the subnets. The
// others are Elastic IPs.
func (pl *placement) inSubnet(address nlb.Address) bool {
	return address.IP.Is6() || address.IP.Is4() && schemeOf(pl.spec) == nlb.Internal
}

// pairAddresses gives each address to a subnet. Until it returns, the layout's
// mappings are in the order of pl.chosen.
func (pl *placement) pairAddresses(ctx context.Context, allSubnetsFound bool) error {
	if pl.keepAddresses && pl.live != nil {
		for i, m := range pl.layout.mappings {
			if live, _ := pl.live.mappingIn(m.zone); live.subnet == m.subnet {
				pl.layout.mappings[i] = live
			}
		}
		return nil
	}
	pl.problems.Append(checkAddressKinds(pl.spec)...)

	var ipv4, ipv6, elastic []nlb.Address
	for _, address := range pl.spec.Addresses {
		switch {
		case wrongKind(schemeOf(pl.spec), address):
			return nil
		case address.IP.Is6():
			ipv6 = append(ipv6, address)
		case pl.inSubnet(address):
			ipv4 = append(ipv4, address)
		default:
			elastic = append(elastic, address)
		}
	}
	if len(ipv6) > 0 && pl.spec.IPv6 == nlb.Preferred && !pl.layout.dualStack {
		pl.refuse(nlb.ReasonConflict, ipv6[0].Origin, "the load balancer cannot have IPv6 on these subnets", "give every subnet an IPv6 range")
	}
	if !allSubnetsFound {
		return nil
	}
	for _, family := range [][]nlb.Address{ipv4, ipv6} {
		placed := 0
		for _, address := range family {
			if pl.placeByRange(address) {
				placed++
			}
		}
		if placed == len(family) {
			pl.checkCount(family)
		}
	}
	switch {
	case len(pl.spec.AddressTags) > 0 && schemeOf(pl.spec) == nlb.InternetFacing:
		return pl.pairTaggedElasticIPs(ctx)
	case len(elastic) > 0:
		return pl.pairElasticIPs(ctx, elastic)
	default:
		return nil
	}
}

// checkCount makes sure that no subnet gets a random address by oversight. To
// leave one out on purpose, the Service names each address's subnet.
func (pl *placement) checkCount(addresses []nlb.Address) bool {
	unpaired := slices.ContainsFunc(addresses, func(a nlb.Address) bool { return a.Subnet == "" })
	if !unpaired || len(addresses) == len(pl.chosen) {
		return true
	}
	origin := addresses[0].Origin
	if slices.ContainsFunc(pl.req.Problems, func(p *nlb.Problem) bool { return p.Key == origin.Key }) {
		// An entry that could not be read is missing from the count.
		return false
	}
	pl.refuse(nlb.ReasonConflict, origin,
		fmt.Sprintf("the addresses %s do not match the %s", strings.Join(texts(addresses), ", "), pl.describeChosen()),
		"give one address for each subnet, or pair them as subnet=address in "+nlb.AddressesKey)
	return false
}

// pairedSubnet returns the index of the subnet that an address names, or -1.
func (pl *placement) pairedSubnet(address nlb.Address) int {
	if found := subnetsNamed(pl.subnets, address.Subnet); address.Subnet != "" && len(found) == 1 {
		return slices.Index(pl.chosen, found[0])
	}
	return -1
}

func (pl *placement) placeByRange(address nlb.Address) bool {
	refuse := func(reason nlb.Reason, cause, remedy string) bool {
		pl.refuse(reason, address.Origin, address.String()+" "+cause, remedy)
		return false
	}
	i := slices.IndexFunc(pl.chosen, func(s *subnet) bool { return s.contains(address.IP) })
	switch {
	case i < 0 && len(pl.spec.Subnets) == 0:
		return refuse(nlb.ReasonInvalidValue, "is in no subnet of "+pl.cloud.VPC, "choose an address inside one")
	case i < 0:
		return refuse(nlb.ReasonInvalidValue, "is outside the "+pl.describeChosen(), "choose an address inside one of them")
	case address.Subnet != "" && pl.pairedSubnet(address) != i:
		return refuse(nlb.ReasonInvalidValue, fmt.Sprintf("is not in %s, but in %s", address.Subnet, pl.chosen[i].id), "correct the pair")
	}
	s, slot, block := pl.chosen[i], &pl.layout.mappings[i].private, pl.chosen[i].ipv4
	if address.IP.Is6() {
		slot, block = &pl.layout.mappings[i].ipv6, s.ipv6
	}
	switch {
	case reserved(block, address.IP):
		return refuse(nlb.ReasonInvalidValue, "is reserved: AWS keeps the first four addresses of "+block.String()+" and the last", "choose another")
	case slot.IsValid():
		return refuse(nlb.ReasonConflict, fmt.Sprintf("and %s are both in subnet %s", *slot, s.id), "give one address for each subnet")
	}
	*slot = address.IP
	return true
}

func reserved(block netip.Prefix, address netip.Addr) bool {
	firstUsable := block.Masked().Addr().Next().Next().Next().Next()
	return address.Less(firstUsable) || !block.Contains(address.Next())
}
