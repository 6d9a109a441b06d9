package haproxylab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mooring-nlb/mooring/internal/onprem/api"
	"github.com/mooring-nlb/mooring/tests/env/harness"
	"github.com/mooring-nlb/mooring/tests/env/lab"
	"github.com/mooring-nlb/mooring/tests/traffic/onpremlab"
)

// A node is configured everywhere once both HAProxies have it as a server of every Service.
func BenchmarkNewNode(b *testing.B) {
	for _, balancer := range site.Balancers {
		balancer.Files = 16384
		harness.Check(b, errors.Join(balancer.Die(), balancer.Boot(b.Context())))
	}
	app, err := site.Deploy(b.Context(), lab.AppOptions{Name: "crowd"}, n1)
	harness.Check(b, err)
	for _, services := range []int{100, 1000} {
		b.Run(fmt.Sprint(services, "Services"), func(b *testing.B) {
			start := time.Now()
			site.Crowd(b, app, cluster, services)
			b.ReportMetric(time.Since(start).Seconds(), "creation-s")
			var seconds []float64
			for i := range 3 {
				seconds = append(seconds, timeNewNode(b, fmt.Sprintf("new-%d-%d", services, i), services).Seconds())
			}
			slices.Sort(seconds)
			b.ReportMetric(seconds[1], "median-s")
			b.ReportMetric(seconds[2], "max-s")
			b.ReportMetric(onpremlab.PeakMiB(b, site.Balancers[0].Agent), "agent-MiB")
		})
	}
}

func timeNewNode(b *testing.B, name string, services int) time.Duration {
	host, err := site.AddHost(name, lab.B)
	harness.Check(b, err)
	// The controller gathers nodes that join within a minute, and the last one's health reports are not this one's cost.
	time.Sleep(time.Minute)
	start := time.Now()
	_, err = site.Cluster.AddNode(b.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: host.IPv4.String()}}},
	})
	harness.Check(b, err)
	for _, balancer := range site.Balancers {
		harness.Check(b, wait.PollUntilContextTimeout(b.Context(), 100*time.Millisecond, 5*time.Minute, true, func(context.Context) (bool, error) {
			conn, err := net.Dial("unix", filepath.Join(balancer.RunDir, "haproxy.sock"))
			if err != nil {
				return false, err
			}
			defer conn.Close()
			_, writeErr := io.WriteString(conn, "show servers state\n")
			servers, readErr := io.ReadAll(conn)
			return strings.Count(string(servers), " "+api.NameOf(host.IPv4)+" "+host.IPv4.String()+" ") >= services, errors.Join(writeErr, readErr)
		}))
	}
	taken := time.Since(start)
	// Each node is checked for every Service, so one that stayed would slow the next measurement.
	_, err = site.Cluster.Kubectl(b.Context(), "label", "node", name, corev1.LabelNodeExcludeBalancers+"=true")
	harness.Check(b, err)
	return taken
}
