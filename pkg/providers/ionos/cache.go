package ionos

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

// anyAge accepts whatever a cache holds.
const anyAge = time.Duration(math.MaxInt64)

// turn is a lock whose waiters give up with their context.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) release() { <-t }

// cache holds one reading of the cloud, which all Services share and none modifies.
type cache[T any] struct {
	read func(context.Context) (T, error)
	// epoch counts invalidations. A reading counts only in the epoch it began in.
	epoch atomic.Int64

	turn      turn
	value     T
	readEpoch int64
	readAt    time.Time
}

func newCache[T any](read func(context.Context) (T, error)) *cache[T] {
	return &cache[T]{read: read, turn: newTurn(), readEpoch: -1}
}

// invalidate makes every later get return a reading that begins after now.
func (c *cache[T]) invalidate() { c.epoch.Add(1) }

// get returns a reading no older than maxAge. With 0, it begins after the call.
func (c *cache[T]) get(ctx context.Context, maxAge time.Duration) (T, error) {
	var zero T
	if maxAge == 0 {
		c.invalidate()
		maxAge = anyAge
	}
	wanted, asked := c.epoch.Load(), time.Now()
	if err := c.turn.take(ctx); err != nil {
		return zero, err
	}
	defer c.turn.release()
	if c.readEpoch < wanted || asked.Sub(c.readAt) > maxAge {
		epoch, began := c.epoch.Load(), time.Now()
		value, err := c.read(ctx)
		if err != nil {
			return zero, err
		}
		c.value, c.readEpoch, c.readAt = value, epoch, began
	}
	return c.value, nil
}
