package lan

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/mooring-nlb/mooring/internal/agent/nft"
	"github.com/mooring-nlb/mooring/internal/onprem/api"
)

// The attributes of the expression "fwd".
const fwdDevice, fwdAddress, fwdFamily = 1, 2, 3

// forwardRule is "fwd to HOP device LINK". The kernel finds the hop's MAC, and
// changes nothing in the packet but its TTL. Package nftables lacks this one expression.
func (r *rules) forwardRule(e *netlink.AttributeEncoder) error {
	const hopRegister, deviceRegister = unix.NFT_REG32_04, unix.NFT_REG32_08
	for _, step := range rule.Load(hopKey...).Map(r.hops, hopRegister).Load(hopKey...).Map(r.devices, deviceRegister).Then(clearMark...) {
		e.Do(netlink.Nested|unix.NFTA_LIST_ELEM, func() ([]byte, error) { return expr.Marshal(byte(table.Family), step) })
	}
	family := uint32(unix.NFPROTO_IPV4)
	if r.Family.Family == api.IPv6 {
		family = unix.NFPROTO_IPV6
	}
	e.Nested(unix.NFTA_LIST_ELEM, func(e *netlink.AttributeEncoder) error {
		e.String(unix.NFTA_EXPR_NAME, "fwd")
		e.Nested(unix.NFTA_EXPR_DATA, func(e *netlink.AttributeEncoder) error {
			e.Uint32(fwdDevice, deviceRegister)
			e.Uint32(fwdAddress, hopRegister)
			e.Uint32(fwdFamily, family)
			return nil
		})
		return nil
	})
	return nil
}

// writeForwardRule replaces the rule of the chain "forward", in one transaction.
func (r *rules) writeForwardRule() error {
	e := netlink.NewAttributeEncoder()
	e.ByteOrder = binary.BigEndian
	e.String(unix.NFTA_RULE_TABLE, table.Name)
	e.String(unix.NFTA_RULE_CHAIN, r.chain("forward"))
	chain, err := e.Encode()
	if err != nil {
		return err
	}
	e.Nested(unix.NFTA_RULE_EXPRESSIONS, r.forwardRule)
	added, err := e.Encode()
	if err != nil {
		return err
	}
	command := func(kind netlink.HeaderType, flags netlink.HeaderFlags, attributes []byte) netlink.Message {
		return netlink.Message{
			Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Flags: netlink.Request | flags},
			Data:   append([]byte{byte(table.Family), unix.NFNETLINK_V0, 0, 0}, attributes...),
		}
	}
	bracket := func(kind netlink.HeaderType) netlink.Message {
		return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: append([]byte{0, unix.NFNETLINK_V0}, nft.Uint16(unix.NFNL_SUBSYS_NFTABLES)...)}
	}

	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err = conn.SetDeadline(time.Now().Add(10 * time.Second)); err == nil {
		_, err = conn.SendMessages([]netlink.Message{
			bracket(unix.NFNL_MSG_BATCH_BEGIN),
			command(unix.NFT_MSG_DELRULE, 0, chain),
			command(unix.NFT_MSG_NEWRULE, netlink.Create|netlink.Append|netlink.Acknowledge, added),
			bracket(unix.NFNL_MSG_BATCH_END),
		})
	}
	if err == nil {
		_, err = conn.Receive()
	}
	if err != nil {
		return fmt.Errorf("adding the rule that forwards, which needs the kernel module nft_fwd_netdev: %w", err)
	}
	return nil
}
