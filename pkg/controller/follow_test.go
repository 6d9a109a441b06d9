package controller_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-nlb/mooring/pkg/controller"
	"github.com/mooring-nlb/mooring/pkg/nlb"
)

func labelled(key, value string) func(*v1.Node) {
	return func(node *v1.Node) { metav1.SetMetaDataLabel(&node.ObjectMeta, key, value) }
}

func (w *world) addPod(name string, changes ...func(*v1.Pod)) {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.ContainersReady, Status: v1.ConditionTrue}}
	for _, change := range changes {
		change(pod)
	}
	w.must(w.client.Tracker().Add(pod))
	synctest.Wait()
}

func gated(pod *v1.Pod) {
	pod.Spec.ReadinessGates = []v1.PodReadinessGate{{ConditionType: controller.Gate("web")}}
}

func (w *world) gateIsOpen(name string) bool {
	pod, err := w.client.Tracker().Get(v1.SchemeGroupVersion.WithResource("pods"), namespace, name)
	w.must(err)
	return slices.ContainsFunc(pod.(*v1.Pod).Status.Conditions, func(condition v1.PodCondition) bool {
		return condition.Type == controller.Gate("web") && condition.Status == v1.ConditionTrue
	})
}

func TestNodeChurnIsGathered(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving()
		w.calls()
		w.addNode("m0")
		w.equal("the first node joins at once", len(w.targets("web")), 3)
		for i := 1; i < 60; i++ {
			w.pass(time.Second)
			w.addNode(fmt.Sprint("m", i))
		}
		w.pass(20 * time.Second)
		w.equal("targets", len(w.targets("web")), 62)
		if writes, _, _ := w.calls(); writes > 6 {
			w.Fatalf("60 nodes took %d writes", writes)
		}
	})
}

func TestAnEditSeesTheNewestNodesAndKeepsThem(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving()
		for _, name := range []string{"n3", "n4", "n5"} {
			w.addNode(name)
		}
		w.equal("targets before the next pass", len(w.targets("web")), 4)
		w.edit("web", annotated("example.com/note", "x"))
		w.equal("targets", len(w.targets("web")), 5)
		w.setEndpoints("web")
		w.equal("targets after a sync with the pass's nodes", len(w.targets("web")), 5)
	})
}

func TestAPodOnANewNodeDoesNotWaitForAPass(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving(local, annotated(nlb.TargetsKey, "endpoint-nodes"))
		for _, name := range []string{"n3", "n4", "n5"} {
			w.addNode(name)
		}
		w.setEndpoints("web", endpoint("web-2", "10.1.0.2", "n5", true))
		w.equal("targets", w.targets("web"), "[i-n5]")
	})
}

func TestRemovalsActWithinSecondsDespiteChurn(t *testing.T) {
	removals := map[string]func(*v1.Node){
		"exclusion label": labelled(v1.LabelNodeExcludeBalancers, ""),
		"selected label":  labelled("pool", "batch"),
		"autoscaler":      func(n *v1.Node) { n.Spec.Taints = []v1.Taint{{Key: "ToBeDeletedByClusterAutoscaler"}} },
		"karpenter":       func(n *v1.Node) { n.Spec.Taints = []v1.Taint{{Key: "karpenter.sh/disrupted"}} },
	}
	for name, remove := range removals {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.editNode("n1", labelled("pool", "edge"))
				w.serving(annotated(nlb.AWSPrefix+"target-node-labels", "pool=edge"))
				for _, name := range []string{"n3", "n4", "n5", "n6"} {
					w.addNode(name, labelled("pool", "edge"))
				}
				for _, name := range []string{"n3", "n4", "n5"} {
					w.editNode(name, remove)
				}
				w.pass(5 * time.Second)
				w.equal("targets", w.targets("web"), "[i-n1 i-n6]")
			})
		})
	}
}

func TestTheEndOfDrainingIsVisible(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.draining = 5 * time.Minute
		w.serving()
		w.editNode("n2", labelled(v1.LabelNodeExcludeBalancers, "true"))
		w.pass(299 * time.Second)
		w.expect("web", draining, "True", "TargetsDraining")
		w.equal("who drains", w.service("web").Status.Conditions[slices.IndexFunc(w.service("web").Status.Conditions,
			func(c metav1.Condition) bool { return c.Type == draining })].Message, "n2")
		w.pass(31 * time.Second)
		w.expect("web", draining, "False", "NoneDraining")
	})
}

func TestWhatChangesNoTargetCostsNoCall(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.AuditPeriod = time.Hour
		w.serving()
		w.calls()
		w.setEndpoints("web", endpoint("web-2", "10.1.0.2", "n2", true))
		w.editNode("n1", labelled("unrelated", "x"))
		w.pass(10 * time.Minute)
		writes, polls, _ := w.calls()
		w.equal("calls", writes+polls, 0)
		for _, action := range w.client.Actions() {
			w.equal("pods are watched", action.GetResource().Resource == "pods", false)
		}
	})
}

func TestAnIdleNodeIsNotPolled(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.failing["i-n2"] = true
		w.serving(local)
		w.calls()
		w.addNode("n3")
		w.pass(time.Minute)
		_, polls, _ := w.calls()
		w.equal("polls", polls, 0)
		w.expect("web", ready, "True", "Serving", "1 of 1 target healthy", "2 nodes idle by design")
	})
}

func TestAnEditOvertakesANodePass(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.Workers = 2
		w.start()
		for i := range 50 {
			w.create(fmt.Sprint("s", i))
		}
		w.cloud.with(func() { w.cloud.writeTime = time.Second })
		w.addNode("n3")
		w.create("web")
		w.pass(2 * time.Second)
		w.equal("targets", w.targets("web"), "[i-n1 i-n2 i-n3]")
	})
}

func TestAnEditInterruptsAnAudit(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving()
		hung := make(chan bool, 10)
		w.cloud.with(func() {
			w.cloud.onPlan = func(ctx context.Context, req *nlb.Request) error {
				if req.Freshness != nlb.FreshAll {
					return nil
				}
				hung <- nlb.IsBackground(ctx)
				<-ctx.Done()
				return ctx.Err()
			}
		})
		w.equal("an audit is background work", <-hung, true)
		w.edit("web", annotated(nlb.PublishAddressesKey, "true"))
		w.equal("addresses", len(w.ingress("web")), 2)
		w.equal("the audit starts again", len(hung), 1)
		w.equal("warnings", w.warnings(), none)
	})
}

func TestReadinessGate(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving(annotated(nlb.TargetsKey, "pods"))
		w.cloud.with(func() { w.cloud.registration, w.cloud.failing["10.1.0.3"] = 3*time.Minute, true })
		w.addPod("web-2", gated)
		w.addPod("web-3", gated)
		w.addPod("starting", gated, func(p *v1.Pod) { p.Status.Conditions = nil })
		w.addPod("ungated")
		w.setEndpoints("web", endpoint("web-1", "10.1.0.1", "n1", true), endpoint("web-2", "10.1.0.2", "n1", false),
			endpoint("web-3", "10.1.0.3", "n1", false), endpoint("starting", "10.1.0.4", "n1", false), endpoint("ungated", "10.1.0.5", "n1", false))
		w.equal("targets", w.targets("web"), "[10.1.0.1 10.1.0.2 10.1.0.3]")
		w.calls()

		w.pass(time.Minute)
		w.start()
		w.pass(118 * time.Second)
		w.equal("open before the target is healthy", w.gateIsOpen("web-2"), false)
		w.pass(12 * time.Second)
		w.equal("open", w.gateIsOpen("web-2"), true)
		w.pass(time.Minute)
		w.equal("open although unhealthy", w.gateIsOpen("web-3"), false)
		w.expect("web", degraded, "True", "HealthCheckFailing", "pod web-3")
		writes, _, _ := w.calls()
		w.equal("writes from the restart, or from the slice lagging behind the gate", writes, 0)
	})
}

func TestAGateDoesNotDeadlockNodeTargets(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving(local)
		w.addPod("web-2", gated)
		w.setEndpoints("web", endpoint("web-2", "10.1.0.2", "n2", false))
		w.equal("open", w.gateIsOpen("web-2"), true)
	})
}

func TestANotificationCausesASync(t *testing.T) {
	inWorld(t, func(w *world) {
		backend := notifying{w.cloud, make(chan func(nlb.Owner), 1)}
		w.backend = backend
		w.serving()
		w.cloud.with(func() { w.cloud.notes.Add(nlb.Fault, nlb.ReasonBalancerFailed, nlb.Origin{}, "a host is down", "") })
		(<-backend.changed)(nlb.Owner{Namespace: namespace, Name: "web"})
		synctest.Wait()
		w.expect("web", degraded, "True", nlb.ReasonBalancerFailed)
	})
}
