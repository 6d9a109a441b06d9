package minimal

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/contract"
)

func TestContract(t *testing.T) {
	contract.Run(t, contract.Suite{
		Capabilities: Capabilities,
		VirtualTime:  true,
		NewCloud: func(*testing.T) contract.Cloud {
			device := &fake{balancers: map[nlb.Owner]Balancer{}, last: netip.MustParseAddr("192.0.2.0")}
			return contract.Cloud{
				Nodes: []nlb.Node{{Name: "n1"}, {Name: "n2"}, {Name: "n3"}},
				View:  device.view,
				Open: func(_ context.Context, _ string, wire *contract.Wire) (nlb.Backend, error) {
					return Backend{Appliance: client{device, wire}}, nil
				},
			}
		},
	})
}

// fake is the appliance. It outlives the back ends that the suite opens.
type fake struct {
	balancers map[nlb.Owner]Balancer
	last      netip.Addr
}

func (f *fake) view() (view contract.View) {
	for _, found := range f.balancers {
		balancer := contract.Balancer{ID: found.Address.String(), Addresses: []netip.Addr{found.Address}}
		for port, sends := range found.Listeners {
			listener := contract.Listener{Port: port, Protocol: nlb.TCP, CheckProtocol: nlb.TCP, CheckPort: nlb.TrafficPort}
			for _, node := range sends.Nodes {
				listener.Targets = append(listener.Targets, contract.Target{Node: node, Port: sends.NodePort})
			}
			balancer.Listeners = append(balancer.Listeners, listener)
		}
		view.Balancers = append(view.Balancers, balancer)
	}
	return view
}

// client reaches the fake through the wire, where the suite counts and cuts calls.
type client struct {
	*fake
	wire *contract.Wire
}

func (c client) List(context.Context) (all []Balancer, err error) {
	err = c.wire.Read(func() error {
		all = slices.Collect(maps.Values(c.balancers))
		return nil
	})
	return all, err
}

func (c client) Put(_ context.Context, owner nlb.Owner, listeners Listeners) error {
	return c.wire.Write(func() error {
		address := c.balancers[owner].Address
		if !address.IsValid() {
			c.last = c.last.Next()
			address = c.last
		}
		c.balancers[owner] = Balancer{Owner: owner, Address: address, Listeners: listeners}
		return nil
	})
}

func (c client) Delete(_ context.Context, owner nlb.Owner) error {
	return c.wire.Write(func() error {
		delete(c.balancers, owner)
		return nil
	})
}
