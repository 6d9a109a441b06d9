package instances

import (
	"context"
	"sync"
	"time"
)

// pollMemory outlasts the framework's longest pause between two passes over its nodes.
const pollMemory = 7 * time.Minute

// poller serves one of the framework's periodic passes. A pass asks about one
// node after another, so there is nothing concurrent to merge. Instead each
// read takes along other instances that the last pass asked about.
type poller struct {
	cache  *Cache
	maxAge time.Duration

	mu    sync.Mutex
	asked map[string]time.Time
}

func newPoller(cache *Cache, maxAge time.Duration) *poller {
	return &poller{cache: cache, maxAge: maxAge, asked: map[string]time.Time{}}
}

// get returns an instance as it was less than maxAge ago, or nil if EC2 did not list it.
func (p *poller) get(ctx context.Context, id string) (*Instance, error) {
	p.mu.Lock()
	p.asked[id] = time.Now()
	p.mu.Unlock()
	if instance, known := p.cache.cached(id, p.maxAge); known {
		return instance, nil
	}
	fetched, err := p.cache.byID.Get(ctx, p.withOthersDue(id)...)
	return fetched[id], err
}

func (p *poller) withOthersDue(id string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	ids := []string{id}
	for other, asked := range p.asked {
		if time.Since(asked) > pollMemory {
			delete(p.asked, other)
		} else if other != id && len(ids) < maxFilterValues {
			if _, known := p.cache.cached(other, p.maxAge); !known {
				ids = append(ids, other)
			}
		}
	}
	return ids
}
