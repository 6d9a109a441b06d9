package cloudmetrics

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/metrics/testutil"
)

func reset() {
	calls.Reset()
	failures.Reset()
	throttles.Reset()
	clear(codes)
}

func TestOutcomesAreCountedApart(t *testing.T) {
	reset()
	Record(Call{API: "ec2", Operation: "Get", Duration: time.Second})
	Record(Call{API: "ec2", Operation: "Get", ErrorCode: "Throttling", Throttled: true})
	Record(Call{API: "ec2", Operation: "Get", ErrorCode: "NotFound"})
	Record(Call{API: "ec2", Operation: "Get", ErrorCode: "\xff"})
	const want = `
# HELP mooring_cloud_calls_total [ALPHA] Requests sent to the cloud, retries included.
# TYPE mooring_cloud_calls_total counter
mooring_cloud_calls_total{api="ec2",operation="Get"} 4
# HELP mooring_cloud_errors_total [ALPHA] Requests that failed for a reason other than throttling.
# TYPE mooring_cloud_errors_total counter
mooring_cloud_errors_total{api="ec2",code="NotFound",operation="Get"} 1
mooring_cloud_errors_total{api="ec2",code="Other",operation="Get"} 1
# HELP mooring_cloud_throttled_total [ALPHA] Requests that the cloud refused for their rate.
# TYPE mooring_cloud_throttled_total counter
mooring_cloud_throttled_total{api="ec2",operation="Get"} 1
`
	if err := testutil.GatherAndCompare(legacyregistry.DefaultGatherer, strings.NewReader(want),
		"mooring_cloud_calls_total", "mooring_cloud_errors_total", "mooring_cloud_throttled_total"); err != nil {
		t.Error(err)
	}
}

func TestErrorCodesAreBounded(t *testing.T) {
	reset()
	labels := map[string]bool{}
	for i := range 1000 {
		labels[codeLabel(strconv.Itoa(i))] = true
	}
	if len(labels) != maxCodes+1 || !labels[otherCode] || codeLabel("0") != "0" {
		t.Errorf("1,000 codes gave the labels %v", labels)
	}
}
