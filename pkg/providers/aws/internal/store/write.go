package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/smithy-go"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/ownership"
)

// Do carries out one of a Service's operations, and records its effect.
func (s *Store) Do(ctx context.Context, owner nlb.Owner, operation *op.Operation) error {
	release, err := s.locks.acquire(ctx, operation.Locks, operation.SharedLocks)
	if err != nil {
		return err
	}
	defer release()
	w := &writer{store: s, cloud: s.cloud, owner: owner}
	if w.isDone(operation.Action) {
		return nil
	}
	if err := s.await(ctx, owner, operation); err != nil {
		return api.Explain(err)
	}
	err = w.write(ctx, operation.Action)
	if _, waiting := errors.AsType[*nlb.Wait](err); err == nil || waiting {
		return err
	}
	_, resource, summary := operation.Action.Describe()
	err = explain(summary, err)
	if _, refused := errors.AsType[*nlb.Problem](err); !refused {
		// The write may have taken effect, or something has changed unseen.
		w.distrust(resource.ID)
	}
	return err
}

func (s *Store) await(ctx context.Context, owner nlb.Owner, operation *op.Operation) error {
	for _, condition := range operation.Await {
		var unmet string
		if err := s.Observe(ctx, &nlb.Request{Owner: owner}, func(snapshot *model.Snapshot) { unmet = condition.Unmet(snapshot) }); err != nil {
			return err
		}
		if unmet != "" && operation.AwaitIsSlow {
			return pollEvery(slowestPoll, unmet)
		} else if unmet != "" {
			return s.Poll(owner, unmet)
		}
	}
	return nil
}

// writer makes the calls of one action.
type writer struct {
	store *Store
	cloud *api.Cloud
	owner nlb.Owner
}

func (w *writer) region() model.Region { return w.store.cache.current() }

// record notes the effect of an action if it has succeeded.
func (w *writer) record(action op.Action, err error) error {
	if err == nil {
		w.store.cache.update(func(region *model.Region) { action.Apply(region, time.Now()) })
	}
	return err
}

// isDone reports whether another Service has made the same change to what they share.
func (w *writer) isDone(action op.Action) bool {
	region := w.region()
	switch a := action.(type) {
	case op.CreateSecurityGroup:
		return a.Group.Tags.Has(ownership.Role) && w.store.cluster.SharedGroup(region) != nil
	case op.Revoke:
		group := region.SecurityGroups.Resolve(a.Group)
		return group == nil || !slices.ContainsFunc(a.Rules, group.Ingress.Has)
	case op.DeleteSecurityGroup:
		return region.SecurityGroups.Resolve(a.Group) == nil
	}
	return false
}

func (w *writer) write(ctx context.Context, action op.Action) error {
	switch a := action.(type) {
	case op.Replace, op.Convert:
		return nil
	case op.AwaitRelease:
		w.store.remember(w.owner, func(m *memory) { m.Deleted = false })
		return nil
	case op.ReleaseFromLBC:
		err := w.store.reader.lbc.release(ctx, a)
		if err == nil {
			w.store.remember(w.owner, func(m *memory) { m.ReleasedAt = &a.Version })
		}
		return err
	case op.Tag:
		return w.tag(ctx, a)
	case op.StartApplying:
		return w.tag(ctx, a.Tag)
	case op.CreateSecurityGroup, op.DeleteSecurityGroup, op.Authorize, op.Revoke:
		return w.writeSecurityGroup(ctx, action)
	case op.CreateTargetGroup, op.DeleteTargetGroup, op.SetHealthCheck, op.SetGroupAttributes, op.Register, op.Deregister:
		return w.writeTargetGroup(ctx, action)
	case op.SetInstances, op.PutClassicListener, op.DeleteClassicListener, op.SetClassicCheck, op.DeleteClassic:
		return w.record(action, w.store.reader.classic.write(ctx, action))
	case op.PutListener, op.DeleteListener, op.SetIdleTimeout, op.SetCertificate, op.TagListeners:
		return w.writeListener(ctx, action)
	default:
		return w.writeLoadBalancer(ctx, action)
	}
}

func unknownAction(action op.Action) error {
	return fmt.Errorf("the store cannot carry out a %T", action)
}

// distrust has the Service's resources, and some others, read again.
func (w *writer) distrust(ids ...string) {
	w.store.cache.update(func(region *model.Region) {
		cluster := w.store.cluster
		owned := cluster.PartsOf(*region, w.owner, region.LoadBalancers.Where(func(lb *model.LoadBalancer) bool {
			return cluster.OwnsLoadBalancer(w.owner, lb) || slices.Contains(ids, lb.ID)
		}))
		for _, lb := range owned.LoadBalancers {
			ids = append(append(ids, lb.ID), lb.SecurityGroups...)
		}
		for _, group := range owned.TargetGroups {
			ids = append(ids, group.ID)
		}
		for _, group := range owned.SecurityGroups {
			ids = append(ids, group.ID)
		}
		for _, id := range slices.DeleteFunc(ids, func(id string) bool { return id == "" }) {
			markStale(region, id)
		}
	})
}

// mayHaveCreated notes that a call without a clear refusal may have created something all the same.
func (w *writer) mayHaveCreated(err error) error {
	if !isRefusal(err) {
		w.store.remember(w.owner, func(m *memory) { m.UnsureSince = time.Now() })
	}
	return err
}

var (
	// errUnrecorded is for a resource that exists by AWS's word, but cannot be read yet.
	errUnrecorded = &nlb.Wait{For: "AWS to show what an earlier attempt created", After: 2 * time.Second}
	// errGone is for a resource that was dropped from the cache between the plan and the write.
	errGone = &nlb.Wait{For: "another look at what exists", After: time.Second}
)

// unlessLagging turns "not found" into a wait, for a resource too new to be.
func unlessLagging(err error, writtenAt ...time.Time) error {
	recent := func(at time.Time) bool { return model.Recent(at, time.Now()) }
	if (isNotFound(err) || api.IsCode(err, codeGroupNotFound)) && slices.ContainsFunc(writtenAt, recent) {
		return notVisibleYet()
	}
	return err
}

const (
	codeInUse         = "ResourceInUse"
	codeGroupNotFound = "InvalidGroup.NotFound"
)

// isRefusal reports whether AWS has said no, so that nothing has changed and a retry will not help.
func isRefusal(err error) bool {
	answer, answered := errors.AsType[smithy.APIError](err)
	return answered && answer.ErrorFault() != smithy.FaultServer && !api.IsThrottle(err) && !isNotFound(err) &&
		!api.IsCode(err, codeGroupNotFound, "InternalFailure", "InternalError", "ServiceUnavailable", "Unavailable")
}

// explain makes a problem of any refusal.
func explain(summary string, err error) error {
	err = api.Explain(err)
	if _, explained := errors.AsType[*nlb.Problem](err); explained || !isRefusal(err) {
		return err
	}
	return &nlb.Problem{
		Reason: nlb.ReasonCloudRejected, Err: err,
		Cause:  fmt.Sprintf("AWS refused to %s (%s: %s)", summary, api.Code(err), api.Message(err)),
		Remedy: "correct the setting or the resource that AWS names",
	}
}
