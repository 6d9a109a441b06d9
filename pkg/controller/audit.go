package controller

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// Shares of a back end's background rate.
const (
	// meteredShare is for polls and audits. The rest covers their bursts, and finding orphans.
	meteredShare = 0.8
	// auditShare is what audits would use if each came after exactly one period.
	// They come a little sooner, and polls need room too.
	auditShare = 0.65
)

// An audit is due within this part of the period, which leaves time to repair.
const earliestAudit, latestAudit = 0.85, 0.95

const centicalls = 100

func newAllowance(backend nlb.Backend) *rate.Limiter {
	paced, ok := backend.(nlb.Paced)
	if !ok || paced.BackgroundRate() <= 0 {
		return nil
	}
	perSecond := paced.BackgroundRate() * meteredShare * centicalls
	return rate.NewLimiter(rate.Limit(perSecond), max(int(10*perSecond), 20*centicalls))
}

// spend waits until the background allowance covers one plan.
func (c *Controller) spend(ctx context.Context, freshness nlb.Freshness, ports int) error {
	if c.allowance == nil {
		return nil
	}
	for cost := int(c.backend.(nlb.Paced).Cost(freshness, ports) * centicalls); cost > 0; cost -= c.allowance.Burst() {
		if err := c.allowance.WaitN(ctx, min(cost, c.allowance.Burst())); err != nil {
			return err
		}
	}
	return nil
}

// auditPeriod stretches the configured period until audits fit the allowance.
func (c *Controller) auditPeriod() time.Duration {
	if c.allowance == nil {
		return c.options.AuditPeriod
	}
	paced := c.backend.(nlb.Paced)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	var calls float64
	for _, r := range c.records {
		calls += paced.Cost(nlb.FreshAll, r.ports)
	}
	return max(c.options.AuditPeriod, time.Duration(calls/(paced.BackgroundRate()*auditShare)*float64(time.Second)))
}

// scheduleAudits looks for due Services rather than setting a timer for each,
// so that a change of the period holds for all at once.
func (c *Controller) scheduleAudits(ctx context.Context) {
	for {
		period := c.auditPeriod()
		auditPeriod.Set(period.Seconds())
		c.startDueAudits(period)
		if !sleep(ctx, max(c.options.AuditPeriod/100, 10*time.Millisecond)) {
			return
		}
	}
}

func (c *Controller) startDueAudits(period time.Duration) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for key, r := range c.records {
		earliest, latest := earliestAudit*float64(period), latestAudit*float64(period)
		if r.firstAudit {
			// After a start all Services were read at once. This spreads them out.
			earliest = float64(c.options.AuditPeriod) / 2
		}
		if time.Since(r.audited) >= time.Duration(earliest+r.jitter*(latest-earliest)) {
			r.audited, r.firstAudit, r.jitter = time.Now(), false, rand.Float64()
			c.queue.add(key, audit)
		}
	}
}

// watchOrphans reports what the cloud holds for Services that are gone. It
// deletes nothing: their finalizer was removed by someone who may have meant it.
func (c *Controller) watchOrphans(ctx context.Context) {
	logger := klog.FromContext(ctx)
	reported := map[nlb.Owner]bool{}
	for sleep(ctx, time.Duration(latestAudit*float64(c.auditPeriod()))) {
		found, err := c.findOrphans(ctx)
		if err != nil {
			if ctx.Err() == nil {
				logger.Error(err, "Could not look for orphaned resources")
			}
			continue
		}
		orphans.Set(float64(len(found)))
		known := reported
		reported = map[nlb.Owner]bool{}
		for _, holding := range found {
			reported[holding.Owner] = true
			if !known[holding.Owner] {
				c.reportOrphan(ctx, holding)
			}
		}
	}
}

func (c *Controller) reportOrphan(ctx context.Context, holding nlb.Holding) {
	resources := make([]string, len(holding.Resources))
	for i, resource := range holding.Resources {
		resources[i] = resource.Kind + " " + resource.Name
	}
	owner := holding.Owner
	klog.FromContext(ctx).Info("Found resources whose Service is gone", "service", owner, "uid", owner.UID, "resources", resources)
	if owner.Name != "" {
		c.event(ctx, owner, v1.EventTypeWarning, reasonOrphaned, fmt.Sprintf(
			"the Service is gone, but the cloud still holds its %s; remove them with `mooring orphans`", strings.Join(resources, ", ")))
	}
}

func (c *Controller) findOrphans(ctx context.Context) ([]nlb.Holding, error) {
	// A Service whose cleanup ends while the cloud is being read is no orphan.
	known := map[nlb.Owner]bool{}
	c.mutex.Lock()
	for key, r := range c.records {
		known[nlb.Owner{UID: r.uid}] = true
		known[nlb.Owner{Namespace: key.Namespace, Name: key.Name}] = true
	}
	c.mutex.Unlock()

	holdings, err := c.backend.Holdings(nlb.Background(ctx))
	if err != nil {
		return nil, err
	}
	var found []nlb.Holding
	for _, holding := range holdings {
		owner := holding.Owner
		if holding.Retained || owner == (nlb.Owner{}) || known[owner] || known[nlb.Owner{UID: owner.UID}] {
			continue
		}
		service := c.findOwner(owner)
		if service == nil || service.Spec.Type != v1.ServiceTypeLoadBalancer && len(service.Finalizers) == 0 {
			found = append(found, holding)
		}
	}
	return found, nil
}

// sleep reports false if the context ended first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
