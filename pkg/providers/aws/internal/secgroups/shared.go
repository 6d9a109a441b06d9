package secgroups

import (
	"slices"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/ownership"
)

const (
	sharedDescription = "Load balancers that may reach the nodes, managed by Mooring"
	// NodeRule is the description of the rules that admit the shared group.
	NodeRule = ownership.Prefix + ownership.RoleNodeAccess
	// SharedLock keeps the shared group and its rules from going while a load balancer gets it.
	SharedLock = "the shared security group"
)

// nodePortRanges are admitted whole, so that rules do not grow with Services,
// whatever the cluster's range of node ports. The gaps are the nodes' own.
var nodePortRanges = []model.PortRange{
	{From: 1024, To: 2378}, {From: 2381, To: 6442}, {From: 6444, To: 10247}, {From: 10260, To: 19999},
	{From: 20000, To: 29999}, model.DefaultNodePorts, {From: 32768, To: 65535},
}

// traffic is what the targets of some ports must admit from the shared group.
func traffic(ports []Port) []model.Traffic {
	var all []model.Traffic
	add := func(protocol nlb.Protocol, port int32, isNodePort bool) {
		admitted := model.PortRange{From: port, To: port}
		for _, r := range nodePortRanges {
			if r.Contains(port) && (isNodePort || r == model.DefaultNodePorts) {
				admitted = r
			}
		}
		for _, t := range model.TrafficTo(protocol, port) {
			if t.From, t.To = admitted.From, admitted.To; port > 0 && !slices.Contains(all, t) {
				all = append(all, t)
			}
		}
	}
	for _, port := range ports {
		nodes := !port.Group.Pods
		for _, number := range port.TargetPorts {
			if nodes && model.IsPrivatePort(number) {
				continue
			}
			if add(port.Group.Protocol, number, nodes); port.Check.Port == nlb.TrafficPort {
				add(nlb.TCP, number, nodes)
			}
		}
		if !model.IsPrivatePort(port.Check.Port) {
			add(nlb.TCP, port.Check.Port, nodes && port.Check.Path == "/healthz")
		}
	}
	return all
}

// trafficOf includes what draining targets need, as they still have connections.
// Until its targets have been read, a group is taken to use its own port.
func trafficOf(groups []*model.TargetGroup) []model.Traffic {
	ports := make([]Port, len(groups))
	for i, group := range groups {
		if ports[i] = (Port{Group: group.Shape, TargetPorts: group.TargetPorts, Check: group.Check}); group.Targets == nil {
			ports[i].TargetPorts = []int32{group.Port}
		}
	}
	return traffic(ports)
}

func (p Planner) liveTraffic() []model.Traffic {
	return trafficOf(p.Owned.TargetGroups.Where(func(group *model.TargetGroup) bool { return group.LoadBalancer != "" }))
}

// openShared makes sure of the group and the nodes' rules, and returns what they admit for this Service.
func (p Planner) openShared(d Desired, result *Result, after *op.Operation) []model.Traffic {
	group := p.Cluster.SharedGroup(p.Snapshot.Region)
	var exists *op.Operation
	if group == nil {
		tags := p.Cluster.Tags().With(model.Tags{ownership.Role: ownership.RoleNodeAccess})
		group = &model.SecurityGroup{Meta: model.Meta{Name: p.Cluster.SharedGroupName(), Tags: tags}, Egress: op.DefaultEgress}
		exists = p.Plan.Add(op.CreateSecurityGroup{Group: group.Meta, Description: sharedDescription}, after)
		exists.Locks = []string{group.Name}
		result.Created = append(result.Created, exists)
	}
	result.Groups = append(result.Groups, group.Ref())
	p.allowOut(group, d.Ports, result, exists)
	p.closeSharedToClients()
	return p.admitTargets(d, group, result, exists)
}

// closeSharedToClients revokes the shared group's inbound rules, each of which would
// admit its clients to every load balancer, whatever the source ranges.
func (p Planner) closeSharedToClients() {
	if group := p.Cluster.SharedGroup(p.Snapshot.Region); group != nil && len(group.Ingress) > 0 && !p.Snapshot.Nodes.Carry(group.ID) {
		p.revoke(group, group.Ingress).Locks = []string{group.Name}
	}
}

// admitTargets has the nodes admit a group to the Service's targets, and returns that traffic.
func (p Planner) admitTargets(d Desired, group *model.SecurityGroup, result *Result, exists *op.Operation) []model.Traffic {
	wanted := append(traffic(d.Ports), p.liveTraffic()...)
	admitted := p.admitShared(group.Ref(), d.NodeGroups, wanted, exists)
	if d.LoadBalancer.ID != "" && len(d.NodeGroups) == 1 {
		// A live port must not move to one that is still closed. But with several
		// groups, one that is full must not hold up the nodes of the others.
		result.Opened = append(result.Opened, admitted...)
	}
	return wanted
}

func rulesFrom(shared string, all []model.Traffic) model.Rules {
	rules := make(model.Rules, len(all))
	for i, t := range all {
		rules[i] = model.Rule{Traffic: t, Peer: model.Peer{Group: shared}, Description: NodeRule}
	}
	return rules
}

func (p Planner) admitShared(shared model.Ref, nodeGroups []*model.SecurityGroup, wanted []model.Traffic, after *op.Operation) []*op.Operation {
	var admitted []*op.Operation
	for _, group := range nodeGroups {
		if rules := rulesFrom(shared.ID, wanted).Minus(group.Ingress); len(rules) > 0 {
			operation := p.Plan.Add(op.Authorize{Group: group.Ref(), Rules: rules, From: shared}, after)
			operation.Locks = []string{group.Name}
			admitted = append(admitted, operation)
		}
	}
	return admitted
}

// CloseShared revokes the nodes' rules that no load balancer needs, and deletes each
// shared group after its last. The Service is about to need some traffic, and maybe
// the cluster's shared group. It returns the deletions.
func (p Planner) CloseShared(wanted []model.Traffic, needsGroup bool) (deletions []*op.Operation) {
	s := p.Snapshot
	if shared := p.Cluster.SharedGroup(s.Region); shared != nil {
		deletions = append(deletions, p.closeGroup(shared, wanted, needsGroup, false))
	}
	for _, backend := range s.SecurityGroups.Where(p.Cluster.IsLBCBackend) {
		// Only a Service that has had it may end it, and only while the LBC cannot want it again.
		had := slices.ContainsFunc(p.Owned.TargetGroups, func(group *model.TargetGroup) bool { return ownership.FromLBC(group.Tags) })
		abandoned := had && !carried(s, backend.ID)
		s.Need(model.LBCLease, "", !abandoned)
		abandoned = abandoned && s.LBC == model.LBCStopped
		if !p.Owned.Carries(backend.ID) {
			wanted = nil
		}
		deletions = append(deletions, p.closeGroup(backend, wanted, !abandoned, abandoned))
	}
	return slices.DeleteFunc(deletions, func(deletion *op.Operation) bool { return deletion == nil })
}

// closeGroup is CloseShared for one group. With withLBC, the rules of the AWS Load Balancer Controller go too.
func (p Planner) closeGroup(shared *model.SecurityGroup, wanted []model.Traffic, needsGroup, withLBC bool) *op.Operation {
	s := p.Snapshot
	var revoked []*op.Operation
	needed := rulesFrom(shared.ID, wanted)
	for _, group := range s.SecurityGroups {
		ours := group.Ingress.Where(func(r model.Rule) bool {
			return r.Group == shared.ID && (r.Description == NodeRule || withLBC && isWritten(r))
		})
		spare := ours.Minus(needed)
		if len(spare) == 0 || p.Settings.LeaveNodeRules && (needsGroup || carried(s, shared.ID)) {
			continue
		}
		unneeded := unneededRules{shared.ID, spare, p.Owned.TargetGroups, needsGroup}
		if unneeded.rules = unneeded.check(s); len(unneeded.rules) == 0 {
			continue
		}
		var admitted []*op.Operation
		if unneeded.rules.Has(rulesFrom(shared.ID, []model.Traffic{model.AllTraffic})[0]) {
			// The first release's one rule goes once narrow ones cover every load balancer.
			admitted = p.admitShared(shared.Ref(), []*model.SecurityGroup{group}, trafficOf(unneeded.groups(s)), nil)
		}
		revoked = append(revoked, p.revoke(group, unneeded.rules, admitted...).Once(unneeded, SharedLock))
	}
	if needsGroup || carried(s, shared.ID) || referenced(s, shared.ID) {
		return nil
	}
	return p.Plan.Add(op.DeleteSecurityGroup{Group: shared.Ref()}, revoked...).Once(unusedGroup{shared.ID}, SharedLock)
}

func carried(s *model.Snapshot, group string) bool {
	return slices.ContainsFunc(s.LoadBalancers, func(lb *model.LoadBalancer) bool { return slices.Contains(lb.SecurityGroups, group) })
}

// referenced reports whether the operator has written a rule for a group.
func referenced(s *model.Snapshot, id string) bool {
	theirs := func(r model.Rule) bool { return r.Group == id && !isWritten(r) }
	return slices.ContainsFunc(s.SecurityGroups, func(group *model.SecurityGroup) bool {
		return slices.ContainsFunc(group.Ingress, theirs) || slices.ContainsFunc(group.Egress, theirs)
	})
}

// groups returns the target groups of the load balancers that carry the shared
// group, and those that other Services have made for a listener to come.
func (u unneededRules) groups(s *model.Snapshot) []*model.TargetGroup {
	if !u.groupStays && !carried(s, u.shared) {
		return nil
	}
	return s.TargetGroups.Where(func(group *model.TargetGroup) bool {
		if lb := s.LoadBalancers.Get(group.LoadBalancer); lb != nil {
			return slices.Contains(lb.SecurityGroups, u.shared)
		}
		return len(group.Targets) > 0 && group.Tags.Has(ownership.MadeFor) && u.own.Get(group.ID) == nil
	})
}

// unneededRules is that no load balancer needs some of the nodes' rules.
type unneededRules struct {
	shared     string
	rules      model.Rules
	own        model.Table[*model.TargetGroup]
	groupStays bool
}

// check returns those that are not needed. Only if the groups' own ports leave
// any does it ask for every group's targets, which may be on other ports.
func (u unneededRules) check(s *model.Snapshot) model.Rules {
	groups := u.groups(s)
	rules := u.rules.Minus(rulesFrom(u.shared, trafficOf(groups)))
	for _, group := range groups {
		s.Need(model.TargetHealth, group.ID, group.Targets != nil || len(rules) == 0)
	}
	return rules
}

func (u unneededRules) Unmet(s *model.Snapshot) string {
	needSecondListing(s)
	if len(u.check(s)) < len(u.rules) {
		return "another look at the nodes' rules"
	}
	return ""
}

// needSecondListing keeps one short or old listing from cutting off a load balancer that it left out.
func needSecondListing(s *model.Snapshot) {
	s.Need(model.Listing, "", s.Listings > 1 && model.Recent(s.ListedAt[model.Listing], s.Now))
}

// unusedGroup is that no load balancer has come to carry the shared group. AWS
// itself refuses the deletion for one that was overlooked.
type unusedGroup struct{ id string }

func (u unusedGroup) Unmet(s *model.Snapshot) string {
	if carried(s, u.id) {
		return "another look at the shared security group"
	}
	return ""
}
