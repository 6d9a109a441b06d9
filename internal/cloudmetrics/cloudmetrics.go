// Package cloudmetrics counts and times the calls that back ends make to their clouds.
package cloudmetrics

import (
	"sync"
	"time"
	"unicode/utf8"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// Call is one request to a cloud. Each retry is a call of its own.
type Call struct {
	// API names the cloud's service, such as "ec2", "elbv2" or "ionos".
	API string
	// Operation comes from a fixed set, and never holds a resource's name or ID.
	Operation string
	// Duration is the time from sending to the reply.
	Duration time.Duration
	// Waited is the time spent in client-side rate limits before sending.
	Waited time.Duration
	// ErrorCode is the cloud's code for a failure, and empty on success.
	ErrorCode string
	// Throttled says that the cloud refused the call for its rate. It is not counted as an error.
	Throttled bool
}

// Error codes come from the other side of the network, so their number and length are capped.
const (
	maxCodes      = 64
	maxCodeLength = 64
	otherCode     = "Other"
)

var (
	calls = counter("calls_total",
		"Requests sent to the cloud, retries included.", "api", "operation")
	failures = counter("errors_total",
		"Requests that failed for a reason other than throttling.", "api", "operation", "code")
	throttles = counter("throttled_total",
		"Requests that the cloud refused for their rate.", "api", "operation")
	waits = counter("rate_limit_wait_seconds_total",
		"Time that requests spent in client-side rate limits.", "api")
	durations = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Namespace: "mooring", Subsystem: "cloud", Name: "call_duration_seconds",
		Help:    "Time from sending a request to its reply.",
		Buckets: []float64{.025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30},
	}, []string{"api", "operation"})

	register = sync.OnceFunc(func() {
		legacyregistry.MustRegister(calls, failures, throttles, waits, durations)
	})

	codesMu sync.Mutex
	codes   = map[string]bool{}
)

func counter(name, help string, labels ...string) *metrics.CounterVec {
	return metrics.NewCounterVec(&metrics.CounterOpts{Namespace: "mooring", Subsystem: "cloud", Name: name, Help: help}, labels)
}

// Record adds a finished call to the metrics that the controller serves.
func Record(c Call) {
	register()
	calls.WithLabelValues(c.API, c.Operation).Inc()
	durations.WithLabelValues(c.API, c.Operation).Observe(c.Duration.Seconds())
	waits.WithLabelValues(c.API).Add(c.Waited.Seconds())
	switch {
	case c.Throttled:
		throttles.WithLabelValues(c.API, c.Operation).Inc()
	case c.ErrorCode != "":
		failures.WithLabelValues(c.API, c.Operation, codeLabel(c.ErrorCode)).Inc()
	}
}

func codeLabel(code string) string {
	codesMu.Lock()
	defer codesMu.Unlock()
	if !codes[code] && (len(codes) >= maxCodes || len(code) > maxCodeLength || !utf8.ValidString(code)) {
		return otherCode
	}
	codes[code] = true
	return code
}
