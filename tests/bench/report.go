package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// Targets other than the phases' budgets and the scenarios' memory.
const (
	maxTimeRatio   = 1.25
	maxIdleRate    = 2.0 // a fifth of the ELBv2 refill rate
	maxChurnCalls  = 10.0
	maxCreateCalls = 13.0 // with AWS's delays, and polls included
	maxChecks      = 29   // calls that test permissions, at each start
	maxEditDelay   = 2 * time.Second
	maxRepairTime  = 5 * time.Minute
)

// result is the measure of one phase. Its durations are simulated time, apart from CPU time.
type result struct {
	scenario scenario
	phase    phase
	began    time.Time
	tally
	usage       usage
	took, least time.Duration
	// published is when the last Service had its address.
	published time.Duration
	// serving is when the last had a healthy target too, to the second. With AWS's delays, took can include calls that are only periodic.
	serving time.Duration
	// undone is what a peer has left that Mooring may not.
	undone error

	idleRate    float64
	auditPeriod time.Duration
	editDelay   time.Duration
	// repaired is how long the last of the changes made by hand stood.
	repaired time.Duration
}

// perService counts the work, with all of a group's batches of new targets as one call.
func (r result) perService() float64 {
	calls, seen := len(r.work), map[string]bool{}
	for _, c := range r.work {
		if r.phase.name == create.name && c.action == "RegisterTargets" && c.errorCode == "" {
			if seen[c.group] {
				calls--
			}
			seen[c.group] = true
		}
	}
	return float64(calls) / float64(r.scenario.services)
}

// allPerService counts all that AWS would charge to the allowance, but for the test of permissions at a start.
func (r result) allPerService() float64 {
	return float64(len(r.work)+len(r.polls)+r.throttled) / float64(r.scenario.services)
}

// misses lists the targets that were missed. Those for time are left to the
// reader, because they depend on the machine.
func (r result) misses() []error {
	var missed []error
	miss := func(format string, args ...any) {
		missed = append(missed, fmt.Errorf("%s, %s: %s", r.scenario.name, r.phase.name, fmt.Sprintf(format, args...)))
	}
	budget := r.phase.budget
	if r.phase.name == churn.name {
		budget = maxChurnCalls
	}
	if budget > 0 && r.perService() > budget {
		miss("%.2f calls per Service, over the budget of %g", r.perService(), budget)
	}
	if r.scenario.delays && r.phase.name == create.name && r.allPerService() > maxCreateCalls {
		miss("%.2f calls per Service with the polls, over the target of %g", r.allPerService(), maxCreateCalls)
	}
	if r.checks > maxChecks {
		miss("%d calls to test permissions, over the budget of %d", r.checks, maxChecks)
	}
	if wrong := count(r.work, func(c call) bool { return c.write && !r.phase.mayWrite(c.action) }); wrong > 0 {
		miss("%d writes that the change does not call for", wrong)
	}
	if limit := r.scenario.maxMiB; limit > 0 && r.usage.peakMiB > limit {
		miss("%.1f MiB, over the target of %g", r.usage.peakMiB, limit)
	}
	if r.idleRate > maxIdleRate {
		miss("%.2f ELBv2 calls a second, over the target of %g", r.idleRate, maxIdleRate)
	}
	return missed
}

const rowFormat = "%-8s %6v %8v %7v %6v %6v %9v %9v %9v %6v %6v %8v %7v\n"

func printHeading(w io.Writer, s scenario, name string, latency time.Duration) {
	_, _ = fmt.Fprintf(w, "\n%s: %d Services, %d nodes, %s a call, speed %g\n%s\n\n"+rowFormat, s.name, s.services, s.nodes, latency, s.speed, name,
		"phase", "calls", "/Service", "budget", "writes", "polls", "throttled", "time s", "least s", "ratio", "CPU s", "peak MiB", "own MiB")
}

func (r result) print(w io.Writer) {
	figure := func(format string, value float64) string {
		if value > 0 {
			return fmt.Sprintf(format, value)
		}
		return "-"
	}
	ratio := r.took.Seconds() / r.least.Seconds()
	var text strings.Builder
	fmt.Fprintf(&text, rowFormat, r.phase.name, len(r.work), fmt.Sprintf("%.2f", r.perService()), figure("%g", r.phase.budget),
		count(r.work, func(c call) bool { return c.write }), len(r.polls), r.throttled,
		figure("%.2f", r.took.Seconds()), figure("%.2f", r.least.Seconds()), figure("%.2f", ratio),
		fmt.Sprintf("%.1f", r.usage.cpu.Seconds()), fmt.Sprintf("%.1f", r.usage.peakMiB), fmt.Sprintf("%.1f", r.usage.ownMiB))
	note := func(format string, args ...any) { fmt.Fprintf(&text, "         "+format+"\n", args...) }
	listActions(note, "calls:", r.work)
	listActions(note, "polls:", r.polls)
	if r.phase.name == idle.name {
		note("%.2f ELBv2 calls a second in the busiest two minutes (target %g); audit period %s", r.idleRate, maxIdleRate, r.auditPeriod.Round(time.Second))
	}
	if r.phase.name == pods.name {
		note("%.2f ms of CPU for each change of endpoints", r.usage.cpu.Seconds()*1000/podChanges)
	}
	if r.undone != nil {
		note("but %v", r.undone)
	}
	if r.checks > 0 {
		note("and %d calls to test permissions, in the background", r.checks)
	}
	if r.repaired > 0 {
		note("all was repaired after %s (target %s)", r.repaired.Round(time.Second), maxRepairTime)
	}
	if r.editDelay > 0 {
		note("the edit reached AWS after %s (target %s)", r.editDelay.Round(time.Millisecond), maxEditDelay)
	}
	if ratio > maxTimeRatio && r.scenario.throttled == 0 && !r.scenario.delays && r.phase.name != churn.name {
		note("slower than %g times the least time", maxTimeRatio)
	}
	_, _ = io.WriteString(w, text.String())
}

func listActions(note func(string, ...any), label string, calls []call) {
	const width = 90
	actions, counts := byAction(calls)
	line := label
	for i, action := range actions {
		line += fmt.Sprintf(" %s %d", action, counts[action])
		if len(line) > width || i == len(actions)-1 {
			note("%s", line)
			line = strings.Repeat(" ", len(label))
		}
	}
}
