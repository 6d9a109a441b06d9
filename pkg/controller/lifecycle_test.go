package controller_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/mooring-nlb/mooring/pkg/controller"
	"github.com/mooring-nlb/mooring/pkg/nlb"
)

const (
	ready    = controller.ConditionReady
	synced   = controller.ConditionSynced
	degraded = controller.ConditionDegraded
	draining = controller.ConditionDraining
)

var (
	none      []string
	withClass = &nlb.Config{Classes: map[string]nlb.Class{"ours": {}}}
)

func TestAServiceFromCreationToDeletion(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.provisioning, w.cloud.registration = 2*time.Minute, 3*time.Minute
		w.start()
		w.create("web")
		w.pass(time.Minute)
		w.expect("web", ready, "False", "Provisioning")
		w.expect("web", synced, "False", "InProgress", "waiting for the balancer to start")
		w.equal("ingress", w.ingress("web"), none)
		w.equal("finalizers", w.service("web").Finalizers, []string{stockFinalizer})

		w.pass(time.Minute)
		w.equal("ingress", w.ingress("web"), []string{"lb-1.example.com"})
		w.expect("web", ready, "False", "NoReadyEndpoints")
		w.setEndpoints("web", endpoint("web-1", "10.1.0.1", "n1", true))
		w.expect("web", ready, "False", "TargetsRegistering")
		w.pass(71 * time.Second)
		w.expect("web", ready, "True", "Serving", "2 of 2 targets healthy")
		w.expect("web", synced, "True", "Applied")
		w.equal("healthy targets", w.metric("mooring_service_healthy_targets"), 2)
		w.equal("ready endpoints", w.metric("mooring_service_ready_endpoints"), 1)

		w.edit("web", deleted)
		w.equal("exists", w.exists("web"), false)
		w.equal("balancers", w.balancers(), 0)
		w.equal("warnings", w.warnings(), none)
		w.equal("events", w.events("Normal"), "[Applied Provisioning NoReadyEndpoints TargetsRegistering Serving Applied]")
		w.equal("metric of a deleted Service", w.metric("mooring_service_ready"), -1)
	})
}

func TestNothingIsCreatedBeforeTheFinalizerIsWritten(t *testing.T) {
	inWorld(t, func(w *world) {
		var mended atomic.Bool
		w.client.PrependReactor("patch", "services", func(clienttesting.Action) (bool, runtime.Object, error) {
			return !mended.Load(), nil, errors.New("the API server is down")
		})
		w.start()
		w.create("web")
		w.pass(time.Hour)
		w.equal("balancers", w.balancers(), 0)
		mended.Store(true)
		w.pass(time.Minute)
		w.equal("balancers", w.balancers(), 1)
	})
}

func TestASteadyServiceCausesNoWrites(t *testing.T) {
	cases := map[string]func(*world){
		"healthy":       func(*world) {},
		"refused":       func(w *world) { w.edit("web", annotated(nlb.TargetsKey, "everything")) },
		"failing check": func(w *world) { w.cloud.with(func() { w.cloud.failing["i-n1"] = true }) },
		"short grace": func(w *world) {
			w.addPod("web-1", func(p *v1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(1)) })
		},
		"with a note": func(w *world) {
			w.cloud.with(func() { w.cloud.notes.Add(nlb.Note, nlb.ReasonHairpin, nlb.Origin{}, "mind this", "") })
		},
	}
	for name, cause := range cases {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.serving(local, annotated(nlb.ExternalNameKey, "alias"))
				cause(w)
				w.pass(10 * time.Minute)
				w.equal("has one warning", len(w.warnings()) == 1, name != "healthy")
				w.client.ClearActions()
				w.calls()

				w.pass(20 * time.Minute)
				w.start()
				w.pass(20 * time.Minute)
				w.equal("cluster writes", w.writes(), none)
				writes, _, _ := w.calls()
				w.equal("cloud writes", writes, 0)
			})
		})
	}
}

func TestAWipedStatusIsRestoredAndOthersConditionsStay(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving()
		w.edit("web", func(s *v1.Service) {
			s.Status = v1.ServiceStatus{Conditions: []metav1.Condition{{Type: "Theirs", Status: "True", Reason: "Because"}}}
		})
		w.equal("ingress", w.ingress("web"), []string{"lb-1.example.com"})
		w.expect("web", ready, "True", "Serving")
		w.edit("web", finalized("example.com/theirs"))
		w.equal("has our finalizer again", slices.Contains(w.service("web").Finalizers, stockFinalizer), true)

		w.edit("web", clusterIP)
		w.equal("finalizers", w.service("web").Finalizers, []string{"example.com/theirs"})
		w.equal("conditions", len(w.service("web").Status.Conditions), 1)
		w.expect("web", "Theirs", "True", "Because")
	})
}

func TestPublishedAddresses(t *testing.T) {
	for keepsDestination, mode := range map[bool]string{false: "Proxy", true: "VIP"} {
		inWorld(t, func(w *world) {
			w.caps.KeepsDestination = keepsDestination
			w.serving(annotated(nlb.PublishAddressesKey, "true"))
			want := []string{"10.0.9.1/" + mode, "10.0.10.1/" + mode}
			w.equal("ingress", w.ingress("web"), want)
			w.edit("web", annotated(nlb.PublishAddressesKey, "ture"))
			w.equal("ingress after a typo", w.ingress("web"), want)
			w.edit("web", annotated(nlb.PublishAddressesKey, "false"))
			w.equal("ingress", w.ingress("web"), []string{"lb-1.example.com"})
		})
	}
}

func TestRefusalsAreReportedTogetherAndCleared(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving()
		w.edit("web", annotated(nlb.TargetsKey, "everything"), annotated(nlb.CrossZoneKey, "true"))
		message := meta.FindStatusCondition(w.service("web").Status.Conditions, synced).Message
		w.equal("problem lines in "+message, len(regexp.MustCompile(`(?m)^(InvalidValue|Unsupported): `).FindAllString(message, -1)), 2)
		w.equal("warnings", len(w.warnings()), 2)
		w.expect("web", ready, "True", "Serving")
		w.addNode("n3")
		w.equal("targets", w.targets("web"), "[i-n1 i-n2 i-n3]")

		w.edit("web", func(s *v1.Service) { s.Annotations = nil })
		w.expect("web", synced, "True", "Applied")
		w.equal("resolved", slices.Contains(w.events("Normal"), "Resolved"), true)
	})
}

func TestABlockInTheCloudIsRetried(t *testing.T) {
	busy := &nlb.Problem{Reason: nlb.ReasonAddressBusy, Cause: "the address is busy"}
	inWorld(t, func(w *world) {
		w.cloud.refusal = busy
		w.start()
		w.create("web")
		w.pass(time.Hour)
		w.expect("web", synced, "False", nlb.ReasonAddressBusy)
		w.expect("web", ready, "False", "NoBalancer")
		if _, _, audits := w.calls(); audits > 200 {
			w.Fatalf("%d attempts in an hour", audits)
		}
		w.cloud.with(func() { w.cloud.refusal = nil })
		w.pass(21 * time.Second)
		w.expect("web", synced, "True", "Applied")
		w.equal("warnings", w.warnings(), "[AddressBusy]")

		w.cloud.with(func() { w.cloud.refusal = &nlb.Problem{Reason: nlb.ReasonInUse, Cause: "something depends on it"} })
		w.edit("web", deleted)
		w.pass(time.Hour)
		w.expect("web", synced, "False", nlb.ReasonInUse)
		w.cloud.with(func() { w.cloud.refusal = nil })
		w.pass(21 * time.Second)
		w.equal("exists", w.exists("web"), false)
	})
}

func TestFailuresAreReportedOnceAndOnlyIfTheyLast(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving()
		attempts := 0
		w.cloud.with(func() {
			w.cloud.stepErr = func() error { attempts++; return fmt.Errorf("internal error, request 4f%d-ab", attempts) }
		})
		w.addNode("n3")
		w.expect("web", synced, "True", "Applied")
		w.pass(time.Hour)
		w.expect("web", synced, "False", "SyncFailed", "set the targets: internal error")
		w.equal("warnings", w.warnings(), "[SyncFailed]")
		w.cloud.with(func() { w.cloud.stepErr = nil })
		w.pass(time.Minute)
		w.expect("web", synced, "True", "Applied")
	})
}

func TestAFailingAuditIsReportedUntilOneSucceeds(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving()
		w.cloud.with(func() {
			w.cloud.onPlan = func(_ context.Context, req *nlb.Request) error {
				if req.Freshness == nlb.Cached {
					return nil
				}
				return &nlb.Problem{Reason: nlb.ReasonAccessDenied, Severity: nlb.Fault, Cause: "reading is denied"}
			}
		})
		w.pass(5 * time.Minute)
		w.addNode("n3")
		w.expect("web", synced, "False", nlb.ReasonAccessDenied)
		w.expect("web", ready, "True", "Serving")
		w.pass(time.Hour)
		w.equal("warnings", w.warnings(), "[AccessDenied]")
		w.cloud.with(func() { w.cloud.onPlan = nil })
		w.pass(2 * time.Minute)
		w.expect("web", synced, "True", "Applied")
		w.expect("web", ready, "True", "Serving", "3 of 3")
	})
}

func TestCleanupAfterATypeChangeWhileDown(t *testing.T) {
	for finalizer, changes := range map[string][]change{stockFinalizer: nil, controller.Finalizer: {classed("ours")}} {
		inWorld(t, func(w *world) {
			w.config = withClass
			w.serving(changes...)
			w.equal("finalizers", w.service("web").Finalizers, []string{finalizer})
			w.stop()
			w.edit("web", clusterIP, annotated(typeKey, "external"), finalized(finalizer, "example.com/predecessor"))
			w.start()
			w.equal("balancers", w.balancers(), 0)
			w.equal("finalizers", w.service("web").Finalizers, none)
			w.equal("conditions", w.service("web").Status.Conditions, none)

			w.edit("web", annotated(typeKey, "nlb"), func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer })
			w.equal("ingress", w.ingress("web"), []string{"lb-2.example.com"})
		})
	}
}

func TestOthersServicesAreLeftAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.config = withClass
		w.start()
		w.create("external", annotated(typeKey, "external"), finalized(stockFinalizer, "example.com/predecessor"))
		w.create("classed", classed("theirs"), finalized(stockFinalizer))
		w.create("plain", clusterIP)
		w.edit("classed", deleted)
		w.pass(time.Hour)
		w.equal("writes", w.writes(), none)

		w.edit("external", deleted)
		w.equal("finalizers", w.service("external").Finalizers, []string{"example.com/predecessor"})
		w.equal("conditions", w.service("external").Status.Conditions, none)
	})
}

func TestClassesOnly(t *testing.T) {
	inWorld(t, func(w *world) {
		w.config, w.options.ClassesOnly = withClass, true
		w.serving(classed("ours"))
		w.client.ClearActions()
		w.create("classless", finalized(stockFinalizer))
		w.edit("classless", deleted)
		w.pass(time.Hour)
		w.equal("writes", w.writes(), none)
	})
}

func TestADisownedServiceKeepsItsBalancerUntilApproved(t *testing.T) {
	cases := map[string]struct {
		create []change
		disown func(*world)
	}{
		"type annotation": {nil, func(w *world) { w.edit("web", annotated(typeKey, "external")) }},
		"class removed":   {[]change{classed("ours")}, func(w *world) { w.config = nil }},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.config = withClass
				w.serving(c.create...)
				c.disown(w)
				w.start()
				w.addNode("n3")
				w.pass(time.Hour)
				w.equal("targets", w.targets("web"), "[i-n1 i-n2 i-n3]")
				w.expect("web", synced, "False", nlb.ReasonApprovalRequired)
				w.equal("pending approvals", w.metric("mooring_pending_approvals"), 1)

				w.edit("web", annotated(nlb.ApproveKey, "c123456789"))
				w.equal("balancers", w.balancers(), 1)
				message := meta.FindStatusCondition(w.service("web").Status.Conditions, synced).Message
				w.edit("web", annotated(nlb.ApproveKey, regexp.MustCompile(`approve=(\w+)`).FindStringSubmatch(message)[1]))
				w.equal("balancers", w.balancers(), 0)
				w.equal("finalizers", w.service("web").Finalizers, none)
				w.equal("ingress", w.ingress("web"), none)
				w.equal("conditions", w.service("web").Status.Conditions, none)
				w.equal("pending approvals", w.metric("mooring_pending_approvals"), 0)
			})
		})
	}
}

func TestTheNewControllersAddressSurvivesOurRelease(t *testing.T) {
	for _, restart := range []bool{false, true} {
		inWorld(t, func(w *world) {
			w.serving()
			w.edit("web", annotated(typeKey, "external"))
			w.edit("web", func(s *v1.Service) { s.Status.LoadBalancer.Ingress[0].Hostname = "theirs.example.com" })
			if restart {
				w.stop()
			}
			w.edit("web", annotated(nlb.ApproveKey, "always"))
			w.start()
			w.equal("balancers", w.balancers(), 0)
			w.equal("ingress", w.ingress("web"), []string{"theirs.example.com"})
		})
	}
}

func TestADisownedServiceWithoutABalancerIsReleased(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.create("web", annotated(nlb.TargetsKey, "everything"))
		w.edit("web", annotated(typeKey, "external"))
		w.equal("finalizers", w.service("web").Finalizers, none)
		w.equal("conditions", w.service("web").Status.Conditions, none)
	})
}

func TestTheStockControllerDrivesTheSameSync(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.Driven, w.cloud.provisioning = true, time.Minute
		w.start()
		w.create("web")
		w.create("external", annotated(typeKey, "external"))
		w.equal("balancers before being asked", w.balancers(), 0)
		stock, ctx, stale := w.controller.LoadBalancer(), w.Context(), w.service("web")

		_, err := stock.EnsureLoadBalancer(ctx, "", w.service("external"), nil)
		w.equal("is the bare sentinel", err == cloudprovider.ImplementedElsewhere, true) //nolint:errorlint // The stock controller compares so.
		_, err = stock.EnsureLoadBalancer(ctx, "", stale, nil)
		w.must(err)
		w.pass(time.Minute)
		w.addNode("n3")
		status, err := stock.EnsureLoadBalancer(ctx, "", stale, nil)
		w.must(err)
		w.equal("hostname", status.Ingress[0].Hostname, "lb-1.example.com")
		w.equal("targets", w.targets("web"), "[i-n1 i-n2 i-n3]")

		w.cloud.with(func() { w.cloud.stepErr = func() error { return errors.New("down") } })
		w.edit("web", deleted)
		w.equal("a failed deletion fails", stock.EnsureLoadBalancerDeleted(ctx, "", stale) != nil, true)
		w.cloud.with(func() { w.cloud.stepErr = nil })
		w.must(stock.EnsureLoadBalancerDeleted(ctx, "", stale))
		w.must(stock.UpdateLoadBalancer(ctx, "", stale, nil))
		w.equal("balancers after a late update", w.balancers(), 0)
	})
}
