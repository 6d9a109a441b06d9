package ionoslab_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/tests/env/harness"
	"github.com/mooring-nlb/mooring/tests/env/lab"
	"github.com/mooring-nlb/mooring/tests/sim/ionossim"
	"github.com/mooring-nlb/mooring/tests/traffic/ionoslab"
)

// load is enough connections to meet every target several times.
const load = 100

func (f *fixture) sendLoad(t *testing.T, to netip.AddrPort) *lab.Load {
	return f.client.StartLoad(t.Context(), lab.LoadOptions{Requests: []lab.Request{{To: to}}, Rate: 50})
}

func (f *fixture) awaitOnly(t *testing.T, to netip.AddrPort, node string) {
	t.Helper()
	harness.Check(t, ionoslab.AwaitOnly(t.Context(), f.client, to, node))
}

func (f *fixture) localFollowsThePod(t *testing.T) {
	app, service := f.deploy(t, lab.AppOptions{Name: "local"}, f.n2, nlb.AddressesKey, "10.0.2.10", nlb.ProxyProtocolKey, "true")
	to := f.expose(t, service)
	if to.Addr().String() != "10.0.2.10" {
		t.Fatalf("published %s", to)
	}
	f.awaitOnly(t, to, "n2")
	before := f.balancerAt(to)
	reply, err := f.client.Get(t.Context(), to)
	harness.Check(t, err)
	if reply.ProxyVersion != 2 || reply.ProxyClient != f.client.IPv4 || reply.Peer != before.LBPrivateIPs[0].Addr() {
		t.Errorf("the pod saw %+v, want the balancer as its peer and %s in a PROXY v2 header", reply, f.client.IPv4)
	}

	harness.Check(t, app.Roll(t.Context(), f.n3))
	f.awaitOnly(t, to, "n3")
	if result := f.sendLoad(t, to).StopAfter(t.Context(), load); result.Nodes["n3"] != result.Total {
		t.Errorf("after the move: %s", result)
	}
	if after := f.balancerAt(to); after.ID != before.ID || after.Updates != before.Updates {
		t.Errorf("the move changed the balancer from %+v to %+v", before, after)
	}
}

func (f *fixture) rolloutWithEndpointNodes(t *testing.T) {
	reserved := f.account.AddBlock("the user's", ionossim.Location, 1).IPs[0]
	app, service := f.deploy(t, lab.AppOptions{Name: "rollout", ShutdownDelay: 12 * time.Second}, f.n1,
		nlb.AddressesKey, reserved.String(), nlb.TargetsKey, string(nlb.EndpointNodes))
	to := f.expose(t, service)
	if to.Addr() != reserved {
		t.Fatalf("published %s, want %s", to, reserved)
	}
	f.awaitOnly(t, to, "n1")
	traffic := f.sendLoad(t, to)
	harness.Check(t, app.Roll(t.Context(), f.n2))
	result := traffic.StopAfter(t.Context(), traffic.Result().Total+load)
	t.Log(result)
	if len(result.Failures) > 0 || result.Nodes["n1"] == 0 || result.Nodes["n2"] == 0 {
		t.Errorf("want no failure and answers from both nodes, got %s", result)
	}
}

func (f *fixture) deletionReleasesTheAddress(t *testing.T) {
	_, service := f.deploy(t, lab.AppOptions{Name: "brief"}, f.n1)
	service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyCluster
	to := f.expose(t, service)
	f.awaitOnly(t, to, "n1")
	f.remove(t, service)
	if balancer, reserved := f.balancerAt(to), f.isReserved(to); balancer.ID != "" || reserved {
		t.Errorf("the Service has gone, leaving balancer %q; address still reserved: %t", balancer.ID, reserved)
	}
}

func (f *fixture) refusalsNameTheirCause(t *testing.T) {
	_, service := f.deploy(t, lab.AppOptions{Name: "refused"}, f.n1)
	service.Spec.Ports[0].Protocol, service.Spec.LoadBalancerSourceRanges = corev1.ProtocolUDP, []string{"192.0.2.0/24"}
	f.create(t, service)
	f.awaitReport(t, service, "does not support UDP", "does not support source ranges")
	if balancers := f.balancersOf(service); len(balancers) > 0 {
		t.Errorf("got balancers %+v", balancers)
	}
}

func (f *fixture) nodesAreInitialised(t *testing.T) {
	for _, want := range f.Nodes() {
		harness.Eventually(t, want.Name+" is initialised", func() error {
			node, err := f.Cluster.Client.CoreV1().Nodes().Get(t.Context(), want.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			got := fmt.Sprint(isUninitialised(node), strings.HasPrefix(node.Spec.ProviderID, "ionos://"), " ",
				node.Labels[corev1.LabelTopologyRegion], " ", node.Labels[corev1.LabelTopologyZone], " ", node.Status.Addresses[0].Address)
			if got != "false true de-fra ZONE_1 "+want.IPv4.String() {
				return fmt.Errorf("got %s", got)
			}
			return nil
		})
	}
}

func isUninitialised(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasSuffix(taint.Key, "/uninitialized") })
}

func (f *fixture) killedWhileProvisioning(t *testing.T) {
	f.account.Configure(func(o *ionossim.Options) { o.Provisioning, o.HiddenUntilDone = time.Hour, true })
	_, service := f.deploy(t, lab.AppOptions{Name: "crash"}, f.n1, nlb.SchemeKey, "internal")
	f.create(t, service)
	harness.Eventually(t, "the balancer is requested", func() error {
		if len(f.balancersOf(service)) == 0 {
			return errors.New("it is not")
		}
		return nil
	})
	f.controller.Kill()
	f.account.Calls()
	harness.Check(t, f.controller.Restart())
	harness.Eventually(t, "the new process follows the request", func() error {
		if !slices.ContainsFunc(f.account.Calls(), func(c ionossim.Call) bool { return strings.HasSuffix(c.Path, "/status") }) {
			return errors.New("it has not asked")
		}
		return nil
	})
	f.account.Configure(func(o *ionossim.Options) { o.Provisioning = time.Second })
	f.account.Advance(2 * time.Hour)
	f.awaitOnly(t, f.published(t, service), "n1")
	if balancers := f.balancersOf(service); len(balancers) != 1 {
		t.Errorf("got balancers %+v, want one", balancers)
	}
}

func (f *fixture) updatesThatCutConnections(t *testing.T) {
	f.account.Configure(func(o *ionossim.Options) { o.UpdatesCutConnections, o.ChecksCarryProxy = true, false })
	app, service := f.deploy(t, lab.AppOptions{Name: "long"}, f.n1, nlb.AddressesKey, "10.0.2.12", nlb.ProxyProtocolKey, "true")
	to := f.expose(t, service)
	f.awaitOnly(t, to, "n1")
	long := make(chan error, 1)
	go func() {
		_, err := f.client.Send(t.Context(), lab.Request{To: to, Delay: time.Hour})
		long <- err
	}()

	_, err := app.AddPod(t.Context(), f.n2)
	harness.Check(t, err)
	harness.Eventually(t, "n2 answers too", func() error {
		if reply, err := f.client.Get(t.Context(), to); reply.Node != "n2" {
			return errors.Join(err, errors.New("it has not"))
		}
		return nil
	})
	if len(long) > 0 {
		t.Fatalf("a new pod cut a connection: %v", <-long)
	}

	_, err = f.Cluster.Kubectl(t.Context(), "annotate", "service", service.Name, nlb.IdleTimeoutKey+"=600")
	harness.Check(t, err)
	harness.Eventually(t, "an update cuts the connection, and new ones work", func() error {
		if len(long) == 0 {
			return errors.New("it is open")
		}
		_, err := f.client.Get(t.Context(), to)
		return err
	})
}

func (f *fixture) tokenStaysSecret(t *testing.T) {
	_, service := f.deploy(t, lab.AppOptions{Name: "denied"}, f.n1, nlb.SchemeKey, "internal")
	defer f.account.Fail(ionossim.Fault{Method: http.MethodPost, Status: http.StatusUnauthorized, Message: "bad header Bearer " + ionossim.Token})()
	f.create(t, service)
	f.awaitReport(t, service, "401", "[redacted]")
	objects, err := f.Cluster.Kubectl(t.Context(), "get", "events,services", "--all-namespaces", "-o", "yaml")
	harness.Check(t, err)
	metrics, err := f.controller.Metrics(t.Context())
	harness.Check(t, err)
	for place, text := range map[string]string{"objects": objects, "metrics": metrics, "log": f.controller.Logs()} {
		if strings.Contains(text, ionossim.Token) || !strings.Contains(text, "401") {
			t.Errorf("the %s must show the failure, and not the token", place)
		}
	}
	f.remove(t, service)
}

func (f *fixture) command(t *testing.T) {
	options, config := f.account.ControllerOptions(), filepath.Join(t.TempDir(), "ionos.yaml")
	harness.Check(t, os.WriteFile(config, []byte(options.CloudConfig), 0o600))
	mooring := func(want string, args ...string) {
		t.Helper()
		out, err := harness.Output(t.Context(), harness.Command{
			Path: harness.RequireBinary(t, "mooring"), Env: options.Env,
			Args: append(args, "--cloud-provider", "ionos", "--cloud-config", config, "--kubeconfig", f.Cluster.Kubeconfig),
		})
		t.Log(out)
		if !strings.Contains(out, want) {
			t.Errorf("mooring %s: want %q, got error %v", args[0], want, err)
		}
	}
	_, service := f.deploy(t, lab.AppOptions{Name: "orphan"}, f.n1)
	to := f.expose(t, service)
	mooring("all 3 are on LAN 2", "doctor")
	mooring("release the reserved address "+to.Addr().String(), "plan", service.Name, "--delete")

	f.controller.Kill()
	_, err := f.Cluster.Kubectl(t.Context(), "patch", "service", service.Name, "--type=merge", `--patch={"metadata":{"finalizers":null}}`)
	harness.Check(t, err)
	f.remove(t, service)
	others := len(f.account.Balancers()) - 1
	mooring("default/orphan", "orphans", "--delete", "--yes")
	if f.balancerAt(to).ID != "" || f.isReserved(to) || len(f.account.Balancers()) != others {
		t.Errorf("the cloud now has %+v and %+v", f.account.Balancers(), f.account.Blocks())
	}
}

func (f *fixture) classOnly(t *testing.T) {
	f.controller.Kill()
	stranger := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "managed", Labels: map[string]string{corev1.LabelNodeExcludeBalancers: ""}}}
	f.account.AddServer(stranger, netip.MustParseAddr("10.0.1.99"))
	stranger, err := f.Cluster.Client.CoreV1().Nodes().Create(t.Context(), stranger, metav1.CreateOptions{})
	harness.Check(t, err)
	_, plain := f.deploy(t, lab.AppOptions{Name: "plain"}, f.n1, nlb.SchemeKey, "internal")
	plain = f.create(t, plain)

	options := f.account.ControllerOptions()
	options.Args = append(options.Args, "--controllers=mooring-lb-controller")
	var values struct{ Config json.RawMessage }
	text, err := os.ReadFile("../../../deploy/ionos/managed.values.yaml")
	harness.Check(t, errors.Join(err, yaml.Unmarshal(text, &values)))
	options.MooringConfig = string(values.Config)
	f.Cluster.RunController(t, options)
	_, classed := f.deploy(t, lab.AppOptions{Name: "classed"}, f.n3, nlb.AddressesKey, "10.0.2.11")
	classed.Spec.LoadBalancerClass = new("mooring.nlb/ionos")
	f.awaitOnly(t, f.expose(t, classed), "n3")
	f.remove(t, classed)
	t.Run("a Service moves from IONOS's own controller, at its address", f.moveFromManagedKubernetes)

	node, err := f.Cluster.Client.CoreV1().Nodes().Get(t.Context(), stranger.Name, metav1.GetOptions{})
	harness.Check(t, err)
	if f.get(t, plain).ResourceVersion != plain.ResourceVersion || node.ResourceVersion != stranger.ResourceVersion {
		t.Error("a Service without the class, or a node, was changed")
	}
	if left := append(f.balancersOf(plain), f.balancersOf(classed)...); len(left) > 0 {
		t.Errorf("got balancers %+v", left)
	}
}

// moveFromManagedKubernetes runs the commands of docs/tasks/ionos.md. It plays IONOS's own
// controller, which puts a Service's address on one node, wherever the pods are.
func (f *fixture) moveFromManagedKubernetes(t *testing.T) {
	address := f.account.AddBlock("the user's", ionossim.Location, 1).IPs[0]
	ingress := f.account.PutServer(ionossim.Server{Name: "ingress", NICs: []ionossim.NIC{{LAN: ionossim.PublicLAN, IPs: []netip.Addr{address}}}})
	_, service := f.deploy(t, lab.AppOptions{Name: "web"}, f.n2)
	service.Spec.LoadBalancerIP = address.String()
	service = f.create(t, service)
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address.String()}}
	_, err := f.Cluster.Client.CoreV1().Services(service.Namespace).UpdateStatus(t.Context(), service, metav1.UpdateOptions{})
	harness.Check(t, err)

	manual, err := os.ReadFile("../../../docs/tasks/ionos.md")
	harness.Check(t, err)
	patches := regexp.MustCompile(`(?m)^ *kubectl patch service web --patch '(.*)'$`).FindAllStringSubmatch(string(manual), -1)
	if len(patches) != 2 {
		t.Fatalf("the manual has %d patches, want 2", len(patches))
	}
	for _, patch := range patches {
		_, err := f.Cluster.Kubectl(t.Context(), "patch", "service", "web", "--patch", patch[1])
		harness.Check(t, err)
	}
	f.awaitReport(t, service, `is held by server "ingress"`)
	f.account.Remove(ingress.ID)

	to := f.published(t, service)
	f.awaitOnly(t, to, "n2")
	moved := f.get(t, service).Spec
	if to.Addr() != address || moved.ClusterIP != service.Spec.ClusterIP || moved.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
		t.Errorf("the Service is at %s with %+v, and was at %s with %+v", to, moved, address, service.Spec)
	}
	if f.remove(t, service); !f.isReserved(to) {
		t.Error("the user's address was released")
	}
}
