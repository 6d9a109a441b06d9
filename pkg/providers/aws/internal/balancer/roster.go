package balancer

import (
	"slices"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/instances"
)

// roster pairs nodes with their instance IDs. It never changes, so plans for
// the same nodes share one. The zero value has no nodes.
type roster struct {
	members []member
	// ids are those of the nodes that are EC2 instances.
	ids []string
	// byNode and byID give positions in ids.
	byNode, byID map[string]int
	// nodes runs parallel to ids, and gives positions in members and in a request's nodes.
	nodes []int
}

type member struct{ name, providerID string }

// rosterOf reuses the last roster, unless the nodes have changed since.
func (b *Backend) rosterOf(nodes []nlb.Node) roster {
	last := b.lastRoster.Load()
	if last == nil || !slices.EqualFunc(last.members, nodes, func(m member, node nlb.Node) bool { return m == member{node.Name, node.ProviderID} }) {
		last = newRoster(nodes)
		b.lastRoster.Store(last)
	}
	return *last
}

func newRoster(nodes []nlb.Node) *roster {
	r := &roster{byNode: make(map[string]int, len(nodes)), byID: make(map[string]int, len(nodes))}
	for i, node := range nodes {
		r.members = append(r.members, member{node.Name, node.ProviderID})
		if id, err := instances.ParseProviderID(node.ProviderID); err == nil {
			r.byNode[node.Name], r.byID[id] = len(r.ids), len(r.ids)
			r.ids, r.nodes = append(r.ids, id), append(r.nodes, i)
		}
	}
	return r
}
