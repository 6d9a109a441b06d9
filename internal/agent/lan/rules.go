package lan

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/mooring-nlb/mooring/internal/agent/nft"
	"github.com/mooring-nlb/mooring/internal/onprem/api"
)

// The rules run as a packet arrives, before conntrack. They carry the chosen node
// from chain to chain in the packet's mark, and clear that at the end.
//
//	link ─► service ─► group ─┬─► recall ─► track ─┬─► deliver ─► forward
//	                          └─► assign ──────────┘

// How long a silent flow is remembered. One that is forgotten is hashed again,
// which gives the same node unless the nodes have changed.
const (
	tcpTimeout      = 24 * time.Hour
	udpTimeout      = 3 * time.Minute
	briefTimeout    = 15 * time.Second // while opening or closing
	fragmentTimeout = 5 * time.Second
	maxFlows        = 1 << 20
	// leaseTime is how long the rules outlast their agent.
	leaseTime = 10 * time.Minute
)

var (
	table = &nftables.Table{Family: nftables.TableFamilyNetdev, Name: nft.TableName}
	// peers are the other nodes' MACs. What they send has been dealt with.
	peers = &nftables.Set{Table: table, Name: "peers", KeyType: nft.SourceMAC.Type}
	// lease holds "addressed to this host" for as long as the agent renews it.
	lease = &nftables.Set{Table: table, Name: "lease", KeyType: nft.PacketType.Type, HasTimeout: true}

	// hopKey leads to the way to a node.
	hopKey = nft.Key{nft.Interface, nft.Mark}
)

// rules is the half of the table for one IP family.
type rules struct {
	nft.Family
	// The agent fills these.
	addresses, ports, settling, hops, devices *nftables.Set
	// served is in the [strayTable].
	served *nftables.Set
	// inherited has the flows that began under another announcer, until their next packet.
	inherited *nftables.Set
	// The packets fill these.
	flows, closing, fragments *nftables.Set

	flow, fragment nft.Key
}

var families = []*rules{newRules(nft.Families[0]), newRules(nft.Families[1])}

func newRules(f nft.Family) *rules {
	r := &rules{Family: f, flow: nft.Key{f.Source, f.Destination, nft.Protocol, nft.SourcePort, nft.Port}}
	r.fragment = nft.Key{f.Source, f.Destination, nft.Payload(nftables.TypeInetService, expr.PayloadBaseNetworkHeader, 4)}
	if f.Family == api.IPv6 {
		r.fragment[2] = nft.FragmentHeader(nftables.TypeMark, 4)
	}
	set := func(name string, key nft.Key, value nftables.SetDatatype) *nftables.Set {
		return &nftables.Set{Table: table, Name: name + f.Suffix, KeyType: key.Type(), IsMap: value.Name != "", DataType: value}
	}
	dynamic := func(s *nftables.Set) *nftables.Set {
		s.Dynamic, s.HasTimeout, s.Size = true, true, maxFlows
		return s
	}
	var none nftables.SetDatatype
	r.addresses = set("addresses", nft.Key{nft.Interface, f.Destination}, none)
	r.ports = set("ports", nft.Key{f.Destination, nft.Protocol, nft.Port}, nftables.TypeVerdict)
	r.served = &nftables.Set{Table: strayTable, Name: "served" + f.Suffix, KeyType: f.Destination.Type}
	r.settling = set("settling", nft.Key{f.Destination}, none)
	r.hops, r.devices = set("hops", hopKey, f.Destination.Type), set("devices", hopKey, nftables.TypeIFIndex)
	r.flows, r.inherited = dynamic(set("flows", r.flow, nftables.TypeMark)), dynamic(set("inherited", r.flow, nftables.TypeMark))
	r.closing, r.fragments = dynamic(set("closing", r.flow, none)), dynamic(set("fragments", r.fragment, nftables.TypeMark))
	return r
}

func (r *rules) sets() []*nftables.Set {
	return []*nftables.Set{r.addresses, r.ports, r.settling, r.hops, r.devices, r.inherited, r.flows, r.closing, r.fragments}
}

func (r *rules) chain(name string) string { return name + r.Suffix }

var (
	rule      nft.Rule
	setMark   = &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: nft.ValueRegister}
	clearMark = []expr.Any{&expr.Immediate{Register: nft.ValueRegister, Data: nft.Uint32(0)}, setMark}
)

// dynsetDelete is NFT_DYNSET_OP_DELETE, from Linux 5.4.
const dynsetDelete = 2

// change applies to the loaded key and value.
func change(operation uint32, set *nftables.Set, timeout time.Duration) expr.Any {
	e := &expr.Dynset{Operation: operation, SetName: set.Name, SrcRegKey: nft.KeyRegister, Timeout: timeout}
	if set.IsMap {
		e.SrcRegData = nft.ValueRegister
	}
	return e
}

// remember ends its rule if the set is full. A key that is there keeps its value, so
// a rule that may have a new one must [forget] the key first.
func remember(set *nftables.Set, timeout time.Duration) expr.Any {
	return change(unix.NFT_DYNSET_OP_UPDATE, set, timeout)
}

func forget(set *nftables.Set) expr.Any { return change(dynsetDelete, set, 0) }

// linkRules start each interface's chain. Other traffic pays for one look-up.
func linkRules() []nft.Rule {
	var all []nft.Rule
	for _, r := range families {
		all = append(all, rule.Of(r.Family).Load(nft.Interface, r.Destination).In(r.addresses).Load(nft.PacketType).In(lease).Goto(r.chain("service")))
	}
	return all
}

// fixedChains returns those that are the same for all Services, but for [rules.forwardRule].
func (r *rules) fixedChains() map[string][]nft.Rule {
	ip, deliver := rule.Of(r.Family), r.chain("deliver")
	flow := func(start nft.Rule) nft.Rule { return start.Load(r.flow...).LoadValue(nft.Mark) }
	known := func(start nft.Rule) nft.Rule {
		return start.Load(r.flow...).NotIn(r.inherited).Map(r.flows, nft.ValueRegister).Then(setMark).LoadValue(nft.Mark)
	}
	laterFragment, firstFragment := r.fragmentMatches()
	isError, quoted := r.icmpError()
	closing := []expr.Any{remember(r.closing, briefTimeout), remember(r.flows, briefTimeout)}
	return map[string][]nft.Rule{
		r.chain("service"): {
			rule.Load(nft.SourceMAC).In(peers).Do(expr.VerdictAccept),
			laterFragment.Load(r.fragment...).Map(r.fragments, nft.ValueRegister).Then(setMark).Goto(deliver),
			ip.Load(r.Destination, nft.Protocol, nft.Port).Map(r.ports, unix.NFT_REG_VERDICT),
			// Path MTU discovery has to reach the node that sent the large packet.
			isError.Load(quoted...).Map(r.flows, nft.ValueRegister).Then(setMark).Goto(deliver),
			rule.Do(expr.VerdictDrop),
		},
		// recall returns with the mark of a known UDP flow, and for a new flow with none.
		r.chain("recall"): {
			// Most packets are of a known connection. These two rules spare them the rest.
			known(ip.Continues()).NotIn(r.closing).Then(remember(r.flows, tcpTimeout)).Goto(deliver),
			known(ip.Closes()).Then(closing...).Goto(deliver),
			rule.Then(clearMark...),
			rule.Opens(expr.CmpOpEq).Do(expr.VerdictReturn),
			ip.Load(r.flow...).Map(r.inherited, nft.ValueRegister).Then(setMark).Jump(r.chain("record")),
			ip.Load(r.flow...).Map(r.flows, nft.ValueRegister).Then(setMark).TCP().Goto(r.chain("track")),
			// The wrong node would reset the connection. The client repeats the packet, and by then its node is known.
			ip.TCP().Load(r.Destination).In(r.settling).Do(expr.VerdictDrop),
		},
		r.chain("record"): {flow(ip).Then(forget(r.inherited), forget(r.closing), forget(r.flows), remember(r.flows, briefTimeout))},
		r.chain("assign"): {rule.Jump(r.chain("record")), rule.Goto(deliver)},
		r.chain("track"): {
			flow(ip.UDP()).Then(remember(r.flows, udpTimeout)).Goto(deliver),
			flow(ip.Closes()).Then(closing...).Goto(deliver),
			flow(ip).In(r.closing).Then(closing...).Goto(deliver),
			flow(ip.TCP()).Then(remember(r.flows, tcpTimeout)),
			rule.Goto(deliver),
		},
		deliver: {
			firstFragment.Load(r.fragment...).LoadValue(nft.Mark).Then(forget(r.fragments), remember(r.fragments, fragmentTimeout)),
			rule.Jump(r.chain("forward")),
			// There is no hop to this node itself.
			rule.Then(clearMark...).Do(expr.VerdictAccept),
		},
	}
}

// fragmentMatches match a fragment without ports, and the one that has them.
func (r *rules) fragmentMatches() (later, first nft.Rule) {
	ip := rule.Of(r.Family)
	if r.Family.Family == api.IPv6 {
		word := nft.FragmentHeader(nftables.TypeInetService, 2)
		return ip.HasAny(word, 0xff, 0xf8), ip.Masked(word, []byte{0xff, 0xf9}, expr.CmpOpEq, []byte{0x00, 0x01})
	}
	word := nft.Payload(nftables.TypeInetService, expr.PayloadBaseNetworkHeader, 6)
	return ip.HasAny(word, 0x1f, 0xff), ip.Masked(word, []byte{0x3f, 0xff}, expr.CmpOpEq, []byte{0x20, 0x00})
}

// icmpError matches "unreachable" or "too big", and gives the flow whose answer it quotes.
func (r *rules) icmpError() (nft.Rule, nft.Key) {
	const icmpHeader = 8
	kind, protocol, client, header := byte(3), uint32(9), uint32(16), uint32(20)
	if r.Family.Family == api.IPv6 {
		kind, protocol, client, header = 2, 6, 24, 40
	}
	quoted := func(kind nftables.SetDatatype, offset uint32) nft.Field {
		return nft.Payload(kind, expr.PayloadBaseTransportHeader, icmpHeader+offset)
	}
	return rule.Of(r.Family).Is(nft.Protocol, r.ICMP).Is(nft.Payload(nftables.TypeICMPType, expr.PayloadBaseTransportHeader, 0), kind),
		nft.Key{
			quoted(r.Source.Type, client), r.Destination, quoted(nftables.TypeInetProto, protocol),
			quoted(nftables.TypeInetService, header+2), quoted(nftables.TypeInetService, header),
		}
}

// group is where the ports of like Services lead.
type group struct {
	Family api.Family
	// Pick and Keep are those of a [choice].
	Pick, Keep []uint32
	Affinity   bool
	// Restricted is set if only Sources are admitted.
	Restricted bool
	Sources    []netip.Prefix
}

// affinityBuckets lets a node come or go and move only its own share of the clients.
const affinityBuckets = 128

// filledSet is a set with its elements.
type filledSet struct {
	*nftables.Set
	elements []nftables.SetElement
}

// chain returns the group's rules, and the sets that only they use.
func (g group) chain(name string) ([]nft.Rule, []filledSet, error) {
	r := families[0]
	if g.Family == api.IPv6 {
		r = families[1]
	}
	ip := rule.Of(r.Family)
	var all []nft.Rule
	var sets []filledSet
	if g.Restricted {
		sources, err := rangeSet(name+"-sources", r, g.Sources)
		if err != nil {
			return nil, nil, err
		}
		all, sets = append(all, ip.Load(r.Source).NotIn(sources.Set).Do(expr.VerdictDrop)), append(sets, sources)
	}
	all = append(all, rule.Jump(r.chain("recall")))
	if len(g.Keep) > 0 {
		keep := filledSet{Set: &nftables.Set{Table: table, Name: name + "-keep", KeyType: nftables.TypeMark}}
		for _, id := range g.Keep {
			keep.elements = append(keep.elements, nftables.SetElement{Key: nft.Uint32(id)})
		}
		all, sets = append(all, rule.Load(nft.Mark).In(keep.Set).Goto(r.chain("track"))), append(sets, keep)
	}
	switch len(g.Pick) {
	case 0:
		// kube-proxy says no.
		return append(all, rule.Then(clearMark...).Do(expr.VerdictAccept)), sets, nil
	case 1:
		return append(all, rule.Then(&expr.Immediate{Register: nft.ValueRegister, Data: nft.Uint32(g.Pick[0])}, setMark).Goto(r.chain("assign"))), sets, nil
	}
	key, buckets := nft.Key{r.Source, nft.SourcePort}, g.Pick
	if g.Affinity {
		key, buckets = key[:1], stableBuckets(g.Pick)
	}
	pick := filledSet{Set: &nftables.Set{Table: table, Name: name + "-pick", KeyType: nftables.TypeMark, IsMap: true, DataType: nftables.TypeMark}}
	for i, id := range buckets {
		pick.elements = append(pick.elements, nftables.SetElement{Key: nft.Uint32(uint32(i)), Val: nft.Uint32(id)})
	}
	// With one seed everywhere, every node picks alike.
	hash := &expr.Hash{SourceRegister: nft.KeyRegister, DestRegister: nft.KeyRegister, Length: key.Type().Bytes, Modulus: uint32(len(buckets)), Seed: 1}
	return append(all, ip.Load(key...).Then(hash).Map(pick.Set, nft.ValueRegister).Then(setMark).Goto(r.chain("assign"))), append(sets, pick), nil
}

func stableBuckets(nodes []uint32) []uint32 {
	buckets := make([]uint32, affinityBuckets)
	for i := range buckets {
		var highest uint64
		for _, id := range nodes {
			if s := score("", binary.BigEndian.AppendUint32([]byte{byte(i)}, id)); s >= highest {
				buckets[i], highest = id, s
			}
		}
	}
	return buckets
}

func rangeSet(name string, r *rules, prefixes []netip.Prefix) (filledSet, error) {
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		if r.Has(prefix.Addr()) {
			builder.AddPrefix(prefix)
		}
	}
	merged, err := builder.IPSet()
	set := filledSet{Set: &nftables.Set{Table: table, Name: name, KeyType: r.Source.Type, Interval: true}}
	for _, run := range merged.Ranges() {
		set.elements = append(set.elements, nftables.SetElement{Key: run.From().AsSlice()})
		if end := run.To().Next(); end.IsValid() {
			set.elements = append(set.elements, nftables.SetElement{Key: end.AsSlice(), IntervalEnd: true})
		}
	}
	return set, err
}
