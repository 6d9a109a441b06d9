// Package ionoslab puts the IONOS simulator into the lab, with a data plane
// that carries real packets. The lab's subnet A is the target LAN, and B the
// private listener LAN.
package ionoslab

import (
	"context"
	"fmt"
	"net/http/httptest"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-nlb/mooring/tests/env/harness"
	"github.com/mooring-nlb/mooring/tests/env/lab"
	"github.com/mooring-nlb/mooring/tests/sim/ionossim"
)

// Account is a simulated contract whose API listens on loopback.
type Account struct {
	*ionossim.Sim
	server *httptest.Server
}

// NewAccount starts an account whose requests take about a second.
func NewAccount() *Account {
	options := ionossim.Realistic()
	options.Queueing, options.Provisioning, options.Updating, options.MaxBalancers = 200*time.Millisecond, time.Second, 500*time.Millisecond, 20
	sim := ionossim.New(options)
	return &Account{Sim: sim, server: httptest.NewServer(sim)}
}

// Close stops the API.
func (a *Account) Close() { a.server.Close() }

// ControllerOptions points the controller at the account.
func (a *Account) ControllerOptions() harness.ControllerOptions {
	return harness.ControllerOptions{
		Args: []string{"--cloud-provider=ionos"},
		Env:  []string{"IONOS_TOKEN=" + ionossim.Token, "IONOS_API_URL=" + a.server.URL},
		CloudConfig: fmt.Sprintf("clusterID: lab\ndatacenter: %s\ntargetLAN: %d\npublicLAN: %d\nprivateLAN: %d\n",
			ionossim.Datacenter, ionossim.TargetLAN, ionossim.PublicLAN, ionossim.PrivateLAN),
	}
}

// AddServer adds a node's server, and taints the Node as a kubelet does that
// leaves its initialisation to a cloud provider.
func (a *Account) AddServer(node *corev1.Node, address netip.Addr) ionossim.Server {
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{
		Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: corev1.TaintEffectNoSchedule,
	})
	delete(node.Labels, corev1.LabelTopologyZone)
	return a.PutServer(ionossim.Server{
		Name: node.Name, Zone: "ZONE_1", NICs: []ionossim.NIC{{LAN: ionossim.TargetLAN, IPs: []netip.Addr{address}}},
	})
}

// AddNode starts a node that is a server of the account.
func (a *Account) AddNode(ctx context.Context, l *lab.Lab, name string) (*lab.Node, error) {
	return l.AddNode(ctx, lab.NodeOptions{Name: name, Subnet: lab.A, Prepare: func(host *lab.Host, node *corev1.Node) error {
		a.AddServer(node, host.IPv4)
		return nil
	}})
}

// Carry makes the account's balancers carry traffic in a lab, until stop is called.
func (a *Account) Carry(l *lab.Lab) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- (&plane{lab: l, sim: a.Sim, proxies: map[string]*proxy{}}).run(ctx) }()
	return func() error {
		cancel()
		return <-done
	}
}

// AwaitOnly waits until one node answers every connection to an address. The
// API cannot tell, because it shows a change before the traffic follows it.
func AwaitOnly(ctx context.Context, client *lab.Host, to netip.AddrPort, node string) error {
	options := lab.LoadOptions{Requests: []lab.Request{{To: to, Timeout: time.Second}}, Rate: 50}
	return harness.Poll(ctx, harness.Patience, func() error {
		if result := client.StartLoad(ctx, options).StopAfter(ctx, 30); result.Nodes[node] != result.Total {
			return fmt.Errorf("%s does not answer from %s alone: %s", to, node, result)
		}
		return nil
	})
}
