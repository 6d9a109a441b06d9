package balancer

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// anyAge accepts whatever was fetched before.
const anyAge = time.Duration(math.MaxInt64)

// shared is a value that all Services read and one at a time fetches.
type shared[T any] struct {
	fetch    func(context.Context) (T, error)
	fetching *semaphore.Weighted

	mutex sync.Mutex
	value T
	began time.Time
	// begun counts fetches, and number is the one that gave the value.
	begun, number int
}

func newShared[T any](fetch func(context.Context) (T, error)) *shared[T] {
	return &shared[T]{fetch: fetch, fetching: semaphore.NewWeighted(1)}
}

// get returns a value whose fetch began less than maxAge ago, or after the call.
func (s *shared[T]) get(ctx context.Context, maxAge time.Duration) (T, error) {
	s.mutex.Lock()
	begunBefore, asked := s.begun, time.Now()
	s.mutex.Unlock()
	cached := func() (T, bool) {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		return s.value, s.number > begunBefore || s.number > 0 && asked.Sub(s.began) < maxAge
	}
	if value, ok := cached(); ok {
		return value, nil
	}
	if err := s.fetching.Acquire(ctx, 1); err != nil {
		var none T
		return none, err
	}
	defer s.fetching.Release(1)
	if value, ok := cached(); ok {
		return value, nil
	}

	s.mutex.Lock()
	s.begun++
	s.mutex.Unlock()
	began := time.Now()
	value, err := s.fetch(ctx)
	if err == nil {
		s.mutex.Lock()
		s.value, s.began, s.number = value, began, s.begun
		s.mutex.Unlock()
	}
	return value, err
}

// amend replaces the value with one that shows a write.
func (s *shared[T]) amend(change func(T) T) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.value = change(s.value)
}
