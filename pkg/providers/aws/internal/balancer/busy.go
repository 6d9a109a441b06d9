package balancer

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
)

// claims keeps two Services that are synced at once from taking one address or
// one retained balancer. AWS decides the rest.
type claims struct {
	mutex   sync.Mutex
	holders map[string]nlb.Owner
	held    map[nlb.Owner][]string
}

// holder returns the other Service that has a key, if there is one.
func (c *claims) holder(key string, req *nlb.Request) (nlb.Owner, bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.otherHolder(key, req)
}

func (c *claims) otherHolder(key string, req *nlb.Request) (nlb.Owner, bool) {
	holder, held := c.holders[key]
	return holder, held && holder != req.Owner && (req.IsLive == nil || req.IsLive(holder))
}

// take gives a Service the keys that it has and those that it wants, unless
// another holds one of the latter.
func (c *claims) take(req *nlb.Request, has, wants []string) (key string, holder nlb.Owner, ok bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, key := range wants {
		if holder, held := c.otherHolder(key, req); held && !slices.Contains(has, key) {
			return key, holder, false
		}
	}
	c.set(req.Owner, slices.Concat(has, wants))
	return "", nlb.Owner{}, true
}

// hold replaces a Service's keys.
func (c *claims) hold(owner nlb.Owner, keys []string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.set(owner, keys)
}

func (c *claims) set(owner nlb.Owner, keys []string) {
	if c.holders == nil {
		c.holders, c.held = map[string]nlb.Owner{}, map[nlb.Owner][]string{}
	}
	for _, key := range c.held[owner] {
		if c.holders[key] == owner {
			delete(c.holders, key)
		}
	}
	for _, key := range keys {
		c.holders[key] = owner
	}
	if c.held[owner] = keys; len(keys) == 0 {
		delete(c.held, owner)
	}
}

// heldKeys are the addresses on the Service's working balancers.
func (p *planner) heldKeys() []string {
	var keys []string
	for _, lb := range p.estate.balancers {
		if lb != p.adopting && !lb.failed() {
			keys = append(keys, texts(chosenAddresses(lb.mappings))...)
		}
	}
	return keys
}

// claimAddresses reports whether another Service got there first.
func (p *planner) claimAddresses(c *course) (blocked bool, err error) {
	wants := texts(chosenAddresses(c.layout.mappings))
	if p.adopting != nil {
		wants = []string{p.adopting.arn}
	}
	key, holder, ok := p.claims.take(p.req, p.heldKeys(), wants)
	switch {
	case ok:
		return false, nil
	case p.adopting != nil:
		p.plan.Problems.Add(nlb.Refusal, nlb.ReasonNotOwned, p.spec.Origins[nlb.SettingAdopt],
			"Service "+holder.String()+" is adopting the load balancer", "only one Service can have it")
	case len(p.spec.AddressTags) > 0 && !netip.MustParseAddr(key).Is6():
		return true, &nlb.Wait{For: "another choice of Elastic IPs", After: 10 * time.Millisecond}
	default:
		p.reportBusy(netip.MustParseAddr(key), mapping{}, "Service "+holder.String())
	}
	return true, nil
}

// checkAddressesFree looks for the holders of addresses that are still to be had.
func (p *planner) checkAddressesFree(ctx context.Context, c *course) error {
	wanted := c.layout.mappings
	if c.keep != nil {
		wanted = nil
		for _, z := range c.zoneChanges {
			if z.to != nil {
				wanted = append(wanted, *z.to)
			}
		}
		if c.layout.dualStack && !c.keep.dualStack {
			wanted = c.layout.mappings
		}
	}
	holders, err := p.holdersOf(ctx, wanted, c.layout.elasticIPs)
	for _, m := range wanted {
		for _, address := range m.addresses() {
			switch eni, held := holders[address]; {
			case c.replacing() && slices.Contains(chosenAddresses(c.serving.mappings), address):
				c.deleteFirst = c.serving
			case !held:
			case !p.ownsInterface(eni):
				p.reportBusy(address, m, p.describeHolder(address, eni))
			case c.replacing() && eni.description == c.serving.interfaceDescription():
				c.deleteFirst = c.serving
			default:
				c.awaitAddresses = true
			}
		}
	}
	return err
}

func (p *planner) reportBusy(address netip.Addr, m mapping, holder string) {
	origin := p.spec.Origins[nlb.SettingAddressTags]
	for _, asked := range p.spec.Addresses {
		if asked.IP == address || asked.ID != "" && (asked.ID == m.allocation && address == m.public || origin.Key == "") {
			origin = asked.Origin
		}
	}
	p.plan.Problems.Add(nlb.Refusal, nlb.ReasonAddressBusy, origin, fmt.Sprintf("%s is held by %s", address, holder),
		"free it or choose another; it is taken within 30 s of its release")
	p.wait(p.poll(address.String() + " to be released"))
}

func (p *planner) describeHolder(address netip.Addr, eni networkInterface) string {
	holder := cmp.Or(eni.id, "another resource")
	if eni.description != "" {
		holder += " (" + eni.description + ")"
	}
	if owner, ok := p.claims.holder(address.String(), p.req); ok && eni.balancerName() != "" {
		holder += " of Service " + owner.String()
	}
	return holder
}

// holdersOf returns the network interfaces that have the mappings' addresses.
func (p *planner) holdersOf(ctx context.Context, mappings []mapping, eips []*elasticIP) (map[netip.Addr]networkInterface, error) {
	holders := map[netip.Addr]networkInterface{}
	var inSubnets []netip.Addr
	for _, m := range mappings {
		inSubnets = append(inSubnets, mapping{private: m.private, ipv6: m.ipv6}.addresses()...)
		if eip := find(eips, func(eip *elasticIP) bool { return eip.allocation == m.allocation }); eip != nil && eip.association != "" {
			holder, err := p.holderOf(ctx, eip)
			if err != nil {
				return nil, err
			}
			holders[eip.address] = holder
		}
	}
	found, err := p.network.byAddress.Get(ctx, texts(inSubnets)...)
	for _, address := range inSubnets {
		if interfaces := found[address.String()]; len(interfaces) > 0 {
			holders[address] = interfaces[0]
		}
	}
	return holders, err
}

func (p *planner) holderOf(ctx context.Context, eip *elasticIP) (networkInterface, error) {
	unknown := networkInterface{id: cmp.Or(eip.networkInterface, eip.association)}
	if eip.networkInterface == "" {
		return unknown, nil
	}
	found, err := p.network.interfaces(ctx, api.Filter("network-interface-id", eip.networkInterface))
	if len(found) == 0 {
		return unknown, err
	}
	return found[0], nil
}

// ownsInterface reports whether an interface is that of a balancer which the
// Service has or had.
func (p *planner) ownsInterface(eni networkInterface) bool {
	name := eni.balancerName()
	return name != "" && (slices.Contains(p.estate.lingering, eni.description) || slices.Contains(p.balancerNames(), name))
}

// balancerNames are the names that the Service's balancers have or may have had.
func (p *planner) balancerNames() []string {
	names := []string{balancerName(p.req.Owner), spareBalancerName(p.req.Owner)}
	for _, lb := range p.estate.balancers {
		names = append(names, lb.name)
	}
	for _, group := range p.estate.groups {
		names = append(names, group.tags[tagBalancer])
	}
	return names
}

// awaitRelease waits for addresses that the Service itself has just given up.
func (p *planner) awaitRelease(ctx context.Context, mappings []mapping) (err error) {
	var eips []*elasticIP
	if slices.ContainsFunc(mappings, func(m mapping) bool { return m.allocation != "" }) {
		if eips, err = p.network.elasticIPs.get(ctx, 0); err != nil {
			return err
		}
	}
	holders, err := p.holdersOf(ctx, mappings, eips)
	for _, address := range chosenAddresses(mappings) {
		if _, held := holders[address]; held {
			return p.poll("AWS to release " + address.String())
		}
	}
	return err
}
