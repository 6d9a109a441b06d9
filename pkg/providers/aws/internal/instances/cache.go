package instances

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/semaphore"
	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/internal/batch"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
)

const (
	// maxFilterValues is EC2's limit for all of a call's filters together.
	maxFilterValues = 200
	pageSize        = 1000

	// A running instance hardly changes, and a failed write makes its caller Forget it.
	runningAge = 10 * time.Minute
	// An instance that is absent or not running may be about to start.
	unsettledAge = 5 * time.Second
	evictionAge  = 3 * runningAge
)

// Cache reads instances in batches and remembers them.
type Cache struct {
	cloud *api.Cloud
	byID  *batch.Batcher[string, *Instance]
	// Services ask for much the same instances, so they fill the cache one at a time.
	filling   *semaphore.Weighted
	preloaded sync.Once

	interfaces *interfaceCache

	mu      sync.RWMutex
	entries map[string]*entry
	evicted time.Time
}

type entry struct {
	instance *Instance // nil if EC2 does not list it
	read     time.Time
	// unlistedSince is when the run of reads began that have all left the instance out.
	unlistedSince time.Time
}

// NewCache returns an empty cache.
func NewCache(cloud *api.Cloud) *Cache {
	c := &Cache{cloud: cloud, filling: semaphore.NewWeighted(1), entries: map[string]*entry{}}
	c.byID = batch.New(maxFilterValues, c.fetch)
	c.interfaces = newInterfaceCache(c)
	return c
}

// Lookup returns the instance for each of these IDs, or nil if EC2 does not
// list it. A failed read is an error.
func (c *Cache) Lookup(ctx context.Context, ids []string) ([]*Instance, error) {
	found, missing := c.collect(ids)
	if len(missing) == 0 {
		return found, nil
	}
	if err := c.filling.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.filling.Release(1)
	c.preload(ctx)
	found, missing = c.collect(ids)
	fetched, err := c.byID.Get(ctx, missing...)
	if err != nil {
		return nil, err
	}
	for i, id := range ids {
		found[i] = cmp.Or(found[i], fetched[id])
	}
	return found, nil
}

// preload lists the cluster's instances once, for whichever controller starts first.
// It spares the framework's first pass over the nodes a call for each.
func (c *Cache) preload(ctx context.Context) {
	c.preloaded.Do(func() {
		if _, err := c.load(ctx, nil, api.Filter("tag-key", api.ClusterTagPrefix+c.cloud.ClusterID)); err != nil {
			klog.FromContext(ctx).V(1).Info("Could not list the cluster's instances; reading them as they are needed", "err", err)
		}
	})
}

// AreOfCluster reports whether EC2 lists some of these nodes' instances, and all
// of those are in the cluster's VPC and have its tag.
func (c *Cache) AreOfCluster(ctx context.Context, providerIDs []string) (bool, error) {
	var ids []string
	for _, providerID := range providerIDs {
		if id, err := ParseProviderID(providerID); err == nil {
			ids = append(ids, id)
		}
	}
	found, err := c.Lookup(ctx, ids)
	found = slices.DeleteFunc(found, func(in *Instance) bool { return in == nil || in.terminated })
	return len(found) > 0 && !slices.ContainsFunc(found, func(in *Instance) bool { return !in.ClusterTagged || in.VPC != c.cloud.VPC }), err
}

// collect returns the cached instances, and the IDs that must be read.
func (c *Cache) collect(ids []string) (found []*Instance, missing []string) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	found, now := make([]*Instance, len(ids)), time.Now()
	for i, id := range ids {
		if e := c.entries[id]; e.isFresh(now, runningAge) {
			found[i] = e.instance
		} else {
			missing = append(missing, id)
		}
	}
	return found, missing
}

func (e *entry) isFresh(now time.Time, maxAge time.Duration) bool {
	if e == nil {
		return false
	}
	if e.instance == nil || !e.instance.Running {
		maxAge = min(maxAge, unsettledAge)
	}
	return now.Sub(e.read) < maxAge
}

// Forget makes the next lookup of these instances read them again.
func (c *Cache) Forget(ids ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		delete(c.entries, id)
	}
}

// cached returns an instance as it was less than maxAge ago, if that is known.
func (c *Cache) cached(id string, maxAge time.Duration) (instance *Instance, known bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if e := c.entries[id]; e.isFresh(time.Now(), maxAge) {
		return e.instance, true
	}
	return nil, false
}

// unlistedFor returns how long every read has left an instance out.
func (c *Cache) unlistedFor(id string) time.Duration {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if e := c.entries[id]; e != nil && e.instance == nil {
		return e.read.Sub(e.unlistedSince)
	}
	return 0
}

// exists asks for an instance by its ID, which does not rest on a listing.
func (c *Cache) exists(ctx context.Context, id string) (bool, error) {
	out, err := c.cloud.EC2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{id}, IncludeManagedResources: aws.Bool(true)})
	if api.IsCode(err, "InvalidInstanceID.NotFound") {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("read instance %s: %w", id, api.Explain(err))
	}
	for _, reservation := range out.Reservations {
		for i := range reservation.Instances {
			if !newInstance(c.cloud, &reservation.Instances[i]).terminated {
				return true, nil
			}
		}
	}
	return false, nil
}

// fetch uses a filter, because one unknown ID in a list of IDs fails the whole call.
func (c *Cache) fetch(ctx context.Context, ids []string) (map[string]*Instance, error) {
	return c.load(ctx, ids, api.Filter("instance-id", ids...))
}

// load reads and caches the instances that match. Those of expected that do not are cached as absent.
func (c *Cache) load(ctx context.Context, expected []string, filters ...ec2types.Filter) (map[string]*Instance, error) {
	began := time.Now()
	found := map[string]*Instance{}
	err := c.describe(ctx, filters, func(in *ec2types.Instance) {
		instance := newInstance(c.cloud, in)
		found[instance.ID] = instance
	})
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	store := func(id string) {
		old, e := c.entries[id], &entry{instance: found[id], read: began}
		if old != nil && old.read.After(began) {
			return
		}
		if e.instance == nil {
			e.unlistedSince = began
			if old != nil && old.instance == nil {
				e.unlistedSince = old.unlistedSince
			}
		}
		c.entries[id] = e
	}
	for _, id := range expected {
		if found[id] == nil {
			store(id)
		}
	}
	for id := range found {
		store(id)
	}
	if began.Sub(c.evicted) > runningAge {
		c.evicted = began
		maps.DeleteFunc(c.entries, func(_ string, e *entry) bool { return began.Sub(e.read) > evictionAge })
	}
	return found, nil
}

func (c *Cache) describe(ctx context.Context, filters []ec2types.Filter, visit func(*ec2types.Instance)) error {
	pages := ec2.NewDescribeInstancesPaginator(c.cloud.EC2, &ec2.DescribeInstancesInput{
		Filters: filters, MaxResults: aws.Int32(pageSize), IncludeManagedResources: aws.Bool(true),
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return fmt.Errorf("read instances: %w", api.Explain(err))
		}
		for _, reservation := range page.Reservations {
			for i := range reservation.Instances {
				visit(&reservation.Instances[i])
			}
		}
	}
	return nil
}
