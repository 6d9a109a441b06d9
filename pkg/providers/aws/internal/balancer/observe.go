package balancer

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// observe finds the Service's balancers and target groups, without their details.
func (p *planner) observe(ctx context.Context) error {
	e := p.estate
	maxAge := anyAge
	if p.mustRecheck() && !recent(e.unsureSince) {
		maxAge = time.Since(e.unsureSince.Add(consistencyLag))
	}
	l, err := p.inventory.listing.get(ctx, maxAge)
	if err != nil {
		return err
	}
	p.listing = l
	p.reread = e.stale || p.req.Freshness == nlb.FreshAll

	if !e.loaded || p.reread || maxAge != anyAge {
		found, err := p.discover(ctx)
		if err != nil {
			return err
		}
		// What was retained may have been adopted since.
		retained := slices.ContainsFunc(e.balancers, func(lb *balancer) bool { return p.cluster.retained(lb.tags) })
		p.reread = p.reread || found && (e.loaded || retained || time.Since(l.began) > listingTrust)
		e.loaded = true
	}
	if maxAge != anyAge {
		e.unsureSince = time.Time{}
	}
	if p.reread {
		e.stale = true
		if err := p.rereadSummaries(ctx); err != nil {
			return err
		}
		e.stale = false
	} else if err := p.pollProvisioning(ctx); err != nil {
		return err
	}
	return p.verifyOwnership(ctx)
}

// mustRecheck reports whether a listing has to confirm that nothing was created
// unrecorded. After a restart, only a removal cannot leave that to the audit.
func (p *planner) mustRecheck() bool {
	e := p.estate
	afterRestart := e.unsureSince.Equal(p.started)
	return !e.unsureSince.IsZero() && (!afterRestart || p.req.Spec == nil && !e.settled)
}

// discover adds what the listing has and the estate lacks.
func (p *planner) discover(ctx context.Context) (found bool, err error) {
	e, prefix := p.estate, namePrefix(p.req.Owner)
	if p.req.Spec == nil && !e.settled || p.req.Spec != nil && p.req.Spec.Adopt != "" {
		// An adopted group is named after its first Service.
		prefix = resourcePrefix
	}
	if err := p.inventory.learnLooseGroups(ctx, p.listing, prefix); err != nil {
		return false, err
	}
	for arn, summary := range p.listing.balancers {
		lb := balancer{balancerSummary: summary, tags: p.inventory.tagsOf(arn)}
		if p.cluster.ownsBalancer(p.req.Owner, &lb) && e.balancer(arn) == nil {
			e.balancers, found = append(e.balancers, new(lb)), true
		}
	}
	for arn, summary := range p.listing.groups {
		group := targetGroup{groupSummary: summary, tags: p.inventory.tagsOf(arn)}
		if p.ownsGroup(&group) && e.group(arn) == nil {
			e.groups, found = append(e.groups, new(group)), true
		}
	}
	slices.SortFunc(e.groups, func(a, b *targetGroup) int { return strings.Compare(a.name, b.name) })
	return found, nil
}

func (p *planner) ownsGroup(group *targetGroup) bool {
	inUseHere := group.balancer != "" && p.estate.balancer(group.balancer) != nil
	owner, ours := p.cluster.ownerOf(group.tags)
	switch {
	case inUseHere && passesOn(group.tags):
		return true
	case !ours || owner.Name != p.req.Owner.Name || owner.Namespace != p.req.Owner.Namespace:
		return false
	case owner.UID == "":
		// cloud-provider-aws's tags also fit an earlier Service of this name.
		return inUseHere || group.balancer == ""
	default:
		return owner.UID == p.req.Owner.UID
	}
}

// rereadSummaries reads the known resources again, and forgets their details.
func (p *planner) rereadSummaries(ctx context.Context) error {
	e := p.estate
	var balancerARNs, groupARNs []string
	for _, lb := range e.balancers {
		balancerARNs = append(balancerARNs, lb.arn)
	}
	for _, group := range e.groups {
		groupARNs = append(groupARNs, group.arn)
	}
	var balancers map[string]balancerSummary
	var groups map[string]groupSummary
	reads, ctx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) { balancers, err = p.reader.balancers.Get(ctx, balancerARNs...); return err })
	reads.Go(func() (err error) { groups, err = p.reader.groups.Get(ctx, groupARNs...); return err })
	reads.Go(func() error { return p.rereadFirewalls(ctx) })
	if err := reads.Wait(); err != nil {
		return err
	}

	e.groups = slices.DeleteFunc(e.groups, func(group *targetGroup) bool {
		summary, exists := groups[group.arn]
		if exists {
			*group = targetGroup{groupSummary: summary, madeAt: group.madeAt}
		}
		return !exists && !recent(group.madeAt)
	})
	for _, lb := range slices.Clone(e.balancers) {
		if summary, exists := balancers[lb.arn]; exists {
			*lb = balancer{balancerSummary: summary, madeAt: lb.madeAt}
		} else if !recent(lb.madeAt) {
			p.dropBalancer(lb)
		}
	}
	return nil
}

// pollProvisioning asks after balancers that are not active yet, when it is due.
func (p *planner) pollProvisioning(ctx context.Context) error {
	e := p.estate
	for _, lb := range slices.Clone(e.balancers) {
		if !lb.provisioning() || time.Now().Before(e.stateDue) {
			continue
		}
		found, err := p.reader.balancers.Get(ctx, lb.arn)
		if err != nil {
			return err
		}
		if summary, exists := found[lb.arn]; exists {
			lb.state, lb.stateReason = summary.state, summary.stateReason
		} else if !recent(lb.madeAt) {
			p.dropBalancer(lb)
		}
	}
	return nil
}

// verifyOwnership reads the tags that are not known, and lets go of whatever
// they show to be someone else's.
func (p *planner) verifyOwnership(ctx context.Context) error {
	e := p.estate
	unread := map[string]*tags{}
	awaited := map[string]bool{}
	for _, lb := range e.balancers {
		if lb.tags == nil {
			unread[lb.arn], awaited[lb.arn] = &lb.tags, recent(lb.madeAt)
		}
	}
	for _, group := range e.groups {
		if group.tags == nil {
			unread[group.arn], awaited[group.arn] = &group.tags, recent(group.madeAt)
		}
	}
	found, err := p.reader.tags.Get(ctx, slices.Collect(maps.Keys(unread))...)
	if err != nil {
		return err
	}
	for arn, t := range found {
		*unread[arn] = t
		p.inventory.noteTags(arn, t)
		delete(awaited, arn)
	}
	if slices.Contains(slices.Collect(maps.Values(awaited)), true) {
		return errNotVisibleYet
	}
	e.balancers = slices.DeleteFunc(e.balancers, func(lb *balancer) bool { return !p.cluster.ownsBalancer(p.req.Owner, lb) })
	e.groups = slices.DeleteFunc(e.groups, func(group *targetGroup) bool { return !p.ownsGroup(group) })

	e.ruleNames = append(e.ruleNames, balancerName(p.req.Owner))
	for _, lb := range e.balancers {
		if generatedName.MatchString(lb.name) {
			e.ruleNames = append(e.ruleNames, lb.name)
		}
	}
	slices.Sort(e.ruleNames)
	e.ruleNames = slices.Compact(e.ruleNames)
	return nil
}

// readDetails completes the estate's records. If something has vanished since
// it was found, the next plan starts afresh.
func (p *planner) readDetails(ctx context.Context) error {
	e := p.estate
	healthDue := p.req.Freshness == nlb.FreshHealth || !e.healthDue.IsZero() && !time.Now().Before(e.healthDue)
	healthRead := false
	reads, readsCtx := errgroup.WithContext(ctx)
	for _, lb := range e.balancers {
		if lb.attributes == nil {
			reads.Go(func() (err error) { lb.attributes, err = p.reader.balancerAttributes(readsCtx, lb.arn); return err })
		}
		reads.Go(func() error { return p.readListeners(readsCtx, lb) })
	}
	for _, group := range e.groups {
		healthRead = healthRead || healthDue || group.targets == nil
		p.readGroup(readsCtx, reads, group, healthDue)
	}
	err := reads.Wait()
	if err == nil {
		err = p.readOtherGroups(ctx)
	}
	if isNotFound(err) {
		e.stale = true
		return &nlb.Wait{For: "AWS to agree on what exists", After: time.Second}
	}
	if err == nil && healthRead {
		e.healthAsOf, e.healthDue = time.Now(), time.Time{}
	}
	return err
}

func (p *planner) readListeners(ctx context.Context, lb *balancer) (err error) {
	if lb.listeners == nil {
		if lb.listeners, err = p.reader.listeners(ctx, lb.arn); err != nil {
			return err
		}
	}
	reads, ctx := errgroup.WithContext(ctx)
	for _, l := range lb.listeners {
		if !l.detailed {
			reads.Go(func() error { return p.reader.detailListener(ctx, l) })
		}
	}
	return reads.Wait()
}

func (p *planner) readGroup(ctx context.Context, reads *errgroup.Group, group *targetGroup, healthDue bool) {
	if group.attributes == nil {
		reads.Go(func() (err error) { group.attributes, err = p.reader.groupAttributes(ctx, group.arn); return err })
	}
	if group.targets != nil && !healthDue {
		return
	}
	reads.Go(func() error {
		targets, err := p.reader.targets(ctx, group)
		if isNotFound(err) && recent(group.madeAt) && group.targets != nil {
			return nil
		} else if err != nil {
			return err
		}
		for key, ours := range group.targets {
			if recent(ours.writtenAt) && group.targets.holds(key) != targets.holds(key) {
				targets[key] = ours
			}
		}
		group.targets = targets
		return nil
	})
}

// readOtherGroups looks at groups that listeners use and the estate lacks: those
// of a balancer being adopted, or newer than the listing.
func (p *planner) readOtherGroups(ctx context.Context) error {
	e := p.estate
	var arns []string
	for _, lb := range e.balancers {
		for _, l := range lb.listeners {
			if l.group != "" && e.group(l.group) == nil {
				arns = append(arns, l.group)
			}
		}
	}
	summaries, err := p.reader.groups.Get(ctx, arns...)
	if err != nil {
		return err
	}
	found, err := p.reader.tags.Get(ctx, arns...)
	if err != nil {
		return err
	}
	reads, ctx := errgroup.WithContext(ctx)
	for arn, summary := range summaries {
		if group := (&targetGroup{groupSummary: summary, tags: found[arn]}); p.ownsGroup(group) {
			e.groups = append(e.groups, group)
			p.readGroup(ctx, reads, group, false)
		}
	}
	return reads.Wait()
}
