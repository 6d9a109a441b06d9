package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mooring-nlb/mooring/tests/sim/awssim"
)

// repairs are the calls that undo harm, which makes a listener for each of three Services.
var repairs = map[string]int{"CreateListener": 3, "CreateTargetGroup": 1, "CreateLoadBalancer": 1, "RevokeSecurityGroupIngress": 2}

// runDrift changes the account by hand at the worst moment, just after the controller has listed it. It follows idle, which turns audits on.
func runDrift(ctx context.Context, b *bench, r *result) error {
	until := func(done func() bool) error {
		return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, scale(3*withAudits, 1/b.scenario.speed), true, func(context.Context) (bool, error) { return done(), nil })
	}
	if err := until(func() bool {
		return count(b.log.all(), func(c call) bool { return c.action == "DescribeLoadBalancers" && !c.byARN }) > 0
	}); err != nil {
		return fmt.Errorf("the controller does not list the account: %w", err)
	}
	// The listing's other pages follow.
	if err := errors.Join(sleep(ctx, scale(15*time.Second, 1/b.scenario.speed)), harm(b.sim)); err != nil {
		return err
	}
	b.log.reset()
	harmed := time.Now()
	var missing string
	if err := until(func() bool {
		calls := b.log.all()
		for action, wanted := range repairs {
			if missing = action; count(calls, func(c call) bool { return c.action == action && c.errorCode == "" }) < wanted {
				return false
			}
		}
		return true
	}); err != nil {
		return fmt.Errorf("still waiting for %s: %w", missing, err)
	}
	r.repaired = scale(time.Since(harmed), b.scenario.speed)
	return b.await(ctx, 0, b.checkServing)
}

// harm deletes a listener, a target group and a load balancer, each of another Service,
// and opens a fourth's security group and the one that all share.
func harm(sim *awssim.Sim) error {
	account := sim.Snapshot()
	all := account.Balancers
	if len(all) < 4 {
		return errors.New("drift takes four Services")
	}
	for _, id := range all[3].SecurityGroups {
		sim.AddIngress(id, awssim.Rule{Protocol: "tcp", FromPort: 22, ToPort: 22, CIDR: netip.MustParsePrefix("0.0.0.0/0")})
	}
	return errors.Join(
		sim.Do("DeleteListener", "ListenerArn", all[0].Listener(80).ARN),
		sim.Do("DeleteListener", "ListenerArn", all[1].Listener(80).ARN),
		sim.Do("DeleteTargetGroup", "TargetGroupArn", all[1].Listener(80).TargetGroup),
		sim.Do("DeleteLoadBalancer", "LoadBalancerArn", all[2].ARN),
	)
}
