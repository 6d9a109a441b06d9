package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/internal/controller/externalname"
	"github.com/mooring-nlb/mooring/internal/controller/queue"
	"github.com/mooring-nlb/mooring/internal/controller/scope"
	"github.com/mooring-nlb/mooring/internal/controller/services"
	"github.com/mooring-nlb/mooring/internal/controller/status"
	"github.com/mooring-nlb/mooring/internal/diagnose"
	"github.com/mooring-nlb/mooring/internal/guard"
	"github.com/mooring-nlb/mooring/internal/priority"
	"github.com/mooring-nlb/mooring/internal/reconcile"
	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// syncTimeout frees a worker whose call never returns. It is long, since calls
// may queue for the cloud's rate limits.
const syncTimeout = 10 * time.Minute

// errUnfinished is the outcome of a sync that has more to do and will be back.
var errUnfinished = errors.New("the load balancer is not as requested yet")

// syncer syncs Services. All workers share one.
type syncer struct {
	backend       nlb.Backend
	scope         scope.Scope
	options       Options
	cluster       *cluster
	externalNames *externalname.Manager
	queue         *queue.Queue
	states        *states
	events        *status.Events
	budget        budget
	orphans       orphans
	auditor       *auditor
	firstChecks   firstChecks
	turns         turns
}

// work is the data of one sync of one Service.
type work struct {
	item     *queue.Item
	state    *state
	relation scope.Relation
	job      reconcile.Job
	// health is gathered along with the request.
	health diagnose.Inputs
	// digest is that of the request, and skipped is set if it needed no plan.
	digest  string
	skipped bool
	// changedSettings is set if steps were taken for an edit or a repair.
	changedSettings bool
}

func (w *work) service() *v1.Service { return w.state.status.Service() }

// sync brings one Service's load balancer and status up to date, as far as that
// can be done without waiting, and arranges to come back for the rest.
func (s *syncer) sync(ctx context.Context, item *queue.Item) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	service, known := s.lookUp(ctx, item.Key)
	if service == nil {
		return nil
	}
	logger := klog.LoggerWithValues(klog.FromContext(ctx), "service", item.Key)
	ctx = priority.HighWhen(klog.NewContext(ctx, logger), func() bool { return item.First || item.Preempted.Err() != nil })
	w := &work{item: item, state: known, relation: s.scope.Of(service)}
	if item.Trigger == queue.Status && (w.relation != scope.Served || !known.status.HasReport()) {
		return nil
	}
	known.status.Begin(service, s.scope.HasStatus(service))
	if item.Trigger == queue.Status {
		s.restoreStatus(ctx, w)
		return nil
	}

	started := time.Now()
	result := s.apply(ctx, w)
	if w.skipped || errors.Is(ctx.Err(), context.Canceled) || errors.Is(result.Err, errPreempted) {
		return result.Err
	}
	label, err := "settled", result.Err
	s.scheduleRetry(w, result)
	switch blocking := blockers(result); {
	case err != nil:
		label = "error"
		logger.Error(err, "Sync failed", "trigger", item.Trigger, "attempts", max(known.retries.failures, known.retries.failedReads))
	case len(blocking) > 0:
		label, err = "blocked", errors.New(blocking.String())
	case !result.Settled():
		label, err = "waiting", errUnfinished
	}
	syncDuration.WithLabelValues(item.Trigger.String(), label).Observe(time.Since(started).Seconds())
	return err
}

// lookUp returns the newest version of a Service with its state, or nil if it is gone or not ours.
func (s *syncer) lookUp(ctx context.Context, key cache.ObjectName) (*v1.Service, *state) {
	service, known := s.cluster.services.Get(key), s.states.get(key)
	if service != nil && known != nil {
		service = known.status.Newest(service)
	}
	if service != nil && s.scope.Of(service) == scope.NotServed {
		service = nil
	}
	if known != nil && (service == nil || service.UID != known.uid) {
		if !known.released {
			// Someone has removed the finalizer, and the node ports are free.
			s.orphans.close(ctx, nlb.Owner{Namespace: key.Namespace, Name: key.Name, UID: known.uid}, known.status.Service())
		}
		s.forget(key, known)
		known = nil
	}
	if service != nil && known == nil {
		known = s.states.add(service, status.NewWriter(s.options.StatusClient, s.events))
	}
	return service, known
}

func (s *syncer) forget(key cache.ObjectName, known *state) {
	s.states.remove(key, known)
	for trigger := range queue.Triggers {
		s.queue.Schedule(key, trigger, 0)
	}
	s.firstChecks.update(s.queue, key, false)
	s.cluster.pods.Forget(key)
	s.externalNames.Forget(key)
	status.DropMetrics(key)
}

// apply returns the provider's result, with our own failures added to its Err.
func (s *syncer) apply(ctx context.Context, w *work) nlb.Result {
	if w.item.Trigger == queue.Edit {
		w.state.drift.cause, w.state.retries.blocks = edited, 0
		w.state.attempts.Forgive()
		w.state.resumed = false
	}
	s.states.update(w.state, func(shared *shared) {
		if shared.mended {
			// A step that was refused lately would not be put to the cloud.
			w.state.attempts.Forgive()
			shared.mended = false
		}
	})
	w.job = s.newJob(w)
	req := &w.job.Request
	if req.Spec == nil {
		return s.cleanUp(ctx, w)
	}
	w.state.released = false
	// The finalizer comes before the first cloud write.
	if finalizer := s.scope.FinalizerFor(w.service()); w.relation == scope.Served && !slices.Contains(w.service().Finalizers, finalizer) {
		if err := w.state.status.AddFinalizer(ctx, finalizer, !scope.WasServed(w.service())); err != nil {
			return nlb.Result{Err: err}
		}
		// The reply may have a published address that the cache lacked, as in a restore.
		w.job = s.newJob(w)
	}
	if err := s.cluster.addTargets(ctx, w); err != nil {
		return nlb.Result{Err: errors.Join(err, w.state.status.Publish(ctx, reportSynced(w, nlb.Result{Err: err})))}
	}
	if w.skipped = isUnaffected(w); w.skipped {
		s.skip(w)
		return nlb.Result{}
	}
	w.digest = s.digest(w)
	req.Unchanged = w.state.resumed && w.digest != "" && w.digest == guard.RecordOf(w.service()).Applied
	result := s.reconcile(ctx, w)
	if ctx.Err() != nil || errors.Is(result.Err, errPreempted) {
		return result.Result
	}
	if w.relation == scope.NoLongerServed && result.State.Phase == nlb.Absent {
		// There is nothing whose loss would need approval.
		req.Last, req.Spec, req.Problems = req.Spec, nil, nil
		return s.cleanUp(ctx, w)
	}
	return s.finish(ctx, w, result)
}

func (s *syncer) newJob(w *work) reconcile.Job {
	job := s.scope.Job(w.service())
	job.Backend, job.Attempts, job.Save = s.backend, &w.state.attempts, w.state.status.SaveRecord
	if w.item.Trigger.IsBackground() {
		job.Backend = backgroundReader{s.backend, s.budget, w.state.shared.ports, w.item.Preempted}
	}
	job.Request.IsLive, job.Request.PublishedBy = s.cluster.services.IsLive, s.cluster.services.PublishedBy(job.Request.Owner)
	job.Request.RequestedBy, job.Request.NodeAt = s.cluster.services.RequestedBy(job.Request.Owner), s.cluster.nodes.At
	parse := job.Parse
	job.Parse = func(service *v1.Service) (*nlb.Spec, nlb.Problems) {
		spec, problems := parse(service)
		problems.Append(s.cluster.missing.Load().Refusals(spec)...)
		return spec, problems
	}
	return job
}

// reconcile runs the job, with the freshness that the trigger calls for.
func (s *syncer) reconcile(ctx context.Context, w *work) reconcile.Result {
	switch w.item.Trigger {
	case queue.Poll:
		return s.runJob(ctx, w, nlb.FreshHealth)
	case queue.Audit:
		// What is due anyway goes first, so that whatever is left is drift.
		if due := s.runJob(ctx, w, nlb.Cached); guard.IsLive(due.State) && len(due.Waits) > 0 {
			// It must not have to wait for the audit's turn in the budget.
			s.queue.Schedule(w.item.Key, queue.Targets, due.RetryAfter())
		}
		return s.runJob(ctx, w, nlb.FreshAll)
	default:
		return s.runJob(ctx, w, nlb.Cached)
	}
}

func (s *syncer) runJob(ctx context.Context, w *work, freshness nlb.Freshness) reconcile.Result {
	job := w.job
	job.Service, job.Request.Freshness = w.service(), freshness
	result := job.Run(ctx)
	if !errors.Is(result.Err, errPreempted) && (freshness == nlb.FreshAll || result.Err != nil) {
		w.state.resumed = false
	}
	switch retries := &w.state.retries; {
	case errors.Is(result.Err, errPreempted):
		s.queue.Add(w.item.Key, w.item.Trigger)
		return result
	case freshness != nlb.Cached && result.ReadErr != nil:
		retries.readErr, retries.failedReads = result.ReadErr, retries.failedReads+1
		return result
	case freshness == nlb.FreshAll:
		retries.readErr, retries.failedReads = nil, 0
	}
	s.recordSteps(ctx, w, result.Result)
	return result
}

// finish acts on the state that the provider was left in, and reports it.
func (s *syncer) finish(ctx context.Context, w *work, outcome reconcile.Result) nlb.Result {
	req, key, result := &w.job.Request, w.item.Key, outcome.Result
	if result.State.Phase == "" {
		// Nothing was learnt about the load balancer, so what was said of it stands for a moment.
		result.Err = errors.Join(result.Err, w.state.status.Publish(ctx, unlessStale(w, reportSynced(w, result))))
		return result
	}
	// From here on, what counts is what the load balancer does, whatever the Service asks.
	req.Spec = outcome.Spec.AsObserved(result.State)
	for _, listener := range result.State.Listeners {
		req.InheritGate(listener.Gate)
	}
	s.cluster.nodes.WatchLabels(req.Spec.NodeLabels)
	nameProblems, nameErr := s.externalNames.Sync(ctx, w.service(), req, result.State)
	result.Problems.Append(nameProblems...)
	result.Err = errors.Join(result.Err, nameErr, s.cluster.pods.OpenGates(ctx, req, result.State))

	health := diagnose.Health(req, result.State, w.health)
	s.follow(w, result, health)
	if result.Settled() {
		outcome.Record.Applied = w.digest
	}
	if age := s.auditor.healthAge(); health.Reason == diagnose.ReasonServing && age > 0 && !s.options.UseStockController {
		health.Message += "; read at most " + duration.HumanDuration(age) + " ago"
	}
	result.Err = errors.Join(result.Err, w.state.status.Publish(ctx, reportAll(w, result, health, outcome.Record)))
	if settled := w.state.drift.settled; settled != nil && result.Settled() && result.RetryAfter() == 0 && health.Ready && s.sendsToNodesAlone(w, outcome.Record) {
		settled.view = viewOf(w)
	}
	// A provider may hold on to an address for as long as it is published.
	for _, address := range req.PublishedAddresses {
		if !slices.Contains(services.PublishedAddresses(w.service()), address.String()) {
			s.queue.Add(key, queue.Targets)
		}
	}
	return result
}

// follow keeps what later syncs and other goroutines need to know of a load balancer.
func (s *syncer) follow(w *work, result nlb.Result, health diagnose.Result) {
	req, key := &w.job.Request, w.item.Key
	gated := slices.ContainsFunc(req.Endpoints, func(endpoint nlb.Endpoint) bool { return endpoint.Gated })
	least := s.firstChecks.update(s.queue, key, s.budget.paced != nil && health.Reason == diagnose.ReasonTargetsRegistering && !gated)
	w.state.polls.schedule(s.queue, w, result, health, least, s.options.AuditPeriod)
	status.MeasureTargets(key, health)
	podNodes := sets.New[string]()
	for _, endpoint := range req.Endpoints {
		podNodes.Insert(endpoint.Node)
	}
	s.states.update(w.state, func(shared *shared) {
		shared.ports, shared.awaitsApproval = len(result.State.Listeners), result.Problems.Has(nlb.ReasonApprovalRequired)
		shared.published = guard.IsPublished(req)
		shared.podNodes, shared.usesAllNodes = podNodes.UnsortedList(), !req.Spec.Local && req.Spec.Targets != nlb.Pods
	})
}
