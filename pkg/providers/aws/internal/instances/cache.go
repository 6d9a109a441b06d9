package instances

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/semaphore"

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
	filling *semaphore.Weighted

	interfaces *interfaceCache

	mu      sync.RWMutex
	entries map[string]*entry
	evicted time.Time
}

type entry struct {
	instance *Instance // nil if EC2 does not list it
	read     time.Time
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
		if old := c.entries[id]; old == nil || !old.read.After(began) {
			c.entries[id] = &entry{instance: found[id], read: began}
		}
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
	pages := ec2.NewDescribeInstancesPaginator(c.cloud.EC2, &ec2.DescribeInstancesInput{Filters: filters, MaxResults: aws.Int32(pageSize)})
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
