package ionos

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/ionos/internal/api"
)

// inventory is one reading of the balancers and IP blocks, whoever owns them.
type inventory struct {
	requests  []api.Request
	balancers []api.Balancer
	blocks    []api.Block
}

// readInventory reads requests first. IONOS has no idempotency keys, so this
// order is what prevents duplicates: an earlier write is either still among
// the requests, or has finished and shows in the lists.
func (b *backend) readInventory(ctx context.Context) (*inventory, error) {
	var seen inventory
	var err error
	if seen.requests, err = b.client.UnfinishedRequests(ctx); err != nil {
		return nil, err
	}
	if seen.balancers, err = b.client.Balancers(ctx); err != nil {
		return nil, err
	}
	seen.blocks, err = b.client.Blocks(ctx)
	// A cluster without public balancers needs no privilege for IP blocks.
	if err != nil && (b.config.PublicLAN != 0 || !api.HasStatus(err, http.StatusForbidden)) {
		return nil, err
	}
	return &seen, nil
}

// holder finds the balancer, existing or requested, that has an address on a LAN.
func (seen *inventory) holder(lan api.LAN, address netip.Addr) *api.Balancer {
	holds := func(b *api.Balancer) bool {
		return (lan.Public || b.ListenerLAN == lan.ID) && slices.Contains(b.Addresses, address) ||
			b.TargetLAN == lan.ID && slices.Contains(b.TargetSide, address)
	}
	for i := range seen.balancers {
		if holds(&seen.balancers[i]) {
			return &seen.balancers[i]
		}
	}
	for _, request := range seen.requests {
		if request.Balancer != nil && holds(request.Balancer) {
			return request.Balancer
		}
	}
	return nil
}

// user describes what uses one of a block's addresses, and is empty if nothing does.
func (b *backend) user(seen *inventory, block api.Block, addresses ...netip.Addr) string {
	for _, address := range addresses {
		if holder := seen.holder(api.LAN{Public: true}, address); holder != nil {
			return b.names.describe("balancer", holder.Name)
		}
		if consumer := block.Consumers[address]; consumer != "" {
			return consumer
		}
	}
	return ""
}

// status is what we know of one of our resources beyond its properties.
type status struct {
	generation int
	// busy is set while a request is under way, and leaving if it is a deletion.
	busy, leaving bool
}

// balancer and block are resources of ours. Their ID is empty until IONOS lists them.
type (
	balancer struct {
		api.Balancer
		status
	}
	block struct {
		api.Block
		status
	}
)

func (b *balancer) working() bool { return !b.busy && b.State == api.Available }

// address names the one address of a block that we reserved.
func (b *block) address() string {
	if len(b.Addresses) == 0 {
		return "that IONOS is choosing"
	}
	return b.Addresses[0].String()
}

// property is what one Service holds, oldest first.
type property struct {
	balancers []*balancer
	blocks    []*block
	// requests are the unfinished ones that concern these resources.
	requests []api.Request
}

// property joins a reading with the requests made since.
func (b *backend) property(seen *inventory, uid types.UID) property {
	var held property
	add := func(name string, resource func(status)) {
		if m, ours := b.names.parse(name); ours && m.owner.UID == uid {
			resource(status{generation: m.generation})
		}
	}
	addBalancer := func(found api.Balancer) {
		add(found.Name, func(s status) {
			s.busy = found.State == api.Busy
			held.balancers = append(held.balancers, &balancer{found, s})
		})
	}
	addBlock := func(found api.Block) {
		add(found.Name, func(s status) { held.blocks = append(held.blocks, &block{found, s}) })
	}
	for _, found := range seen.balancers {
		addBalancer(found)
	}
	for _, found := range seen.blocks {
		addBlock(found)
	}
	for _, request := range slices.Concat(seen.requests, b.ledger.unfinished(uid)) {
		switch {
		case held.subject(b.names, request) != nil:
		case request.Balancer != nil:
			addBalancer(*request.Balancer)
		default:
			addBlock(api.Block{Name: request.BlockName})
		}
		if s := held.subject(b.names, request); s != nil {
			s.busy, s.leaving = true, s.leaving || request.Deletes
			held.requests = append(held.requests, request)
		}
	}
	slices.SortFunc(held.balancers, func(a, b *balancer) int { return cmp.Or(a.generation-b.generation, cmp.Compare(a.ID, b.ID)) })
	slices.SortFunc(held.blocks, func(a, b *block) int { return cmp.Or(a.generation-b.generation, cmp.Compare(a.ID, b.ID)) })
	return held
}

// subject finds the resource that a request is about.
func (held property) subject(n names, request api.Request) *status {
	for _, b := range held.balancers {
		if b.ID != "" && b.ID == request.Resource || request.Balancer != nil && n.same(request.Balancer.Name, b.Name) {
			return &b.status
		}
	}
	for _, b := range held.blocks {
		if b.ID != "" && b.ID == request.Resource || n.same(request.BlockName, b.Name) {
			return &b.status
		}
	}
	return nil
}

func (held property) busy() bool {
	return len(held.requests) > 0 || slices.ContainsFunc(held.balancers, func(b *balancer) bool { return b.busy })
}

func (held property) nextGeneration() int {
	latest := 0
	for _, b := range held.balancers {
		latest = max(latest, b.generation)
	}
	for _, b := range held.blocks {
		latest = max(latest, b.generation)
	}
	return latest + 1
}

func (held property) resources() []nlb.Resource {
	var resources []nlb.Resource
	for _, b := range held.balancers {
		resources = append(resources, nlb.Resource{Kind: "network load balancer", Name: b.Name, ID: b.ID})
	}
	for _, b := range held.blocks {
		resources = append(resources, nlb.Resource{Kind: "IP block", Name: b.Name, ID: b.ID})
	}
	return resources
}

// Holdings implements [nlb.Backend]. The cluster as a whole owns nothing.
func (b *backend) Holdings(ctx context.Context) ([]nlb.Holding, error) {
	seen, err := b.inventory.get(ctx, 0)
	if err != nil {
		return nil, err
	}
	owners := map[types.UID]nlb.Owner{}
	note := func(name string) {
		if m, ours := b.names.parse(name); ours && owners[m.owner.UID].Name == "" {
			owners[m.owner.UID] = m.owner
		}
	}
	for _, found := range seen.balancers {
		note(found.Name)
	}
	for _, found := range seen.blocks {
		note(found.Name)
	}
	for _, request := range seen.requests {
		if note(request.BlockName); request.Balancer != nil {
			note(request.Balancer.Name)
		}
	}
	var holdings []nlb.Holding
	for _, uid := range slices.Sorted(maps.Keys(owners)) {
		holdings = append(holdings, nlb.Holding{Owner: owners[uid], Resources: b.property(seen, uid).resources()})
	}
	return holdings, nil
}
