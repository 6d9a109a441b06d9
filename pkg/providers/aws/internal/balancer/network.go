package balancer

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mooring-nlb/mooring/internal/batch"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
)

const (
	ec2PageSize     = 1000
	routesPageSize  = 100
	valuesPerFilter = 200

	// interfacePrefix starts the description of an NLB's network interfaces.
	interfacePrefix = "ELB net/"
)

// network reads the VPC. Lists are sorted by ID, as AWS's order is arbitrary.
type network struct {
	cloud      *api.Cloud
	subnets    *shared[[]*subnet]
	routes     *shared[routes]
	elasticIPs *shared[[]*elasticIP]
	// balancerInterfaces has those of every NLB, deleted ones included.
	balancerInterfaces *shared[[]networkInterface]

	byDescription, byAddress *batch.Batcher[string, []networkInterface]
}

type subnet struct {
	id, zone   string
	ipv4, ipv6 netip.Prefix
	free       int32
	tags       tags
}

func (s *subnet) contains(address netip.Addr) bool {
	return s.ipv4.Contains(address) || s.ipv6.Contains(address)
}

// routes says which subnets reach an internet gateway. The empty key stands
// for the main route table.
type routes map[string]bool

func (r routes) public(subnetID string) bool {
	if public, associated := r[subnetID]; associated {
		return public
	}
	return r[""]
}

type elasticIP struct {
	allocation string
	address    netip.Addr
	// association and networkInterface are empty if the address is free.
	association, networkInterface string
	tags                          tags
}

type networkInterface struct {
	id, description, subnet, zone string
	private, public, ipv6         netip.Addr
	// addresses includes secondary ones.
	addresses []netip.Addr
}

// balancerName returns the name of the NLB that the interface belongs to, if any.
func (n networkInterface) balancerName() string {
	rest, ok := strings.CutPrefix(n.description, interfacePrefix)
	if !ok {
		return ""
	}
	name, _, _ := strings.Cut(rest, "/")
	return name
}

func newNetwork(cloud *api.Cloud) *network {
	n := &network{cloud: cloud}
	n.subnets, n.routes, n.elasticIPs = newShared(n.listSubnets), newShared(n.listRoutes), newShared(n.listElasticIPs)
	n.balancerInterfaces = newShared(func(ctx context.Context) ([]networkInterface, error) {
		return n.interfaces(ctx, api.Filter("interface-type", string(ec2types.NetworkInterfaceTypeNetworkLoadBalancer)))
	})
	n.byDescription = batch.New(valuesPerFilter-1, func(ctx context.Context, descriptions []string) (map[string][]networkInterface, error) {
		list, err := n.interfaces(ctx, api.Filter("description", descriptions...))
		found := map[string][]networkInterface{}
		for _, eni := range list {
			found[eni.description] = append(found[eni.description], eni)
		}
		return found, err
	})
	n.byAddress = batch.New(valuesPerFilter-1, n.fetchByAddress)
	return n
}

func (n *network) inVPC() ec2types.Filter { return api.Filter("vpc-id", n.cloud.VPC) }

func (n *network) listSubnets(ctx context.Context) ([]*subnet, error) {
	var list []*subnet
	input := &ec2.DescribeSubnetsInput{Filters: []ec2types.Filter{n.inVPC()}, MaxResults: new(int32(ec2PageSize))}
	for pages := ec2.NewDescribeSubnetsPaginator(n.cloud.EC2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, wire := range page.Subnets {
			s := &subnet{
				id:   aws.ToString(wire.SubnetId),
				zone: aws.ToString(wire.AvailabilityZone),
				ipv4: parsePrefix(wire.CidrBlock),
				free: aws.ToInt32(wire.AvailableIpAddressCount),
				tags: tagsFromEC2(wire.Tags),
			}
			for _, block := range wire.Ipv6CidrBlockAssociationSet {
				if state := block.Ipv6CidrBlockState; state == nil || state.State == ec2types.SubnetCidrBlockStateCodeAssociated {
					s.ipv6 = parsePrefix(block.Ipv6CidrBlock)
				}
			}
			list = append(list, s)
		}
	}
	slices.SortFunc(list, func(a, b *subnet) int { return strings.Compare(a.id, b.id) })
	return list, nil
}

func (n *network) listRoutes(ctx context.Context) (routes, error) {
	found := routes{}
	input := &ec2.DescribeRouteTablesInput{Filters: []ec2types.Filter{n.inVPC()}, MaxResults: new(int32(routesPageSize))}
	for pages := ec2.NewDescribeRouteTablesPaginator(n.cloud.EC2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, table := range page.RouteTables {
			public := slices.ContainsFunc(table.Routes, func(route ec2types.Route) bool {
				return strings.HasPrefix(aws.ToString(route.GatewayId), "igw-")
			})
			for _, association := range table.Associations {
				if association.SubnetId != nil || aws.ToBool(association.Main) {
					found[aws.ToString(association.SubnetId)] = public
				}
			}
		}
	}
	return found, nil
}

func (n *network) listElasticIPs(ctx context.Context) ([]*elasticIP, error) {
	out, err := n.cloud.EC2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{})
	if err != nil {
		return nil, err
	}
	var list []*elasticIP
	for _, wire := range out.Addresses {
		list = append(list, &elasticIP{
			allocation:       aws.ToString(wire.AllocationId),
			address:          parseAddress(wire.PublicIp),
			association:      aws.ToString(wire.AssociationId),
			networkInterface: aws.ToString(wire.NetworkInterfaceId),
			tags:             tagsFromEC2(wire.Tags),
		})
	}
	slices.SortFunc(list, func(a, b *elasticIP) int { return strings.Compare(a.allocation, b.allocation) })
	return list, nil
}

func (n *network) fetchByAddress(ctx context.Context, addresses []string) (map[string][]networkInterface, error) {
	byFilter := map[string][]string{}
	for _, address := range addresses {
		filter := "addresses.private-ip-address"
		if strings.Contains(address, ":") {
			filter = "ipv6-addresses.ipv6-address"
		}
		byFilter[filter] = append(byFilter[filter], address)
	}
	found := map[string][]networkInterface{}
	for filter, values := range byFilter {
		list, err := n.interfaces(ctx, api.Filter(filter, values...))
		if err != nil {
			return nil, err
		}
		for _, eni := range list {
			for _, address := range eni.addresses {
				found[address.String()] = []networkInterface{eni}
			}
		}
	}
	return found, nil
}

// interfacesOf returns a balancer's network interfaces as they are now.
func (n *network) interfacesOf(ctx context.Context, lb *balancer) ([]networkInterface, error) {
	found, err := n.byDescription.Get(ctx, lb.interfaceDescription())
	return found[lb.interfaceDescription()], err
}

func (n *network) interfaces(ctx context.Context, filter ec2types.Filter) ([]networkInterface, error) {
	var list []networkInterface
	input := &ec2.DescribeNetworkInterfacesInput{
		Filters:                 []ec2types.Filter{n.inVPC(), filter},
		MaxResults:              new(int32(ec2PageSize)),
		IncludeManagedResources: new(true),
	}
	for pages := ec2.NewDescribeNetworkInterfacesPaginator(n.cloud.EC2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, wire := range page.NetworkInterfaces {
			list = append(list, summarizeInterface(wire))
		}
	}
	return list, nil
}

func summarizeInterface(wire ec2types.NetworkInterface) networkInterface {
	eni := networkInterface{
		id:          aws.ToString(wire.NetworkInterfaceId),
		description: aws.ToString(wire.Description),
		subnet:      aws.ToString(wire.SubnetId),
		zone:        aws.ToString(wire.AvailabilityZone),
		private:     parseAddress(wire.PrivateIpAddress),
	}
	if wire.Association != nil {
		eni.public = parseAddress(wire.Association.PublicIp)
	}
	eni.addresses = []netip.Addr{eni.private}
	for _, address := range wire.PrivateIpAddresses {
		eni.addresses = append(eni.addresses, parseAddress(address.PrivateIpAddress))
	}
	for _, address := range wire.Ipv6Addresses {
		eni.addresses = append(eni.addresses, parseAddress(address.Ipv6Address))
	}
	if len(wire.Ipv6Addresses) > 0 {
		eni.ipv6 = parseAddress(wire.Ipv6Addresses[0].Ipv6Address)
	}
	return eni
}
