package lab

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// LoadOptions describes a steady stream of requests.
type LoadOptions struct {
	// Requests are sent in turn, round and round.
	Requests []Request
	// Current, if set, is asked for the Requests each time, as by a client that uses DNS.
	Current func() []Request
	// Rate is in connections per second. The default is 100.
	Rate int
}

// Load is a running stream of requests. Each starts on time whether or not
// earlier ones were answered, so an outage counts in full.
type Load struct {
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	result Result
}

// Result counts finished requests.
type Result struct {
	Total    int
	Failures []Failure
	// Pods, Nodes and Peers count the successes by the fields of Reply.
	Pods, Nodes map[string]int
	Peers       map[netip.Addr]int
}

// Failure is a request that got no reply.
type Failure struct {
	Request Request
	Started time.Time
	Err     error
}

// StartLoad sends requests from the host until Stop is called or the context ends.
func (h *Host) StartLoad(ctx context.Context, options LoadOptions) *Load {
	sending, stop := context.WithCancel(ctx)
	l := &Load{stop: stop, result: Result{Pods: map[string]int{}, Nodes: map[string]int{}, Peers: map[netip.Addr]int{}}}
	l.running.Go(func() {
		ticker := time.NewTicker(time.Second / time.Duration(cmp.Or(options.Rate, 100)))
		defer ticker.Stop()
		for i := 0; ; i++ {
			select {
			case <-sending.Done():
				return
			case <-ticker.C:
				requests := options.Requests
				if options.Current != nil {
					requests = options.Current()
				}
				l.running.Go(func() { l.send(ctx, h, requests[i%len(requests)]) })
			}
		}
	})
	return l
}

func (l *Load) send(ctx context.Context, from *Host, request Request) {
	started := time.Now()
	reply, err := from.Send(ctx, request)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.result.Total++
	if err != nil {
		err = fmt.Errorf("%w, after %s", err, time.Since(started).Round(time.Millisecond))
		l.result.Failures = append(l.result.Failures, Failure{request, started, err})
		return
	}
	l.result.Pods[reply.Pod]++
	l.result.Nodes[reply.Node]++
	l.result.Peers[reply.Peer]++
}

// Result returns the counts so far, with the failures in order of their start.
func (l *Load) Result() Result {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.result
	r.Pods, r.Nodes, r.Peers = maps.Clone(r.Pods), maps.Clone(r.Nodes), maps.Clone(r.Peers)
	r.Failures = slices.SortedFunc(slices.Values(r.Failures), func(a, b Failure) int { return a.Started.Compare(b.Started) })
	return r
}

// Stop starts no more requests, waits for the open ones, and returns the counts.
func (l *Load) Stop() Result {
	l.stop()
	l.running.Wait()
	return l.Result()
}

// StopAfter is Stop once at least total requests have finished.
func (l *Load) StopAfter(ctx context.Context, total int) Result {
	for ctx.Err() == nil && l.Result().Total < total {
		time.Sleep(50 * time.Millisecond)
	}
	return l.Stop()
}

// Outage is the time between the starts of the first and the last failure.
func (r Result) Outage() time.Duration {
	if len(r.Failures) == 0 {
		return 0
	}
	return r.Failures[len(r.Failures)-1].Started.Sub(r.Failures[0].Started)
}

func (r Result) String() string {
	text := fmt.Sprintf("%d of %d connections failed", len(r.Failures), r.Total)
	if len(r.Failures) == 0 {
		return text
	}
	first := r.Failures[0]
	return fmt.Sprintf("%s, over %s from %s (first: %v)", text,
		r.Outage().Round(100*time.Millisecond), first.Started.Format("15:04:05.000"), first.Err)
}
