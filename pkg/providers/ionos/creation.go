package ionos

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/ionos/internal/api"
)

// site is what has to be known before a balancer is created.
type site struct {
	location string
	lans     []api.LAN
	servers  []api.Server
	quotas   api.Quotas
}

func (p *planner) survey(ctx context.Context) (s site, err error) {
	if s.location, err = p.location.get(ctx, anyAge); err != nil {
		return s, err
	}
	if s.lans, err = p.lans.get(ctx, recent); err != nil {
		return s, err
	}
	if s.servers, err = p.servers.list(ctx, recent); err != nil {
		return s, err
	}
	s.quotas, err = p.quotas.get(ctx, recent)
	return s, err
}

// creation returns the actions that lead to a new balancer, or refuses it.
func (p *planner) creation(ctx context.Context, wanted placement) ([]action, error) {
	if slices.ContainsFunc(p.held.blocks, func(b *block) bool { return b.busy }) {
		return []action{{summary: "create a balancer " + wanted.String()}}, nil
	}
	s, err := p.survey(ctx)
	if err != nil {
		return nil, err
	}
	_, problem := checkLAN(s.lans, "targetLAN", p.config.TargetLAN, false)
	p.refuse(problem)
	p.refuse(exhausted(s.quotas.Balancers, "network load balancers"))
	switch {
	case wanted.address.IsValid():
		p.refuse(p.checkAddress(s, wanted))
	case !p.req.Spec.MayUse(nlb.Address{}):
		p.refuse(refusal(nlb.ReasonNotAllowed, nlb.Origin{},
			"the operator allows only certain addresses, and IONOS would choose any", "name one of them in "+nlb.AddressesKey))
	default:
		wanted.address = p.familiarAddress(s, wanted.lan)
	}

	name := p.names.format(mark{p.req.Owner, p.held.nextGeneration()})
	planned := &balancer{Balancer: api.Balancer{Name: name, ListenerLAN: wanted.lan.ID, TargetLAN: p.config.TargetLAN}}
	rules, err := p.rules(ctx, planned, wanted.address)
	if err != nil {
		return nil, err
	}
	create := action{summary: fmt.Sprintf("create a balancer %s for %v", wanted, p.req.Spec.Ports)}
	switch {
	case wanted.address.IsValid():
		planned.Addresses, planned.Rules = []netip.Addr{wanted.address}, rules
	case wanted.lan.Public:
		p.refuse(exhausted(s.quotas.Addresses, "reserved addresses"))
		return []action{p.reservation(name, s.location), create}, nil
	}
	create.content = fmt.Sprint(planned.Balancer)
	create.request = api.Request{Balancer: &planned.Balancer}
	create.send = func(ctx context.Context) (api.RequestID, error) {
		return p.client.CreateBalancer(ctx, planned.Balancer)
	}
	create.stillSafe = func(seen *inventory) bool { return seen.holder(wanted.lan, wanted.address) == nil }
	return []action{create}, nil
}

func (p *planner) reservation(name, location string) action {
	return action{
		summary:   "reserve a public address in " + location,
		request:   api.Request{BlockName: name},
		send:      func(ctx context.Context) (api.RequestID, error) { return p.client.ReserveAddress(ctx, name, location) },
		stillSafe: func(*inventory) bool { return true },
	}
}

func exhausted(quota api.Quota, what string) *nlb.Problem {
	if !quota.Exhausted() {
		return nil
	}
	return refusal(nlb.ReasonQuotaExceeded, nlb.Origin{},
		fmt.Sprintf("the IONOS contract has %d of its %d %s", quota.Used, quota.Limit, what), "delete one, or ask IONOS to raise the limit")
}

// familiarAddress is a free address that the Service has had or that we
// reserved for it. It is zero if there is none.
func (p *planner) familiarAddress(s site, lan api.LAN) netip.Addr {
	candidates := slices.Clone(p.req.PublishedAddresses)
	for _, b := range p.held.blocks {
		candidates = append(candidates, b.Addresses...)
	}
	for _, address := range candidates {
		if (lan.Public || lan.Range.IsValid()) && p.checkAddress(s, placement{lan, address}) == nil {
			return address
		}
	}
	return netip.Addr{}
}

// checkAddress says why a new balancer cannot have an address. Whether IONOS
// itself refuses a private address that is in use is not known.
func (p *planner) checkAddress(s site, wanted placement) *nlb.Problem {
	check := p.checkPrivateAddress
	if wanted.lan.Public {
		check = p.checkPublicAddress
	}
	user, problem := check(s, wanted)
	if problem == nil && user != "" {
		return refusal(nlb.ReasonAddressBusy, p.pin().Origin, fmt.Sprintf("%s is held by %s", wanted.address, user),
			"free the address, and it is taken within 30 seconds, or choose another")
	}
	return problem
}

func (p *planner) checkPrivateAddress(s site, wanted placement) (user string, problem *nlb.Problem) {
	lan, address := wanted.lan, wanted.address
	if lan.Range.IsValid() && (!lan.Range.Contains(address) || address == lan.Range.Addr() || !lan.Range.Contains(address.Next())) {
		return "", refusal(nlb.ReasonInvalidValue, p.pin().Origin,
			fmt.Sprintf("%s is not a host address of the private LAN %d, which is %s", address, lan.ID, lan.Range),
			"choose an address in that range, or change the scheme or LAN")
	}
	if holder := p.seen.holder(lan, address); holder != nil {
		return p.names.describe("balancer", holder.Name), nil
	}
	for _, server := range s.servers {
		if slices.Contains(addressesOn(server, lan.ID), address) {
			return fmt.Sprintf("server %q", server.Name), nil
		}
	}
	return "", nil
}

func (p *planner) checkPublicAddress(s site, wanted placement) (user string, problem *nlb.Problem) {
	origin, address := p.pin().Origin, wanted.address
	if address.IsPrivate() {
		return "", refusal(nlb.ReasonConflict, origin, fmt.Sprintf("%s is private, but the balancer is internet-facing", address),
			fmt.Sprintf("set %s to %s, or give a reserved public address", nlb.SchemeKey, nlb.Internal))
	}
	i := slices.IndexFunc(p.seen.blocks, func(b api.Block) bool { return slices.Contains(b.Addresses, address) })
	if i < 0 {
		return "", refusal(nlb.ReasonNotFound, origin, fmt.Sprintf("%s is in no IP block of the IONOS contract", address),
			fmt.Sprintf("reserve an IP block in %s and give one of its addresses", s.location))
	}
	found := p.seen.blocks[i]
	if found.Location != s.location {
		return "", refusal(nlb.ReasonConflict, origin, fmt.Sprintf("%s is reserved in %s, but the data center is in %s", address, found.Location, s.location),
			"give an address that is reserved in "+s.location)
	}
	if user := p.user(p.seen, found, address); user != "" {
		return user, nil
	}
	if m, ours := p.names.parse(found.Name); ours && m.owner.UID != p.req.Owner.UID {
		return "", refusal(nlb.ReasonAddressBusy, origin,
			fmt.Sprintf("%s is in %s, and is released with that Service", address, p.names.describe("IP block", found.Name)),
			fmt.Sprintf("rename IP block %s to make it your own", found.ID))
	}
	return "", nil
}
