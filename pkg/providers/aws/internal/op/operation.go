// Package op describes changes to AWS as data. The store carries them out.
package op

import (
	"slices"
	"strings"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
)

// Action is one write.
type Action interface {
	// Describe says what is done to which resource, and puts that in words.
	Describe() (nlb.Verb, nlb.Resource, string)
	// Apply changes a region as the write does. The store calls it after the
	// write, so that the next plan needs no read, and a preview calls it instead.
	Apply(region *model.Region, now time.Time)
}

// Condition is something that must hold at the moment of a write.
type Condition interface {
	// Unmet completes "waiting for …", or is empty.
	Unmet(*model.Snapshot) string
}

// Operation is an action with its place in a plan.
type Operation struct {
	Action Action
	After  []*Operation
	// Await is checked, and the action carried out, while no other operation has
	// one of the Locks. Any number may hold a key as a SharedLock.
	Await       []Condition
	Locks       []string
	SharedLocks []string
	// AwaitIsSlow is set if a condition that is unmet takes AWS minutes, so that early polls would be wasted.
	AwaitIsSlow bool

	Impact  nlb.Impact
	Changes []nlb.Change
	Effect  nlb.Effect
}

// NeedsApproval holds the operation back, and all that follow from it.
func (o *Operation) NeedsApproval(impact nlb.Impact, changes ...nlb.Change) *Operation {
	o.Impact, o.Changes = impact, changes
	return o
}

// Once adds a condition.
func (o *Operation) Once(condition Condition, locks ...string) *Operation {
	o.Await, o.Locks = append(o.Await, condition), append(o.Locks, locks...)
	return o
}

// Plan collects operations, and what stands in their way.
type Plan struct {
	Operations []*Operation
	Problems   nlb.Problems
	// Waits complete "waiting for …". One without a delay is polled for.
	Waits []*nlb.Wait
	// Revisit, if set, is when to look again at something that holds nothing up.
	Revisit time.Duration
	// First, if set, precedes every operation that is added from then on.
	First *Operation
}

// Add appends an operation. Nil entries in after are ignored.
func (p *Plan) Add(action Action, after ...*Operation) *Operation {
	operation := &Operation{Action: action}
	for _, earlier := range append(slices.Clip(after), p.First) {
		if earlier != nil && !slices.Contains(operation.After, earlier) {
			operation.After = append(operation.After, earlier)
		}
	}
	p.Operations = append(p.Operations, operation)
	return operation
}

// WaitFor asks for another plan soon.
func (p *Plan) WaitFor(what string) { p.Waits = append(p.Waits, &nlb.Wait{For: what}) }

// Refuse reports what keeps the Spec from being applied.
func (p *Plan) Refuse(reason nlb.Reason, origin nlb.Origin, cause, remedy string) {
	p.Problems.Add(nlb.Refusal, reason, origin, cause, remedy)
}

// NameTaken reports a resource that has one of our names and is not ours.
func NameTaken(kind model.Kind, name string, origin nlb.Origin) *nlb.Problem {
	return &nlb.Problem{
		Reason: nlb.ReasonNotOwned, Origin: origin,
		Cause:  "a " + string(kind) + " named " + name + " exists and does not belong to this Service",
		Remedy: "choose another name, or have its owner remove it",
	}
}

const supposed = "new/"

// IsSupposed reports whether an ID is that of a resource which only a preview has created.
func IsSupposed(id string) bool { return strings.HasPrefix(id, supposed) }

// created fills in what AWS has not: in a preview, the ID.
func created(meta *model.Meta, now time.Time) {
	if meta.ID == "" {
		meta.ID = supposed + meta.Name
	}
	meta.ReadAt, meta.CreatedAt, meta.WrittenAt = now, now, now
}

// edit changes a resource that has been written.
func edit[T any, E interface {
	*T
	model.Entry
}](table *model.Table[E], ref model.Ref, now time.Time, change func(E)) {
	*table = model.Edit(*table, ref, func(entry E) {
		entry.Metadata().WrittenAt = now
		change(entry)
	})
}
