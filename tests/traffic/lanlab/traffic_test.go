package lanlab

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/tests/env/harness"
	"github.com/mooring-nlb/mooring/tests/env/lab"
	"github.com/mooring-nlb/mooring/tests/traffic/onpremlab"
)

var udpPort = corev1.ServicePort{Name: "udp", Protocol: corev1.ProtocolUDP, Port: 80, TargetPort: intstr.FromString(lab.UDPPortName)}

// dualStack creates the Service with TCP and UDP on port 80, and returns both addresses.
func dualStack(w *onpremlab.Web) []netip.Addr {
	w.T.Helper()
	w.Draft.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	w.Draft.Spec.Ports = append(w.Draft.Spec.Ports, udpPort)
	addresses := onpremlab.Published(w.Create().Live())
	if len(addresses) != 2 {
		w.T.Fatalf("the addresses are %v", addresses)
	}
	return addresses
}

func addressFor(host *lab.Host, to netip.Addr) netip.Addr {
	if to.Is4() {
		return host.IPv4
	}
	return host.IPv6
}

func TestLocalSpreadsOverThePodsAndShowsTheClient(t *testing.T) {
	t.Parallel()
	w := deploy(t, lab.AppOptions{Name: "spread"}, local, site.Nodes()...)
	w.Draft.Spec.AllocateLoadBalancerNodePorts = new(false)
	for _, ip := range dualStack(w) {
		for _, udp := range []bool{false, true} {
			request := lab.Request{To: netip.AddrPortFrom(ip, 80), UDP: udp}
			awaitSpread(t, request, site.Nodes()...)
			result := sample(t, request, 900)
			onpremlab.ExpectNoLoss(t, result)
			for _, node := range site.Nodes() {
				if share := 100 * result.Nodes[node.Name] / result.Total; share < 25 || share >= 42 {
					t.Errorf("%+v: %s got %d%%", request, node.Name, share)
				}
			}
			if result.Peers[addressFor(client, ip)] != result.Total {
				t.Errorf("%+v: the pods saw %v", request, result.Peers)
			}
		}
	}
	if ingress := w.Live().Status.LoadBalancer.Ingress[0]; *ingress.IPMode != corev1.LoadBalancerIPModeVIP {
		t.Errorf("the ipMode is %s", *ingress.IPMode)
	}
}

func TestSourceRangesAndOtherPortsAreClosed(t *testing.T) {
	t.Parallel()
	w := deploy(t, lab.AppOptions{Name: "guarded"}, cluster, site.Nodes()[0])
	w.Draft.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24", netip.PrefixFrom(client.IPv6, 128).String()}
	for _, ip := range dualStack(w) {
		for _, udp := range []bool{false, true} {
			request := lab.Request{To: netip.AddrPortFrom(ip, 80), UDP: udp, Timeout: 500 * time.Millisecond}
			awaitSpread(t, request, site.Nodes()[0])
			if reply, err := stranger.Send(t.Context(), request); err == nil {
				t.Errorf("%s answered the stranger at %+v", reply.Pod, request)
			}
		}
	}
	const kubeProxyHealth = 10256 // on all of each node's addresses
	if _, err := client.Send(t.Context(), lab.Request{To: netip.AddrPortFrom(w.At.Addr(), kubeProxyHealth), Timeout: time.Second}); !isTimeout(err) {
		t.Errorf("a port of the node gave %v", err)
	}
	w.Edit(func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{"198.51.100.0/24"} })
	harness.Eventually(t, "the ranges have changed", func() error {
		if w.Try(stranger, w.At) == "" || w.Try(client, w.At) != "" {
			return errors.New("the old ones hold")
		}
		return nil
	})
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

func TestAffinityKeepsAClientWithItsPod(t *testing.T) {
	t.Parallel()
	w := deploy(t, lab.AppOptions{Name: "sticky"}, local, site.Nodes()...).Create()
	awaitSpread(t, lab.Request{To: w.At}, site.Nodes()...)
	w.Edit(func(s *corev1.Service) { s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP })
	harness.Eventually(t, "one pod answers", func() error {
		if result := sample(t, lab.Request{To: w.At}, 50); len(result.Pods) != 1 || len(result.Failures) > 0 {
			return errors.New(result.String())
		}
		return nil
	})
}

func TestFragmentsAndPathMTUDiscoveryFindTheirNode(t *testing.T) {
	t.Parallel()
	far, err := site.AddClient("far", netip.MustParseAddr("203.0.113.10"))
	harness.Check(t, err)
	w := deploy(t, lab.AppOptions{Name: "large"}, local, site.Nodes()...)
	const size = 20_000
	router := new(lab.Host) // the test's own namespace
	addSidecar(w, func(conn net.Conn) { _, _ = conn.Write(make([]byte, size)) })
	for _, ip := range dualStack(w) {
		// Only the router knows of the narrow way.
		to := addressFor(far, ip).String()
		_, device, _ := strings.Cut(runOn(t, router, "ip", "route", "get", to), "dev ")
		runOn(t, router, "ip", "route", "replace", to, "dev", strings.Fields(device)[0], "mtu", "lock", "1280")
		awaitSpread(t, lab.Request{To: netip.AddrPortFrom(ip, 80)}, site.Nodes()...)
		exchange := func(network string, port uint16, send, receive int) {
			conn, err := far.DialContext(t.Context(), network, netip.AddrPortFrom(ip, port).String())
			harness.Check(t, err)
			defer conn.Close()
			_, err = conn.Write(make([]byte, send))
			harness.Check(t, errors.Join(err, conn.SetDeadline(time.Now().Add(10*time.Second))))
			_, err = io.ReadAtLeast(conn, make([]byte, size), receive)
			harness.Check(t, err)
		}
		for range 20 {
			exchange("udp", 80, 4000, 1)
			exchange("tcp", sidePort, 0, size)
		}
	}
}

func TestFragmentsWithAReusedIDFollowTheirOwnDatagram(t *testing.T) {
	t.Parallel()
	w := deploy(t, lab.AppOptions{Name: "reused"}, local, site.Nodes()...)
	w.Draft.Spec.Ports = append(w.Draft.Spec.Ports, udpPort)
	awaitSpread(t, lab.Request{To: w.Create().At, UDP: true}, site.Nodes()...)
	// Each socket draws one of IPv4's 65,536 IDs, so about 30 of these come twice.
	for range 2000 {
		conn, err := client.DialContext(t.Context(), "udp", w.At.String())
		harness.Check(t, err)
		_, writeErr := conn.Write(make([]byte, 4000))
		deadlineErr := conn.SetDeadline(time.Now().Add(10 * time.Second))
		_, readErr := conn.Read(make([]byte, 1))
		harness.Check(t, errors.Join(writeErr, deadlineErr, readErr, conn.Close()))
	}
}

func TestServicesFromMetalLBShareTheirAddress(t *testing.T) {
	t.Parallel()
	const shared = "10.0.1.70"
	tcp := deploy(t, lab.AppOptions{Name: "shared-tcp"}, local, site.Nodes()[0])
	udp := deploy(t, lab.AppOptions{Name: "shared-udp"}, local, site.Nodes()[1])
	udp.Draft.Spec.Ports = []corev1.ServicePort{udpPort}
	tcp.With("metallb.io/loadBalancerIPs", shared).With("metallb.io/allow-shared-ip", "both").Create()
	udp.With("metallb.universe.tf/loadBalancerIPs", shared).With("metallb.universe.tf/allow-shared-ip", "both").Create()
	at := netip.MustParseAddrPort(shared + ":80")
	awaitSpread(t, lab.Request{To: at}, site.Nodes()[0])
	awaitSpread(t, lab.Request{To: at, UDP: true}, site.Nodes()[1])

	load := client.StartLoad(t.Context(), lab.LoadOptions{Requests: []lab.Request{{To: at, UDP: true}}})
	site.RemoveService(t, tcp.Name)
	onpremlab.ExpectNoLoss(t, load.StopAfter(t.Context(), load.Result().Total+100))
}

func TestAnAddressOfAnotherMachineIsReportedAndNotTaken(t *testing.T) {
	t.Parallel()
	printer, err := site.AddHost("printer", lab.A)
	harness.Check(t, err)
	mac := strings.Fields(runOn(t, printer, "ip", "-brief", "link", "show", lab.Interface))[2]
	for family, ip := range map[corev1.IPFamily]string{corev1.IPv4Protocol: "10.0.1.71", corev1.IPv6Protocol: "2001:db8:0:1::3e"} {
		t.Run(string(family), func(t *testing.T) {
			t.Parallel()
			runOn(t, printer, "ip", "address", "add", ip, "dev", lab.Interface)
			w := deploy(t, lab.AppOptions{Name: "taken-" + strings.ToLower(string(family))}, cluster, site.Nodes()[0])
			w.Draft.Spec.IPFamilies = []corev1.IPFamily{family}
			w.With(nlb.AddressesKey, ip).Apply()
			harness.Eventually(t, "the machine is named", func() error {
				if status := fmt.Sprint(w.Live().Status); !strings.Contains(status, mac) {
					return errors.New(status)
				}
				return nil
			})
			if published, holders := onpremlab.Published(w.Live()), site.Holders(t.Context(), netip.MustParseAddr(ip)); len(published)+len(holders) > 0 {
				t.Errorf("%v is published, and %d nodes answer for it", published, len(holders))
			}
			runOn(t, printer, "ip", "address", "delete", ip, "dev", lab.Interface)
			awaitSpread(t, lab.Request{To: w.Await().At}, site.Nodes()[0])
		})
	}
}

func TestStatusAndDoctorSayWhoHoldsAnAddressAndWhy(t *testing.T) {
	w := deploy(t, lab.AppOptions{Name: "shown"}, local, site.Nodes()[0]).Create()
	w.AwaitReady(metav1.ConditionTrue)
	flags := []string{"--kubeconfig", site.Cluster.Kubeconfig, "--cloud-provider=lan", "--cloud-config", harness.WriteFile(t, onpremlab.CloudConfig)}
	for _, args := range [][]string{{"status", w.Name}, {"doctor"}} {
		harness.Eventually(t, args[0]+" names the node", func() error {
			out, err := harness.Output(t.Context(), harness.Command{Path: harness.RequireBinary(t, "mooring"), Args: append(args, flags...)})
			for line := range strings.Lines(out) {
				if strings.Contains(line, w.At.Addr().String()) && strings.Contains(line, holderOf(w).Name) && strings.Contains(line, "highest hash") {
					t.Log(out)
					return err
				}
			}
			return errors.Join(errors.New(out), err)
		})
	}
}

func TestTheAgentHasOnlyItsOwnTablesAndRestoresThem(t *testing.T) {
	w := deploy(t, lab.AppOptions{Name: "table"}, local, site.Nodes()...).Create()
	holder := holderOf(w)
	for line := range strings.Lines(runOn(t, holder.Host, "nft", "list", "ruleset")) {
		if strings.HasPrefix(line, "table") && !strings.HasSuffix(line, " mooring {\n") && !strings.Contains(line, "kube-proxy") {
			t.Errorf("the node has the %s", line)
		}
	}
	harness.Check(t, holder.DeleteRules())
	awaitSpread(t, lab.Request{To: w.At}, site.Nodes()...)
}
