package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mooring-nlb/mooring/tests/sim/awssim"
)

// phase is one change, measured until the controller has dealt with it.
type phase struct {
	name string
	// budget is the target for calls per Service; zero means none.
	budget float64
	// depth is the shortest chain of calls that need each other's results.
	depth int
	// mayWrite says which writes the change can need.
	mayWrite func(action string) bool
	// run makes the change and waits for its outcome.
	run func(context.Context, *bench, *result) error
}

func only(prefixes ...string) func(string) bool {
	return func(action string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(action, prefix) })
	}
}

var (
	// Read the subnets, create a security group, the balancer and its listener.
	create = phase{"create", 11, 4, only("Create", "Authorize", "Modify", "Register"), func(ctx context.Context, b *bench, r *result) error {
		if err := b.cluster.createServices(ctx, b.scenario.services); err != nil {
			return err
		}
		if b.scenario.delays {
			if err := b.await(ctx, 0, b.checkServing); err != nil {
				return err
			}
			r.serving = scale(time.Since(r.began), b.scenario.speed)
		}
		return b.settle(ctx, b.checkServing)
	}}
	// Read the instance and register it.
	join = phase{"join", 1.2, 2, only("Register"), func(ctx context.Context, b *bench, _ *result) error {
		if err := b.cluster.addNodes(ctx, 1); err != nil {
			return err
		}
		return b.settle(ctx, b.checkServing)
	}}
	// List the load balancers, read their tags, read the targets. Ten Services share six calls.
	restart = phase{"restart", 1.6, 3, only(), runRestart}
	// Delete the balancer, see that no other uses the shared group, revoke the nodes' rule, delete the group.
	remove = phase{"delete", 6, 4, only("Delete", "Revoke", "Deregister"), runDelete}
	idle   = phase{name: "idle", mayWrite: only(), run: runIdle}
	drift  = phase{name: "drift", mayWrite: only("Create", "Modify", "Register", "Revoke", "Delete"), run: runDrift}
	pods   = phase{name: "pods", mayWrite: only(), run: runPods}
	churn  = phase{name: "churn", depth: 2, mayWrite: only("Register", "Deregister", "ModifyTargetGroup"), run: runChurn}
)

// lastPolls is how long calls are still counted once a phase has its outcome, which a controller learns later.
const lastPolls = 30 * time.Second

func (b *bench) measure(ctx context.Context, p phase) (result, error) {
	// Every bucket but that for new balancers is full again within this time.
	pause := scale(10*time.Second, 1/b.scenario.speed)
	if p.name == join.name && !b.contender.peer {
		// Mooring lists the account a minute after its start, to look for orphans. That is no cost of a node's.
		pause = max(pause, scale(time.Minute, 1/b.scenario.speed)+2*quietPeriod-time.Since(b.started))
	}
	if err := sleep(ctx, pause); err != nil {
		return result{}, err
	}
	if p.name == pods.name {
		if err := b.awaitIdleCPU(ctx); err != nil {
			return result{}, err
		}
	}
	pid := b.controller.PID()
	before, err := readUsage(pid)
	if err != nil {
		return result{}, err
	}
	b.log.reset()
	r := result{scenario: b.scenario, phase: p, began: time.Now()}
	if err := p.run(ctx, b, &r); err != nil {
		return r, err
	}
	if p.name == create.name {
		_, _, last := b.cluster.services()
		r.published = scale(last.Sub(r.began), b.scenario.speed)
	}
	if b.scenario.delays {
		if err := sleep(ctx, scale(lastPolls, 1/b.scenario.speed)); err != nil {
			return r, err
		}
	}
	r.tally = classify(b.log.all())
	if r.usage, err = readUsage(b.controller.PID()); err != nil {
		return r, err
	}
	if b.controller.PID() == pid {
		r.usage.cpu -= before.cpu
	}
	if p.depth > 0 && len(r.work) > 0 {
		_, _, ended := b.cluster.services()
		if answered := r.work[len(r.work)-1].arrived.Add(scale(b.options.latency, 1/b.scenario.speed)); answered.After(ended) {
			ended = answered
		}
		r.took = scale(ended.Sub(r.began), b.scenario.speed)
		r.least = max(r.least, leastTime(r.work, p.depth, b.options.latency))
	}
	return r, nil
}

// runRestart starts the clock at the new process's first call, so that loading the program and its informers does not count.
func runRestart(ctx context.Context, b *bench, r *result) error {
	b.controller.Kill()
	b.log.reset()
	if err := b.controller.Restart(); err != nil {
		return err
	}
	check := b.checkEveryGroupRead
	if b.contender.peer {
		check = b.checkEveryListenerRead
	}
	if err := b.settle(ctx, check); err != nil {
		return err
	}
	r.began, r.undone = b.log.all()[0].arrived, b.checkEveryGroupRead()
	return nil
}

func runDelete(ctx context.Context, b *bench, r *result) error {
	if b.scenario.delays {
		r.least = awssim.AWSTiming().AddressHold // a security group is in use for so long
	}
	if err := b.cluster.deleteServices(ctx, b.scenario.services); err != nil {
		return err
	}
	if !b.contender.peer {
		return b.settle(ctx, b.checkGone)
	}
	err := b.settle(ctx, b.checkServicesGone)
	r.undone = b.checkGone()
	return err
}

const podChanges = 300

// runPods adds and removes a pod on a node that has another, which changes no target.
func runPods(ctx context.Context, b *bench, _ *result) error {
	for i := range podChanges {
		if err := errors.Join(b.cluster.setPods(ctx, 2-i%2), sleep(ctx, 30*time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}

var auditMetric = regexp.MustCompile(`(?m)^mooring_audit_period_seconds (\S+)$`)

// runIdle watches a controller that audits, from when it has read every balancer once.
func runIdle(ctx context.Context, b *bench, r *result) error {
	if err := b.restartAndRead(ctx, withAudits); err != nil {
		return err
	}
	// The first audits may be a period away, so the busiest stretch is what counts.
	const stretch = 2 * time.Minute
	period := withAudits
	metrics, err := b.controller.Metrics(ctx)
	if match := auditMetric.FindStringSubmatch(metrics); err == nil && match != nil {
		seconds, _ := strconv.ParseFloat(match[1], 64)
		period = scale(time.Second, seconds*b.scenario.speed)
		r.auditPeriod = period
	}
	b.log.reset()
	if err := sleep(ctx, scale(min(period, 3*withAudits)+stretch, 1/b.scenario.speed)); err != nil {
		return err
	}
	r.idleRate = float64(busiest(b.log.all(), scale(stretch, 1/b.scenario.speed))) / stretch.Seconds()
	return nil
}

// restartAndRead replaces the controller, and waits until the new one has read every target group and then some.
func (b *bench) restartAndRead(ctx context.Context, auditPeriod time.Duration) error {
	b.controller.Kill()
	b.log.reset()
	if err := b.startController(ctx, b.scenario.speed, auditPeriod); err != nil {
		return err
	}
	if err := b.await(ctx, 0, b.checkEveryGroupRead); err != nil {
		return err
	}
	return sleep(ctx, quietPeriod)
}

// busiest returns the most ELBv2 calls within any stretch of time.
func busiest(calls []call, stretch time.Duration) int {
	var times []time.Time
	for _, c := range calls {
		if len(c.buckets) > 0 && c.buckets[0].Name == "elb" {
			times = append(times, c.arrived)
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	most, first := 0, 0
	for i, t := range times {
		for t.Sub(times[first]) > stretch {
			first++
		}
		most = max(most, i-first+1)
	}
	return most
}

const (
	churnNodes  = 50
	churnPeriod = time.Minute
)

// runChurn replaces nodes at an even pace, and edits the last Service halfway through.
func runChurn(ctx context.Context, b *bench, r *result) error {
	var edited time.Time
	for i := range churnNodes {
		due := r.began.Add(scale(churnPeriod, float64(i+1)/churnNodes/b.scenario.speed))
		if err := errors.Join(sleep(ctx, time.Until(due)), b.cluster.addNodes(ctx, 1), b.cluster.removeNode(ctx)); err != nil {
			return err
		}
		if i == churnNodes/2 {
			edited = time.Now()
			if err := b.cluster.editHealthCheck(ctx, b.scenario.services-1); err != nil {
				return err
			}
		}
	}
	r.least = churnPeriod
	return b.settle(ctx, func() error {
		calls := b.log.all()
		// cloud-provider-aws replaces a group where others modify it.
		i := slices.IndexFunc(calls, func(c call) bool { return c.action == "ModifyTargetGroup" || c.action == "CreateTargetGroup" })
		if i < 0 {
			return fmt.Errorf("the edit of %s was not applied", serviceName(b.scenario.services-1))
		}
		r.editDelay = scale(calls[i].arrived.Sub(edited), b.scenario.speed)
		return b.checkServing()
	})
}
