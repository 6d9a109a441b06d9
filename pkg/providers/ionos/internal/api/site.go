package api

import (
	"context"
	"fmt"
	"net/netip"
	"strconv"

	ionoscloud "github.com/ionos-cloud/sdk-go/v6"
)

// Location returns where a data centre is, such as "de/fra".
func (c *Client) Location(ctx context.Context, datacenter string) (string, error) {
	reply, _, err := c.sdk.DataCentersApi.DatacentersFindById(ctx, datacenter).Execute()
	if err == nil && value(reply.Properties.GetLocation()) == "" {
		err = errIncomplete
	}
	if err != nil {
		return "", fmt.Errorf("read data center %s: %w", datacenter, c.translate(err))
	}
	return *reply.Properties.Location, nil
}

// LAN is one of a data centre's networks.
type LAN struct {
	ID     int32
	Name   string
	Public bool
	// Range is set for private LANs, if IONOS gives it.
	Range netip.Prefix
}

// LANs lists the data centre's networks.
func (c *Client) LANs(ctx context.Context) ([]LAN, error) {
	items, err := list(c, "LANs", func(offset int32) (*[]ionoscloud.Lan, *ionoscloud.PaginationLinks, error) {
		reply, _, err := c.sdk.LANsApi.DatacentersLansGet(ctx, c.datacenter).Depth(1).Offset(offset).Execute()
		return reply.Items, reply.Links, err
	})
	return convert(items, func(item ionoscloud.Lan) LAN {
		id, _ := strconv.ParseInt(*item.Id, 10, 32)
		prefix, _ := netip.ParsePrefix(value(item.Properties.Ipv4CidrBlock))
		return LAN{ID: int32(id), Name: value(item.Properties.Name), Public: value(item.Properties.Public), Range: prefix.Masked()}
	}), err
}

// Quota is how much of something a contract has and may have.
type Quota struct {
	// Known is false if IONOS did not say.
	Known       bool
	Used, Limit int32
}

// Exhausted reports whether one more is known to be too many.
func (q Quota) Exhausted() bool { return q.Known && q.Used >= q.Limit }

// Quotas are the contract's limits.
type Quotas struct{ Balancers, Addresses Quota }

// Quotas reads the contract's limits. They are unknown to a user of several contracts.
func (c *Client) Quotas(ctx context.Context) (Quotas, error) {
	reply, _, err := c.sdk.ContractResourcesApi.ContractsGet(ctx).Depth(1).Execute()
	if err != nil {
		return Quotas{}, fmt.Errorf("read the contract's limits: %w", c.translate(err))
	}
	if len(value(reply.Items)) != 1 {
		return Quotas{}, nil
	}
	limits := value((*reply.Items)[0].Properties.GetResourceLimits())
	quota := func(used, limit *int32) Quota {
		return Quota{Known: used != nil && value(limit) > 0, Used: value(used), Limit: value(limit)}
	}
	return Quotas{
		Balancers: quota(limits.NlbProvisioned, limits.NlbLimitTotal),
		Addresses: quota(limits.ReservedIpsOnContract, limits.ReservableIps),
	}, nil
}

// Server is a virtual machine.
type Server struct {
	ID, Name, Datacenter string
	Type, Zone           string
	Stopped              bool
	NICs                 []NIC
}

// NIC is a server's presence on one LAN.
type NIC struct {
	LAN       int32
	Addresses []netip.Addr
}

// Servers lists a data centre's servers.
func (c *Client) Servers(ctx context.Context, datacenter string) ([]Server, error) {
	items, err := list(c, "servers", func(offset int32) (*[]ionoscloud.Server, *ionoscloud.PaginationLinks, error) {
		reply, _, err := c.sdk.ServersApi.DatacentersServersGet(ctx, datacenter).Depth(withChildren).Offset(offset).Execute()
		return reply.Items, reply.Links, err
	})
	return convert(items, func(item ionoscloud.Server) Server { return readServer(item, datacenter) }), err
}

// Server reads one server.
func (c *Client) Server(ctx context.Context, datacenter, id string) (Server, error) {
	reply, _, err := c.sdk.ServersApi.DatacentersServersFindById(ctx, datacenter, id).Depth(withChildren - 1).Execute()
	if err == nil && reply.Properties == nil {
		err = errIncomplete
	}
	if err != nil {
		return Server{}, fmt.Errorf("read server %s: %w", id, c.translate(err))
	}
	return readServer(reply, datacenter), nil
}

func readServer(item ionoscloud.Server, datacenter string) Server {
	state := value(item.Properties.VmState)
	return Server{
		ID: value(item.Id), Name: value(item.Properties.Name), Datacenter: datacenter,
		Type: value(item.Properties.Type), Zone: value(item.Properties.AvailabilityZone),
		Stopped: state == "SHUTOFF" || state == "SUSPENDED" || state == "PAUSED",
		NICs: convert(value(item.Entities.GetNics().GetItems()), func(nic ionoscloud.Nic) NIC {
			return NIC{LAN: value(nic.Properties.GetLan()), Addresses: parseAddresses(nic.Properties.GetIps())}
		}),
	}
}
