// Package secgroups decides which security groups a load balancer has, and which
// rules they and its targets' groups hold.
//
// A load balancer has a group of its own, with the Service's source ranges, and
// one that the cluster shares and the nodes admit. One without groups cannot be
// given any, so its nodes admit its clients by CIDR. Who needs a rule that
// Services share is read from the region, never counted.
package secgroups

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/ownership"
)

// Planner plans the security groups of one Service.
type Planner struct {
	Plan     *op.Plan
	Snapshot *model.Snapshot
	Settings model.Settings
	Cluster  ownership.Cluster
	Request  *nlb.Request
	Owned    ownership.Owned
}

// Port is one listener and what its targets must admit.
type Port struct {
	Number   int32
	Protocol nlb.Protocol

	Group       model.Shape
	TargetPorts []int32
	Check       nlb.Probe
	// SeesClient is set if targets get the client's address and not the load balancer's.
	SeesClient bool
}

// Desired is a load balancer as it should be.
type Desired struct {
	// LoadBalancer is as it is now, or has no ID.
	LoadBalancer *model.LoadBalancer
	Layout       model.Layout
	Ports        []Port
	// Given are the groups that the Service names, in place of its own.
	Given []model.Ref
	// NodeGroups are those that hold the targets' rules.
	NodeGroups []*model.SecurityGroup
	// Outgoing are the load balancers that this one replaces, as they should be while they last.
	Outgoing []Desired
}

// Result is what the rest of a plan needs to know.
type Result struct {
	// Groups are those that the load balancer should have.
	Groups []model.Ref
	// Created are the operations that create groups, and Opened those that add rules.
	Created, Opened []*op.Operation
}

// HasGroups reports whether a load balancer has groups, or a new one would.
func HasGroups(lb *model.LoadBalancer, spec *nlb.Spec) bool {
	if lb == nil || lb.ID == "" {
		return !spec.Firewall.NoGroup
	}
	return len(lb.SecurityGroups) > 0
}

// byCIDR reports whether a live load balancer's nodes admit it as they did under cloud-provider-aws.
func byCIDR(lb *model.LoadBalancer) bool {
	return len(lb.SecurityGroups) == 0 || ownership.TakenOver(lb.Tags) && !ownership.FromLBC(lb.Tags)
}

func (p Planner) managesNodeRules() bool {
	stated := p.Request.Spec.Firewall.ManageNodeRules
	return stated == nil || *stated
}

// Open adds what a load balancer needs, and revokes what neither it nor a live
// one does. Groups are created after an operation, if that is set.
func (p Planner) Open(d Desired, after *op.Operation) Result {
	result := Result{Groups: slices.Clone(d.Given)}
	grouped := HasGroups(d.LoadBalancer, p.Request.Spec)
	cidr := !grouped || d.LoadBalancer.ID != "" && byCIDR(d.LoadBalancer)
	shares := !cidr && p.managesNodeRules()
	var inherited *model.SecurityGroup
	if ownership.FromLBC(d.LoadBalancer.Tags) && shares {
		inherited, shares = p.inheritedGroup(d)
	}
	var own string
	if grouped && len(d.Given) == 0 {
		own = p.openOwn(d, &result, !shares, after)
	}
	for _, group := range p.Owned.SecurityGroups {
		switch {
		case group.ID == own:
		case p.Owned.Carries(group.ID):
			// A load balancer on its way out still serves behind it.
			p.narrowOwn(group)
		default:
			p.Delete(group)
		}
	}
	var wanted []model.Traffic
	if shares {
		wanted = p.openShared(d, &result, after)
	} else if inherited != nil {
		if inherited.ID != own && !slices.Contains(result.Groups, inherited.Ref()) {
			result.Groups = append(result.Groups, inherited.Ref())
		}
		wanted = p.admitTargets(d, inherited, &result, nil)
	}
	for _, lb := range p.Owned.LoadBalancers {
		if group := p.admittedGroup(lb); group != nil && p.managesNodeRules() && !slices.Contains(result.Groups, group.Ref()) {
			// A load balancer on its way out still has it.
			p.admitShared(group.Ref(), d.NodeGroups, p.liveTraffic(), nil)
		}
	}
	if own != "" && p.Request.Spec.SharesTargets && p.managesNodeRules() {
		p.admitShared(p.Snapshot.SecurityGroups.Get(own).Ref(), d.NodeGroups, traffic(d.Ports), nil)
	}
	for _, outgoing := range d.Outgoing {
		wanted = append(wanted, traffic(outgoing.Ports)...)
	}
	p.CloseShared(wanted, shares)
	if p.managesNodeRules() && !p.Settings.LeaveNodeRules {
		p.planCIDRRules(d, cidr, &result, after)
	}
	return result
}

// OpenOutgoing adds what a load balancer needs while it waits to be replaced.
func (p Planner) OpenOutgoing(d Desired) (opened []*op.Operation) {
	for _, group := range p.Owned.SecurityGroups {
		if slices.Contains(d.LoadBalancer.SecurityGroups, group.ID) {
			rules := p.clientRules(d.Ports, d.Layout.DualStack).Minus(group.Ingress)
			if len(rules) > 0 && largerFamily(slices.Concat(rules, group.Ingress)) <= p.Settings.Quotas.RulesPerSecurityGroup {
				opened = append(opened, p.Plan.Add(op.Authorize{Group: group.Ref(), Rules: rules}))
			}
		}
	}
	if !p.managesNodeRules() || p.Settings.LeaveNodeRules {
		return opened
	}
	if group := p.admittedGroup(d.LoadBalancer); group != nil {
		return append(opened, p.admitShared(group.Ref(), d.NodeGroups, traffic(d.Ports), nil)...)
	}
	return append(opened, p.admitCIDR(d.NodeGroups, p.outgoingRules(d))...)
}

// Attach gives a load balancer the groups that it should have.
func (p Planner) Attach(lb *model.LoadBalancer, r Result, created *op.Operation) {
	filter := lb.FilterPrivateLink
	if stated := p.Request.Spec.Firewall.FilterPrivateLink; stated != nil || !ownership.TakenOver(lb.Tags) {
		filter = stated == nil || *stated
	}
	attached := created != nil || len(r.Created) == 0 && slices.Equal(op.GroupIDs(p.Snapshot.Region, r.Groups), lb.SecurityGroups)
	if len(r.Groups) > 0 && (filter != lb.FilterPrivateLink || !attached) {
		action := op.SetSecurityGroups{LoadBalancer: lb.Ref(), Groups: r.Groups, FilterPrivateLink: filter}
		p.Plan.Add(action, slices.Concat(r.Created, r.Opened, []*op.Operation{created})...).SharedLocks = []string{SharedLock}
	}
}

// Upkeep extends what live load balancers are allowed now to new groups of nodes,
// and closes what valid source ranges no longer admit. It opens nothing else.
func (p Planner) Upkeep(live []*model.LoadBalancer, nodeGroups []*model.SecurityGroup, ports []Port) {
	var admitted []*model.SecurityGroup
	for _, lb := range live {
		if group := p.admittedGroup(lb); group != nil && !slices.Contains(admitted, group) {
			admitted = append(admitted, group)
			p.admitShared(group.Ref(), nodeGroups, append(traffic(ports), p.liveTraffic()...), nil)
		}
	}
	for _, group := range p.Owned.SecurityGroups {
		p.narrowOwn(group)
	}
	if len(admitted) > 0 {
		p.closeSharedToClients()
	}
	switch {
	case p.Settings.LeaveNodeRules:
	case slices.ContainsFunc(live, byCIDR):
		p.keepCIDRRules(live, nodeGroups, ports)
	default:
		p.narrowCIDR()
	}
}

// Check refuses what could leave the Service more open than it asks to be, and
// returns the groups that it names. serving is its live load balancer, if any.
func (p Planner) Check(d Desired, serving *model.LoadBalancer) []model.Ref {
	firewall := p.Request.Spec.Firewall
	switch {
	case !HasGroups(d.LoadBalancer, p.Request.Spec):
		p.checkEnforceable(d)
	case len(firewall.Groups) > 0:
		return p.resolveGiven(serving)
	default:
		if needed, limit := largerFamily(p.clientRules(d.Ports, d.Layout.DualStack)), p.Settings.Quotas.RulesPerSecurityGroup; needed > limit {
			p.Plan.Refuse(nlb.ReasonQuotaExceeded, p.Request.Spec.Origins[nlb.SettingSourceRanges],
				fmt.Sprintf("these ports and source ranges need %d security group rules, and the quota is %d", needed, limit),
				"merge ranges, or raise the quota and RulesPerSecurityGroup in the cloud config")
		}
	}
	return nil
}

func (p Planner) resolveGiven(serving *model.LoadBalancer) (given []model.Ref) {
	refuse := func(reason nlb.Reason, cause, remedy string) {
		p.Plan.Refuse(reason, p.Request.Spec.Origins[nlb.SettingSecurityGroups], cause, remedy)
	}
	for _, name := range p.Request.Spec.Firewall.Groups {
		found := p.Snapshot.SecurityGroups.Where(func(g *model.SecurityGroup) bool {
			return strings.EqualFold(g.ID, name) || strings.EqualFold(g.Name, name) || g.Tags["Name"] == name
		})
		switch {
		case len(found) == 0:
			p.Snapshot.NeedList(model.SecurityGroupList, 0)
			refuse(nlb.ReasonNotFound, fmt.Sprintf("%s has no security group %q", p.Settings.VPC, name), "correct it")
		case len(found) > 1:
			refuse(nlb.ReasonConflict, fmt.Sprintf("%s and %s are both named %q", found[0].ID, found[1].ID, name), "give the group's ID")
		case ownership.Managed(found[0]):
			refuse(nlb.ReasonNotAllowed, "security group "+found[0].ID+" is managed for a Service or a cluster", "name a group of your own")
		case (p.Cluster.OwnedElsewhere(found[0].Tags) || p.Snapshot.Nodes.Carry(found[0].ID)) &&
			(serving == nil || !slices.Contains(serving.SecurityGroups, found[0].ID)):
			refuse(nlb.ReasonNotAllowed, "security group "+found[0].ID+" belongs to nodes or to another cluster", "name a group of your own")
		default:
			given = append(given, found[0].Ref())
		}
	}
	return given
}

func (p Planner) revoke(group *model.SecurityGroup, rules model.Rules, after ...*op.Operation) *op.Operation {
	if len(rules) == 0 {
		return nil
	}
	revoked := p.Plan.Add(op.Revoke{Group: group.Ref(), Rules: rules}, after...)
	revoked.Effect.Closes = p.Request.Spec != nil && slices.ContainsFunc(rules, p.closes)
	return revoked
}

// livePorts describes a load balancer's listeners as they are.
func (p Planner) livePorts(lb *model.LoadBalancer) []Port {
	var ports []Port
	for _, listener := range lb.SortedListeners() {
		port := Port{Number: listener.Port, Protocol: listener.Protocol}
		if group := p.Owned.TargetGroups.Get(listener.Group); group != nil {
			port.Group, port.Check, port.SeesClient = group.Shape, group.Check, group.Attributes[model.PreserveClientIP] != "false"
			for _, target := range group.Targets {
				if target.Health != nlb.Draining && !slices.Contains(port.TargetPorts, target.Port) {
					port.TargetPorts = append(port.TargetPorts, target.Port)
				}
			}
		}
		ports = append(ports, port)
	}
	return ports
}
