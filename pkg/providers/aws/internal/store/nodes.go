package store

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/instances"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
)

// nodeIndex pairs nodes with their instances. Plans for the same nodes share the pairing.
type nodeIndex struct {
	instances *instances.Cache
	last      atomic.Pointer[pairing]
}

type pairing struct {
	nodes []nlb.Node
	model.Nodes
	// ids are those of the nodes that are EC2 instances.
	ids []string
}

func (x *nodeIndex) lookUp(ctx context.Context, nodes []nlb.Node) (model.Nodes, error) {
	if len(nodes) == 0 {
		return model.Nodes{}, nil
	}
	p := x.last.Load()
	if p == nil || !slices.EqualFunc(p.nodes, nodes, func(a, b nlb.Node) bool { return a.Name == b.Name && a.ProviderID == b.ProviderID }) {
		p = pair(nodes)
		x.last.Store(p)
	}
	found, err := x.instances.Lookup(ctx, p.ids)
	paired := p.Nodes
	paired.Instances = make([]*model.Instance, len(nodes))
	for i, instance := range found {
		if instance != nil {
			paired.Instances[p.ByID[p.ids[i]]] = &instance.Instance
		}
	}
	return paired, err
}

// shareID returns a node's own copy of its instance ID, so that a thousand target groups hold one.
func (x *nodeIndex) shareID(id string) string {
	if p := x.last.Load(); p != nil {
		if i, isNode := p.ByID[id]; isNode {
			return p.IDs[i]
		}
	}
	return id
}

func pair(nodes []nlb.Node) *pairing {
	p := &pairing{nodes: nodes, Nodes: model.Nodes{
		IDs: make([]string, len(nodes)), ByName: make(map[string]int, len(nodes)), ByID: make(map[string]int, len(nodes)),
	}}
	for i, node := range nodes {
		p.ByName[node.Name] = i
		if id, err := instances.ParseProviderID(node.ProviderID); err == nil {
			p.IDs[i], p.ByID[id], p.ids = id, i, append(p.ids, id)
		}
	}
	return p
}
