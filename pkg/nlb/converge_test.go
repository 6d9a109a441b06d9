package nlb_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// chores is a back end whose plan is the chores that are not done yet.
type chores struct {
	list []chore

	mutex sync.Mutex
	done  []string
}

type chore struct {
	name, after string
	impact      nlb.Impact
	takes       time.Duration
	fails       error
	// futile chores succeed without effect.
	futile bool
}

func (c *chores) Plan(context.Context, *nlb.Request) (*nlb.Plan, error) {
	plan, steps := &nlb.Plan{State: nlb.State{Phase: nlb.Active, ID: "lb-1"}}, map[string]*nlb.Step{}
	for _, chore := range c.list {
		if slices.Contains(c.done, chore.name) {
			continue
		}
		steps[chore.name] = plan.AddGated(chore.impact, chore.name, func(context.Context) error {
			time.Sleep(chore.takes)
			c.mutex.Lock()
			defer c.mutex.Unlock()
			if chore.fails == nil && !chore.futile {
				c.done = append(c.done, chore.name)
			}
			return chore.fails
		}, steps[chore.after])
	}
	return plan, nil
}

func (*chores) Holdings(context.Context) ([]nlb.Holding, error) { return nil, nil }

func (c *chores) wantDone(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(c.done, want) {
		t.Errorf("done: %v; want %v", c.done, want)
	}
}

func TestOnlyOrderedStepsWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &chores{list: []chore{
			{name: "first", takes: 2 * time.Second},
			{name: "second", after: "first", takes: 2 * time.Second},
			{name: "apart", takes: 3 * time.Second},
		}}
		if result := nlb.Converge(t.Context(), backend, nlb.Request{}); !result.Settled() {
			t.Errorf("not settled: %+v", result)
		}
		backend.wantDone(t, "first", "apart", "second")
	})
}

func TestAStuckStepHoldsUpOnlyWhatFollowsIt(t *testing.T) {
	broken, denied := errors.New("broken"), &nlb.Problem{Reason: nlb.ReasonNotAllowed, Cause: "denied"}
	for name, tc := range map[string]struct {
		fails  error
		isTold func(nlb.Result) bool
	}{
		"error":   {broken, func(r nlb.Result) bool { return errors.Is(r.Err, broken) }},
		"problem": {denied, func(r nlb.Result) bool { return r.Problems.Has(nlb.ReasonNotAllowed) }},
		"wait":    {&nlb.Wait{After: time.Minute}, func(r nlb.Result) bool { return r.Err == nil && r.RetryAfter() == time.Minute }},
	} {
		t.Run(name, func(t *testing.T) {
			backend := &chores{list: []chore{{name: "stuck", fails: tc.fails}, {name: "next", after: "stuck"}, {name: "apart"}}}
			if result := nlb.Converge(t.Context(), backend, nlb.Request{}); result.Settled() || !tc.isTold(result) {
				t.Errorf("got %+v", result)
			}
			backend.wantDone(t, "apart")
		})
	}
}

func TestAnApprovalFitsOnlyItsChange(t *testing.T) {
	backend := &chores{list: []chore{{name: "drop a", impact: nlb.Disruptive}, {name: "add a", after: "drop a"}, {name: "tag"}}}
	id := nlb.Converge(t.Context(), backend, nlb.Request{}).PendingChange
	backend.wantDone(t, "tag")

	other := &chores{list: []chore{{name: "drop b", impact: nlb.Disruptive}}}
	if result := nlb.Converge(t.Context(), other, nlb.Request{Approval: nlb.Approval(id)}); !result.Problems.Has(nlb.ReasonApprovalRequired) {
		t.Errorf("another change was not held: %+v", result)
	}
	other.wantDone(t)

	if result := nlb.Converge(t.Context(), backend, nlb.Request{Approval: nlb.Approval(id)}); !result.Settled() {
		t.Errorf("not settled: %+v", result)
	}
	backend.wantDone(t, "tag", "drop a", "add a")
}

func TestAPlanThatNeverSettlesIsAnError(t *testing.T) {
	result := nlb.Converge(t.Context(), &chores{list: []chore{{name: "push the rock", futile: true}}}, nlb.Request{})
	if result.Err == nil || !strings.Contains(result.Err.Error(), "push the rock") {
		t.Errorf("got %v; want an error that names the step", result.Err)
	}
}
