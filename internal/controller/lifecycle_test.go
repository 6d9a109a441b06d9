package controller_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/mooring-nlb/mooring/internal/controller/scope"
	"github.com/mooring-nlb/mooring/internal/controller/status"
	"github.com/mooring-nlb/mooring/internal/parse"
	"github.com/mooring-nlb/mooring/pkg/nlb"
)

const (
	ready    = status.Ready
	synced   = status.Synced
	degraded = status.Degraded
	draining = status.Draining
)

var (
	none      []string
	withClass = &parse.Config{Classes: map[string]parse.Class{"ours": {}}}
)

func TestAServiceFromCreationToDeletion(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.provisioning, w.cloud.registration = 2*time.Minute, 3*time.Minute
		w.start()
		w.Create("web")
		w.Pass(time.Minute)
		w.Expect("web", ready, "False", "Provisioning")
		w.Expect("web", synced, "False", "InProgress", "waiting for the balancer to start")
		w.Equal("ingress", w.Ingress("web"), none)
		w.Equal("finalizers", w.Service("web").Finalizers, []string{stockFinalizer})

		w.Pass(time.Minute)
		w.Equal("ingress", w.Ingress("web"), []string{"lb-1.example.com"})
		w.Expect("web", ready, "False", "NoReadyEndpoints")
		w.SetEndpoints("web", endpoint("web-1", "10.1.0.1", "n1", true))
		w.Expect("web", ready, "False", "TargetsRegistering")
		w.Pass(71 * time.Second)
		w.Expect("web", ready, "True", "Serving", "2 of 2 targets healthy")
		w.Expect("web", synced, "True", "Applied")
		w.Equal("healthy targets", w.metric("mooring_service_healthy_targets"), 2)
		w.Equal("ready endpoints", w.metric("mooring_service_ready_endpoints"), 1)

		w.Delete("web")
		w.Equal("exists", w.Exists("web"), false)
		w.Equal("balancers", w.balancers(), 0)
		w.Equal("warnings", w.Warnings(), none)
		w.Equal("events", w.Events("Normal"), "[Applied Provisioning NoReadyEndpoints TargetsRegistering Serving Applied]")
		w.Equal("stock events", w.StockEvents(), "[EnsuringLoadBalancer EnsuredLoadBalancer DeletingLoadBalancer DeletedLoadBalancer]")
		w.Equal("metric of a deleted Service", w.metric("mooring_service_ready"), -1)
	})
}

func TestNothingIsCreatedBeforeTheFinalizerIsWritten(t *testing.T) {
	inWorld(t, func(w *world) {
		var mended atomic.Bool
		w.Client.PrependReactor("patch", "services", func(clienttesting.Action) (bool, runtime.Object, error) {
			return !mended.Load(), nil, errors.New("the API server is down")
		})
		w.start()
		w.Create("web")
		w.Pass(time.Hour)
		w.Equal("balancers", w.balancers(), 0)
		mended.Store(true)
		w.Pass(time.Minute)
		w.Equal("balancers", w.balancers(), 1)
	})
}

// A restore creates a Service and then writes its status, which the cache may not have yet.
func TestTheFirstPlanKnowsAnAddressThatWasPublishedBeforeTheFinalizer(t *testing.T) {
	inWorld(t, func(w *world) {
		var restore, plan sync.Once
		w.Client.PrependReactor("patch", "services", func(action clienttesting.Action) (handled bool, _ runtime.Object, err error) {
			restore.Do(func() {
				var stored runtime.Object
				if stored, err = w.Client.Tracker().Get(action.GetResource(), action.GetNamespace(), "web"); err == nil {
					stored.(*v1.Service).Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: "192.0.2.7"}}
					err = w.Client.Tracker().Update(action.GetResource(), stored, action.GetNamespace())
				}
			})
			return err != nil, nil, err
		})
		published := make(chan []netip.Addr, 1)
		w.cloud.onPlan = func(_ context.Context, req *nlb.Request) error {
			plan.Do(func() { published <- req.PublishedAddresses })
			return nil
		}
		w.start()
		w.Create("web")
		w.Equal("published", <-published, "[192.0.2.7]")
	})
}

func TestASteadyServiceCausesNoWrites(t *testing.T) {
	cases := map[string]func(*world){
		"healthy":       func(*world) {},
		"refused":       func(w *world) { w.Edit("web", annotated(nlb.TargetsKey, "everything")) },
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
				w.Pass(10 * time.Minute)
				w.Equal("has one warning", len(w.Warnings()) == 1, name != "healthy" && name != "with a note")
				w.Client.ClearActions()
				w.calls()

				w.Pass(20 * time.Minute)
				w.start()
				w.Pass(20 * time.Minute)
				w.Equal("cluster writes", w.Writes(), none)
				writes, _, _ := w.calls()
				w.Equal("cloud writes", writes, 0)
			})
		})
	}
}

func TestAWipedStatusIsRestoredAndOthersConditionsStay(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving()
		w.Edit("web", func(s *v1.Service) {
			s.Status = v1.ServiceStatus{Conditions: []metav1.Condition{{Type: "Theirs", Status: "True", Reason: "Because"}}}
		})
		w.Equal("ingress", w.Ingress("web"), []string{"lb-1.example.com"})
		w.Expect("web", ready, "True", "Serving")
		w.Edit("web", finalized("example.com/theirs"))
		w.Equal("has our finalizer again", slices.Contains(w.Service("web").Finalizers, stockFinalizer), true)

		w.Edit("web", clusterIP)
		w.Equal("finalizers", w.Service("web").Finalizers, []string{"example.com/theirs"})
		w.Equal("conditions", len(w.Service("web").Status.Conditions), 1)
		w.Expect("web", "Theirs", "True", "Because")
	})
}

func TestPublishedAddresses(t *testing.T) {
	for keepsDestination, mode := range map[bool]string{false: "Proxy", true: "VIP"} {
		inWorld(t, func(w *world) {
			w.caps.KeepsDestination = keepsDestination
			w.serving(annotated(nlb.PublishAddressesKey, "true"))
			want := []string{"lb-1.example.com", "10.0.9.1/" + mode, "10.0.10.1/" + mode}
			w.Equal("ingress", w.Ingress("web"), want)
			w.Edit("web", annotated(nlb.PublishAddressesKey, "ture"))
			w.Equal("ingress after a typo", w.Ingress("web"), want)
			w.Edit("web", annotated(nlb.PublishAddressesKey, "false"))
			w.Equal("ingress", w.Ingress("web"), []string{"lb-1.example.com"})
		})
	}
}

func TestRefusalsAreReportedTogetherAndCleared(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving()
		w.Edit("web", annotated(nlb.TargetsKey, "everything"), annotated(nlb.CrossZoneKey, "true"))
		message := w.Condition("web", synced).Reason + ": " + w.Condition("web", synced).Message
		w.Equal("problem lines in "+message, len(regexp.MustCompile(`(?m)^(InvalidValue|Unsupported): `).FindAllString(message, -1)), 2)
		w.Equal("warnings", len(w.Warnings()), 2)
		w.Expect("web", ready, "True", "Serving")
		w.addNode("n3")
		w.Equal("targets", w.targets("web"), "[i-n1 i-n2 i-n3]")

		w.Edit("web", func(s *v1.Service) { s.Annotations = nil })
		w.Expect("web", synced, "True", "Applied")
		w.Equal("resolved", slices.Contains(w.Events("Normal"), "Resolved"), true)
	})
}

func TestABlockInTheCloudIsRetried(t *testing.T) {
	busy := &nlb.Problem{Reason: nlb.ReasonAddressBusy, Cause: "the address is busy"}
	inWorld(t, func(w *world) {
		w.cloud.refusal = busy
		w.start()
		w.Create("web")
		w.Pass(time.Hour)
		w.Expect("web", synced, "False", nlb.ReasonAddressBusy)
		w.Expect("web", ready, "False", "NoBalancer")
		if _, _, audits := w.calls(); audits > 200 {
			w.Fatalf("%d attempts in an hour", audits)
		}
		w.cloud.with(func() { w.cloud.refusal = nil })
		w.Pass(21 * time.Second)
		w.Expect("web", synced, "True", "Applied")
		w.Equal("warnings", w.Warnings(), "[AddressBusy]")

		w.cloud.with(func() { w.cloud.refusal = &nlb.Problem{Reason: nlb.ReasonInUse, Cause: "something depends on it"} })
		w.Delete("web")
		w.Pass(time.Hour)
		w.Expect("web", synced, "False", nlb.ReasonInUse)
		w.cloud.with(func() { w.cloud.refusal = nil })
		w.Pass(21 * time.Second)
		w.Equal("exists", w.Exists("web"), false)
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
		w.Expect("web", synced, "True", "Applied")
		w.Pass(time.Hour)
		w.Expect("web", synced, "False", "SyncFailed", "set the targets: internal error")
		w.Equal("warnings", w.Warnings(), "[SyncFailed]")
		w.cloud.with(func() { w.cloud.stepErr = nil })
		w.Pass(time.Minute)
		w.Expect("web", synced, "True", "Applied")
	})
}

func TestALongValueLeavesTheConditionsReadable(t *testing.T) {
	inWorld(t, func(w *world) {
		w.caps.Check = func(spec *nlb.Spec) (problems nlb.Problems) {
			for key := range spec.NodeLabels {
				problems.Add(nlb.Refusal, nlb.ReasonInvalidValue, spec.Origins[nlb.SettingNodeLabels], key+" is too long", "shorten it")
			}
			return problems
		}
		w.serving()
		w.Edit("web", annotated(nlb.NodeLabelsKey, strings.Repeat("x", 60_000)))
		w.Expect("web", synced, "False", nlb.ReasonInvalidValue, "is too long; shorten it")
		w.Equal("one problem is short", len(w.Condition("web", synced).Message) < 4096, true)

		var labels []string
		for i := range 60 {
			labels = append(labels, fmt.Sprint(i, strings.Repeat("x", 1000)))
		}
		w.Edit("web", annotated(nlb.NodeLabelsKey, strings.Join(labels, ",")))
		w.Expect("web", synced, "False", nlb.ReasonInvalidValue, "shorten it\nand 5")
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
				return &nlb.Problem{Reason: nlb.ReasonAccessDenied, Severity: nlb.Warning, Cause: "reading is denied"}
			}
		})
		w.Pass(5 * time.Minute)
		w.addNode("n3")
		w.Expect("web", synced, "False", nlb.ReasonAccessDenied)
		w.Expect("web", ready, "Unknown", "HealthUnknown")
		w.Pass(time.Hour)
		w.Equal("warnings", w.Warnings(), "[AccessDenied]")
		w.cloud.with(func() { w.cloud.onPlan = nil })
		w.Pass(2 * time.Minute)
		w.Expect("web", synced, "True", "Applied")
		w.Expect("web", ready, "True", "Serving", "3 of 3")
	})
}

func TestCleanupAfterATypeChangeWhileDown(t *testing.T) {
	for finalizer, changes := range map[string][]change{stockFinalizer: nil, scope.Finalizer: {classed("ours")}} {
		inWorld(t, func(w *world) {
			w.Config = withClass
			w.serving(changes...)
			w.Equal("finalizers", w.Service("web").Finalizers, []string{finalizer})
			w.Stop()
			w.Edit("web", clusterIP, annotated(typeKey, "external"), finalized(finalizer))
			w.start()
			w.Equal("balancers", w.balancers(), 0)
			w.Equal("finalizers", w.Service("web").Finalizers, none)
			w.Equal("conditions", w.Service("web").Status.Conditions, none)

			w.Edit("web", annotated(typeKey, "nlb"), func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer })
			w.Equal("ingress", w.Ingress("web"), []string{"lb-2.example.com"})
		})
	}
}

func TestOthersServicesAreLeftAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Config = withClass
		w.start()
		w.Create("external", annotated(typeKey, "external"), finalized(stockFinalizer, "example.com/predecessor"))
		w.Create("classed", classed("theirs"), finalized(stockFinalizer))
		w.Create("plain", clusterIP)
		w.Delete("classed")
		w.Pass(time.Hour)
		w.Equal("writes", w.Writes(), none)

		w.Delete("external")
		w.Equal("finalizers", w.Service("external").Finalizers, []string{"example.com/predecessor"})
		w.Equal("conditions", w.Service("external").Status.Conditions, none)
	})
}

func TestClassesOnly(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Config, w.Options.ClassesOnly = withClass, true
		w.serving(classed("ours"))
		w.Client.ClearActions()
		w.Create("classless", finalized(stockFinalizer))
		w.Delete("classless")
		w.Pass(time.Hour)
		w.Equal("writes", w.Writes(), none)
	})
}

func TestADisownedServiceKeepsItsBalancerUntilApproved(t *testing.T) {
	cases := map[string]struct {
		create []change
		disown func(*world)
	}{
		"type annotation": {nil, func(w *world) { w.Edit("web", annotated(typeKey, "external")) }},
		"class removed":   {[]change{classed("ours")}, func(w *world) { w.Config = nil }},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.Config = withClass
				w.serving(c.create...)
				c.disown(w)
				w.start()
				w.addNode("n3")
				w.Pass(time.Hour)
				w.Equal("targets", w.targets("web"), "[i-n1 i-n2 i-n3]")
				w.Expect("web", synced, "False", nlb.ReasonApprovalRequired)
				w.Equal("pending approvals", w.metric("mooring_pending_approvals"), 1)

				w.Edit("web", annotated(nlb.ApproveKey, "c123456789"))
				w.Equal("balancers", w.balancers(), 1)
				message := w.Condition("web", synced).Message
				w.Edit("web", annotated(nlb.ApproveKey, regexp.MustCompile(`approve=(\w+)`).FindStringSubmatch(message)[1]))
				w.Equal("balancers", w.balancers(), 0)
				w.Equal("finalizers", w.Service("web").Finalizers, none)
				w.Equal("ingress", w.Ingress("web"), none)
				w.Equal("conditions", w.Service("web").Status.Conditions, none)
				w.Equal("pending approvals", w.metric("mooring_pending_approvals"), 0)
			})
		})
	}
}

func TestTheNewControllersAddressSurvivesOurRelease(t *testing.T) {
	for _, restart := range []bool{false, true} {
		inWorld(t, func(w *world) {
			w.serving()
			w.Edit("web", annotated(typeKey, "external"))
			w.Edit("web", func(s *v1.Service) { s.Status.LoadBalancer.Ingress[0].Hostname = "theirs.example.com" })
			if restart {
				w.Stop()
			}
			w.Edit("web", annotated(nlb.ApproveKey, "always"))
			w.start()
			w.Equal("balancers", w.balancers(), 0)
			w.Equal("ingress", w.Ingress("web"), []string{"theirs.example.com"})
		})
	}
}

func TestADisownedServiceWithoutABalancerIsReleased(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.Create("web", annotated(nlb.TargetsKey, "everything"))
		w.Edit("web", annotated(typeKey, "external"))
		w.Equal("finalizers", w.Service("web").Finalizers, none)
		w.Equal("conditions", w.Service("web").Status.Conditions, none)
	})
}

func TestTheStockControllerDrivesTheSameSync(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Options.UseStockController, w.cloud.provisioning = true, time.Minute
		w.start()
		w.Create("web")
		w.Create("external", annotated(typeKey, "external"))
		w.Equal("balancers before being asked", w.balancers(), 0)
		stock, ctx, stale := w.Controller.LoadBalancer(), w.Context(), w.Service("web")

		_, err := stock.EnsureLoadBalancer(ctx, "", w.Service("external"), nil)
		w.Equal("is the bare sentinel", err == cloudprovider.ImplementedElsewhere, true) //nolint:errorlint // The stock controller compares so.
		_, err = stock.EnsureLoadBalancer(ctx, "", stale, nil)
		w.Must(err)
		w.Pass(time.Minute)
		w.addNode("n3")
		status, err := stock.EnsureLoadBalancer(ctx, "", stale, nil)
		w.Must(err)
		w.Equal("hostname", status.Ingress[0].Hostname, "lb-1.example.com")
		w.Equal("targets", w.targets("web"), "[i-n1 i-n2 i-n3]")

		w.cloud.with(func() { w.cloud.stepErr = func() error { return errors.New("down") } })
		w.Delete("web")
		w.Equal("a failed deletion fails", stock.EnsureLoadBalancerDeleted(ctx, "", stale) != nil, true)
		w.cloud.with(func() { w.cloud.stepErr = nil })
		w.Must(stock.EnsureLoadBalancerDeleted(ctx, "", stale))
		w.Must(stock.UpdateLoadBalancer(ctx, "", stale, nil))
		w.Equal("balancers after a late update", w.balancers(), 0)
	})
}
