package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/smithy-go"
	"golang.org/x/sync/semaphore"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
)

// planner makes one plan for one Service, and then serves its steps.
type planner struct {
	*Backend
	req    *nlb.Request
	estate *estate
	plan   *nlb.Plan

	listing *listing
	// reread is set if nothing remembered is to be trusted.
	reread bool

	// spec is the request's, less what a takeover holds back.
	spec *nlb.Spec
	// keepAddresses is set if the Service leaves its addresses as they are.
	keepAddresses bool
	// adopting is a balancer whose tags do not name the Service yet.
	adopting *balancer
	dormant  dormancy
	subnets  []*subnet
	fleet    fleet

	// root, if set, precedes every later step.
	root   *nlb.Step
	change change
}

func newPlanner(b *Backend, req *nlb.Request) *planner {
	return &planner{
		Backend: b, req: req, spec: req.Spec, estate: b.estateOf(req.Owner),
		plan:   &nlb.Plan{State: nlb.State{Phase: nlb.Absent}},
		change: change{recording: semaphore.NewWeighted(1)},
	}
}

type action = func(context.Context) error

// step adds an in-place step.
func (p *planner) step(summary string, do action, after ...*nlb.Step) *nlb.Step {
	return p.plan.Add(summary, func(ctx context.Context) error {
		err := do(ctx)
		if _, waiting := errors.AsType[*nlb.Wait](err); err == nil || waiting {
			return err
		}
		p.estate.update(func() { p.estate.stale = true })
		return explain(summary, err)
	}, append(slices.Clip(after), p.root)...)
}

// explain makes a problem of any refusal by AWS, since a retry will not help.
func explain(summary string, err error) error {
	err = api.Explain(err)
	if _, explained := errors.AsType[*nlb.Problem](err); explained || isNotFound(err) || api.IsThrottle(err) {
		return err
	}
	answer, answered := errors.AsType[smithy.APIError](err)
	if !answered || answer.ErrorFault() == smithy.FaultServer || api.IsCode(err, serverFaults...) {
		return err
	}
	return &nlb.Problem{
		Reason: nlb.ReasonCloudRejected,
		Cause:  fmt.Sprintf("AWS refused to %s (%s: %s)", summary, api.Code(err), api.Message(err)),
		Remedy: "correct the setting or the resource that AWS names",
		Err:    err,
	}
}

var serverFaults = []string{"InternalFailure", "InternalError", "ServiceUnavailable", "Unavailable"}

var (
	errNotVisibleYet = &nlb.Wait{For: "AWS to show a new resource", After: time.Second}
	// errUnrecorded is for a resource that exists by AWS's word, but cannot be read yet.
	errUnrecorded = &nlb.Wait{For: "AWS to show what an earlier attempt created", After: 2 * time.Second}
)

// unlessLagging turns "not found" into a wait, for a resource too new to be.
func unlessLagging(err error, madeAt ...time.Time) error {
	if isNotFound(err) && slices.ContainsFunc(madeAt, recent) {
		return errNotVisibleYet
	}
	return err
}

// doubtCreation notes that a failed call may have created something all the same.
func (p *planner) doubtCreation(err error) error {
	if err != nil {
		p.estate.update(func() { p.estate.unsureSince = time.Now() })
	}
	return err
}

// awaitRecheck keeps a Service from settling before a listing has confirmed it.
func (p *planner) awaitRecheck() {
	if p.mustRecheck() && len(p.plan.Steps) == 0 {
		p.plan.WaitFor("AWS to show all that was created", time.Until(p.estate.unsureSince.Add(consistencyLag)))
	}
}

const (
	firstPoll   = 250 * time.Millisecond
	slowestPoll = 16 * time.Second
	// firstProvisioningPoll is later, since provisioning takes minutes.
	firstProvisioningPoll = 2 * time.Second
)

// poll returns a wait that grows with the time already spent on it. Waits end
// on multiples of their length, so that Services poll together, in one call.
func (p *planner) poll(what string) *nlb.Wait {
	e, now := p.estate, time.Now()
	var waited time.Duration
	e.update(func() {
		if e.waitingSince == nil {
			e.waitingSince = map[string]time.Time{}
		}
		e.waitingSince[what] = cmp.Or(e.waitingSince[what], now)
		waited = now.Sub(e.waitingSince[what])
	})
	interval := firstPoll
	if what == provisioningWait {
		interval = firstProvisioningPoll
	}
	for interval < slowestPoll && 2*interval <= waited {
		interval *= 2
	}
	return &nlb.Wait{For: what, After: now.Truncate(interval).Add(interval).Sub(now)}
}

// pollHealth is a poll after which target health is read again.
func (p *planner) pollHealth(what string) *nlb.Wait {
	wait := p.poll(what)
	p.estate.update(func() {
		if due := time.Now().Add(wait.After); p.estate.healthDue.IsZero() || due.Before(p.estate.healthDue) {
			p.estate.healthDue = due
		}
	})
	return wait
}

func (p *planner) wait(wait *nlb.Wait) { p.plan.Waits = append(p.plan.Waits, wait) }

// dropBalancer records that a balancer has gone.
func (p *planner) dropBalancer(lb *balancer) {
	p.inventory.noteDeleted(lb.arn)
	p.estate.update(func() { p.estate.dropBalancer(lb) })
}

func nameTaken(kind, name string, origin nlb.Origin) *nlb.Problem {
	return &nlb.Problem{
		Reason: nlb.ReasonNotOwned,
		Origin: origin,
		Cause:  fmt.Sprintf("a %s named %s exists and does not belong to this Service", kind, name),
		Remedy: "choose another name, or have its owner remove it",
	}
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func texts[T fmt.Stringer](items []T) []string {
	all := make([]string, len(items))
	for i, item := range items {
		all[i] = item.String()
	}
	return all
}
