// Package balancer plans AWS Network Load Balancers.
//
// A plan has two halves. The first reads: it brings the Service's estate, the
// resources that it owns, up to date, and resolves subnets, addresses and
// nodes. The second compares and lists steps. A step that succeeds records its
// effect in the estate, so the next plan needs no call.
package balancer

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooring-nlb/mooring/pkg/healthcheck"
	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/cloudconfig"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/instances"
)

// Backend is the AWS implementation of [nlb.Backend].
type Backend struct {
	cloud     *api.Cloud
	config    *cloudconfig.Config
	cluster   cluster
	prober    healthcheck.Prober
	instances *instances.Cache

	reader     *reader
	inventory  *inventory
	network    *network
	firewalls  *firewalls
	nodeAccess *nodeAccess
	claims     claims
	lastRoster atomic.Pointer[roster]

	started time.Time
	mutex   sync.Mutex
	estates map[nlb.Owner]*estate
}

// New returns a back end. clusterName is the value of --cluster-name.
func New(cloud *api.Cloud, config *cloudconfig.Config, nodes *instances.Cache, clusterName string) *Backend {
	b := &Backend{
		cloud:     cloud,
		config:    config,
		cluster:   cluster{id: cloud.ClusterID, name: clusterName, legacyTag: cloud.LegacyClusterTag},
		prober:    prober,
		instances: nodes,
		reader:    newReader(cloud),
		network:   newNetwork(cloud),
		started:   time.Now(),
		estates:   map[nlb.Owner]*estate{},
	}
	if config.SharedHealthProbe() {
		b.prober.Cluster = nlb.Probe{
			Protocol: nlb.HTTP,
			Port:     config.Global.ClusterServiceSharedLoadBalancerHealthProbePort,
			Path:     config.Global.ClusterServiceSharedLoadBalancerHealthProbePath,
		}
	}
	b.firewalls = newFirewalls(cloud)
	b.inventory = newInventory(b.reader, b.firewalls, b.cluster)
	b.nodeAccess = newNodeAccess(b.firewalls, b.inventory, b.cluster)
	return b
}

const unassignedUID = "00000000-0000-0000-0000-000000000000"

// Plan implements [nlb.Backend].
func (b *Backend) Plan(ctx context.Context, req *nlb.Request) (*nlb.Plan, error) {
	if req.Spec != nil && req.Owner.UID == "" {
		// A manifest must not match what is recorded without a UID.
		req = new(*req)
		req.Owner.UID = unassignedUID
	}
	p := newPlanner(b, req)
	err := p.observe(ctx)
	switch {
	case err != nil:
	case req.Spec == nil:
		err = p.planRemoval(ctx)
	default:
		err = p.planService(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("reading AWS: %w", api.Explain(err))
	}
	return p.plan, nil
}

// BackgroundRate implements [nlb.Paced].
func (b *Backend) BackgroundRate() float64 { return b.cloud.BackgroundRate() }

// Cost implements [nlb.Paced]. It counts ELBv2 calls, the scarcer kind.
func (*Backend) Cost(freshness nlb.Freshness, ports int) float64 {
	switch freshness {
	case nlb.FreshHealth:
		return float64(ports)
	case nlb.FreshAll:
		// The balancer, its groups, their tags, its attributes and its listeners;
		// then each port's listener attributes, group attributes and targets.
		return float64(5 + 3*ports)
	default:
		return 0
	}
}

// estateOf returns what is remembered of a Service.
func (b *Backend) estateOf(owner nlb.Owner) *estate {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	e, ok := b.estates[owner]
	if !ok {
		e = &estate{unsureSince: b.started}
		b.estates[owner] = e
	}
	return e
}

// forget drops all memory of a Service that has nothing left.
func (b *Backend) forget(owner nlb.Owner) {
	b.claims.hold(owner, nil)
	b.nodeAccess.forget(owner)
	b.mutex.Lock()
	defer b.mutex.Unlock()
	delete(b.estates, owner)
}
