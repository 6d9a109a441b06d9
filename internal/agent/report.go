package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/internal/agent/api"
	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// observation is one pass over the cluster's records, and its result.
type observation struct {
	records []*record
	condition
}

// reportOn says what the host makes of one record.
func (o observation) reportOn(r *record, host string) api.Report {
	report := api.Report{Host: host, ObservedGeneration: r.Generation}
	if err := cmp.Or(r.invalid, o.faults[r.IP()]); err != nil {
		report.Error = fmt.Sprintf("%.1000s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	for _, listener := range o.good[r.IP()].Listeners {
		if servers, ok := o.process.sections[sectionName(r.IP(), listener.Port)]; ok {
			report.Listeners = append(report.Listeners, api.ListenerReport{Port: listener.Port, Targets: groupServers(servers)})
		}
	}
	return report
}

func groupServers(servers map[string]serverStatus) []api.TargetGroup {
	var groups []api.TargetGroup
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		ip, err := api.ParseName(name)
		if err != nil {
			continue // added by hand, and about to be removed
		}
		health, detail := servers[name].health()
		i := slices.IndexFunc(groups, func(g api.TargetGroup) bool { return g.Health == health && g.Detail == detail })
		if i < 0 {
			i, groups = len(groups), append(groups, api.TargetGroup{Health: health, Detail: detail})
		}
		groups[i].Addresses = append(groups[i].Addresses, ip)
	}
	return groups
}

func (s serverStatus) health() (nlb.Health, string) {
	switch {
	case s.isWithdrawn():
		return nlb.Draining, ""
	case s.isUp():
		return nlb.Healthy, ""
	case s.check == "INI" || s.check == "" || strings.Contains(s.check, "OK"):
		return nlb.Registering, ""
	case s.code != "":
		return nlb.Unhealthy, "the check got HTTP status " + s.code
	default:
		return nlb.Unhealthy, "the check failed: " + strings.ToLower(s.description)
	}
}

// reporter writes to the API server, apart from the passes, so that neither
// holds up the other.
type reporter struct {
	client  dynamic.Interface
	options Options
	// last is the heartbeat that was last written.
	last api.HostStatus
}

func (r *reporter) run(ctx context.Context, observations <-chan observation) {
	var log changeLog
	for {
		select {
		case <-ctx.Done():
			return
		case o := <-observations:
			if err := r.report(ctx, o); ctx.Err() == nil {
				log.note(ctx, "reports", err)
			}
		}
	}
}

// report renews the heartbeat after the reports, since it vouches for them.
func (r *reporter) report(ctx context.Context, o observation) error {
	status := api.HostStatus{Active: o.active, AgentVersion: r.options.Version}
	var err error
	if o.err != nil {
		status.Error = o.err.Error()
	} else if err = r.writeReports(ctx, o); err != nil {
		// Reports that cannot be renewed must not pass for current.
		status.Error = fmt.Sprintf("%.1000s", err)
	}
	if status.RenewTime = r.last.RenewTime; status == r.last && time.Since(status.RenewTime.Time) < api.HeartbeatInterval {
		return err
	}
	status.RenewTime = metav1.NowMicro()
	host, encodeErr := api.Encode(&api.Host{TypeMeta: api.TypeMeta(api.HostKind), ObjectMeta: metav1.ObjectMeta{Name: r.options.Name}, Status: status})
	if encodeErr != nil {
		return encodeErr
	}
	ctx, cancel := context.WithTimeout(ctx, api.HeartbeatInterval)
	defer cancel()
	if _, err := r.client.Resource(api.Hosts).Apply(ctx, r.options.Name, host, r.applyOptions()); err != nil {
		return fmt.Errorf("renewing BalancerHost %s: %w", r.options.Name, err)
	}
	r.last = status
	return err
}

// applyOptions makes each host the manager of its own entry in a status.
func (r *reporter) applyOptions() metav1.ApplyOptions {
	return metav1.ApplyOptions{FieldManager: "mooring-agent/" + r.options.Name, Force: true}
}

// writeReports writes those that differ from what the cluster has. What does
// not fit into one heartbeat's time is left for the next round.
func (r *reporter) writeReports(ctx context.Context, o observation) error {
	const concurrentWrites = 8
	deadline := time.Now().Add(api.HeartbeatInterval)
	var group errgroup.Group
	group.SetLimit(concurrentWrites)
	for _, record := range o.records {
		report := o.reportOn(record, r.options.Name)
		if time.Now().Before(deadline) && !reflect.DeepEqual(&report, record.Status.Report(report.Host)) {
			group.Go(func() error { return r.writeReport(ctx, record, report) })
		}
	}
	return group.Wait()
}

func (r *reporter) writeReport(ctx context.Context, record *record, report api.Report) error {
	patch, err := api.Encode(&api.Address{
		TypeMeta:   api.TypeMeta(api.AddressKind),
		ObjectMeta: metav1.ObjectMeta{Name: record.Name, UID: record.UID},
		Status:     api.AddressStatus{Hosts: []api.Report{report}},
	})
	if err != nil {
		return err
	}
	unstructured.RemoveNestedField(patch.Object, "spec")
	ctx, cancel := context.WithTimeout(ctx, api.HeartbeatInterval)
	defer cancel()
	_, err = r.client.Resource(api.Addresses).ApplyStatus(ctx, record.Name, patch, r.applyOptions())
	switch {
	case err == nil, apierrors.IsNotFound(err), apierrors.IsConflict(err):
		return nil // the last two mean that the record has gone meanwhile
	case apierrors.IsInvalid(err), apierrors.IsRequestEntityTooLargeError(err):
		// This is about the one record, and must not discredit the whole host.
		klog.FromContext(ctx).Error(err, "The cluster refuses a report", "address", record.Name)
		return nil
	}
	return fmt.Errorf("reporting on %s: %w", record.Name, err)
}

// changeLog logs an error when it begins, changes or ends, not at every pass.
type changeLog struct{ last string }

func (l *changeLog) note(ctx context.Context, activity string, err error) {
	text := ""
	if err != nil {
		text = err.Error()
	}
	switch {
	case text == l.last:
	case err != nil:
		klog.FromContext(ctx).Error(err, "Something is wrong", "with", activity)
	default:
		klog.FromContext(ctx).Info("All is well again", "with", activity)
	}
	l.last = text
}
