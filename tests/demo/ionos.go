package main

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-nlb/mooring/tests/env/harness"
	"github.com/mooring-nlb/mooring/tests/env/lab"
	"github.com/mooring-nlb/mooring/tests/traffic/ionoslab"
)

const ionosExample = "examples/ionos/local.yaml"

var (
	ionosAddress = netip.MustParseAddrPort("10.0.2.10:80")
	ionosNodes   = []string{"n1", "n2", "n3"}
)

func showIONOS(ctx context.Context, s *stage) error {
	if err := s.startCluster(ctx, lab.Options{}); err != nil {
		return err
	}
	account := ionoslab.NewAccount()
	s.onExit(account.Close)
	if !s.traffic {
		return showIONOSWithoutTraffic(ctx, s, account)
	}
	s.stopOnExit(account.Carry(s.lab))

	s.step("Starting the IONOS simulator, three nodes with kube-proxy, and one pod on n2")
	for _, name := range ionosNodes {
		if _, err := account.AddNode(ctx, s.lab, name); err != nil {
			return err
		}
	}
	nodes := s.lab.Nodes()
	app, err := s.lab.Deploy(ctx, lab.AppOptions{Name: "web", ShutdownDelay: 12 * time.Second}, nodes[1])
	if err != nil {
		return err
	}
	if err := provisionIONOS(ctx, s, account, "Ready"); err != nil {
		return err
	}
	// A Service can be seen before its endpoints, and then every node is a target at first.
	if err := harness.Poll(ctx, harness.Patience, func() error {
		if balancer := account.Balancers()[0]; len(balancer.Rules) != 1 || len(balancer.Rules[0].Targets) != 1 {
			return fmt.Errorf("the rules are %v", balancer.Rules)
		}
		return nil
	}); err != nil {
		return err
	}
	describeIONOS(s, account)
	if err := askIONOS(ctx, s, nodes[1]); err != nil {
		return err
	}

	s.step("Moving the only pod to n3 under load")
	load := s.client.StartLoad(ctx, lab.LoadOptions{Requests: []lab.Request{{To: ionosAddress}}})
	err = app.Roll(ctx, nodes[2])
	result := load.StopAfter(ctx, load.Result().Total+100)
	if err != nil {
		return err
	}
	s.printf("%s", result)
	if len(result.Failures) > 0 {
		return fmt.Errorf("%d connections failed while the pod moved", len(result.Failures))
	}
	describeIONOS(s, account)
	s.suggest("curl http://%s", ionosAddress.Addr())
	return askIONOS(ctx, s, nodes[2])
}

func showIONOSWithoutTraffic(ctx context.Context, s *stage, account *ionoslab.Account) error {
	s.step("Starting the IONOS simulator with three servers")
	for i, name := range ionosNodes {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		address, _ := lab.A.Addresses(byte(101 + i))
		account.AddServer(node, address)
		if _, err := s.cluster.AddNode(ctx, node); err != nil {
			return err
		}
	}
	if err := provisionIONOS(ctx, s, account, "Synced"); err != nil {
		return err
	}
	describeIONOS(s, account)
	return nil
}

// provisionIONOS applies the example and waits for a condition.
func provisionIONOS(ctx context.Context, s *stage, account *ionoslab.Account, condition string) error {
	if _, err := s.startController(ctx, account.ControllerOptions()); err != nil {
		return err
	}
	s.step("Asking for a private load balancer at %s", ionosAddress.Addr())
	for _, args := range [][]string{
		{"apply", "-f", ionosExample},
		{"wait", "--for=condition=" + condition, "--timeout=3m", "service/web"},
		{"get", "service", "web"},
		{"get", "nodes", "-o", "custom-columns=NAME:.metadata.name,PROVIDER-ID:.spec.providerID"},
	} {
		if err := s.kubectl(ctx, args...); err != nil {
			return err
		}
	}
	return nil
}

func describeIONOS(s *stage, account *ionoslab.Account) {
	s.step("What the simulator holds")
	for _, balancer := range account.Balancers() {
		s.printf("Balancer  %s, %s", balancer.Name, balancer.State)
		for _, rule := range balancer.Rules {
			for _, target := range rule.Targets {
				s.printf("Rule      %s:%d to %s:%d, PROXY protocol %s", rule.ListenerIP, rule.ListenerPort, target.IP, target.Port, target.ProxyProtocol)
			}
		}
	}
}

// askIONOS shows what the pod on a node sees of one request.
func askIONOS(ctx context.Context, s *stage, node *lab.Node) error {
	s.step("Connecting to %s from %s", ionosAddress, s.client.IPv4)
	if err := ionoslab.AwaitOnly(ctx, s.client, ionosAddress, node.Name); err != nil {
		return err
	}
	reply, err := s.client.Get(ctx, ionosAddress)
	if err != nil {
		return err
	}
	s.printf("Pod %s on %s answered. Its peer is the load balancer, %s, and the PROXY header names %s.", reply.Pod, reply.Node, reply.Peer, reply.ProxyClient)
	if reply.Node != node.Name || reply.ProxyClient != s.client.IPv4 {
		return fmt.Errorf("expected a pod on %s to see the client %s", node.Name, s.client.IPv4)
	}
	return nil
}
