package instances

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
)

const (
	zoneIDLabel      = "topology.k8s.aws/zone-id"
	networkNodeLabel = "topology.k8s.aws/network-node-layer-"
)

// mayHaveTopology matches the accelerated and HPC families, so that other nodes cost no call.
var mayHaveTopology = regexp.MustCompile(`^(hpc|trn|inf|dl|p|gr?|f|vt)[0-9]`)

func (n *Nodes) labels(ctx context.Context, instance *Instance) (map[string]string, error) {
	labels, zoneID := map[string]string{}, instance.ZoneID
	if zoneID == "" {
		ids, err := n.zones.ids(ctx)
		if err != nil {
			return nil, err
		}
		zoneID = ids[instance.Zone]
	}
	if zoneID != "" {
		labels[zoneIDLabel] = zoneID
	}

	required := n.needsTopology != nil && n.needsTopology.MatchString(instance.Type)
	if !required && !mayHaveTopology.MatchString(instance.Type) {
		return labels, nil
	}
	layers, err := n.networkNodes(ctx, instance.ID)
	switch {
	case err != nil && required:
		return nil, err
	case err != nil:
		klog.FromContext(ctx).Error(err, "Initialising a node without topology labels", "instance", instance.ID)
	case len(layers) == 0 && required:
		return nil, fmt.Errorf("EC2 reports no topology for %s yet, which SupportedTopologyInstanceTypePattern requires of %s", instance.ID, instance.Type)
	}
	for i, layer := range layers {
		labels[networkNodeLabel+strconv.Itoa(i+1)] = layer
	}
	return labels, nil
}

func (n *Nodes) networkNodes(ctx context.Context, id string) ([]string, error) {
	out, err := n.cache.cloud.EC2.DescribeInstanceTopology(ctx, &ec2.DescribeInstanceTopologyInput{InstanceIds: []string{id}})
	if err != nil {
		return nil, fmt.Errorf("read the topology of %s: %w", id, api.Explain(err))
	}
	if len(out.Instances) == 0 {
		return nil, nil
	}
	return out.Instances[0].NetworkNodes, nil
}

// zones knows the zones in which the VPC has subnets.
type zones struct {
	cloud *api.Cloud

	mu       sync.Mutex
	idByName map[string]string
	read     time.Time
}

// ids returns zone IDs by name. It fails if the credentials cannot see the VPC.
func (z *zones) ids(ctx context.Context) (map[string]string, error) {
	z.mu.Lock()
	ids, read := z.idByName, z.read
	z.mu.Unlock()
	if time.Since(read) < time.Minute {
		return ids, nil
	}
	ids = map[string]string{}
	pages := ec2.NewDescribeSubnetsPaginator(z.cloud.EC2, &ec2.DescribeSubnetsInput{Filters: []ec2types.Filter{api.Filter("vpc-id", z.cloud.VPC)}})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("read the subnets of %s: %w", z.cloud.VPC, api.Explain(err))
		}
		for _, subnet := range page.Subnets {
			ids[aws.ToString(subnet.AvailabilityZone)] = aws.ToString(subnet.AvailabilityZoneId)
		}
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("these credentials see no subnet of %s in %s; check VPC, Region and RoleARN in the cloud config", z.cloud.VPC, z.cloud.Region)
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	z.idByName, z.read = ids, time.Now()
	return ids, nil
}
