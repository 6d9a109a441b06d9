package instances

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/mooring-nlb/mooring/internal/batch"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/cloudconfig"
)

const (
	// listingGrace is how long after a node's creation EC2 may still fail to list its instance.
	listingGrace = 5 * time.Minute
	// unlistedGrace is how long EC2 must go on leaving an instance out before it is asked directly.
	unlistedGrace = time.Minute
	// The framework asks about a node that is not ready every 5 s, and for every node's addresses every 5 minutes.
	lifecycleAge = 4 * time.Second
	addressesAge = 2 * time.Minute
)

// Nodes tells the framework's node controllers about instances.
type Nodes struct {
	cache    *Cache
	families []string
	// needsTopology, if set, matches the types whose nodes wait for their topology labels.
	needsTopology *regexp.Regexp
	byName        *batch.Batcher[string, []*Instance]
	byAddress     *batch.Batcher[string, []*Instance]
	zones         zones

	lifecycle, addresses *poller
}

var _ cloudprovider.InstancesV2 = (*Nodes)(nil)

// NewNodes returns the InstancesV2 of a config that [cloudconfig.Read] gave.
func NewNodes(cache *Cache, cfg *cloudconfig.Config) *Nodes {
	n := &Nodes{cache: cache, families: cfg.Global.NodeIPFamilies, zones: zones{cloud: cache.cloud}}
	if pattern := cfg.Global.SupportedTopologyInstanceTypePattern; pattern != "" {
		n.needsTopology = regexp.MustCompile(pattern)
	}
	n.lifecycle, n.addresses = newPoller(cache, lifecycleAge), newPoller(cache, addressesAge)
	n.byName, n.byAddress = batch.New(maxFilterValues, n.fetchByName), batch.New(maxFilterValues, n.fetchByAddress)
	return n
}

// InstanceExists answers false only on proof, because the framework then deletes the Node at once.
func (n *Nodes) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	instance, err := n.find(ctx, node, n.lifecycle)
	switch {
	case IsForeign(err):
		return true, nil
	case err != nil:
		return true, err
	case instance != nil:
		return !instance.terminated, nil
	case time.Since(node.CreationTimestamp.Time) < listingGrace:
		return true, nil
	}
	gone, err := n.isGone(ctx, node)
	if err != nil {
		return true, fmt.Errorf("confirm that node %s's instance is gone: %w", node.Name, err)
	}
	return !gone, nil
}

// isGone confirms the absence of an instance that EC2 does not list.
func (n *Nodes) isGone(ctx context.Context, node *v1.Node) (bool, error) {
	id, err := n.instanceID(node)
	if err != nil || n.cache.unlistedFor(id) < unlistedGrace {
		return false, err
	}
	// Credentials for the wrong account or region see no instance at all.
	if _, err := n.zones.ids(ctx); err != nil {
		return false, err
	}
	exists, err := n.cache.exists(ctx, id)
	return !exists && err == nil, err
}

// InstanceShutdown reports whether the instance is stopped.
func (n *Nodes) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	instance, err := n.find(ctx, node, n.lifecycle)
	if IsForeign(err) {
		return false, nil
	}
	return instance != nil && instance.stopped, err
}

// InstanceMetadata describes a node's instance. It never returns nil without an
// error, which would make the framework panic.
func (n *Nodes) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	isNew := slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == cloudproviderapi.TaintExternalCloudProvider })
	instance, err := n.find(ctx, node, n.addresses)
	if err != nil {
		return nil, err
	}
	if instance == nil || instance.terminated {
		return nil, fmt.Errorf("node %s: %w", node.Name, cloudprovider.InstanceNotFound)
	}
	metadata := &cloudprovider.InstanceMetadata{
		ProviderID:   "aws:///" + instance.Zone + "/" + instance.ID,
		InstanceType: instance.Type,
		Zone:         instance.Zone,
		Region:       n.cache.cloud.Region,
	}
	for _, family := range n.families {
		if family == cloudconfig.IPv6 {
			metadata.NodeAddresses = append(metadata.NodeAddresses, instance.ipv6...)
		} else {
			metadata.NodeAddresses = append(metadata.NodeAddresses, instance.ipv4...)
		}
	}
	// Labels are set only when a node is initialised.
	if isNew {
		if metadata.AdditionalLabels, err = n.labels(ctx, instance); err != nil {
			return nil, fmt.Errorf("node %s: %w", node.Name, err)
		}
	}
	return metadata, nil
}

// Instance returns a node's instance as it was moments ago, or nil if EC2 does not list it.
func (n *Nodes) Instance(ctx context.Context, node *v1.Node) (*Instance, error) {
	return n.find(ctx, node, n.lifecycle)
}

// InstanceID returns the ID of a node's instance. It asks EC2 only if the node does not say.
func (n *Nodes) InstanceID(ctx context.Context, node *v1.Node) (string, error) {
	if id, err := n.instanceID(node); id != "" || err != nil {
		return id, err
	}
	instance, err := n.findByName(ctx, node)
	if err != nil {
		return "", err
	}
	return instance.ID, nil
}

// IsForeign reports whether an error says that a node is none of the cluster's instances.
func IsForeign(err error) bool { return errors.Is(err, ErrNotInstance) || errors.Is(err, errNoMatch) }

// find returns a node's instance, or nil if the node names one that EC2 does not list.
func (n *Nodes) find(ctx context.Context, node *v1.Node, pass *poller) (*Instance, error) {
	id, err := n.instanceID(node)
	if err != nil {
		return nil, fmt.Errorf("node %s: %w", node.Name, err)
	}
	if id == "" {
		return n.findByName(ctx, node)
	}
	n.cache.preload(ctx)
	return pass.get(ctx, id)
}

// hostnameID is stricter than a providerID's, since a foreign node may well be called i-something.
var hostnameID = regexp.MustCompile(`^i-([0-9a-f]{8}|[0-9a-f]{17})$`)

// instanceID returns the ID in a node's providerID or name, or "" if it has neither.
func (n *Nodes) instanceID(node *v1.Node) (string, error) {
	if node.Spec.ProviderID == "" {
		host, _, _ := strings.Cut(node.Name, ".")
		return hostnameID.FindString(host), nil
	}
	zone, id, err := splitProviderID(node.Spec.ProviderID)
	if region := n.cache.cloud.Region; zone != "" && !strings.HasPrefix(zone, region) {
		return "", fmt.Errorf("providerID %q is %w of %s", node.Spec.ProviderID, ErrNotInstance, region)
	}
	return id, err
}
