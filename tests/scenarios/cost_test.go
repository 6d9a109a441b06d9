package scenarios

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/mooring-nlb/mooring/internal/controller"
	"github.com/mooring-nlb/mooring/internal/controller/status"
	"github.com/mooring-nlb/mooring/internal/diagnose"
	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/tests/env/virtual"
	"github.com/mooring-nlb/mooring/tests/env/virtual/awsworld"
	"github.com/mooring-nlb/mooring/tests/sim/awssim"
)

// paced has AWS's delays and token buckets.
var paced = awssim.Options{Buckets: true, Quotas: awssim.RaisedQuotas()}

// createMany creates Services with one pod on n1, and a number of ports each.
func createMany(w *world, prefix string, services, portsEach int, changes ...virtual.Change) (names []string) {
	first := 30000 + 3*len(w.State().Services)
	for i := range services {
		name, base := fmt.Sprint(prefix, i), first+3*i
		w.SetEndpoints(name, virtual.Endpoint("pod", "10.1.0.1", "n1", true))
		own := []virtual.Change{virtual.LocalOn(int32(base)), ports([]string{fmt.Sprint("80/TCP:", base+1), fmt.Sprint("443/TCP:", base+2)}[:portsEach]...)}
		w.Create(name, append(own, changes...)...)
		names = append(names, name)
	}
	onlyN1 := w.Instances["n1"].ID
	w.Sim.SetHealth(func(p awssim.Probe) awssim.Verdict {
		if p.Target.ID == onlyN1 || (p.Port()-30000)%3 != 0 {
			return awssim.Pass
		}
		return awssim.Fail
	})
	return names
}

func awaitReady(w *world, names []string) {
	w.Helper()
	for _, name := range names {
		w.Equal(name+" is ready", w.Within(awsworld.Patience, func() bool { return w.Condition(name, status.Ready).Status == "True" && w.Synced(name) }), true)
	}
}

func expectCalls(w *world, what string, limit int) {
	w.Helper()
	calls := w.Sim.Calls()
	if w.Logf("%s takes %d calls", what, len(calls)); len(calls) > limit {
		w.Fatalf("%s takes %d calls, over %d: %v", what, len(calls), limit, calls.Counts())
	}
}

func TestCreationStaysWithinItsCallsWithEveryPoll(t *testing.T) {
	awsworld.RunWith(t, paced, func(w *world) {
		w.Options.AuditPeriod = time.Hour
		w.Start()
		w.Pass(2 * time.Minute)
		w.Sim.ResetCalls()
		names := createMany(w, "web-", 10, 1)
		awaitReady(w, names)
		w.Pass(2 * time.Minute)
		expectCalls(w, "creating ten Services", 130)
	})
}

// Real Services do not wake in the same instant, and AWS fails a whole poll for one load balancer that does not show yet.
func TestServicesSharePollsHoweverTheyAreTimed(t *testing.T) {
	options := paced
	options.Latency = 100 * time.Millisecond
	for _, apart := range []time.Duration{0, 130 * time.Millisecond, 370 * time.Millisecond} {
		awsworld.RunWith(t, options, func(w *world) {
			w.Options.AuditPeriod = time.Hour
			w.Start()
			w.Pass(2*time.Minute + 5*apart)
			w.Sim.ResetCalls()
			var names []string
			for i := range 10 {
				names = append(names, createMany(w, fmt.Sprint("web", i, "-"), 1, 1)...)
				w.Pass(apart)
			}
			awaitReady(w, names)
			if reads := w.Sim.Calls().Counts()["DescribeLoadBalancers"]; reads > 15 {
				w.Fatalf("ten Services, created %s apart, read their load balancers %d times", apart, reads)
			}
		})
	}
}

func TestAfterARestartTargetsComeFirstAndTheAuditFollows(t *testing.T) {
	awsworld.RunWith(t, paced, func(w *world) {
		w.Start()
		names := createMany(w, "web-", 20, 2)
		awaitReady(w, names)
		w.Pass(time.Minute)
		w.Stop()
		w.Must(w.Sim.Do("ModifyTargetGroupAttributes", "TargetGroupArn", w.Group("web-3", 80).ARN, "Attributes.member.1.Key", "proxy_protocol_v2.enabled", "Attributes.member.1.Value", "true"))
		w.Sim.ResetCalls()
		written := len(w.Writes())
		w.Start()
		w.Pass(10 * time.Second)
		expectCalls(w, "following 40 ports again", 50)
		w.Equal("writes to the cluster", len(w.Writes()), written)

		w.AddNode("n4", awssim.InstanceSpec{})
		w.Pass(time.Minute)
		for _, name := range names {
			w.Equal("targets", w.Targets(name, 443), "[n1 n2 n3 n4]")
		}
		w.Pass(controller.DefaultAuditPeriod)
		w.Equal("the drift", w.Group("web-3", 80).Attributes["proxy_protocol_v2.enabled"], "false")
	})
}

func TestWhatChangedWhileNoControllerRanIsAppliedAtOnce(t *testing.T) {
	for name, change := range map[string]func(*world){
		"the check's port": func(w *world) { w.Edit("web-0", virtual.LocalOn(32100)) },
		"the class":        func(w *world) { w.Configure("classless: {defaults: {mooring.nlb/idle-timeout: '600'}}") },
		"a listener": func(w *world) {
			w.Must(w.Sim.Do("DeleteListener", "ListenerArn", w.Balancer("web-0").Listener(80).ARN))
		},
		"everything": func(w *world) { w.Must(w.Sim.Do("DeleteLoadBalancer", "LoadBalancerArn", w.Balancer("web-0").ARN)) },
	} {
		t.Run(name, func(t *testing.T) {
			awsworld.Run(t, func(w *world) {
				awaitReady(w, createMany(w, "web-", 1, 2))
				w.Stop()
				change(w)
				w.Sim.ResetCalls()
				w.Start()
				w.Equal("written", w.Within(10*time.Second, func() bool { return len(w.Sim.Calls().Writes()) > 0 }), true)
			})
		})
	}
}

func TestANodeLeavesFirstWhereItCarriesTraffic(t *testing.T) {
	awsworld.RunWith(t, paced, func(w *world) {
		w.Start()
		names := createMany(w, "web-", 100, 2)
		carriers := []string{"web-17", "web-58", "web-99"}
		for _, name := range carriers {
			w.Edit(name, virtual.ClusterPolicy)
		}
		awaitReady(w, names)
		// The worst moment: every Service is about to register another node.
		w.AddNode("n4", awssim.InstanceSpec{})
		w.Pass(time.Second)
		w.EditNode("n2", func(node *v1.Node) { node.Labels[v1.LabelNodeExcludeBalancers] = "true" })
		left := func(names []string) func() bool {
			return func() bool {
				return !slices.ContainsFunc(names, func(name string) bool {
					return slices.Contains(append(w.Targets(name, 80), w.Targets(name, 443)...), "n2")
				})
			}
		}
		began := time.Now()
		w.Equal("where it carries traffic", w.Within(10*time.Second, left(carriers)), true)
		w.Logf("it has left where it carries traffic after %s", time.Since(began))
		w.Pass(70*time.Second - time.Since(began))
		for !left(names)() && time.Since(began) < 100*time.Second {
			w.Pass(5 * time.Second)
		}
		w.Equal("everywhere", left(names)(), true)
		w.Logf("it has left everywhere within %s", time.Since(began))
	})
}

func TestTheListingShowsDriftLongBeforeAnAudit(t *testing.T) {
	for name, c := range map[string]struct {
		harm   func(*world, awssim.Balancer)
		repair string
	}{
		"a listener": {func(w *world, lb awssim.Balancer) {
			w.Must(w.Sim.Do("DeleteListener", "ListenerArn", lb.Listener(443).ARN))
		}, "CreateListener"},
		"a target group": {func(w *world, lb awssim.Balancer) {
			w.Must(w.Sim.Do("DeleteListener", "ListenerArn", lb.Listener(80).ARN))
			// The group stays in use for a moment, in which the listener must not come back.
			allow := w.Sim.Deny("elasticloadbalancing:CreateListener")
			w.Pass(10 * time.Second)
			allow()
			w.Must(w.Sim.Do("DeleteTargetGroup", "TargetGroupArn", lb.Listener(80).TargetGroup))
		}, "CreateTargetGroup"},
		"a load balancer": {func(w *world, lb awssim.Balancer) { w.Must(w.Sim.Do("DeleteLoadBalancer", "LoadBalancerArn", lb.ARN)) }, "CreateLoadBalancer"},
		"an opened group": {func(w *world, lb awssim.Balancer) {
			for _, id := range lb.SecurityGroups {
				w.Sim.AddIngress(id, awssim.Rule{Protocol: "tcp", FromPort: 80, ToPort: 80, CIDR: cidr("0.0.0.0/0")})
			}
		}, "RevokeSecurityGroupIngress"},
		"the nodes' rule": {func(w *world, _ awssim.Balancer) { w.Sim.RemoveIngress(awssim.NodeSecurityGroup, nodeRules(w)...) }, "AuthorizeSecurityGroupIngress"},
	} {
		t.Run(name, func(t *testing.T) {
			awsworld.RunWith(t, paced, func(w *world) {
				// At this rate, a round of audits takes ten minutes.
				w.CloudConfig = "[Mooring]\nELBRate=3"
				w.Start()
				awaitReady(w, createMany(w, "web-", 20, 2, virtual.SourceRanges("192.0.2.0/24")))
				w.Pass(5 * time.Minute)
				c.harm(w, w.Balancer("web-1"))
				w.Sim.ResetCalls()
				w.Equal("repaired", w.Within(5*time.Minute, func() bool { return len(w.Sim.Calls().Action(c.repair)) > 0 }), true)
				w.Equal("reported", w.Within(3*time.Minute, func() bool { return slices.Contains(w.Warnings(), string(status.ReasonDriftRepaired)) }), true)
			})
		})
	}
}

func TestReadyIsReadAgainAfterAChangeThatCanFailEveryTarget(t *testing.T) {
	for name, change := range map[string]func(*world){
		"an edit":  func(w *world) { w.Edit("web", with(nlb.ProxyProtocolKey, "true")) },
		"new pods": func(w *world) { w.SetEndpoints("web", virtual.Endpoint("next", "10.1.0.2", "n2", true)) },
	} {
		t.Run(name, func(t *testing.T) {
			awsworld.RunWith(t, awssim.Options{}, func(w *world) {
				w.Options.AuditPeriod = time.Hour
				w.Start()
				w.SetEndpoints("web", virtual.Endpoint("pod", "10.1.0.1", "n1", true))
				w.Provision("web")
				awaitServing(w, 3)
				w.Pass(5 * time.Minute)
				w.Expect("web", status.Ready, "True", diagnose.ReasonServing, "at most 60m ago")
				w.Sim.SetHealth(func(awssim.Probe) awssim.Verdict { return awssim.Fail })
				change(w)
				w.Pass(150 * time.Second)
				w.Expect("web", status.Ready, "False", diagnose.ReasonNoHealthyTargets)
			})
		})
	}
}

func TestServicesThatCanNeverSucceedCostLittle(t *testing.T) {
	const broken, watched = 50, 20 * time.Minute
	for name, cause := range map[string]func(*world) []virtual.Change{
		"no such certificate": func(*world) []virtual.Change {
			return given(with("ssl-cert", "arn:aws:acm:us-east-1:123456789012:certificate/00000000-0000-0000-0000-000000000000"))
		},
		"no such subnet": func(*world) []virtual.Change { return given(with("subnets", "nowhere")) },
		"a busy address": func(w *world) []virtual.Change {
			w.Sim.AddInterface(awssim.InterfaceSpec{Subnet: awssim.SubnetA, PrivateIP: ip("10.0.1.250")})
			return given(internal, at("10.0.1.250"))
		},
		"no free Elastic IP": func(*world) []virtual.Change { return given(with(nlb.AddressTagsKey, "pool=empty")) },
		"the quota": func(w *world) []virtual.Change {
			w.Sim.Configure(func(o *awssim.Options) { o.Quotas.Balancers = 1 })
			return nil
		},
		"a denial": func(w *world) []virtual.Change { w.Sim.Deny("elasticloadbalancing:CreateListener"); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			awsworld.RunWith(t, paced, func(w *world) {
				w.Start()
				awaitReady(w, createMany(w, "web-", 1, 2))
				createMany(w, "broken-", broken, 2, cause(w)...)
				w.Pass(15 * time.Minute)
				w.Sim.ResetCalls()
				w.Pass(watched)
				expectCalls(w, "twenty minutes", int(watched.Seconds()/2))
				w.EditNode("n2", func(node *v1.Node) { node.Labels[v1.LabelNodeExcludeBalancers] = "true" })
				w.Equal("a node leaves the other", w.Within(15*time.Second, func() bool { return len(w.Targets("web-0", 443)) == 2 }), true)
			})
		})
	}
}

func TestMendingARefusalHelpsEveryServiceSoon(t *testing.T) {
	awsworld.RunWith(t, paced, func(w *world) {
		allow := w.Sim.Deny("elasticloadbalancing:CreateListener")
		w.Start()
		names := createMany(w, "web-", 20, 1)
		w.Pass(15 * time.Minute)
		allow()
		w.Pass(5 * time.Minute)
		for _, name := range names {
			w.Equal(name+" is synced", w.Synced(name), true)
		}
	})
}

func TestEndpointsThatNeedNoPlanHideNoLaterChange(t *testing.T) {
	awsworld.RunWith(t, awssim.Options{}, func(w *world) {
		w.Start()
		awaitReady(w, createMany(w, "web-", 1, 1, with(nlb.TargetsKey, "endpoint-nodes")))
		first, second := virtual.Endpoint("pod", "10.1.0.1", "n1", true), virtual.Endpoint("second", "10.1.0.2", "n1", true)
		w.NoWrites(func() {
			w.SetEndpoints("web-0", first, second, virtual.Endpoint("third", "10.1.0.3", "n2", false))
			w.Pass(time.Second)
		})
		w.SetEndpoints("web-0", first, second, virtual.Endpoint("third", "10.1.0.3", "n2", true))
		w.Pass(time.Second)
		w.Equal("targets", w.Targets("web-0", 80), "[n1 n2]")
		w.SetEndpoints("web-0")
		w.Pass(time.Second)
		w.Expect("web-0", status.Ready, "False", diagnose.ReasonNoReadyEndpoints)
	})
}

func TestDeletionPollsLittleWhileAWSHoldsTheInterfaces(t *testing.T) {
	awsworld.RunWith(t, paced, func(w *world) {
		w.Options.AuditPeriod = time.Hour
		w.Start()
		names := createMany(w, "web-", 10, 1)
		awaitReady(w, names)
		w.Sim.ResetCalls()
		for _, name := range names {
			w.Delete(name)
		}
		w.Equal("gone", w.Within(awssim.AWSTiming().AddressHold+20*time.Second, func() bool { return !slices.ContainsFunc(names, w.Exists) }), true)
		expectCalls(w, "deleting ten Services", 59)
	})
}

// A rule in the group that all load balancers have would get past every Service's source ranges.
func TestARuleAddedToAnyGroupOfALoadBalancerIsRevoked(t *testing.T) {
	for name, edit := range map[string]virtual.Change{"in order": internal, "with a refused edit": with(nlb.SchemeKey, "intrnal")} {
		t.Run(name, func(t *testing.T) {
			awsworld.RunWith(t, paced, func(w *world) {
				w.Start()
				names := createMany(w, "web-", 3, 1, internal, virtual.SourceRanges("192.0.2.0/24"))
				awaitReady(w, names)
				for _, name := range names {
					w.Edit(name, edit)
				}
				w.Pass(time.Minute)
				opened, groups := awssim.Rule{Protocol: "tcp", FromPort: 80, ToPort: 80, CIDR: cidr("0.0.0.0/0")}, w.Balancer("web-1").SecurityGroups
				w.Equal("groups", len(groups), 2)
				for _, id := range groups {
					w.Sim.AddIngress(id, opened)
				}
				w.Sim.ResetCalls()
				w.Pass(5 * time.Minute)
				for _, group := range w.Sim.Snapshot().SecurityGroups {
					w.Equal(group.Name+" is open", slices.Contains(groups, group.ID) && slices.ContainsFunc(group.Ingress, func(r awssim.Rule) bool { return r.CIDR == opened.CIDR }), false)
				}
				w.Equal("writes", len(w.Sim.Calls().Writes()), 2)
			})
		})
	}
}
