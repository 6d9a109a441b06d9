// Package targets decides which nodes and pods each target group holds.
package targets

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mooring-nlb/mooring/internal/words"
	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/ownership"
)

// Candidates are a request's nodes and pods as EC2 knows them.
type Candidates struct {
	req      *nlb.Request
	snapshot *model.Snapshot
	vpc      string
	// withNodes is set if nodes get traffic. pods is nil unless pods do, and is keyed by address.
	withNodes bool
	pods      map[string]pod
}

type pod struct {
	Location
	securityGroups []string
	outsideVPC     bool
	// onNode is set for a node's own address.
	onNode bool
}

// Location is where a target is. It is zero for one that the cluster no longer has.
type Location struct{ Node, Pod, Zone string }

// Find looks up the kinds of target that the Spec asks for, or a group holds.
func Find(s *model.Snapshot, settings model.Settings, cluster ownership.Cluster, req *nlb.Request, groups []*model.TargetGroup) *Candidates {
	has := func(pods bool) bool {
		return (req.Spec.Targets == nlb.Pods) == pods || slices.ContainsFunc(groups, func(g *model.TargetGroup) bool { return g.Pods == pods })
	}
	c := &Candidates{req: req, snapshot: s, vpc: settings.VPC, withNodes: has(false)}
	if !has(true) {
		return c
	}
	s.Need(model.EndpointInterfaces, "", len(req.Endpoints) == 0)
	s.NeedList(model.SubnetList, model.AnyAge)
	isClusterGroup := func(id string) bool {
		group := s.SecurityGroups.Get(id)
		return id == settings.NodeSecurityGroup || group != nil && cluster.Tagged(group.Tags)
	}
	c.pods = map[string]pod{}
	for _, endpoint := range req.Endpoints {
		found := pod{Location: Location{Node: endpoint.Node, Pod: endpoint.Pod, Zone: endpoint.Zone}}
		eni := s.PodInterfaces[endpoint.Address]
		if eni != nil {
			_, isNode := s.Nodes.ByID[eni.Instance]
			found.onNode = slices.Contains(eni.Primary, endpoint.Address) && (isNode || slices.ContainsFunc(eni.SecurityGroups, isClusterGroup))
			if found.securityGroups = eni.SecurityGroups; !isNode && endpoint.Pod == "" {
				// A hand-written address may be anyone's, such as a database's.
				found.securityGroups = slices.DeleteFunc(slices.Clone(eni.SecurityGroups), func(id string) bool { return !isClusterGroup(id) })
			}
		} else if i, known := s.Nodes.ByName[endpoint.Node]; known && s.Nodes.Instances[i] != nil {
			found.securityGroups = s.Nodes.Instances[i].SecurityGroups
		}
		if subnet := s.Subnets.Find(func(subnet *model.Subnet) bool { return subnet.Contains(endpoint.Address) }); subnet != nil {
			found.Zone = subnet.Zone
		} else {
			found.outsideVPC = eni == nil
		}
		c.pods[endpoint.Address.String()] = found
	}
	return c
}

// Locate finds a target by its ID.
func (c *Candidates) Locate(id string) Location {
	if pod, ok := c.pods[id]; ok {
		return pod.Location
	}
	i, ok := c.snapshot.Nodes.ByID[id]
	if !ok {
		return Location{}
	}
	found := Location{Node: c.req.Nodes[i].Name}
	if instance := c.snapshot.Nodes.Instances[i]; instance != nil {
		found.Zone = instance.Zone
	}
	return found
}

// NoneListed reports whether a group holds nodes, and EC2 lists the instance of none of them.
func (c *Candidates) NoneListed(group *model.TargetGroup) (none bool) {
	for _, target := range group.Targets {
		if i, isNode := c.snapshot.Nodes.ByID[target.ID]; isNode {
			if none = c.snapshot.Nodes.Instances[i] == nil; !none {
				break
			}
		}
	}
	return none
}

// Each visits the nodes and pods that traffic may be sent to.
func (c *Candidates) Each(visit func(name, zone string, securityGroups []string)) {
	for id, pod := range c.pods {
		visit(cmp.Or(pod.Pod, id), pod.Zone, pod.securityGroups)
	}
	for i, instance := range c.snapshot.Nodes.Instances {
		if node := &c.req.Nodes[i]; c.withNodes && instance != nil && instance.VPC == c.vpc && c.req.Spec.Selects(node) {
			visit(node.Name, instance.Zone, instance.SecurityGroups)
		}
	}
}

// Zones returns those that have a node or pod, sorted.
func (c *Candidates) Zones() []string {
	zones := map[string]bool{}
	c.Each(func(_, zone string, _ []string) { zones[zone] = true })
	delete(zones, "")
	return slices.Sorted(maps.Keys(zones))
}

// Target is a wanted registration.
type Target struct {
	nlb.TargetRef
	Zone       string
	OutsideVPC bool
	// needed is set if the Service's traffic cannot do without it, and urgent if others wait for it.
	needed, urgent bool
}

// Ports returns the ports that some targets are reached on, sorted.
func Ports(targets []Target) []int32 {
	var ports []int32
	for _, t := range targets {
		if i, known := slices.BinarySearch(ports, t.Port); !known {
			ports = slices.Insert(ports, i, t.Port)
		}
	}
	return ports
}

// Wanted returns what a group should hold, before quotas. One bad node holds up
// no other: it is left out and reported.
func (c *Candidates) Wanted(plan *op.Plan, port nlb.Port, group *model.TargetGroup) []Target {
	var chosen []nlb.Target
	switch {
	case group.Pods:
		chosen = c.req.PodTargets(port, group.IPv6)
	case port.NodePort != 0 || c.req.Preview:
		// A manifest has no node port yet.
		chosen = c.req.NodeTargets(port)
	}
	wanted, skipped := make([]Target, 0, len(chosen)), map[skip][]string{}
	for _, candidate := range chosen {
		t, name, why := c.resolve(candidate, group)
		if reply, rejected := c.snapshot.Memory.Rejected[t.ID]; rejected && why == (skip{}) {
			why = skip{nlb.Warning, "AWS refused it as a target (" + reply + ")", "check that it runs and is reachable from the VPC", true}
		}
		if why == (skip{}) || why != skipPrivatePort && group.Targets.Has(t.TargetRef) {
			wanted = append(wanted, t)
		} else if why != skipUninitialised {
			skipped[why] = append(skipped[why], name)
		}
	}
	for _, why := range slices.SortedFunc(maps.Keys(skipped), func(a, b skip) int { return cmp.Compare(a.cause, b.cause) }) {
		plan.Problems.Add(why.severity, nlb.ReasonNodeSkipped, nlb.Origin{}, words.Some(skipped[why])+" left out: "+why.cause, why.remedy)
		if why.passing {
			plan.Revisit = RejectionMemory
		}
	}
	return wanted
}

// RejectionMemory is how long a target that AWS refused is left out.
const RejectionMemory = 30 * time.Second

// skip is a reason to leave a target out.
type skip struct {
	severity      nlb.Severity
	cause, remedy string
	// passing reasons are looked at again by themselves.
	passing bool
}

var (
	skipUninitialised = skip{cause: "not initialised"}
	skipForeign       = skip{nlb.Note, "not an EC2 instance of this VPC", "use pod targets to reach its pods", false}
	skipNotRunning    = skip{nlb.Note, "EC2 does not show it running", "it is registered once it runs", true}
	skipNoIPv6        = skip{nlb.Warning, "no primary IPv6 address", "give its instance one", false}
	skipPrivatePort   = skip{nlb.Warning, "this port of a node is never published", "target a node port, the API server or a pod", false}
	skipHostPort      = skip{nlb.Warning, "no pod on the host network has this port of a node", "target a node port, the API server or a pod", false}
)

func (c *Candidates) resolve(candidate nlb.Target, group *model.TargetGroup) (t Target, name string, why skip) {
	t.Port, t.needed, t.urgent = candidate.Port, candidate.HasEndpoint && (c.req.Spec.Local || group.Pods), candidate.Kept
	if endpoint := candidate.Endpoint; endpoint != nil {
		t.ID = endpoint.Address.String()
		pod := c.pods[t.ID]
		t.Zone, t.OutsideVPC, t.urgent = pod.Zone, pod.outsideVPC, t.urgent || endpoint.Gated
		switch name = t.ID; {
		case pod.onNode && model.IsPrivatePort(t.Port):
			name, why = fmt.Sprintf("%s port %d", t.ID, t.Port), skipPrivatePort
		case pod.onNode && endpoint.Pod == "" && !model.DefaultNodePorts.Contains(t.Port) && !slices.Contains(apiServerPorts, t.Port):
			name, why = fmt.Sprintf("%s port %d", t.ID, t.Port), skipHostPort
		}
		return t, name, why
	}
	i := c.snapshot.Nodes.ByName[candidate.Node.Name]
	instance := c.snapshot.Nodes.Instances[i]
	if t.ID = c.snapshot.Nodes.IDs[i]; instance != nil {
		t.Zone = instance.Zone
	}
	switch {
	case candidate.Node.ProviderID == "":
		why = skipUninitialised
	case t.ID == "" || instance != nil && instance.Running && instance.VPC != c.vpc:
		why = skipForeign
	case instance == nil || !instance.Running:
		why = skipNotRunning
	case group.IPv6 && !instance.HasPrimaryIPv6:
		why = skipNoIPv6
	}
	return t, candidate.Node.Name, why
}

var apiServerPorts = []int32{443, 6443, 8443}
