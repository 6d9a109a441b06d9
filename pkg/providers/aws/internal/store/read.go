package store

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"k8s.io/client-go/dynamic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/instances"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
)

// reader reads facts into the cache.
type reader struct {
	cache     *cache
	elb       *elbReader
	progress  *provisioningReader
	ec2       *ec2Reader
	classic   classicAPI
	lbc       *lbcAPI
	instances *instances.Cache
	// One Service at a time reads a list, or tags that are unknown, for all.
	listing [len(versions{})]*semaphore.Weighted
	tagging *semaphore.Weighted
}

func newReader(cloud *api.Cloud, c *cache, nodes *nodeIndex, kubernetes dynamic.Interface) *reader {
	r := &reader{
		cache: c, elb: newELBReader(cloud, c, nodes), ec2: newEC2Reader(cloud, c), classic: classicAPI{cloud, c},
		lbc: &lbcAPI{client: kubernetes}, instances: nodes.instances, tagging: semaphore.NewWeighted(1),
	}
	r.progress = newProvisioningReader(r.elb)
	for i := range r.listing {
		r.listing[i] = semaphore.NewWeighted(1)
	}
	return r
}

// pass is what is read for one plan.
type pass struct {
	req   *nlb.Request
	began time.Time
	// versions are those of the lists that were found wanting.
	versions versions

	mutex         sync.Mutex
	read          map[model.Fact]bool
	interfaces    map[model.Fact][]model.Interface
	podInterfaces map[netip.Addr]*model.PodInterface
	lbc           model.LBCState
}

func (p *pass) note(kind model.FactKind, keys ...string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, key := range keys {
		p.read[model.Fact{Kind: kind, Key: key}] = true
	}
}

func (r *reader) readAll(ctx context.Context, p *pass, facts []model.Fact) error {
	keys := map[model.FactKind][]string{}
	for _, fact := range facts {
		keys[fact.Kind] = append(keys[fact.Kind], fact.Key)
	}
	reads, ctx := errgroup.WithContext(ctx)
	for kind, keys := range keys {
		reads.Go(func() error {
			if kind <= model.ElasticIPList {
				return r.readList(ctx, p, kind)
			}
			p.note(kind, keys...)
			return r.read(ctx, p, kind, keys)
		})
	}
	return reads.Wait()
}

func (r *reader) read(ctx context.Context, p *pass, kind model.FactKind, keys []string) error {
	switch kind {
	case model.LoadBalancerAgain, model.LoadBalancerSummary:
		return r.elb.readLoadBalancers(ctx, keys, kind == model.LoadBalancerAgain)
	case model.TargetGroupAgain:
		return r.elb.readGroups(ctx, keys)
	case model.ELBTags:
		return r.readUnknownTags(ctx, keys)
	case model.SecurityGroupByID:
		_, err := r.ec2.groupsByID.Get(ctx, keys...)
		return err
	case model.LoadBalancerInterfaces:
		return r.ec2.readLoadBalancerInterfaces(ctx, keys)
	case model.InterfacesByLoadBalancerName, model.InterfacesByAddress, model.InterfacesByID:
		found, err := r.ec2.searches[kind].Get(ctx, keys...)
		p.mutex.Lock()
		defer p.mutex.Unlock()
		for key, interfaces := range found {
			p.interfaces[model.Fact{Kind: kind, Key: key}] = interfaces
		}
		return err
	case model.LBCLease:
		var err error
		p.lbc, err = r.lbc.readState(ctx)
		return err
	case model.EndpointInterfaces:
		return r.readEndpoints(ctx, p)
	default:
		reads, ctx := errgroup.WithContext(ctx)
		for _, key := range keys {
			reads.Go(func() error { return r.readOne(ctx, p, kind, key) })
		}
		return reads.Wait()
	}
}

// readOne reads what has a call for each resource.
func (r *reader) readOne(ctx context.Context, p *pass, kind model.FactKind, key string) (err error) {
	switch kind {
	case model.LoadBalancerProgress:
		return r.progress.read(ctx, key, p.began)
	case model.LoadBalancerByName:
		return r.elb.readNamed(ctx, key)
	case model.TargetGroupByName:
		return r.elb.readNamedGroup(ctx, key)
	case model.ClassicByName:
		err = r.classic.read(ctx, key)
	case model.ClassicHealth:
		err = r.classic.readHealth(ctx, key)
	case model.LoadBalancerAttributes:
		err = r.elb.readAttributes(ctx, key)
	case model.Listeners:
		err = r.elb.readListeners(ctx, key)
	case model.ListenerDetails:
		err = r.elb.readListenerDetails(ctx, key)
	case model.TargetGroupAttributes:
		err = r.elb.readGroupAttributes(ctx, key)
	case model.TargetHealth:
		err = r.elb.readTargets(ctx, key)
	default:
		return fmt.Errorf("fact %d cannot be read", kind)
	}
	if isNotFound(err) {
		// It has vanished since it was found, or is too new to show.
		r.cache.update(func(region *model.Region) { markStale(region, key) })
		return &nlb.Wait{For: "AWS to show what it has listed", After: time.Second}
	}
	return err
}

// readList leaves it to the plan whether a list that another Service has just read will do.
func (r *reader) readList(ctx context.Context, p *pass, kind model.FactKind) error {
	if err := r.listing[kind].Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.listing[kind].Release(1)
	snapshot, versions := r.cache.snapshot()
	began := snapshot.ListedAt[kind]
	if versions[kind] == p.versions[kind] {
		began = snapshot.Now
		if err := r.list(ctx, kind, began); err != nil {
			return err
		}
		r.cache.noteListed(kind, began)
	}
	// A plan may ask for a second listing, to be sure of the first.
	if !began.Before(p.began) && (kind != model.Listing || p.versions[kind] > 0) {
		p.note(kind, "")
	}
	return nil
}

func (r *reader) list(ctx context.Context, kind model.FactKind, began time.Time) error {
	switch kind {
	case model.Listing:
		parts, ctx := errgroup.WithContext(ctx)
		parts.Go(func() error { return r.ec2.listGroups(ctx) })
		parts.Go(func() error { return r.elb.listLoadBalancers(ctx, began) })
		parts.Go(func() error { return r.elb.listGroups(ctx, began) })
		return parts.Wait()
	case model.SecurityGroupList:
		return r.ec2.listGroups(ctx)
	case model.SubnetList:
		return r.ec2.listSubnets(ctx)
	case model.ClassicList:
		return r.classic.read(ctx)
	case model.RouteList:
		return r.ec2.listRoutes(ctx)
	default:
		return r.ec2.listElasticIPs(ctx, began)
	}
}

func (r *reader) readUnknownTags(ctx context.Context, arns []string) error {
	if err := r.tagging.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.tagging.Release(1)
	region := r.cache.current()
	var unknown []string
	for _, arn := range arns {
		if lb, group := region.LoadBalancers.Get(arn), region.TargetGroups.Get(arn); lb != nil && lb.Tags == nil || group != nil && group.Tags == nil {
			unknown = append(unknown, arn)
		}
	}
	return r.elb.readTags(ctx, unknown, false)
}

func (r *reader) readEndpoints(ctx context.Context, p *pass) (err error) {
	addresses := make([]netip.Addr, len(p.req.Endpoints))
	for i, endpoint := range p.req.Endpoints {
		addresses[i] = endpoint.Address
	}
	p.podInterfaces, err = r.instances.ByAddress(ctx, addresses)
	return err
}
