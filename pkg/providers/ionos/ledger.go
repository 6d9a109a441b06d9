package ionos

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/ionos/internal/api"
)

const (
	// A request is asked after at a quarter of its age, within these bounds.
	quickestPoll = time.Second
	slowestPoll  = 10 * time.Second
	// A failed action is held back for a time that doubles within these bounds.
	firstRetry = 10 * time.Second
	lastRetry  = 5 * time.Minute
)

// ledger remembers each Service's unfinished requests and failed actions. It
// is only a cache: after a restart the requests are found again, and the
// actions fail again.
type ledger struct {
	mutex    sync.Mutex
	requests map[types.UID][]*followed
	failures map[types.UID]map[string]failure
}

// followed is an unfinished request.
type followed struct {
	api.Request
	// action is empty if an earlier process made the request.
	action      action
	since, poll time.Time
	// unanswered is set for a write that may or may not have arrived. It has no
	// real ID, and stands in until its request has had time to show.
	unanswered bool
}

// failure is the last try at an action.
type failure struct {
	// problem is nil if the outcome is unknown.
	problem *nlb.Problem
	delay   time.Duration
	retry   time.Time
}

func newLedger() *ledger {
	return &ledger{requests: map[types.UID][]*followed{}, failures: map[types.UID]map[string]failure{}}
}

// follow takes on those requests that are not known yet.
func (l *ledger) follow(uid types.UID, requests []api.Request) {
	for _, request := range requests {
		l.accept(uid, request, action{})
	}
}

func (l *ledger) accept(uid types.UID, request api.Request, cause action) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if !slices.ContainsFunc(l.requests[uid], func(f *followed) bool { return f.ID == request.ID }) {
		now := time.Now()
		l.requests[uid] = append(l.requests[uid], &followed{Request: request, action: cause, since: now, poll: now.Add(quickestPoll)})
	}
}

// suppose assumes for a while that a write without an answer has arrived.
func (l *ledger) suppose(uid types.UID, cause action) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	f := &followed{Request: cause.request, action: cause, poll: time.Now().Add(firstRetry), unanswered: true}
	f.ID = api.RequestID(cause.key())
	l.requests[uid] = append(l.requests[uid], f)
	l.failLocked(uid, cause, nil)
}

func (l *ledger) unfinished(uid types.UID) []api.Request {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	var requests []api.Request
	for _, f := range l.requests[uid] {
		requests = append(requests, f.Request)
	}
	return requests
}

// due lists the requests that it is time to ask after.
func (l *ledger) due(uid types.UID) []followed {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	var due []followed
	for _, f := range l.requests[uid] {
		if !time.Now().Before(f.poll) {
			due = append(due, *f)
		}
	}
	return due
}

// wait says when to come back to a busy resource.
func (l *ledger) wait(uid types.UID) *nlb.Wait {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	wait := &nlb.Wait{For: "IONOS to finish its work on the balancer", After: slowestPoll}
	for _, f := range l.requests[uid] {
		wait.For = "IONOS to " + cmp.Or(f.action.summary, "finish request "+string(f.ID))
		wait.After = min(wait.After, time.Until(f.poll))
	}
	return wait
}

// update records how far a request has got.
func (l *ledger) update(uid types.UID, id api.RequestID, outcome api.Outcome) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	i := slices.IndexFunc(l.requests[uid], func(f *followed) bool { return f.ID == id })
	if i < 0 {
		return
	}
	f := l.requests[uid][i]
	if !outcome.Finished {
		f.poll = time.Now().Add(min(max(time.Since(f.since)/4, quickestPoll), slowestPoll))
		return
	}
	if l.requests[uid] = slices.Delete(l.requests[uid], i, i+1); len(l.requests[uid]) == 0 {
		delete(l.requests, uid)
	}
	if outcome.Failed && f.action.summary != "" {
		l.failLocked(uid, f.action, f.action.rejection("IONOS accepted the request, then failed it: "+outcome.Message))
	} else if !f.unanswered {
		delete(l.failures[uid], f.action.key())
	}
}

func (l *ledger) fail(uid types.UID, a action, problem *nlb.Problem) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.failLocked(uid, a, problem)
}

func (l *ledger) failLocked(uid types.UID, a action, problem *nlb.Problem) {
	if l.failures[uid] == nil {
		l.failures[uid] = map[string]failure{}
	}
	delay := min(max(2*l.failures[uid][a.key()].delay, firstRetry), lastRetry)
	l.failures[uid][a.key()] = failure{problem: problem, delay: delay, retry: time.Now().Add(delay)}
}

// lastFailure is zero if the action has not failed.
func (l *ledger) lastFailure(uid types.UID, a action) failure {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.failures[uid][a.key()]
}

// retrying returns why the actions now under way failed last time.
func (l *ledger) retrying(uid types.UID) nlb.Problems {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	var problems nlb.Problems
	for _, f := range l.requests[uid] {
		if last := l.failures[uid][f.action.key()]; last.problem != nil {
			problems.Append(last.problem)
		}
	}
	return problems
}

// forgetFailures drops those of actions that are no longer wanted.
func (l *ledger) forgetFailures(uid types.UID, wanted map[string]bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if len(l.requests[uid]) > 0 {
		// An action that is being tried again is in no plan, but keeps its back-off.
		return
	}
	if maps.DeleteFunc(l.failures[uid], func(key string, _ failure) bool { return !wanted[key] }); len(l.failures[uid]) == 0 {
		delete(l.failures, uid)
	}
}
