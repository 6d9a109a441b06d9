// Package minimal is the smallest back end that passes the contract suite.
package minimal

import (
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// Appliance is the API of a balancer that proxies TCP, and checks a target by
// connecting to it. It chooses addresses itself, and serves one cluster.
type Appliance interface {
	List(context.Context) ([]Balancer, error)
	// Put creates or updates the balancer of an owner.
	Put(context.Context, nlb.Owner, Listeners) error
	Delete(context.Context, nlb.Owner) error
}

// Balancer is what the appliance keeps for one Service.
type Balancer struct {
	Owner     nlb.Owner
	Address   netip.Addr
	Listeners Listeners
}

// Listeners are keyed by port.
type Listeners map[int32]Listener

// Listener sends connections to one port on some nodes.
type Listener struct {
	NodePort int32
	Nodes    []string
}

// Capabilities lists no settings, so the core refuses them all.
var Capabilities = nlb.Capabilities{Name: "Minimal"}

// Backend implements nlb.Backend.
type Backend struct{ Appliance Appliance }

// Plan reads and compares. Only its steps write.
func (b Backend) Plan(ctx context.Context, req *nlb.Request) (*nlb.Plan, error) {
	all, err := b.Appliance.List(ctx)
	if err != nil {
		return nil, err
	}
	plan := &nlb.Plan{State: nlb.State{Phase: nlb.Absent}}
	var live Listeners
	i := slices.IndexFunc(all, func(found Balancer) bool { return found.Owner == req.Owner })
	if i >= 0 {
		live, plan.State = all[i].Listeners, stateOf(all[i])
	}
	if req.Spec == nil {
		if i >= 0 {
			plan.Add("delete the balancer", func(ctx context.Context) error { return b.Appliance.Delete(ctx, req.Owner) })
		}
		return plan, nil
	}
	if wanted := listeners(req, live); len(wanted) > 0 && !reflect.DeepEqual(wanted, live) {
		plan.Add("set the listeners", func(ctx context.Context) error { return b.Appliance.Put(ctx, req.Owner, wanted) })
	}
	return plan, nil
}

func listeners(req *nlb.Request, live Listeners) Listeners {
	ports := req.Spec.Ports
	if req.Problems.Blocks(live != nil) {
		// Nothing is created, and what exists only follows its nodes.
		ports = nil
		for number, listener := range live {
			ports = append(ports, nlb.Port{Number: number, NodePort: listener.NodePort})
		}
	}
	wanted := Listeners{}
	for _, port := range ports {
		listener := Listener{NodePort: port.NodePort}
		for _, target := range req.Targets(port) {
			listener.Nodes = append(listener.Nodes, target.Node.Name)
		}
		wanted[port.Number] = listener
	}
	return wanted
}

func stateOf(balancer Balancer) nlb.State {
	state := nlb.State{
		Phase: nlb.Active, ID: balancer.Address.String(), Publishable: true,
		Frontends: []nlb.Frontend{{Addresses: []netip.Addr{balancer.Address}}},
	}
	for _, port := range slices.Sorted(maps.Keys(balancer.Listeners)) {
		listener := nlb.ListenerState{Port: port, Protocol: nlb.TCP}
		for _, node := range balancer.Listeners[port].Nodes {
			listener.Targets = append(listener.Targets, nlb.TargetState{ID: node, Node: node, Health: nlb.Unreported})
		}
		state.Listeners = append(state.Listeners, listener)
	}
	return state
}

// Holdings lists what `mooring cleanup` could remove.
func (b Backend) Holdings(ctx context.Context) ([]nlb.Holding, error) {
	all, err := b.Appliance.List(ctx)
	var holdings []nlb.Holding
	for _, balancer := range all {
		resource := nlb.Resource{Kind: "balancer", ID: balancer.Address.String()}
		holdings = append(holdings, nlb.Holding{Owner: balancer.Owner, Resources: []nlb.Resource{resource}})
	}
	return holdings, err
}
