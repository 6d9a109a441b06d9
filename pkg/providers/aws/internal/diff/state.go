package diff

import (
	"slices"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/secgroups"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/targets"
)

// routingDelay was measured on a real NLB: https://github.com/aws/containers-roadmap/issues/470.
const routingDelay = 40 * time.Second

// identify says where a load balancer is, as far as is known.
func identify(lb *model.LoadBalancer) nlb.State {
	state := nlb.State{Phase: lb.Phase, ID: lb.ID, Hostname: lb.Hostname, Scheme: lb.Scheme, RoutingDelay: routingDelay}
	for _, m := range lb.Mappings {
		ipv4, ipv6 := lb.ClientAddresses(m)
		state.Frontends = append(state.Frontends, nlb.Frontend{
			Zone: m.Zone, Subnet: m.Subnet, Static: len(m.Addresses()) > 0, Addresses: model.Mapping{Private: ipv4, IPv6: ipv6}.Addresses(),
		})
	}
	return state
}

// describe tells the core of a load balancer.
func describe(s *service, lb *model.LoadBalancer) nlb.State {
	spec, state := s.req.Spec, identify(lb)
	complete := len(spec.Ports) > 0 && !slices.ContainsFunc(spec.Ports, func(port nlb.Port) bool { return lb.Listeners[port.Number].ID == "" })
	state.Publishable = s.publishes(lb) || complete && lb.Phase != nlb.Failed && !s.adopting

	unknown := slices.ContainsFunc(lb.Mappings, func(m model.Mapping) bool {
		ipv4, ipv6 := lb.ClientAddresses(m)
		return !ipv4.IsValid() || lb.DualStack && !ipv6.IsValid()
	})
	if unknown && lb.Phase != nlb.Failed && (spec.PublishAddresses || s.req.Freshness == nlb.FreshAll) && !s.req.TargetsOnly {
		if s.snap.Need(model.LoadBalancerInterfaces, lb.ID, false); spec.PublishAddresses {
			s.plan.WaitFor("AWS to assign the addresses")
		}
	}
	// Without its addresses, the status is better left as it is.
	if unknown && s.req.TargetsOnly && len(s.req.PublishedAddresses) > 0 {
		state.Publishable = false
	}

	for _, listener := range lb.SortedListeners() {
		if !hasPort(spec, listener.Port) && listener.Port > highestPort-model.MaxListeners && !s.req.TargetsOnly {
			continue
		}
		described := nlb.ListenerState{Port: listener.Port, Protocol: listener.Protocol}
		if group := s.owned.TargetGroups.Get(listener.Group); group != nil {
			describeGroup(s, lb, group, &described)
			checkFirewalls(s, lb, listener.Port, group, &described)
			if state.HealthAsOf.IsZero() || group.HealthAsOf.Before(state.HealthAsOf) {
				state.HealthAsOf = group.HealthAsOf
			}
		}
		state.Listeners = append(state.Listeners, described)
	}
	return state
}

func describeGroup(s *service, lb *model.LoadBalancer, group *model.TargetGroup, listener *nlb.ListenerState) {
	describeTargets(s, group, listener)
	listener.ZoneBound = group.Attributes[model.CrossZone] == "false" || !group.Attributes.On(model.CrossZone) && lb.Attributes[model.CrossZone] == "false"
	if lb.Scheme == nlb.Internal && group.Attributes.On(model.PreserveClientIP) && !group.Protocol.CarriesUDP() {
		s.plan.Problems.Add(nlb.Note, nlb.ReasonHairpin, nlb.Origin{},
			"a connection from inside the cluster to this load balancer hangs whenever it is sent back to the node or pod that it came from",
			"use the Service's cluster address there, or set the target group attribute "+model.PreserveClientIP+"=false")
	}
}

func describeTargets(s *service, group *model.TargetGroup, listener *nlb.ListenerState) {
	listener.Check, listener.Pods, listener.Targets = group.Check, group.Pods, make([]nlb.TargetState, 0, len(group.Targets))
	listener.Gate = lbcGate(group)
	shared := targets.IsShared(s.req, group)
	for _, target := range group.Targets {
		if at := s.candidates.Locate(target.ID); !shared || s.candidates.Owns(group, target.TargetRef) {
			listener.Targets = append(listener.Targets, nlb.TargetState{
				ID: target.ID, Port: target.Port, Node: at.Node, Pod: at.Pod, Zone: at.Zone, Health: target.Health, Detail: target.Detail,
			})
		}
	}
}

// checkFirewalls waits until the plan has nothing more to open. listener is 0 where it is not known.
func checkFirewalls(s *service, lb *model.LoadBalancer, listener int32, group *model.TargetGroup, state *nlb.ListenerState) {
	if lb.Phase != nlb.Active || s.req.TargetsOnly || slices.ContainsFunc(s.plan.Operations, func(operation *op.Operation) bool {
		_, opens := operation.Action.(op.Authorize)
		return opens || operation.Effect.Port != 0
	}) {
		return
	}
	path := secgroups.Path{LoadBalancer: lb, EachTarget: s.candidates.Each, Port: secgroups.Port{
		Number: listener, Protocol: state.Protocol, Group: group.Shape, Check: group.Check, SeesClient: group.Attributes[model.PreserveClientIP] != "false",
	}}
	hasPod := map[string]bool{}
	for _, endpoint := range s.req.Endpoints {
		hasPod[endpoint.Node] = hasPod[endpoint.Node] || endpoint.Ready
	}
	for _, target := range state.Targets {
		if target.Health != nlb.Draining && !slices.Contains(path.Port.TargetPorts, target.Port) {
			path.Port.TargetPorts = append(path.Port.TargetPorts, target.Port)
		}
		shouldPass := len(hasPod) > 0 && (group.Pods || !s.req.Spec.Local || hasPod[target.Node])
		path.Failing = path.Failing || shouldPass && target.Health == nlb.Unhealthy
	}
	var problem *nlb.Problem
	if state.Firewalls, problem = s.securityGroups().Trace(path); problem != nil {
		s.plan.Problems.Append(problem)
	}
}
