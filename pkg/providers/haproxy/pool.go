package haproxy

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// span is a run of addresses, both ends included.
type span struct {
	first, last netip.Addr
	// network is set for an IPv4 CIDR, of which .0 and .255 are left out.
	network bool
}

func (s span) String() string {
	if s.first == s.last {
		return s.first.String()
	}
	return s.first.String() + "-" + s.last.String()
}

func (s span) encloses(ip netip.Addr) bool { return !ip.Less(s.first) && !s.last.Less(ip) }

func (s span) offers(ip netip.Addr) bool {
	if !s.encloses(ip) || ip.Zone() != "" {
		return false
	}
	return !s.network || ip.As4()[3] != 0 && ip.As4()[3] != 255
}

// family is IPv4 or IPv6.
type family string

const (
	ipv4 family = "IPv4"
	ipv6 family = "IPv6"
)

var families = []family{ipv4, ipv6}

func familyOf(ip netip.Addr) family {
	if ip.Is4() {
		return ipv4
	}
	return ipv6
}

func (f family) has(ip netip.Addr) bool { return familyOf(ip) == f }

// pool is a set of addresses that the operator lets Services have.
type pool struct {
	name   string
	spans  []span
	scheme nlb.Scheme
	// autoAssign is unset if a Service must name the pool or one of its addresses.
	autoAssign bool
	// namespaces is empty if the pool is for all of them.
	namespaces []string
}

func (p *pool) offers(ip netip.Addr) bool {
	return slices.ContainsFunc(p.spans, func(s span) bool { return s.offers(ip) })
}

func (p *pool) admits(namespace string) bool {
	return len(p.namespaces) == 0 || slices.Contains(p.namespaces, namespace)
}

func (p *pool) hasFamily(f family) bool {
	return slices.ContainsFunc(p.spans, func(s span) bool { return f.has(s.first) })
}

func (p *pool) String() string {
	spans := make([]string, len(p.spans))
	for i, s := range p.spans {
		spans[i] = s.String()
	}
	return fmt.Sprintf("%s (%s)", p.name, strings.Join(spans, ", "))
}

// pools are in order of preference.
type pools []*pool

func (ps pools) find(matches func(*pool) bool) *pool {
	if i := slices.IndexFunc(ps, matches); i >= 0 {
		return ps[i]
	}
	return nil
}

func (ps pools) where(matches func(*pool) bool) pools {
	return slices.DeleteFunc(slices.Clone(ps), func(p *pool) bool { return !matches(p) })
}

func (ps pools) named(name string) *pool {
	return ps.find(func(p *pool) bool { return p.name == fold(name) })
}

func (ps pools) offering(ip netip.Addr) *pool {
	return ps.find(func(p *pool) bool { return p.offers(ip) })
}

// searchDepth ends the search of a span, which for IPv6 could take for ever.
// Addresses beyond it can still be asked for.
const searchDepth = 1 << 16

// addresses yields one family's addresses in the order in which they are given out.
func (ps pools) addresses(f family) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for _, p := range ps {
			for _, s := range p.spans {
				for n, ip := 0, s.first; n < searchDepth && f.has(ip) && s.encloses(ip); n, ip = n+1, ip.Next() {
					if s.offers(ip) && !yield(ip) {
						return
					}
				}
			}
		}
	}
}

// names gives "pool a" or "pools a, b".
func (ps pools) names() string {
	names := make([]string, len(ps))
	for i, p := range ps {
		names[i] = p.name
	}
	if len(names) == 1 {
		return "pool " + names[0]
	}
	return "pools " + strings.Join(names, ", ")
}

// choices tells a Service's owner what there is to choose from.
func (ps pools) choices(namespace string) string {
	var open []string
	for _, p := range ps {
		if p.admits(namespace) {
			open = append(open, p.String())
		}
	}
	if len(open) == 0 {
		return "ask the operator for a pool that admits namespace " + namespace
	}
	return "choose from " + strings.Join(open, ", ")
}

// overlaps finds addresses that are listed twice, as they would have two sets of rules.
func (ps pools) overlaps() []error {
	type entry struct {
		span
		pool string
	}
	var entries []entry
	for _, p := range ps {
		for _, s := range p.spans {
			entries = append(entries, entry{s, p.name})
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return a.first.Compare(b.first) })
	var errs []error
	var furthest entry
	for _, next := range entries {
		if furthest.encloses(next.first) {
			errs = append(errs, fmt.Errorf("%s in pool %.63q overlaps %s in pool %.63q", next.span, next.pool, furthest.span, furthest.pool))
		}
		if furthest.last.Less(next.last) {
			furthest = next
		}
	}
	return errs
}
