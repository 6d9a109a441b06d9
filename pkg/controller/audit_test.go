package controller_test

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

func (w *world) loseBalancers() {
	w.cloud.with(func() {
		for _, b := range w.cloud.balancers {
			b.lost = true
		}
	})
}

func TestDriftIsRepairedWithinThePeriod(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving()
		before := w.metric("mooring_drift_repairs_total")
		for i := range 20 {
			w.loseBalancers()
			w.pass(5 * time.Minute)
			w.equal("ingress", w.ingress("web"), []string{fmt.Sprintf("lb-%d.example.com", i+2)})
		}
		w.equal("warnings", len(w.warnings()), 20)
		w.equal("reason", w.warnings()[0], "DriftRepaired")
		w.equal("repairs", w.metric("mooring_drift_repairs_total")-before, 40)
	})
}

func TestAuditsStretchToFitTheAllowance(t *testing.T) {
	inWorld(t, func(w *world) {
		w.backend, w.options.AuditPeriod = paced{w.cloud}, time.Minute
		w.start()
		w.equal("period", w.metric("mooring_audit_period_seconds"), 60)
		for i := range 65 {
			w.create(fmt.Sprint("s", i))
		}
		for range 5 {
			w.pass(200 * time.Second)
			if _, polls, audits := w.calls(); 2*(polls+audits) > 200 || audits < 55 {
				w.Fatalf("%d audits and %d polls of two calls each in 200 s", audits, polls)
			}
		}
		w.equal("period", int(w.metric("mooring_audit_period_seconds")+0.5), 200)
	})
}

func TestOrphansAreReportedOnceAndKept(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving()
		w.create("nameless")
		w.remove("web")
		w.create("web")
		w.pass(time.Hour)
		w.equal("warnings", w.warnings(), "[OrphanedResources]")
		w.equal("orphans", w.metric("mooring_orphans"), 1)
		w.equal("balancers", w.balancers(), 3)
	})
}

func TestAStableName(t *testing.T) {
	inWorld(t, func(w *world) {
		w.serving(annotated(nlb.ExternalNameKey, "front"))
		w.equal("CNAME", w.service("front").Spec.ExternalName, "lb-1.example.com")
		w.equal("owned", metav1.IsControlledBy(w.service("front"), w.service("web")), true)

		w.loseBalancers()
		w.pass(5 * time.Minute)
		w.equal("CNAME after a rebuild", w.service("front").Spec.ExternalName, "lb-2.example.com")
		w.edit("front", func(s *v1.Service) { s.Spec.ExternalName = "elsewhere.example.com" })
		w.equal("CNAME after an edit", w.service("front").Spec.ExternalName, "lb-2.example.com")
		w.remove("front")
		w.equal("made again", w.exists("front"), true)

		w.edit("web", annotated(nlb.ExternalNameKey, "Not A Name"))
		w.equal("survives a typo", w.exists("front"), true)
		w.stop()
		w.edit("web", annotated(nlb.ExternalNameKey, "door"))
		w.start()
		w.equal("old and new", []bool{w.exists("front"), w.exists("door")}, "[false true]")
		w.edit("web", clusterIP)
		w.equal("outlives the balancer", w.exists("door"), false)
	})
}

func TestAStableNameNeverOverwritesAnothersService(t *testing.T) {
	inWorld(t, func(w *world) {
		w.create("front", func(s *v1.Service) {
			s.Spec = v1.ServiceSpec{Type: v1.ServiceTypeExternalName, ExternalName: "theirs.example.com"}
		})
		w.serving(annotated(nlb.ExternalNameKey, "front"))
		w.expect("web", degraded, "True", nlb.ReasonNotOwned, "front")
		w.equal("CNAME", w.service("front").Spec.ExternalName, "theirs.example.com")
		w.remove("front")
		w.expect("web", degraded, "False", "NoFaults")

		w.create("rival", annotated(nlb.ExternalNameKey, "front"))
		w.expect("rival", degraded, "True", nlb.ReasonNotOwned)
		w.edit("rival", deleted)
		w.equal("CNAME", w.service("front").Spec.ExternalName, "lb-1.example.com")
	})
}
