package api

import (
	"context"
	"fmt"
	"net/netip"

	ionoscloud "github.com/ionos-cloud/sdk-go/v6"
)

// Block is a set of reserved public addresses.
type Block struct {
	ID, Name, Location string
	Addresses          []netip.Addr
	// Consumers describes what uses each address. IONOS leaves balancers out.
	Consumers map[netip.Addr]string
}

// Blocks lists the contract's IP blocks.
func (c *Client) Blocks(ctx context.Context) ([]Block, error) {
	items, err := list(c, "IP blocks", func(offset int32) (*[]ionoscloud.IpBlock, *ionoscloud.PaginationLinks, error) {
		reply, _, err := c.sdk.IPBlocksApi.IpblocksGet(ctx).Depth(1).Offset(offset).Execute()
		return reply.Items, reply.Links, err
	})
	return convert(items, readBlock), err
}

func readBlock(item ionoscloud.IpBlock) Block {
	block := Block{
		ID: *item.Id, Name: value(item.Properties.Name), Location: value(item.Properties.Location),
		Addresses: parseAddresses(item.Properties.Ips), Consumers: map[netip.Addr]string{},
	}
	for _, consumer := range value(item.Properties.IpConsumers) {
		address := parseAddress(value(consumer.Ip))
		switch {
		case value(consumer.ServerId) != "":
			block.Consumers[address] = fmt.Sprintf("server %q", value(consumer.ServerName))
		case value(consumer.K8sNodePoolUuid) != "":
			block.Consumers[address] = "node pool " + *consumer.K8sNodePoolUuid
		}
	}
	return block
}

// ReserveAddress asks for a block of one address.
func (c *Client) ReserveAddress(ctx context.Context, name, location string) (RequestID, error) {
	_, response, err := c.sdk.IPBlocksApi.IpblocksPost(ctx).Ipblock(ionoscloud.IpBlock{
		Properties: &ionoscloud.IpBlockProperties{Name: &name, Location: &location, Size: new(int32(1))},
	}).Execute()
	return c.accepted(response, err)
}

// ReleaseBlock asks for a block to be given up.
func (c *Client) ReleaseBlock(ctx context.Context, id string) (RequestID, error) {
	return c.accepted(c.sdk.IPBlocksApi.IpblocksDelete(ctx, id).Execute())
}
