package controller

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/mooring-nlb/mooring/internal/controller/queue"
	"github.com/mooring-nlb/mooring/internal/controller/scope"
	"github.com/mooring-nlb/mooring/internal/controller/services"
	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// An audit is due within this part of the period, which leaves time to repair.
const earliestAudit, latestAudit = 0.85, 0.95

// lister is a provider that lists all its load balancers in a few calls, and so
// learns much without reading each.
type lister interface {
	// Drifted returns the Services whose resources it has found changed since
	// the last call, and whether something was that Services share.
	Drifted() (owners []nlb.Owner, shared bool)
	// Configuration differs wherever one Spec would be applied differently.
	Configuration() string
}

// auditor starts the syncs that read everything again, to find drift.
type auditor struct {
	// period is the configured one. stretched is that, or as much longer as audits need to fit the budget.
	period    time.Duration
	stretched atomic.Int64
	budget    budget
	backend   nlb.Backend
	scope     scope.Scope
	services  services.Index
	states    *states
	queue     *queue.Queue
}

func newAuditor(s *syncer) *auditor {
	a := &auditor{period: s.options.AuditPeriod, budget: s.budget, backend: s.backend, scope: s.scope, services: s.cluster.services, states: s.states, queue: s.queue}
	a.stretch()
	return a
}

// run looks for due Services rather than setting a timer for each, so that a
// change of the period holds for all at once.
func (a *auditor) run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		a.startDue(a.stretch())
		a.startDrifted()
	}, max(a.period/100, 10*time.Millisecond))
}

func (a *auditor) stretch() time.Duration {
	var needed time.Duration
	for service := range a.services.All {
		if a.scope.Of(service) != scope.NotServed {
			needed += a.budget.auditTime(len(service.Spec.Ports))
		}
	}
	period := max(a.period, needed)
	a.stretched.Store(int64(period))
	auditPeriod.Set(period.Seconds())
	return period
}

// healthAge is the most that health can be out of date, or 0 if reading it is free.
// It rises in large steps, as each costs a write of every Service's status.
func (a *auditor) healthAge() time.Duration {
	if a.budget.paced == nil {
		return 0
	}
	age := a.period
	for age < time.Duration(a.stretched.Load()) {
		age *= 2
	}
	return age
}

// startDrifted does not wait for the audit of what a listing has shown to be changed.
func (a *auditor) startDrifted() {
	provider, ok := a.backend.(lister)
	if !ok {
		return
	}
	owners, sharedHasDrifted := provider.Drifted()
	// These go first, or they would wait behind every other Service.
	for _, owner := range owners {
		if one := a.states.get(services.Key(owner)); one != nil {
			a.states.update(one, func(shared *shared) { shared.mayHaveDrifted = true })
			a.queue.Add(services.Key(owner), queue.Targets)
		}
	}
	if sharedHasDrifted {
		a.states.each(func(key cache.ObjectName, one *state) {
			one.shared.mayHaveDrifted = true
			a.queue.Add(key, queue.Targets)
		})
	}
}

func (a *auditor) startDue(period time.Duration) {
	a.states.each(func(key cache.ObjectName, one *state) {
		if one.shared.refusedFor != "" && !one.shared.published {
			// Each of its turns is an audit.
			return
		}
		shared, earliest, latest := &one.shared, earliestAudit*float64(period), latestAudit*float64(period)
		if shared.firstAudit {
			// After a start all Services were read at once. This spreads them out.
			earliest = float64(a.period) / 2
		}
		if time.Since(shared.audited) >= time.Duration(earliest+jitter(one.uid, shared.audited)*(latest-earliest)) {
			shared.audited, shared.firstAudit = time.Now(), false
			a.queue.Add(key, queue.Audit)
		}
	})
}

// jitter, from 0 to 1, places a Service's next audit within its window.
func jitter(uid types.UID, last time.Time) float64 {
	hash := sha256.Sum256(fmt.Append(nil, uid, last.Unix()))
	return float64(binary.BigEndian.Uint16(hash[:])) / math.MaxUint16
}
