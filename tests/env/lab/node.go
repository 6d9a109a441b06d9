package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/mooring-nlb/mooring/tests/env/harness"
)

// proxyVariable names another build of kube-proxy for the nodes.
const proxyVariable = "MOORING_LAB_KUBE_PROXY_BINARY"

// NodeOptions describes a node. Name and Subnet are required.
type NodeOptions struct {
	Name   string
	Subnet Subnet
	// ProxyName is the node name given to kube-proxy. The default is the right one.
	ProxyName string
	// PodCIDR, if set, is the /24 of the node's pods, as with kubenet. The lab then
	// routes nothing to them.
	PodCIDR netip.Prefix
	// Prepare, if set, is called once the machine has its addresses and before
	// the Node is created: the place to launch an instance and set a provider ID.
	Prepare func(*Host, *corev1.Node) error
}

// Node is a host that runs kube-proxy and has a Node object.
type Node struct {
	*Host
	Proxy   *harness.Process
	PodCIDR netip.Prefix
}

// AddNode starts a node and waits until its kube-proxy is healthy.
func (l *Lab) AddNode(ctx context.Context, options NodeOptions) (*Node, error) {
	host, err := l.addToSubnet(options.Name, pool{options.Subnet, nodeRange})
	if err != nil {
		return nil, err
	}
	node := &Node{Host: host, PodCIDR: options.PodCIDR}
	if err := node.join(ctx, options); err != nil {
		return nil, errors.Join(fmt.Errorf("adding node %s: %w", options.Name, err), host.Remove())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes = append(l.nodes, node)
	return node, nil
}

// Nodes returns the nodes in the order in which they joined.
func (l *Lab) Nodes() []*Node {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.nodes)
}

func (n *Node) join(ctx context.Context, options NodeOptions) error {
	object := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: map[string]string{
			corev1.LabelHostname:     n.Name,
			corev1.LabelTopologyZone: n.Subnet.Zone,
		}},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: n.IPv4.String()},
				{Type: corev1.NodeInternalIP, Address: n.IPv6.String()},
			},
		},
	}
	if n.PodCIDR.IsValid() {
		object.Spec.PodCIDR = n.PodCIDR.String()
	}
	if options.Prepare != nil {
		if err := options.Prepare(n.Host, object); err != nil {
			return err
		}
	}
	if _, err := n.lab.Cluster.Client.CoreV1().Nodes().Create(ctx, object, metav1.CreateOptions{}); err != nil {
		return err
	}
	return n.startProxy(ctx, cmp.Or(options.ProxyName, n.Name))
}

func (n *Node) startProxy(ctx context.Context, nodeName string) error {
	path, err := harness.Tool(cmp.Or(os.Getenv(proxyVariable), "kube-proxy"))
	if err != nil {
		return err
	}
	n.Proxy, err = n.Start(harness.Command{Name: "kube-proxy on " + n.Name, Path: path, Args: n.ProxyArgs(nodeName, podLinkPrefix)})
	if err != nil {
		return err
	}
	return n.Proxy.WaitUntil(ctx, func() error {
		status, err := router.get(ctx, "http://"+n.IPv4.String()+":10256/healthz")
		if err == nil && status != http.StatusOK {
			err = fmt.Errorf("kube-proxy's health is %d", status)
		}
		return err
	})
}

// ProxyArgs returns the arguments for a kube-proxy on the host. The names of
// the pods' interfaces start with podInterfaces.
func (h *Host) ProxyArgs(nodeName, podInterfaces string) []string {
	return []string{
		"--kubeconfig=" + h.lab.Cluster.Kubeconfig,
		"--hostname-override=" + nodeName,
		"--proxy-mode=nftables",
		"--nodeport-addresses=" + h.Subnet.IPv4.String() + "," + h.Subnet.IPv6.String(),
		"--detect-local-mode=InterfaceNamePrefix", "--pod-interface-name-prefix=" + podInterfaces,
		// These would change settings of the whole machine.
		"--conntrack-max-per-core=0", "--oom-score-adj=0",
		"--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
	}
}

// Update edits the Node object, leaving its status alone.
func (n *Node) Update(ctx context.Context, edit func(*corev1.Node)) error {
	nodes := n.lab.Cluster.Client.CoreV1().Nodes()
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object, err := nodes.Get(ctx, n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		edit(object)
		_, err = nodes.Update(ctx, object, metav1.UpdateOptions{})
		return err
	})
}

// Label adds labels to the Node object.
func (n *Node) Label(ctx context.Context, labels map[string]string) error {
	return n.Update(ctx, func(object *corev1.Node) { maps.Copy(object.Labels, labels) })
}

// Pods returns the pods on the node, terminating ones included.
func (n *Node) Pods() []*Pod {
	return n.lab.podsWhere(func(p *Pod) bool { return p.Node == n })
}

// Drain does what kubectl drain and a ReplicaSet do together: it cordons the
// node, evicts its pods, starts a replacement for each on another node, and
// waits until the old ones have gone. As in a real drain, a replacement starts
// only once its predecessor is terminating.
func (n *Node) Drain(ctx context.Context, to *Node) error {
	if err := n.Update(ctx, func(object *corev1.Node) { object.Spec.Unschedulable = true }); err != nil {
		return err
	}
	evicted := n.Pods()
	for _, pod := range evicted {
		if err := pod.Delete(ctx); err != nil {
			return err
		}
		if _, err := pod.App.AddPod(ctx, to); err != nil {
			return err
		}
	}
	return waitGone(ctx, evicted)
}

// Remove switches the machine off, with whatever still runs on it, and deletes
// its objects.
func (n *Node) Remove(ctx context.Context) error {
	errs := []error{n.Host.Remove()}
	for _, pod := range n.Pods() {
		errs = append(errs, pod.remove(ctx))
	}
	n.lab.mu.Lock()
	n.lab.nodes = slices.DeleteFunc(n.lab.nodes, func(other *Node) bool { return other == n })
	n.lab.mu.Unlock()
	err := n.lab.Cluster.Client.CoreV1().Nodes().Delete(ctx, n.Name, metav1.DeleteOptions{})
	return errors.Join(append(errs, ignoreNotFound(err))...)
}
