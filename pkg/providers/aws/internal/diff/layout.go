package diff

import (
	"maps"
	"slices"
	"strings"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/ownership"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/subnets"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/targets"
)

func setLayout(s *service, action op.SetLayout, after ...*op.Operation) *op.Operation {
	return s.plan.Add(action, after...).Once(provisioned{action.LoadBalancer.ID})
}

// planZones changes one zone at a time. It returns the layout that this leads to, and the last operation.
func planZones(s *service, lb *model.LoadBalancer, layout model.Layout, changes []subnets.ZoneChange, after []*op.Operation) (model.Layout, *op.Operation) {
	var last *op.Operation
	next := func(action op.SetLayout, mappings []model.Mapping) *op.Operation {
		action.LoadBalancer, action.From, action.To = lb.Ref(), layout, layout
		action.To.Mappings = mappings
		layout, last = action.To, setLayout(s, action, append(slices.Clip(after), last)...)
		return last
	}
	for _, z := range changes {
		if z.From != nil {
			action, change := op.SetLayout{MakesWayFor: z.To}, subnetChange(s.req.Spec)
			if z.To != nil && z.To.Subnet == z.From.Subnet {
				action.Tags, change = returning(s, lb, z.To.Subnet), addressChange(s.req.Spec)
			}
			rest := slices.DeleteFunc(slices.Clone(layout.Mappings), func(m model.Mapping) bool { return m.Zone == z.From.Zone })
			next(action, rest).Once(zonesServing{lb, rest, s.candidates}).NeedsApproval(nlb.Disruptive, change)
		}
		if z.To != nil {
			added := next(op.SetLayout{}, append(slices.Clone(layout.Mappings), *z.To)).Once(zoneEmpty{lb, z.To.Zone})
			subnets.Claim(added, s.subnets(nil), []model.Mapping{*z.To}, true)
		}
	}
	return layout, last
}

// returning is the tag that remembers a discovered subnet while it is away.
func returning(s *service, lb *model.LoadBalancer, subnet string) model.Tags {
	if len(s.req.Spec.Subnets) > 0 {
		return nil
	}
	ids := append(ownership.ReturningSubnets(lb.Tags), subnet)
	for _, m := range lb.Mappings {
		ids = append(ids, m.Subnet)
	}
	slices.Sort(ids)
	return model.Tags{ownership.Returning: strings.Join(slices.Compact(ids), " ")}
}

// provisioned is that AWS has set a load balancer up, before which it refuses new subnets.
type provisioned struct{ id string }

func (p provisioned) Unmet(s *model.Snapshot) string {
	if lb := s.LoadBalancers.Get(p.id); lb != nil && lb.Phase == nlb.Provisioning {
		return provisioning
	}
	return ""
}

func interfacesOf(s *model.Snapshot, lb *model.LoadBalancer) []model.Interface {
	return slices.DeleteFunc(slices.Clone(s.FindInterfaces(model.InterfacesByLoadBalancerName, lb.Name)), func(eni model.Interface) bool { return !lb.Owns(eni) })
}

// zoneEmpty is that a load balancer's interface has left a zone.
type zoneEmpty struct {
	lb   *model.LoadBalancer
	zone string
}

func (z zoneEmpty) Unmet(s *model.Snapshot) string {
	if slices.ContainsFunc(interfacesOf(s, z.lb), func(eni model.Interface) bool { return eni.Zone == z.zone }) {
		return "AWS to finish removing zone " + z.zone
	}
	return ""
}

// zonesServing is that zones which were just added are able to take over.
type zonesServing struct {
	lb         *model.LoadBalancer
	zones      []model.Mapping
	candidates *targets.Candidates
}

func (z zonesServing) Unmet(s *model.Snapshot) string {
	interfaces, starting := interfacesOf(s, z.lb), map[string]bool{}
	for _, group := range s.TargetGroups.Where(z.lb.Uses) {
		s.Need(model.TargetHealth, group.ID, false)
		unchecked, healthy := map[string]bool{}, map[string]bool{}
		for _, target := range group.Targets {
			if zone := z.candidates.Locate(target.ID).Zone; target.Health == nlb.Healthy {
				healthy[zone] = true
			} else if target.Health == nlb.Registering || target.Detail == "Target.NotInUse" {
				unchecked[zone] = true
			}
		}
		maps.DeleteFunc(unchecked, func(zone string, _ bool) bool { return healthy[zone] })
		maps.Copy(starting, unchecked)
	}
	for _, m := range z.zones {
		if starting[m.Zone] || !slices.ContainsFunc(interfaces, func(eni model.Interface) bool { return eni.Subnet == m.Subnet }) {
			return "zone " + m.Zone + " to start serving"
		}
	}
	return ""
}

func changesPrefixes(want *desired) bool {
	return slices.ContainsFunc(want.layout.Mappings, func(to model.Mapping) bool {
		from, enabled := want.lb.In(to.Zone)
		return enabled && from.Subnet == to.Subnet && to.NATPrefix.IsValid() && to.NATPrefix != from.NATPrefix
	})
}

func familyChange(layout model.Layout) nlb.Change {
	if layout.DualStack {
		return nlb.Change{Name: "ip-address-type", Value: "dualstack"}
	}
	return nlb.Change{Name: "ip-address-type", Value: "ipv4"}
}

// removals are those of listeners, by port.
type removals map[int32]*op.Operation

func (r removals) operations() []*op.Operation {
	var all []*op.Operation
	for _, port := range slices.Sorted(maps.Keys(r)) {
		all = append(all, r[port])
	}
	return all
}

// planUDPRemoval takes UDP off a load balancer whose IP families change, as AWS
// allows no state in between. The plan after the change adds it again.
func planUDPRemoval(s *service, want *desired) removals {
	lb, removed := want.lb, removals{}
	if lb.DualStack == want.layout.DualStack && (!lb.SourceNAT || !changesPrefixes(want)) {
		return nil
	}
	for _, listener := range lb.SortedListeners() {
		if !listener.Protocol.CarriesUDP() {
			continue
		}
		stays := slices.ContainsFunc(want.ports, func(p *port) bool { return p.spec.Number == listener.Port })
		removed[listener.Port] = s.plan.Add(op.DeleteListener{ListenerRef: listenerRef(lb, listener.Port, listener.Protocol), ForNow: stays})
		if stays {
			removed[listener.Port].NeedsApproval(nlb.Disruptive, familyChange(want.layout))
		}
	}
	want.ports = slices.DeleteFunc(want.ports, func(p *port) bool { return p.spec.Protocol.CarriesUDP() || removed[p.spec.Number] != nil })
	return removed
}

// planWidening turns on IPv6 or source NAT, once the zones are as in from.
func planWidening(s *service, want *desired, from model.Layout, after []*op.Operation) *op.Operation {
	wanted := want.layout
	if widens := wanted.DualStack && !from.DualStack || wanted.SourceNAT && (!from.SourceNAT || changesPrefixes(want)); !widens {
		return nil
	}
	to := model.Layout{Mappings: slices.Clone(from.Mappings), DualStack: true, SourceNAT: want.layout.SourceNAT}
	for i, m := range to.Mappings {
		wanted, _ := want.layout.In(m.Zone)
		if !from.DualStack {
			to.Mappings[i].IPv6 = wanted.IPv6
		}
		if wanted.NATPrefix.IsValid() {
			to.Mappings[i].NATPrefix = wanted.NATPrefix
		}
	}
	return setLayout(s, op.SetLayout{LoadBalancer: want.lb.Ref(), From: from, To: to}, after...)
}

// planNarrowing turns off source NAT or IPv6. It returns the layout that this leads to, and the last operation.
func planNarrowing(s *service, want *desired, after []*op.Operation) (model.Layout, *op.Operation) {
	layout := want.lb.Layout
	next := func(to model.Layout) {
		to.Mappings = layout.Mappings
		after = []*op.Operation{setLayout(s, op.SetLayout{LoadBalancer: want.lb.Ref(), From: layout, To: to}, after...)}
		layout = to.Normal()
	}
	if layout.SourceNAT {
		next(model.Layout{DualStack: true})
	}
	if !want.layout.DualStack {
		next(model.Layout{})
		after[0].NeedsApproval(nlb.Disruptive, familyChange(want.layout))
	}
	return layout, after[0]
}
