package diff

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/ownership"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/secgroups"
)

// findClassic asks for a Service's Classic Load Balancer only where something hints at one.
func findClassic(s *service, loadBalancers model.Table[*model.LoadBalancer]) *model.Classic {
	snap, owner := s.snap, s.req.Owner
	name, owned := ownership.LoadBalancerName(owner), func(elb *model.Classic) bool { return s.cluster.OwnsClassic(owner, elb) }
	if owner.UID == "" && owner.Name != "" {
		snap.NeedList(model.ClassicList, model.AnyAge)
	}
	elb := snap.Classics.Find(owned)
	if elb != nil {
		name = elb.Name
	}
	if elb != nil || classicHostname.MatchString(s.req.PublishedHostname) || s.cluster.ClassicGroup(snap.Region, owner, nil) != nil ||
		slices.ContainsFunc(loadBalancers, func(lb *model.LoadBalancer) bool { return lb.Tags.Has(ownership.ReplacesClassic) }) {
		snap.Need(model.ClassicByName, name, owner.UID == "" && elb == nil || elb != nil && !elb.Stale && !elb.HealthAsOf.IsZero() && s.req.Freshness != nlb.FreshAll)
	}
	if elb != nil && !snap.Incomplete() && s.req.Spec != nil {
		snap.Need(model.ClassicHealth, name, (!elb.HealthAsOf.IsZero() || s.req.TargetsOnly) && s.req.Freshness == nlb.Cached)
	}
	return elb
}

// heldPort returns the port of the Service that a listener is for, if that has a node port.
func heldPort(spec *nlb.Spec, listener model.ClassicListener) (nlb.Port, bool) {
	i := slices.IndexFunc(spec.Ports, func(port nlb.Port) bool {
		return port.Number == listener.Port && port.Protocol.CarriesTCP() && port.NodePort != 0
	})
	if i < 0 {
		return nlb.Port{}, false
	}
	return spec.Ports[i], true
}

// classicListeners includes those that a crash has left deleted, or without their policies.
func classicListeners(elb *model.Classic) []model.ClassicListener {
	moving := ownership.MovingListeners(elb.Tags)
	return append(moving, slices.DeleteFunc(slices.Clone(elb.Listeners), func(live model.ClassicListener) bool {
		return slices.ContainsFunc(moving, func(l model.ClassicListener) bool { return l.Port == live.Port })
	})...)
}

// keepClassic makes a Classic Load Balancer follow what kube-proxy follows, and the
// source ranges. published is set if it is the one that the core is told of.
func keepClassic(s *service, published bool) {
	elb, spec := s.classic, s.req.Spec
	var held []nlb.Port
	for _, listener := range classicListeners(elb) {
		if port, holds := heldPort(spec, listener); holds {
			held = append(held, port)
		}
	}
	if len(held) == 0 {
		planInstances(s, nil, nlb.Effect{})
		return
	}
	for _, listener := range classicListeners(elb) {
		planClassicListener(s, listener)
	}
	check := classicCheck(s, held)
	if check != elb.Check {
		s.plan.Add(op.SetClassicCheck{ClassicName: op.ClassicName(elb.Name), Check: check})
	}
	var instances []model.Target
	for id, status := range elb.Instances {
		instances = append(instances, model.Target{TargetRef: nlb.TargetRef{ID: id, Port: held[0].NodePort}, TargetStatus: &status})
	}
	registered := &model.TargetGroup{Targets: model.Targets{}.With(instances...)}
	var wanted []string
	for _, target := range s.candidates.Wanted(s.plan, held[0], registered) {
		wanted = append(wanted, target.ID)
	}
	var effect nlb.Effect
	if published {
		effect.Port = held[0].Number
	}
	planInstances(s, wanted, effect)

	ports := make([]secgroups.Port, len(held))
	for i, port := range held {
		ports[i] = secgroups.Port{Number: port.Number, Protocol: nlb.TCP, Group: model.Shape{Protocol: nlb.TCP}, TargetPorts: []int32{port.NodePort}, Check: check}
	}
	groups := s.securityGroups()
	groups.KeepClassic(elb, groups.NodeGroups(s.candidates.Each), ports, s.req.TargetsOnly || s.req.Problems.Blocks(true))
}

func planInstances(s *service, wanted []string, effect nlb.Effect) {
	elb, registered := s.classic, slices.Sorted(maps.Keys(s.classic.Instances))
	slices.Sort(wanted)
	lacking := func(ids, in []string) []string {
		return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { _, found := slices.BinarySearch(in, id); return found })
	}
	if add := lacking(wanted, registered); len(add) > 0 {
		s.plan.Add(op.SetInstances{ClassicName: op.ClassicName(elb.Name), IDs: add})
	}
	if remove := lacking(registered, wanted); len(remove) > 0 {
		for _, listener := range elb.Listeners {
			for _, id := range remove {
				if listener.Port == effect.Port {
					effect.Deregister = append(effect.Deregister, nlb.TargetRef{ID: id, Port: listener.InstancePort})
				}
			}
		}
		s.plan.Add(op.SetInstances{ClassicName: op.ClassicName(elb.Name), IDs: remove, Remove: true}).Effect = effect
	}
}

// planClassicListener closes a port that the Service has dropped, or follows it to another node port.
func planClassicListener(s *service, listener model.ClassicListener) {
	elb, name := s.classic, op.ClassicName(s.classic.Name)
	port, holds := heldPort(s.req.Spec, listener)
	key, value := ownership.MovingTag(listener)
	if holds && port.NodePort == listener.InstancePort && !elb.Tags.Has(key) {
		return
	}
	tag := op.Tag{Kind: model.KindClassic, Resource: elb.Ref(), Purpose: op.UpdateTags}
	var last *op.Operation
	if record := tag; holds && !elb.Tags.Has(key) {
		record.Add = model.Tags{key: value}
		last = s.plan.Add(record)
	}
	if slices.ContainsFunc(elb.Listeners, func(live model.ClassicListener) bool {
		return live.Port == listener.Port && live.InstancePort != port.NodePort
	}) {
		last = s.plan.Add(op.DeleteClassicListener{ClassicName: name, Listener: listener}, last)
		if last.Effect.Closes = true; !holds {
			last.Effect.Interrupts = fmt.Sprint("ends all traffic to port ", listener.Port)
		}
	}
	if holds {
		policies := elb.InstancePolicies[listener.InstancePort]
		listener.InstancePort = port.NodePort
		last = s.plan.Add(op.PutClassicListener{ClassicName: name, Listener: listener, InstancePolicies: policies}, last)
	}
	if tag.RemoveLast = []string{key}; holds || elb.Tags.Has(key) {
		s.plan.Add(tag, last)
	}
}

// classicCheck moves the check only if its port no longer suits the traffic policy.
func classicCheck(s *service, held []nlb.Port) nlb.Probe {
	spec, check := s.req.Spec, s.classic.Check
	statedPort, statedProtocol := s.req.Annotations[awsPrefix+"healthcheck-port"], s.req.Annotations[awsPrefix+"healthcheck-protocol"]
	moveTo := func(to nlb.Probe) {
		if check.Port = to.Port; statedProtocol == "" {
			check.Protocol, check.Path = to.Protocol, to.Path
		}
	}
	switch shared := s.settings.ClusterCheck; {
	case statedPort != "" && statedPort != "traffic-port":
	case spec.Local && statedPort == "":
		if check.Port != spec.HealthCheckNodePort {
			moveTo(nlb.Probe{Protocol: nlb.HTTP, Port: spec.HealthCheckNodePort, Path: "/healthz"})
		}
	case check.Port == shared.Port || slices.ContainsFunc(held, func(port nlb.Port) bool { return port.NodePort == check.Port }):
	case slices.ContainsFunc(classicListeners(s.classic), func(l model.ClassicListener) bool { return l.InstancePort == check.Port }):
		check.Port = held[0].NodePort
	case shared.Port != 0:
		moveTo(shared)
	default:
		moveTo(nlb.Probe{Protocol: nlb.TCP, Port: held[0].NodePort})
	}
	return check
}

func describeClassic(s *service) nlb.State {
	elb := s.classic
	state := nlb.State{Phase: nlb.Active, ID: elb.Name, Hostname: elb.Hostname, Scheme: elb.Scheme, Publishable: true, HealthAsOf: elb.HealthAsOf}
	for _, zone := range elb.Zones {
		state.Frontends = append(state.Frontends, nlb.Frontend{Zone: zone})
	}
	if s.candidates == nil {
		return state
	}
	for _, listener := range elb.Listeners {
		described := nlb.ListenerState{Port: listener.Port, Protocol: nlb.TCP, Check: elb.Check}
		for _, id := range slices.Sorted(maps.Keys(elb.Instances)) {
			status, at := elb.Instances[id], s.candidates.Locate(id)
			described.Targets = append(described.Targets, nlb.TargetState{
				ID: id, Port: listener.InstancePort, Node: at.Node, Zone: at.Zone, Health: status.Health, Detail: status.Detail,
			})
		}
		state.Listeners = append(state.Listeners, described)
	}
	return state
}

// planClassicDeletion names the Service on the security group first, which nothing else ties to it afterwards.
func planClassicDeletion(s *service) *op.Operation {
	var marked *op.Operation
	if group := s.cluster.ClassicGroup(s.snap.Region, s.req.Owner, s.classic); group != nil && !group.Tags.Has(ownership.ServiceName) {
		tags := s.cluster.OwnerTags(s.req.Owner)
		if s.req.Owner.UID == "" {
			tags = tags.Without(ownership.ServiceUID)
		}
		marked = s.plan.Add(op.Tag{Kind: model.KindSecurityGroup, Resource: group.Ref(), Purpose: op.MarkForDelete, Add: tags})
	}
	deletion := s.plan.Add(op.DeleteClassic{ClassicName: op.ClassicName(s.classic.Name)}, marked)
	deletion.Effect.Deletes = s.classic.Name
	return deletion
}

// planClassicRemoval is for a Service that wants no load balancer. One that is retained only loses its instances.
func planClassicRemoval(s *service) {
	elb := s.classic
	if !retains(s) && !elb.Tags.Has(ownership.Retain) {
		planClassicDeletion(s)
	} else if planInstances(s, nil, nlb.Effect{}); !elb.Tags.Has(ownership.Retain) {
		s.plan.Add(op.Tag{Kind: model.KindClassic, Resource: elb.Ref(), Purpose: op.Retain, Add: model.Tags{ownership.Retain: "true"}})
	}
	if len(s.plan.Operations) > 0 && s.result.State.Phase == nlb.Absent {
		s.result.State = describeClassic(s)
	}
}

// planClassicLeftovers is for a Service whose Classic Load Balancer has gone.
func planClassicLeftovers(s *service) {
	if group := s.cluster.ClassicGroup(s.snap.Region, s.req.Owner, nil); group != nil && !s.owned.Carries(group.ID) {
		s.securityGroups().Delete(group)
	}
}

// hasLostItsClassic reports whether the Service's status names its own Classic Load Balancer, which has gone.
func hasLostItsClassic(s *service) bool {
	name := ownership.LoadBalancerName(s.req.Owner)
	return strings.HasPrefix(strings.TrimPrefix(s.req.PublishedHostname, "internal-"), name+"-") && s.snap.Classics.Get(name) == nil
}
