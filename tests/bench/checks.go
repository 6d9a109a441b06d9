package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mooring-nlb/mooring/tests/sim/awssim"
)

const (
	// quietPeriod is the real time without work after which a phase may be over.
	quietPeriod = 3 * time.Second
	// stallPeriod is the real time without a successful call after which an unfinished phase has failed.
	stallPeriod = 40 * time.Second
	maxPhase    = 2 * time.Hour
	// A group's quota is the tightest of AWS's for one port in three zones, unless cross-zone balancing is on.
	groupQuota, crossZoneQuota = 1000, 500
)

// settle waits until the controller has gone quiet and the check passes.
func (b *bench) settle(ctx context.Context, check func() error) error {
	return b.await(ctx, quietPeriod, check)
}

func (b *bench) await(ctx context.Context, quiet time.Duration, check func() error) error {
	began, patience := time.Now(), stallPeriod
	if b.scenario.delays {
		patience += scale(10*time.Minute, 1/b.scenario.speed)
	}
	for {
		if err := sleep(ctx, time.Second); err != nil {
			return err
		}
		if !b.controller.Running() {
			return errors.New("the controller has exited")
		}
		lastWork := began
		for _, c := range classify(b.log.all()).work {
			if c.errorCode == "" && c.arrived.After(lastWork) {
				lastWork = c.arrived
			}
		}
		if time.Since(began) > maxPhase {
			return errors.Join(fmt.Errorf("still busy after %s", maxPhase), check())
		}
		if time.Since(lastWork) >= quiet {
			if err := check(); err == nil || time.Since(lastWork) > patience {
				return err
			}
		}
	}
}

// awaitIdleCPU lets the controller finish planning for a change that needed no call.
func (b *bench) awaitIdleCPU(ctx context.Context) error {
	const interval = 2 * time.Second
	var before usage
	return wait.PollUntilContextTimeout(ctx, interval, 5*time.Minute, true, func(context.Context) (bool, error) {
		now, err := readUsage(b.controller.PID())
		used := now.cpu - before.cpu
		before = now
		return used < interval/10, err
	})
}

// checkServing wants each Service to have an address and one balancer, whose
// targets are all the nodes, or as many of them as the quota allows.
func (b *bench) checkServing() error {
	want := b.scenario.services
	if _, published, _ := b.cluster.services(); published != want {
		return fmt.Errorf("%d of %d Services have an address", published, want)
	}
	account := b.sim.Snapshot()
	if balancers, groups := len(account.Balancers), len(account.TargetGroups)-b.scenario.foreignGroups; balancers != want || groups != want {
		return fmt.Errorf("%d Services have %d balancers and %d target groups", want, balancers, groups)
	}
	isNode := map[string]bool{}
	for _, instance := range b.cluster.instances {
		isNode[instance.ID] = true
	}
	groups := map[string]awssim.TargetGroup{}
	for _, group := range account.TargetGroups {
		groups[group.Balancer] = group
	}
	for _, balancer := range account.Balancers {
		quota := groupQuota
		if balancer.Attributes["load_balancing.cross_zone.enabled"] == "true" {
			quota = crossZoneQuota
		}
		if err := checkTargets(groups[balancer.ARN], isNode, quota); err != nil {
			return fmt.Errorf("balancer %s, which is %s: %w", balancer.Name, balancer.State, err)
		}
	}
	return nil
}

func checkTargets(group awssim.TargetGroup, isNode map[string]bool, quota int) error {
	registered, healthy := 0, 0
	for _, target := range group.Targets {
		switch {
		case target.State == awssim.Draining:
			continue
		case !isNode[target.ID]:
			return fmt.Errorf("%s is a target but no node", target.ID)
		case target.State == awssim.Healthy:
			healthy++
		}
		registered++
	}
	want := len(isNode)
	if want > quota {
		// A controller may keep a tenth of the room for the nodes that pods move to.
		want = quota - quota/10
	}
	if registered < want || registered > quota || healthy == 0 {
		return fmt.Errorf("%d of %d targets are registered, and %d healthy", registered, want, healthy)
	}
	return nil
}

// checkEveryGroupRead keeps a controller from winning a restart by not looking.
func (b *bench) checkEveryGroupRead() error {
	read := map[string]bool{}
	for _, c := range b.log.all() {
		if c.action == "DescribeTargetHealth" && c.errorCode == "" && !c.check {
			read[c.group] = true
		}
	}
	if len(read) < b.scenario.services {
		return fmt.Errorf("the targets of %d of %d groups were read", len(read), b.scenario.services)
	}
	return nil
}

// checkEveryListenerRead is how a restart ends for a controller that trusts its own record of the targets.
func (b *bench) checkEveryListenerRead() error {
	if read := count(b.log.all(), func(c call) bool { return c.action == "DescribeListeners" && c.errorCode == "" }); read < b.scenario.services {
		return fmt.Errorf("the listeners of %d of %d load balancers were read", read, b.scenario.services)
	}
	return nil
}

func (b *bench) checkServicesGone() error {
	if existing, _, _ := b.cluster.services(); existing > 0 {
		return fmt.Errorf("%d Services are left", existing)
	}
	return nil
}

// checkGone wants only what was there at first, and at most one security group for the whole cluster.
func (b *bench) checkGone() error {
	if err := b.checkServicesGone(); err != nil {
		return err
	}
	account := b.sim.Snapshot()
	if extra := len(account.SecurityGroups) - len(b.initial.SecurityGroups); extra > 1 || len(account.Balancers) > 0 {
		return fmt.Errorf("%d balancers and %d security groups are left", len(account.Balancers), extra)
	}
	if (awssim.Snapshot{TargetGroups: b.initial.TargetGroups}).Diff(awssim.Snapshot{TargetGroups: account.TargetGroups}) != "" {
		return fmt.Errorf("the %d target groups are not the %d that were there at first", len(account.TargetGroups), len(b.initial.TargetGroups))
	}
	return nil
}
