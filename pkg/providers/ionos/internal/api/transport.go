package api

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	ionoscloud "github.com/ionos-cloud/sdk-go/v6"
	"golang.org/x/time/rate"

	"github.com/mooring-nlb/mooring/internal/cloudmetrics"
	"github.com/mooring-nlb/mooring/pkg/nlb"
)

const (
	// A call that would queue for longer than this tells its sync to come back.
	// Reads get longer, as giving up halfway through a listing wastes the first half.
	readPatience  = 10 * time.Second
	writePatience = time.Second

	defaultPause = time.Second
	longestPause = 5 * time.Minute

	// Each success multiplies the rate by recovery. It falls by slowest at most.
	recovery = 1.05
	slowest  = 16
)

// transport paces, authenticates and measures every attempt at a call.
type transport struct {
	base          http.RoundTripper
	credentials   *Credentials
	reads, writes *allowance
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	allowance := t.writes
	if request.Method == http.MethodGet {
		allowance = t.reads
	}
	queued := time.Now()
	authorization, err := t.credentials.authorization()
	if err == nil {
		err = allowance.take(request.Context())
	}
	if err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", authorization)

	sent := time.Now()
	response, err := t.base.RoundTrip(request)
	call := cloudmetrics.Call{API: "ionos", Operation: operation(request), Waited: sent.Sub(queued), Duration: time.Since(sent)}
	if err != nil {
		call.ErrorCode = "Network"
	} else {
		allowance.heed(response)
		call.Throttled = response.StatusCode == http.StatusTooManyRequests
		if response.StatusCode >= http.StatusMultipleChoices {
			call.ErrorCode = strconv.Itoa(response.StatusCode)
		}
	}
	cloudmetrics.Record(call)
	return response, err
}

// operation names a call without its IDs, such as "GET servers".
func operation(request *http.Request) string {
	_, path, _ := strings.Cut(request.URL.Path, ionoscloud.DefaultIonosBasePath+"/")
	// Collections and IDs alternate.
	segments := strings.Split(path, "/")
	return request.Method + " " + segments[(len(segments)-1)&^1]
}

// allowance is our share of one of the contract's two rate limits.
type allowance struct {
	limiter    *rate.Limiter
	configured rate.Limit
	patience   time.Duration

	mutex       sync.Mutex
	pausedUntil time.Time
}

func newAllowance(perMinute int32, patience time.Duration) *allowance {
	limit := rate.Limit(perMinute) / 60
	return &allowance{limiter: rate.NewLimiter(limit, max(int(perMinute)/3, 1)), configured: limit, patience: patience}
}

func (a *allowance) take(ctx context.Context) error {
	reservation := a.limiter.Reserve()
	delay := max(reservation.Delay(), a.pause())
	if delay > a.patience {
		reservation.Cancel()
		return throttled(delay)
	}
	select {
	case <-ctx.Done():
		reservation.Cancel()
		return ctx.Err()
	case <-time.After(delay):
		return nil
	}
}

func (a *allowance) pause() time.Duration {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return time.Until(a.pausedUntil)
}

// heed fits the rate to what a response says of the contract's limit. Other
// tools share that limit, so a refusal halves the rate, which then creeps back.
func (a *allowance) heed(response *http.Response) {
	number := func(header string) (int, bool) {
		n, err := strconv.ParseInt(response.Header.Get(header), 10, 32)
		return int(n), err == nil && n >= 0
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	ceiling, now := a.configured, time.Now()
	if perMinute, ok := number("X-RateLimit-Limit"); ok && perMinute > 0 {
		ceiling = min(ceiling, rate.Limit(perMinute)/60)
	}
	limit := a.limiter.Limit() * recovery
	remaining, told := number("X-RateLimit-Remaining")
	if response.StatusCode == http.StatusTooManyRequests {
		limit, remaining, told = max(a.limiter.Limit()/2, ceiling/slowest), 0, true
		pause := defaultPause
		if seconds, ok := number("Retry-After"); ok {
			pause = min(time.Duration(seconds)*time.Second, longestPause)
		}
		a.pausedUntil = now.Add(pause)
	}
	a.limiter.SetLimit(min(limit, ceiling))
	if excess := int(a.limiter.Tokens()) - remaining; told && excess > 0 {
		a.limiter.AllowN(now, excess)
	}
}

func throttled(delay time.Duration) *nlb.Wait {
	return &nlb.Wait{For: "IONOS's rate limit", After: max(delay, defaultPause)}
}
