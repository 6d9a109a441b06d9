// Package queue hands Services to workers, by the urgency of what changed.
package queue

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"
)

// Trigger is why a Service is synced. Lower triggers go first.
type Trigger int

const (
	// Edit is a change to the Service itself.
	Edit Trigger = iota
	// Targets is a change of nodes or endpoints, or the next attempt at an edit.
	Targets
	// Status writes the last report again, without asking the provider.
	Status
	// Poll reads target health.
	Poll
	// Audit reads everything.
	Audit
	// Triggers is their number.
	Triggers
)

// String gives the label that the metrics have.
func (t Trigger) String() string { return [...]string{"edit", "follow", "restate", "poll", "audit"}[t] }

// IsBackground reports whether nobody is waiting for such a sync.
func (t Trigger) IsBackground() bool { return t >= Poll }

// Item is a Service that a worker has taken.
type Item struct {
	Key     cache.ObjectName
	Trigger Trigger
	// Preempted ends when more urgent work is waiting for the Service. Background
	// reads then stop, and other calls get high priority.
	Preempted context.Context
	// EndpointsOnly is set if nothing but [Queue.AddForEndpoints] has asked for it.
	EndpointsOnly bool
	// First is set if [Queue.AddFirst] has asked for it.
	First bool
	// waiters want the outcome.
	waiters []chan<- error
}

// Queue gives each Service to one worker at a time, which makes it the lock.
// Each trigger has a lane with workers of its own, so that no amount of routine
// work delays an edit. client-go's queues have neither lanes nor a way to
// withdraw a delayed item.
type Queue struct {
	mutex   sync.Mutex
	entries map[cache.ObjectName]*entry
	lanes   [Triggers]lane
	closed  bool
	measure func(Trigger, int)
}

type lane struct {
	// slots may be withdrawn; depth counts the others.
	slots  []*slot
	depth  int
	filled *sync.Cond
}

type slot struct {
	key     cache.ObjectName
	trigger Trigger
}

type entry struct {
	pending [Triggers]bool
	// beyondEndpoints is set if more than a change of endpoints is pending.
	beyondEndpoints bool
	timers          [Triggers]*time.Timer
	// first puts it at the head of its lane.
	first bool
	// slot is the entry's place in a lane. It is nil while an item is running.
	slot    *slot
	running *Item
	// interrupt preempts the running item.
	interrupt context.CancelFunc
	// preempted is set if the last background item was.
	preempted bool
	waiters   []chan<- error
}

// New returns a queue that tells measure each new length of a lane.
func New(measure func(Trigger, int)) *Queue {
	q := &Queue{measure: measure, entries: map[cache.ObjectName]*entry{}}
	for t := range Triggers {
		q.lanes[t].filled = sync.NewCond(&q.mutex)
	}
	return q
}

// Add asks for a sync.
func (q *Queue) Add(key cache.ObjectName, t Trigger) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.addLocked(key, t)
}

// AddForEndpoints asks for a [Targets] sync, which the worker may find needless.
func (q *Queue) AddForEndpoints(key cache.ObjectName) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	e := q.entry(key)
	e.pending[Targets] = true
	// Giving way only every other time keeps endpoints that never rest from starving
	// audits, and the polls that their readiness gates need.
	if e.running != nil && e.running.Trigger.IsBackground() && !e.preempted {
		e.interrupt()
	}
	q.place(key, e)
}

// AddFirst asks for a [Targets] sync, ahead of those that are waiting. A sync of the Service that
// is under way would hold it up, so that is preempted.
func (q *Queue) AddFirst(key cache.ObjectName) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	e := q.entry(key)
	q.withdraw(e)
	if e.first = true; e.running != nil {
		e.interrupt()
	}
	q.addLocked(key, Targets)
}

// AddAndWait returns the outcome of a sync that starts after the call.
func (q *Queue) AddAndWait(ctx context.Context, key cache.ObjectName, t Trigger) error {
	outcome := make(chan error, 1)
	q.mutex.Lock()
	e := q.entry(key)
	e.waiters = append(e.waiters, outcome)
	q.addLocked(key, t)
	q.mutex.Unlock()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Schedule adds the Service after a delay, in place of what was scheduled for
// that trigger before. A delay of 0 only withdraws that.
func (q *Queue) Schedule(key cache.ObjectName, t Trigger, delay time.Duration) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	e := q.entry(key)
	if e.timers[t] != nil {
		e.timers[t].Stop()
		e.timers[t] = nil
	}
	if delay > 0 && !q.closed {
		var timer *time.Timer
		timer = time.AfterFunc(delay, func() {
			q.mutex.Lock()
			defer q.mutex.Unlock()
			if e.timers[t] == timer {
				e.timers[t] = nil
				q.addLocked(key, t)
			}
		})
		e.timers[t] = timer
	}
	q.place(key, e)
}

func (q *Queue) entry(key cache.ObjectName) *entry {
	if q.entries[key] == nil {
		q.entries[key] = &entry{}
	}
	return q.entries[key]
}

func (q *Queue) addLocked(key cache.ObjectName, t Trigger) {
	e := q.entry(key)
	e.pending[t], e.beyondEndpoints = true, e.beyondEndpoints || !t.IsBackground()
	if e.running != nil && (t == Edit || t == Targets && (e.running.Trigger == Audit || e.running.Trigger == Poll && !e.preempted)) {
		e.interrupt()
	}
	q.place(key, e)
}

// place puts an entry in the lane of its most urgent trigger, or drops it if
// nothing is left to do.
func (q *Queue) place(key cache.ObjectName, e *entry) {
	if e.running != nil {
		return
	}
	for t := range Triggers {
		if !e.pending[t] {
			continue
		}
		if e.slot != nil && e.slot.trigger == t {
			return
		}
		q.withdraw(e)
		e.slot = &slot{key, t}
		if lane := &q.lanes[t]; e.first {
			lane.slots = slices.Insert(lane.slots, 0, e.slot)
		} else {
			lane.slots = append(lane.slots, e.slot)
		}
		q.addDepth(t, 1)
		q.lanes[t].filled.Signal()
		return
	}
	if e.timers == [Triggers]*time.Timer{} {
		delete(q.entries, key)
	}
}

func (q *Queue) withdraw(e *entry) {
	if e.slot != nil {
		q.addDepth(e.slot.trigger, -1)
		e.slot = nil
	}
}

func (q *Queue) addDepth(t Trigger, change int) {
	q.lanes[t].depth += change
	q.measure(t, q.lanes[t].depth)
}

// Next waits for an item of one lane. It returns nil once the queue is closed
// or the context has ended.
func (q *Queue) Next(ctx context.Context, t Trigger) *Item {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	lane := &q.lanes[t]
	for !q.closed && ctx.Err() == nil {
		if len(lane.slots) == 0 {
			lane.filled.Wait()
			continue
		}
		slot := lane.slots[0]
		lane.slots = lane.slots[1:]
		e := q.entries[slot.key]
		if e == nil || e.slot != slot {
			continue
		}
		q.withdraw(e)
		e.pending[t] = false
		e.running = &Item{Key: slot.key, Trigger: t, EndpointsOnly: t == Targets && !e.beyondEndpoints, First: e.first, waiters: e.waiters}
		e.first = false
		if !t.IsBackground() {
			e.pending[Targets], e.pending[Status], e.beyondEndpoints = false, false, false
		}
		e.running.Preempted, e.interrupt = context.WithCancel(ctx)
		e.waiters = nil
		return e.running
	}
	return nil
}

// Done ends an item and tells its waiters the outcome.
func (q *Queue) Done(item *Item, outcome error) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	e := q.entries[item.Key]
	if item.Trigger.IsBackground() {
		e.preempted = item.Preempted.Err() != nil
	}
	e.interrupt()
	e.running = nil
	for _, waiter := range item.waiters {
		waiter <- outcome
	}
	q.place(item.Key, e)
}

// Close ends the workers and the timers.
func (q *Queue) Close() {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.closed = true
	for t := range Triggers {
		q.lanes[t].filled.Broadcast()
		for _, e := range q.entries {
			if e.timers[t] != nil {
				e.timers[t].Stop()
			}
		}
	}
}
