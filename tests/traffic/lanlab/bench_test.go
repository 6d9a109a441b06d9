package lanlab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mooring-nlb/mooring/tests/env/harness"
	"github.com/mooring-nlb/mooring/tests/env/lab"
	"github.com/mooring-nlb/mooring/tests/traffic/onpremlab"
)

// The address and the node port take short turns, so that the machine's other work hinders both alike.
const turns, turn = 200, 100 * time.Millisecond

func BenchmarkAddressBesideNodePort(b *testing.B) {
	// Addresses move until the agents have all met.
	awaitSpread(b, lab.Request{To: deploy(b, lab.AppOptions{Name: "spread"}, local, site.Nodes()...).Create().At}, site.Nodes()...)
	for i, place := range []string{"PodOnTheHolder", "PodElsewhere"} {
		b.Run(place, func(b *testing.B) {
			w := deploy(b, lab.AppOptions{Name: fmt.Sprint("speed-", i)}, local)
			holder := holderOf(w.Apply().AwaitAddress())
			node := []*lab.Node{holder.Node, without(holder)[0]}[i]
			_, err := w.AddPod(b.Context(), node)
			harness.Check(b, err)
			addSidecar(w, func(conn net.Conn) {
				// The client says which it wants: a connection that closes, or an endless stream.
				buffer := make([]byte, 1)
				if _, err := conn.Read(buffer); buffer[0] == 's' {
					for buffer = make([]byte, 1<<18); err == nil; {
						_, err = conn.Write(buffer)
					}
				}
			})
			w.Edit(func(s *corev1.Service) { s.Spec.Ports = w.Draft.Spec.Ports })
			// From one client, a reused port would meet the other way's TIME_WAIT socket in the pod, and stall.
			ways := [2]way{
				{client, netip.AddrPortFrom(w.At.Addr(), sidePort)},
				{stranger, netip.AddrPortFrom(node.IPv4, uint16(w.Live().Spec.Ports[1].NodePort))},
			}
			for _, way := range ways {
				harness.Eventually(b, "the sidecar answers", func() error { _, err := way.fetch(b, "c"); return err })
			}
			compare(b, ways, "conn/s", 4, func(w way) (int64, error) { _, err := w.fetch(b, "c"); return 1, err }, 1)
			compare(b, ways, "Gbit/s", 1, func(w way) (int64, error) { return w.fetch(b, "s") }, 8e-9)
			if now := holderOf(w); now != holder {
				b.Errorf("the address moved from %s to %s", holder.Name, now.Name)
			}
		})
	}
}

type way struct {
	from *lab.Host
	to   netip.AddrPort
}

// fetch reads until the connection closes, or has given 16 MiB.
func (w way) fetch(b *testing.B, request string) (total int64, err error) {
	ctx, cancel := context.WithTimeout(b.Context(), 5*time.Second)
	defer cancel()
	conn, err := w.from.DialContext(ctx, "tcp", w.to.String())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	buffer := buffers.Get().(*[1 << 18]byte)
	defer buffers.Put(buffer)
	for _, err = io.WriteString(conn, request); err == nil && total < 16<<20; {
		var n int
		n, err = conn.Read(buffer[:])
		total += int64(n)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return total, err
}

var buffers = sync.Pool{New: func() any { return new([1 << 18]byte) }}

func compare(b *testing.B, ways [2]way, unit string, workers int, work func(way) (int64, error), scale float64) {
	var rates [2][]float64
	for range turns {
		for i, way := range ways {
			var done atomic.Int64
			var running sync.WaitGroup
			start := time.Now()
			for range workers {
				running.Go(func() {
					for time.Since(start) < turn {
						amount, err := work(way)
						if done.Add(amount); err != nil {
							b.Error(err)
						}
					}
				})
			}
			running.Wait()
			rates[i] = append(rates[i], scale*float64(done.Load())/time.Since(start).Seconds())
		}
	}
	address, nodePort := median(rates[0]), median(rates[1])
	b.ReportMetric(address, "address-"+unit)
	b.ReportMetric(nodePort, "nodeport-"+unit)
	b.ReportMetric(address/nodePort, "ratio-"+unit)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func reportSeconds(b *testing.B, what string, seconds []float64) {
	b.ReportMetric(median(seconds), what+"-median-s")
	b.ReportMetric(slices.Max(seconds), what+"-max-s")
}

func BenchmarkDeathAndPartition(b *testing.B) {
	w := deploy(b, lab.AppOptions{Name: "failing"}, local, site.Nodes()...).Create()
	var deaths, reunions []float64
	for range 7 {
		awaitSpread(b, lab.Request{To: w.At}, site.Nodes()...)
		holder := holderOf(w)
		reunions = append(reunions, partition(w, holder)().Seconds())
		awaitSpread(b, lab.Request{To: w.At}, site.Nodes()...)
		holder = holderOf(w)
		deaths = append(deaths, outage(w, holder).Seconds())
		harness.Check(b, holder.Boot(b.Context()))
	}
	reportSeconds(b, "death", deaths)
	reportSeconds(b, "reunion", reunions)
}

// An endpoint moves to another node. That has taken effect when the new pod answers, so kube-proxy's time counts.
// Its part and the agent's are timed as well.
func BenchmarkThousandServices(b *testing.B) {
	w := deploy(b, lab.AppOptions{Name: "watched"}, local, site.Nodes()...)
	endpoints := site.Cluster.Client.DiscoveryV1().EndpointSlices(corev1.NamespaceDefault)
	_, err := endpoints.Create(b.Context(), onpremlab.Slice(w.Name, w.Pods()[0]), metav1.CreateOptions{})
	harness.Check(b, err)
	w.Draft.Spec.Selector = nil
	w.Create()
	start := time.Now()
	site.Crowd(b, w.App, local, 1000)
	b.ReportMetric(time.Since(start).Seconds(), "creation-s")

	holder, nodePort := holderOf(w), uint16(w.Live().Spec.Ports[0].NodePort)
	answers := func(to netip.AddrPort, pod *lab.Pod) bool {
		reply, _ := client.Send(b.Context(), lab.Request{To: to, Timeout: 50 * time.Millisecond})
		return reply.Pod == pod.Name
	}
	hasEffect := map[string]func(*lab.Pod) bool{
		"endpoint": func(pod *lab.Pod) bool { return answers(w.At, pod) },
		"nodeport": func(pod *lab.Pod) bool { return answers(netip.AddrPortFrom(pod.Node.IPv4, nodePort), pod) },
		// An agent reports on rules that it has written.
		"agent": func(pod *lab.Pod) bool {
			report := site.Record(b, w.At.Addr()).Status.Report(holder.Name)
			_, listed := report.Listeners[0].Listed()[pod.Node.IPv4]
			return listed
		},
	}
	seconds := map[string][]float64{}
	for i := range 15 {
		// kube-proxy writes its rules at most once a second.
		time.Sleep(3 * time.Second)
		pod, start := w.Pods()[(i+1)%3], time.Now()
		_, err := endpoints.Update(b.Context(), onpremlab.Slice(w.Name, pod), metav1.UpdateOptions{})
		harness.Check(b, err)
		var mutex sync.Mutex
		var watchers errgroup.Group
		for what, done := range hasEffect {
			watchers.Go(func() error {
				err := wait.PollUntilContextTimeout(b.Context(), 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(pod), nil })
				mutex.Lock()
				defer mutex.Unlock()
				seconds[what] = append(seconds[what], time.Since(start).Seconds())
				return err
			})
		}
		harness.Check(b, watchers.Wait())
	}
	for what, each := range seconds {
		reportSeconds(b, what, each)
	}
	peak := 0.0
	for _, m := range site.Members {
		peak = max(peak, onpremlab.PeakMiB(b, m.Agent))
	}
	b.ReportMetric(peak, "agent-MiB")
}
