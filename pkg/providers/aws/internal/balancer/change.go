package balancer

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// An approved change can take many plans, each with fewer steps than the last.
// A tag carries its ID from one to the next, so one approval covers them all.

// change is a plan's part in an approved change.
type change struct {
	// on is the balancer that gets the tag.
	on        *balancer
	subnets   []string
	recording *semaphore.Weighted
}

// changeRecord is the content of tagChange.
type changeRecord struct {
	id string
	// spec and subnets are empty once the change is complete.
	spec string
	// subnets would otherwise be forgotten between their removal and return.
	subnets []string
}

func readChange(t tags) changeRecord {
	parts := append(strings.SplitN(t[tagChange], ":", 3), "", "")
	return changeRecord{id: parts[0], spec: parts[1], subnets: strings.Fields(parts[2])}
}

func (r changeRecord) open() bool { return r.spec != "" }

func (r changeRecord) tags() tags {
	if !r.open() {
		return tags{tagChange: r.id}
	}
	return tags{tagChange: r.id + ":" + r.spec + ":" + strings.Join(r.subnets, " ")}
}

func (p *planner) resumeChange(c *course) {
	if c.serving == nil {
		return
	}
	p.change.on = c.serving
	for _, zone := range c.zoneChanges {
		if zone.to != nil {
			p.change.subnets = append(p.change.subnets, zone.to.subnet)
		}
	}
	record := readChange(c.serving.tags)
	// The ID is needed while planning, and describe sets it only afterwards.
	p.plan.State.ID, p.plan.Basis = p.shown(c).arn, record.id
	if record.open() && record.spec == fingerprint(p.spec) {
		p.plan.Resumes = record.id
	}
}

func (p *planner) currentChange() changeRecord {
	return changeRecord{id: p.plan.ChangeID(), spec: fingerprint(p.spec), subnets: p.change.subnets}
}

// gated adds a step that needs approval.
func (p *planner) gated(impact nlb.Impact, summary string, do action, after ...*nlb.Step) *nlb.Step {
	step := p.step(summary, func(ctx context.Context) error {
		if err := p.recordChange(ctx); err != nil {
			return err
		}
		return do(ctx)
	}, after...)
	step.Impact = impact
	return step
}

func (p *planner) recordChange(ctx context.Context) error {
	if err := p.change.recording.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.change.recording.Release(1)
	resource, record := p.taggedBalancer(p.change.on), p.currentChange()
	if known := readChange(resource.tags); known.id == record.id && known.spec == record.spec {
		return nil
	}
	return resource.add(ctx, record.tags())
}

// planCompletion closes the record, so that its approval fits nothing later.
func (p *planner) planCompletion(c *course, d *design, u *usage) {
	gated := p.plan.Gated()
	if c.deleteFirst != nil || len(gated) == 0 && !readChange(d.lb.tags).open() {
		return
	}
	p.step("record that the change is complete", func(ctx context.Context) error {
		interfaces, err := p.network.interfacesOf(ctx, d.lb)
		if err != nil {
			return err
		}
		for _, eni := range interfaces {
			if m, _ := d.lb.mappingIn(eni.zone); m.subnet != eni.subnet {
				return p.poll("AWS to finish removing zone " + eni.zone)
			}
		}
		resource := p.taggedBalancer(d.lb)
		return resource.add(ctx, changeRecord{id: readChange(resource.tags).id}.tags())
	}, slices.Concat(gated, u.changes)...)
}
