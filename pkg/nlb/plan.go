package nlb

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Impact says what a step does to a balancer's clients.
type Impact int

const (
	// InPlace steps need no consent.
	InPlace Impact = iota
	// Disruptive steps drop connections or give up an address.
	Disruptive
	// Replacing steps give up the balancer and its DNS name.
	Replacing
)

func (i Impact) String() string { return [...]string{"in place", "disruptive", "replacing"}[i] }

// MarshalText gives the impact's name.
func (i Impact) MarshalText() ([]byte, error) { return []byte(i.String()), nil }

// Step is one change to the cloud.
type Step struct {
	// Summary is an imperative clause, such as "add listener 443/TCP".
	Summary string `json:"summary"`
	Impact  Impact `json:"impact"`
	// After lists earlier steps that must succeed first. Steps that are not
	// ordered this way run in parallel.
	After []*Step `json:"-"`
	// Do returns a [*Wait] if the cloud is not ready, and a [*Problem] if the
	// Service's owner or the operator has to act.
	Do func(context.Context) error `json:"-"`
}

// Wait says that the cloud needs time. A sync never sleeps; it comes back.
type Wait struct { //nolint:errname // it is also listed in plans, where it is no error
	// For completes "waiting for …".
	For   string
	After time.Duration
}

func (w *Wait) Error() string { return "waiting for " + w.For }

// Plan is the way from what exists to what is requested.
type Plan struct {
	State State `json:"state"`
	// Problems are those that the back end found, without the request's own.
	Problems Problems `json:"problems,omitempty"`
	Steps    []*Step  `json:"steps,omitempty"`
	// Waits says why to come back although no step is due.
	Waits []*Wait `json:"-"`
	// Revisit, if set, is when to look again at something that holds nothing up.
	Revisit time.Duration `json:"-"`

	// Basis goes into the change ID. A back end that puts its last approved
	// change here keeps a stale approval from fitting a later, equal change.
	Basis string `json:"-"`
	// Resumes is the ID of an approved change that these steps complete.
	Resumes string `json:"-"`
}

// Add appends an in-place step and returns it. Nil entries in after are ignored.
func (p *Plan) Add(summary string, do func(context.Context) error, after ...*Step) *Step {
	after = slices.DeleteFunc(slices.Clone(after), func(s *Step) bool { return s == nil })
	step := &Step{Summary: summary, After: after, Do: do}
	p.Steps = append(p.Steps, step)
	return step
}

// AddGated appends a step that waits for approval, as do all that follow from it.
func (p *Plan) AddGated(impact Impact, summary string, do func(context.Context) error, after ...*Step) *Step {
	step := p.Add(summary, do, after...)
	step.Impact = impact
	return step
}

// WaitFor asks for another plan after a delay.
func (p *Plan) WaitFor(what string, after time.Duration) {
	p.Waits = append(p.Waits, &Wait{For: what, After: after})
}

// Gated returns the steps that need approval.
func (p *Plan) Gated() []*Step {
	return slices.DeleteFunc(slices.Clone(p.Steps), func(s *Step) bool { return s.Impact == InPlace })
}

// ChangeID names exactly the gated steps on exactly this balancer. It is empty
// if there are none.
func (p *Plan) ChangeID() string {
	gated := p.Gated()
	if len(gated) == 0 {
		return ""
	}
	if p.Resumes != "" {
		return p.Resumes
	}
	hash := sha256.New()
	fmt.Fprintln(hash, p.State.ID, p.Basis)
	for _, step := range gated {
		fmt.Fprintln(hash, step.Summary)
	}
	// The letter keeps YAML from reading an ID of digits as a number.
	return "c" + hex.EncodeToString(hash.Sum(nil))[:9]
}

// ApproveKey is the annotation that holds a Service's [Approval].
const ApproveKey = "mooring.nlb/approve"

// Approval is a change ID, or [Always].
type Approval string

// Always approves every change.
const Always Approval = "always"

// Allows reports whether the change with this ID may go ahead.
func (a Approval) Allows(changeID string) bool {
	return changeID == "" || a == Always || string(a) == changeID
}

// approvalRequest is the report of a plan whose gated steps are held.
func (p *Plan) approvalRequest() *Problem {
	var changes []string
	for _, step := range p.Gated() {
		changes = append(changes, fmt.Sprintf("%s (%s)", step.Summary, step.Impact))
	}
	return &Problem{
		Reason:   ReasonApprovalRequired,
		Severity: Refusal,
		Cause:    "a change awaits approval: " + strings.Join(changes, ", "),
		Remedy:   fmt.Sprintf("annotate the Service with %s=%s to go ahead, or undo the edit", ApproveKey, p.ChangeID()),
	}
}
