// Package quota chooses the targets that a load balancer gets when not all fit.
package quota

import (
	"cmp"
	"hash/fnv"
	"maps"
	"slices"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// Candidate is a target that competes for room under a quota.
type Candidate struct {
	ID, Zone string
	// Needed candidates come first, and then those that are Registered.
	Needed, Registered bool
	// Urgent candidates come before both, but take at most half the room. They are
	// targets that serve until others do, and pods that wait for their readiness gate.
	Urgent bool
	// Useless candidates, such as those in a zone that the balancer lacks, are
	// the first to go.
	Useless bool
}

// Limit is the room that one port has.
type Limit struct {
	Total, PerZone int
	// Headroom keeps a tenth of the room for candidates that become needed later.
	Headroom bool
}

// Share returns the indices of the candidates to register, in order. If not
// all fit, the choice is balanced between zones and keeps what is registered.
// Different seeds spread Services over different nodes.
func Share(seed string, candidates []Candidate, limit Limit) []int {
	zones := map[string]*zoneShare{}
	fits := len(candidates) <= limit.Total
	for i, candidate := range candidates {
		zone := zones[candidate.Zone]
		if zone == nil {
			zone = &zoneShare{}
			zones[candidate.Zone] = zone
		}
		zone.size++
		fits = fits && zone.size <= limit.PerZone
		if !candidate.Useless {
			zone.queue = append(zone.queue, entry{index: i, rank: rank(seed, candidate)})
		}
	}
	var chosen []int
	if fits {
		for i := range candidates {
			chosen = append(chosen, i)
		}
		return chosen
	}

	var queues []*zoneShare
	for _, name := range slices.Sorted(maps.Keys(zones)) {
		queues = append(queues, zones[name])
	}
	fill := func(total, perZone int, eligible func(Candidate) bool) {
		for _, zone := range queues {
			slices.SortFunc(zone.queue, func(a, b entry) int {
				if first := eligible(candidates[a.index]); first != eligible(candidates[b.index]) {
					return order(first)
				}
				return cmp.Compare(a.rank, b.rank)
			})
		}
		for len(chosen) < total {
			var next *zoneShare
			for _, zone := range queues {
				open := len(zone.queue) > 0 && zone.taken < perZone && eligible(candidates[zone.queue[0].index])
				if open && (next == nil || zone.before(next)) {
					next = zone
				}
			}
			if next == nil {
				return
			}
			chosen = append(chosen, next.queue[0].index)
			next.queue, next.taken = next.queue[1:], next.taken+1
		}
	}
	fill(limit.Total/2, limit.PerZone/2, func(c Candidate) bool { return c.Urgent })
	fill(limit.Total, limit.PerZone, func(c Candidate) bool { return c.Needed && !c.Urgent })
	if limit.Headroom {
		limit.Total, limit.PerZone = limit.Total-limit.Total/10, limit.PerZone-limit.PerZone/10
	}
	fill(limit.Total, limit.PerZone, func(c Candidate) bool { return !c.Urgent })
	fill(limit.Total, limit.PerZone, func(Candidate) bool { return true })
	slices.Sort(chosen)
	return chosen
}

// Severity says how much it matters that the others were not chosen.
func Severity(candidates []Candidate, chosen []int) nlb.Severity {
	for i, candidate := range candidates {
		if _, taken := slices.BinarySearch(chosen, i); !taken && candidate.Needed && !candidate.Useless {
			return nlb.Warning
		}
	}
	return nlb.Note
}

func order(first bool) int {
	if first {
		return -1
	}
	return 1
}

type zoneShare struct {
	size, taken int
	queue       []entry
}

type entry struct {
	index int
	rank  uint64
}

func (z *zoneShare) before(other *zoneShare) bool {
	return cmp.Or(cmp.Compare(z.taken, other.taken), cmp.Compare(z.queue[0].rank, other.queue[0].rank)) < 0
}

// rank is lowest for the candidate that should be chosen first.
func rank(seed string, candidate Candidate) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(candidate.ID))
	hash.Write([]byte(seed))
	rank := hash.Sum64() >> 2
	if !candidate.Needed {
		rank |= 1 << 63
	}
	if !candidate.Registered {
		rank |= 1 << 62
	}
	return rank
}
