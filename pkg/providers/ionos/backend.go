package ionos

import (
	"context"
	"net/http"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/ionos/internal/api"
	"github.com/mooring-nlb/mooring/pkg/providers/ionos/internal/cloudconfig"
)

const (
	// recent is how old a reading may be when a decision hangs on it.
	recent = 10 * time.Second
	// lookAgain is the wait for something that someone else has to put right.
	lookAgain = 15 * time.Second
)

// backend implements [nlb.Backend].
type backend struct {
	config *cloudconfig.Config
	client *api.Client
	names  names

	inventory *cache[*inventory]
	lans      *cache[[]api.LAN]
	location  *cache[string]
	quotas    *cache[api.Quotas]
	servers   *servers
	ledger    *ledger
	// structure is held from checking that a balancer or block may come or go
	// until IONOS has accepted the request.
	structure turn
}

var (
	_ nlb.Paced    = (*backend)(nil)
	_ nlb.Examiner = (*backend)(nil)
)

func newBackend(config *cloudconfig.Config, client *api.Client) *backend {
	b := &backend{
		config: config, client: client, names: newNames(config.ClusterID, int(config.MaxNameLength)),
		lans:     newCache(client.LANs),
		location: newCache(func(ctx context.Context) (string, error) { return client.Location(ctx, config.Datacenter) }),
		servers:  newServers(client, config.Datacenter),
		ledger:   newLedger(), structure: newTurn(),
	}
	b.inventory, b.quotas = newCache(b.readInventory), newCache(b.readQuotas)
	return b
}

func (b *backend) readQuotas(ctx context.Context) (api.Quotas, error) {
	quotas, err := b.client.Quotas(ctx)
	if api.HasStatus(err, http.StatusForbidden) {
		// Not every user may see the contract. IONOS enforces its limits anyway.
		return api.Quotas{}, nil
	}
	return quotas, err
}

// BackgroundRate leaves half of the reads for changes.
func (b *backend) BackgroundRate() float64 { return b.client.ReadRate() / 2 }

// Cost does not depend on ports, as rules come with their balancer. IONOS has
// no health to read.
func (b *backend) Cost(freshness nlb.Freshness, _ int) float64 {
	if freshness != nlb.FreshAll {
		return 0
	}
	// Queued and running requests, balancers, IP blocks, LANs and servers.
	return 6
}

// Plan implements [nlb.Backend].
func (b *backend) Plan(ctx context.Context, req *nlb.Request) (*nlb.Plan, error) {
	p := &planner{backend: b, req: req, plan: &nlb.Plan{}, maxAge: anyAge, wanted: map[string]bool{}}
	switch {
	case req.Freshness != nlb.FreshAll:
	case !nlb.IsBackground(ctx):
		p.maxAge = 0
	case b.client.Strained():
		return nil, &nlb.Wait{For: "changes to have their turn at IONOS's rate limit", After: recent}
	default:
		// Audits that follow one another share a reading.
		p.maxAge = recent
	}
	if err := p.observe(ctx); err != nil {
		return nil, err
	}
	if req.Spec == nil {
		p.planRemoval()
	} else if err := p.planService(ctx); err != nil {
		return nil, err
	}
	if p.held.busy() {
		p.plan.Waits = append(p.plan.Waits, b.ledger.wait(req.Owner.UID))
	}
	p.plan.Problems.Append(b.ledger.retrying(req.Owner.UID)...)
	b.ledger.forgetFailures(req.Owner.UID, p.wanted)
	return p.plan, nil
}

// planner makes one plan.
type planner struct {
	*backend
	req  *nlb.Request
	plan *nlb.Plan
	// maxAge is the age of reading that the request accepts.
	maxAge time.Duration

	seen *inventory
	held property
	// wanted holds the keys of the actions that are still to be done.
	wanted map[string]bool
	// nodeAt names the nodes by their addresses on target LANs.
	nodeAt nodesByAddress
}

// observe finds out what the Service holds and what is under way for it.
func (p *planner) observe(ctx context.Context) error {
	uid := p.req.Owner.UID
	for _, request := range p.ledger.due(uid) {
		outcome := api.Outcome{Finished: true}
		if !request.unanswered {
			var err error
			if outcome, err = p.client.Outcome(ctx, request.ID); err != nil {
				return err
			}
		}
		if outcome.Finished {
			p.inventory.invalidate()
			p.quotas.invalidate()
		}
		p.ledger.update(uid, request.ID, outcome)
	}
	if err := p.look(ctx, p.maxAge); err != nil {
		return err
	}
	// With no request to follow, only a new reading shows the end of a wait.
	unsettled := p.req.Spec == nil || len(p.held.balancers) != 1 || !p.held.balancers[0].working()
	if unsettled && len(p.ledger.unfinished(uid)) == 0 {
		return p.look(ctx, recent)
	}
	return nil
}

func (p *planner) look(ctx context.Context, maxAge time.Duration) (err error) {
	if p.seen, err = p.inventory.get(ctx, maxAge); err != nil {
		return err
	}
	uid := p.req.Owner.UID
	p.held = p.property(p.seen, uid)
	p.ledger.follow(uid, p.held.requests)
	return nil
}
