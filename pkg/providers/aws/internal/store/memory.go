package store

import (
	"cmp"
	"maps"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/targets"
)

// memory is what has happened to one Service in this process.
type memory struct {
	model.Memory
	rejectedAt map[string]time.Time
	// waitingSince is when each thing that is polled for was first awaited.
	waitingSince map[string]time.Time
	// unseen is keyed by name.
	unseen map[string]unseenGroup
}

// unseenGroup is a target group that AWS has created, and does not show yet.
type unseenGroup struct {
	action op.CreateTargetGroup
	at     time.Time
}

// takeUnseen spares a second call to create a group, for as long as reads may lag.
func (s *Store) takeUnseen(owner nlb.Owner, name string) (made unseenGroup, ok bool) {
	s.remember(owner, func(m *memory) {
		made = m.unseen[name]
		delete(m.unseen, name)
	})
	return made, model.Recent(made.at, time.Now()) && !s.cache.wasDeleted(made.action.Group.ID)
}

func (s *Store) remember(owner nlb.Owner, change func(*memory)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.memories[owner] == nil {
		s.memories[owner] = &memory{rejectedAt: map[string]time.Time{}, waitingSince: map[string]time.Time{}, unseen: map[string]unseenGroup{}}
	}
	change(s.memories[owner])
}

func (s *Store) recall(owner nlb.Owner) model.Memory {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	var recalled model.Memory
	if m := s.memories[owner]; m != nil {
		maps.DeleteFunc(m.rejectedAt, func(_ string, at time.Time) bool { return time.Since(at) >= targets.RejectionMemory })
		maps.DeleteFunc(m.Rejected, func(id, _ string) bool { return m.rejectedAt[id].IsZero() })
		recalled = m.Memory
		recalled.Rejected = maps.Clone(m.Rejected)
		for _, made := range m.unseen {
			if made.at.After(recalled.UnsureSince) {
				recalled.UnsureSince = made.at
			}
		}
	}
	recalled.Started = s.started
	return recalled
}

// NoteComplete records that a Service has all that it asks for. With done, its plan awaits nothing
// either. With idle, it has no operation that could turn into a wait.
func (s *Store) NoteComplete(owner nlb.Owner, done, idle bool) {
	s.remember(owner, func(m *memory) {
		if m.Complete = true; done {
			m.Failure, m.Failures, m.Deleted = "", 0, false
		}
		if done && idle {
			clear(m.waitingSince)
		}
	})
}

// Forget drops the memory of a Service that has nothing left.
func (s *Store) Forget(owner nlb.Owner) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.memories, owner)
}

const (
	firstPoll   = 250 * time.Millisecond
	slowestPoll = 16 * time.Second
)

// Poll returns a wait that grows with the time already spent on it.
func (s *Store) Poll(owner nlb.Owner, what string) *nlb.Wait {
	now, interval := time.Now(), firstPoll
	s.remember(owner, func(m *memory) {
		m.waitingSince[what] = cmp.Or(m.waitingSince[what], now)
		for interval < slowestPoll && 2*interval <= now.Sub(m.waitingSince[what]) {
			interval *= 2
		}
	})
	return pollEvery(interval, what)
}

// pollEvery waits for a multiple of the interval, so that Services poll together, in one call.
func pollEvery(interval time.Duration, what string) *nlb.Wait {
	now := time.Now()
	return &nlb.Wait{For: what, After: now.Truncate(interval).Add(interval).Sub(now)}
}
