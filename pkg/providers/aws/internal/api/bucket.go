package api

import (
	"math"
	"time"
)

const (
	// Throttling means that others use the account's allowance too. Each throttled
	// call cuts our share of a bucket's rate, and each accepted one restores some.
	// With a third of calls throttled, the share settles near a half.
	shareCut      = 0.9
	shareRecovery = 0.025
	minShare      = 0.25

	// maxHeadStart is how much earlier AWS's bucket starts to refill than ours.
	// Without it, a call that travels faster than a burst's first would be throttled.
	maxHeadStart = 100 * time.Millisecond
)

// bucket mirrors one of AWS's token buckets. Unlike a rate.Limiter it can be
// inspected and charged together with others, which its owner does under one lock.
type bucket struct {
	rate, burst float64
	share       float64
	tokens      float64
	refilled    time.Time // may lie in the future, by the head start
}

func newBucket(rate float64, burst int) *bucket {
	return &bucket{rate: rate, burst: float64(burst), share: 1, tokens: float64(burst)}
}

func (b *bucket) refill(now time.Time) {
	if !now.After(b.refilled) {
		return
	}
	b.tokens += now.Sub(b.refilled).Seconds() * b.rate * b.share
	b.refilled = now
	if b.tokens >= b.burst {
		b.tokens, b.share = b.burst, 1
	}
}

// until returns how long it takes for the bucket to have gained n tokens in all.
func (b *bucket) until(now time.Time, n float64) time.Duration {
	b.refill(now)
	const rounding = 1e-6
	if b.tokens >= n-rounding {
		return 0
	}
	return b.refilled.Sub(now) + seconds((n-b.tokens)/(b.rate*b.share))
}

func (b *bucket) take(now time.Time) {
	b.refill(now)
	if b.tokens == b.burst {
		b.refilled = now.Add(min(maxHeadStart, seconds(b.burst/b.rate/10)))
	}
	b.tokens--
}

// adapt learns from AWS's answer to a call that was charged to the bucket.
func (b *bucket) adapt(now time.Time, throttled bool) {
	b.refill(now)
	if throttled {
		b.tokens = min(b.tokens, b.tokens/2)
		b.share = max(b.share*shareCut, minShare)
	} else {
		b.share = min(b.share+shareRecovery, 1)
	}
}

func seconds(s float64) time.Duration {
	return time.Duration(math.Ceil(s * float64(time.Second)))
}
