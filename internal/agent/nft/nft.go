// Package nft spells the few nftables expressions that the agents use.
package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/mooring-nlb/mooring/internal/onprem/api"
)

// TableName is that of the only table that an agent touches.
const TableName = "mooring"

// The registers. A key takes at most 44 bytes.
const (
	KeyRegister   = unix.NFT_REG32_00
	ValueRegister = unix.NFT_REG32_12
)

// Open returns a connection with room for a large transaction and its answers.
func Open() (*nftables.Conn, error) {
	const room = 16 << 20
	conn, err := nftables.New(nftables.WithSockOptions(func(c *netlink.Conn) error {
		return errors.Join(c.SetReadBuffer(room), c.SetWriteBuffer(room))
	}))
	if err != nil {
		return nil, fmt.Errorf("opening nftables: %w", err)
	}
	return conn, nil
}

// Field is something that a packet has.
type Field struct {
	Type nftables.SetDatatype
	load func(register uint32) expr.Any
}

// Payload is a field of a header.
func Payload(kind nftables.SetDatatype, base expr.PayloadBase, offset uint32) Field {
	return Field{kind, func(register uint32) expr.Any {
		return &expr.Payload{DestRegister: register, Base: base, Offset: offset, Len: kind.Bytes}
	}}
}

// FragmentHeader is a field of that IPv6 header. A rule ends at it if the packet has none.
func FragmentHeader(kind nftables.SetDatatype, offset uint32) Field {
	return Field{kind, func(register uint32) expr.Any {
		return &expr.Exthdr{DestRegister: register, Type: unix.IPPROTO_FRAGMENT, Offset: offset, Len: kind.Bytes, Op: expr.ExthdrOpIpv6}
	}}
}

func meta(kind nftables.SetDatatype, key expr.MetaKey) Field {
	return Field{kind, func(register uint32) expr.Any { return &expr.Meta{Key: key, Register: register} }}
}

// The fields that do not depend on the IP family.
var (
	Interface  = meta(nftables.TypeIFIndex, expr.MetaKeyIIF)
	PacketType = meta(nftables.TypePktType, expr.MetaKeyPKTTYPE)
	EtherType  = meta(nftables.TypeEtherType, expr.MetaKeyPROTOCOL)
	Protocol   = meta(nftables.TypeInetProto, expr.MetaKeyL4PROTO)
	Mark       = meta(nftables.TypeMark, expr.MetaKeyMARK)

	SourceMAC  = Payload(nftables.TypeEtherAddr, expr.PayloadBaseLLHeader, 6)
	SourcePort = Payload(nftables.TypeInetService, expr.PayloadBaseTransportHeader, 0)
	Port       = Payload(nftables.TypeInetService, expr.PayloadBaseTransportHeader, 2)
	tcpFlags   = Payload(nftables.TypeTCPFlag, expr.PayloadBaseTransportHeader, 13)
)

// Family is what differs between IPv4 and IPv6.
type Family struct {
	api.Family
	// Suffix ends the names of the family's sets and chains.
	Suffix              string
	Source, Destination Field
	EtherType           uint16
	ICMP                byte
}

// Families has both.
var Families = []Family{{
	Family: api.IPv4, Suffix: "4", EtherType: unix.ETH_P_IP, ICMP: unix.IPPROTO_ICMP,
	Source:      Payload(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 12),
	Destination: Payload(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 16),
}, {
	Family: api.IPv6, Suffix: "6", EtherType: unix.ETH_P_IPV6, ICMP: unix.IPPROTO_ICMPV6,
	Source:      Payload(nftables.TypeIP6Addr, expr.PayloadBaseNetworkHeader, 8),
	Destination: Payload(nftables.TypeIP6Addr, expr.PayloadBaseNetworkHeader, 24),
}}

// Key is fields side by side.
type Key []Field

// Type is that of a set with this key.
func (k Key) Type() nftables.SetDatatype {
	if len(k) == 1 {
		return k[0].Type
	}
	types := make([]nftables.SetDatatype, len(k))
	for i, field := range k {
		types[i] = field.Type
	}
	return nftables.MustConcatSetType(types...)
}

// Join makes an element of a [Key] with several fields.
func Join(parts ...[]byte) []byte {
	var key []byte
	for _, part := range parts {
		key = append(append(key, part...), make([]byte, -len(part)&3)...)
	}
	return key
}

// Uint16 spells a port.
func Uint16(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }

// Uint32 spells a mark, a hash or the index of an interface.
func Uint32(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

// Rule is built by chaining its methods. It ends at the first that does not match.
type Rule []expr.Any

// Then adds expressions.
func (r Rule) Then(more ...expr.Any) Rule { return slices.Concat(r, more) }

// Load puts a key in [KeyRegister].
func (r Rule) Load(key ...Field) Rule {
	register := uint32(KeyRegister)
	for _, field := range key {
		r, register = r.Then(field.load(register)), register+(field.Type.Bytes+3)/4
	}
	return r
}

// LoadValue puts a field in [ValueRegister].
func (r Rule) LoadValue(field Field) Rule { return r.Then(field.load(ValueRegister)) }

// Is matches a field's value.
func (r Rule) Is(field Field, value ...byte) Rule {
	return r.Load(field).Then(&expr.Cmp{Op: expr.CmpOpEq, Register: KeyRegister, Data: value})
}

// Of matches a family's packets.
func (r Rule) Of(f Family) Rule { return r.Is(EtherType, Uint16(f.EtherType)...) }

// Masked compares some bits of a field.
func (r Rule) Masked(field Field, mask []byte, op expr.CmpOp, value []byte) Rule {
	return r.Load(field).Then(
		&expr.Bitwise{SourceRegister: KeyRegister, DestRegister: KeyRegister, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))},
		&expr.Cmp{Op: op, Register: KeyRegister, Data: value})
}

// HasAny matches if a field has any of some bits.
func (r Rule) HasAny(field Field, mask ...byte) Rule {
	return r.Masked(field, mask, expr.CmpOpNeq, make([]byte, len(mask)))
}

const fin, syn, rst, ack = 0x01, 0x02, 0x04, 0x10

// TCP matches that protocol.
func (r Rule) TCP() Rule { return r.Is(Protocol, unix.IPPROTO_TCP) }

// UDP matches that protocol.
func (r Rule) UDP() Rule { return r.Is(Protocol, unix.IPPROTO_UDP) }

// Opens matches the first packet of a TCP connection with [expr.CmpOpEq], and the others with [expr.CmpOpNeq].
func (r Rule) Opens(op expr.CmpOp) Rule {
	return r.TCP().Masked(tcpFlags, []byte{syn | ack}, op, []byte{syn})
}

// Continues matches a packet that neither opens nor ends a TCP connection.
func (r Rule) Continues() Rule {
	return r.TCP().Masked(tcpFlags, []byte{syn | fin | rst}, expr.CmpOpEq, []byte{0})
}

// Closes matches a packet that ends a TCP connection.
func (r Rule) Closes() Rule { return r.TCP().HasAny(tcpFlags, fin|rst) }

// In matches if a set has the loaded key.
func (r Rule) In(set *nftables.Set) Rule {
	return r.Then(&expr.Lookup{SourceRegister: KeyRegister, SetName: set.Name})
}

// NotIn is the opposite of In.
func (r Rule) NotIn(set *nftables.Set) Rule {
	return r.Then(&expr.Lookup{SourceRegister: KeyRegister, SetName: set.Name, Invert: true})
}

// Map is In for a map, whose value it puts in a register.
func (r Rule) Map(set *nftables.Set, register uint32) Rule {
	return r.Then(&expr.Lookup{SourceRegister: KeyRegister, SetName: set.Name, DestRegister: register, IsDestRegSet: true})
}

// Do ends the rule with a verdict that needs no chain.
func (r Rule) Do(kind expr.VerdictKind) Rule { return r.Then(&expr.Verdict{Kind: kind}) }

// Goto ends the rule in another chain.
func (r Rule) Goto(chain string) Rule {
	return r.Then(&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain})
}

// Jump ends the rule in another chain, which may return.
func (r Rule) Jump(chain string) Rule {
	return r.Then(&expr.Verdict{Kind: expr.VerdictJump, Chain: chain})
}

// SetRules queues a chain with exactly these rules.
func SetRules(conn *nftables.Conn, chain *nftables.Chain, rules ...Rule) {
	conn.AddChain(chain)
	conn.FlushChain(chain)
	for _, rule := range rules {
		conn.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: rule})
	}
}

// SetElements queues a set with exactly these elements.
func SetElements(conn *nftables.Conn, set *nftables.Set, elements []nftables.SetElement) error {
	if err := conn.AddSet(set, nil); err != nil {
		return fmt.Errorf("set %s: %w", set.Name, err)
	}
	conn.FlushSet(set)
	return AddElements(conn, set, elements)
}

// AddElements queues elements, in lists that a netlink attribute can hold.
func AddElements(conn *nftables.Conn, set *nftables.Set, elements []nftables.SetElement) error {
	for chunk := range slices.Chunk(elements, 400) {
		if err := conn.SetAddElements(set, chunk); err != nil {
			return fmt.Errorf("set %s: %w", set.Name, err)
		}
	}
	return nil
}
