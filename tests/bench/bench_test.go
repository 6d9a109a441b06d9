package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mooring-nlb/mooring/tests/env/harness"
	"github.com/mooring-nlb/mooring/tests/sim/awssim"
)

func TestCallBudgets(t *testing.T) {
	chosen, err := chooseScenarios([]string{"small"}, 0, 0, 10)
	harness.Check(t, err)
	small := chosen[0]
	mooring, err := binaryAt(t.Context(), "Mooring", harness.RequireBinary(t, harness.ScaledController))
	harness.Check(t, err)
	harness.Check(t, small.run(t.Context(), mooring, options{latency: time.Second}, func(r result) {
		r.print(t.Output())
		for _, miss := range r.misses() {
			t.Error(miss)
		}
	}))
}

// script makes calls of lines such as "RegisterTargets group code".
func script(lines ...string) []call {
	var calls []call
	for _, line := range lines {
		words := append(strings.Fields(line), "", "")
		c := call{action: words[0], group: words[1], errorCode: words[2], write: !strings.HasPrefix(line, "Describe"), throttled: words[2] == "Throttling"}
		c.byARN = c.action == "DescribeLoadBalancers" && words[1] != ""
		c.buckets = awssim.Call{Service: "elasticloadbalancing", Action: c.action, Write: c.write}.Buckets()
		calls = append(calls, c)
	}
	return calls
}

func TestOnlyWaitingCountsAsPolling(t *testing.T) {
	for _, tc := range []struct {
		calls                  []call
		work, polls, throttled int
	}{
		{script("DescribeTargetHealth a", "RegisterTargets a", "DescribeTargetHealth a", "DeregisterTargets a", "DescribeTargetHealth a"), 4, 1, 0},
		{script("DescribeLoadBalancers", "DescribeTargetHealth a", "DescribeTargetHealth b", "DescribeTargetHealth a"), 3, 1, 0},
		{script("DescribeTargetHealth a Throttling", "DescribeTargetHealth a"), 1, 0, 1},
		{script("DescribeLoadBalancers", "CreateLoadBalancer", "DescribeNetworkInterfaces", "DescribeLoadBalancers"), 3, 1, 0},
		{script("DescribeLoadBalancers a", "CreateLoadBalancer", "DescribeLoadBalancers a", "DescribeLoadBalancers", "CreateListener"), 4, 1, 0},
		{script("DeleteLoadBalancer", "DescribeNetworkInterfaces", "DeleteTargetGroup a ResourceInUse", "DeleteTargetGroup a ValidationError"), 2, 2, 0},
	} {
		if got := classify(tc.calls); len(got.work) != tc.work || len(got.polls) != tc.polls || got.throttled != tc.throttled {
			t.Errorf("%v has %d calls of work, %d polls and %d throttled", tc.calls, len(got.work), len(got.polls), got.throttled)
		}
	}
}

func TestLeastTimeIsSetByTheTightestLimit(t *testing.T) {
	const latency = 100 * time.Millisecond
	for _, tc := range []struct {
		action string
		calls  int
		want   time.Duration
	}{
		{"RegisterTargets", 20, 2 * latency},
		{"RegisterTargets", 60, 10*time.Second + latency},
		{"DescribeTags", 60, 2*time.Second + latency},
		{"CreateLoadBalancer", 12, 10*time.Second + latency},
	} {
		if got := leastTime(slices.Repeat(script(tc.action), tc.calls), 2, latency); got != tc.want {
			t.Errorf("%d of %s need %s; want %s", tc.calls, tc.action, got, tc.want)
		}
	}
}

func TestMissedTargetsAreReported(t *testing.T) {
	one := scenario{services: 1, maxMiB: 72}
	for want, r := range map[string]result{
		"over the budget":   {scenario: one, phase: join, tally: classify(script("DescribeTargetHealth a", "RegisterTargets a"))},
		"does not call for": {scenario: one, phase: restart, tally: classify(script("AddTags"))},
		"MiB":               {scenario: one, phase: restart, usage: usage{peakMiB: 73}},
		"calls a second":    {scenario: one, phase: idle, idleRate: 2.1},
	} {
		if missed := r.misses(); len(missed) != 1 || !strings.Contains(missed[0].Error(), want) {
			t.Errorf("got %v; want %q", missed, want)
		}
	}
}

func TestMemoryMustBeBelowEveryPeers(t *testing.T) {
	using := func(mib float64, peer bool) attempt {
		return attempt{peer: peer, results: []result{{usage: usage{peakMiB: 10}}, {usage: usage{peakMiB: mib}}}}
	}
	harness.Check(t, checkMemory([]attempt{using(60, false), using(50, false), using(70, true)}))
	if checkMemory([]attempt{using(72, false), using(77, true), using(70, true)}) == nil {
		t.Error("72 MiB passes beside a peer's 70")
	}
}
