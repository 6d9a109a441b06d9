package api

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	ionoscloud "github.com/ionos-cloud/sdk-go/v6"
)

// Balancer is a Network Load Balancer.
type Balancer struct {
	ID, Name               string
	State                  State
	ListenerLAN, TargetLAN int32
	Addresses              []netip.Addr
	// TargetSide holds the balancer's own addresses on the target LAN.
	TargetSide []netip.Addr
	// Rules are sorted by listener.
	Rules []Rule
}

// State says whether a resource is being worked on.
type State string

// The states of a working resource.
const (
	Available State = "AVAILABLE"
	Busy      State = "BUSY"
)

// Rule is a forwarding rule.
type Rule struct {
	ID       string
	Listener netip.AddrPort
	Settings RuleSettings
	// Targets are sorted by address.
	Targets []Target
}

// RuleSettings is how a rule treats connections.
type RuleSettings struct {
	Protocol, Algorithm                          string
	ClientTimeout, TargetTimeout, ConnectTimeout time.Duration
	Retries                                      int32
}

// Target is where a rule sends connections.
type Target struct {
	Address       netip.AddrPort
	Weight        int32
	ProxyProtocol string
	Check         bool
	CheckInterval time.Duration
	Maintenance   bool
}

// IONOS's words and defaults. A reply may leave a default out.
const (
	RoundRobin = "ROUND_ROBIN"
	SourceIP   = "SOURCE_IP"
	NoProxy    = "none"
	ProxyV2    = "v2"

	DefaultIdleTimeout    = 50 * time.Second
	DefaultConnectTimeout = 5 * time.Second
	DefaultCheckInterval  = 2 * time.Second
	DefaultRetries        = 3
)

// withChildren is the depth at which a list shows the properties of its items' children.
const withChildren = 3

// Balancers lists the data centre's balancers, whoever owns them.
func (c *Client) Balancers(ctx context.Context) ([]Balancer, error) {
	items, err := list(c, "load balancers", func(offset int32) (*[]ionoscloud.NetworkLoadBalancer, *ionoscloud.PaginationLinks, error) {
		reply, _, err := c.sdk.NetworkLoadBalancersApi.DatacentersNetworkloadbalancersGet(ctx, c.datacenter).Depth(withChildren).Offset(offset).Execute()
		return reply.Items, reply.Links, err
	})
	return convert(items, readBalancer), err
}

func readBalancer(item ionoscloud.NetworkLoadBalancer) Balancer {
	properties := value(item.Properties)
	balancer := Balancer{
		ID: value(item.Id), Name: value(properties.Name), State: State(value(item.Metadata.GetState())),
		ListenerLAN: value(properties.ListenerLan), TargetLAN: value(properties.TargetLan),
		Addresses: parseAddresses(properties.Ips), TargetSide: parseAddresses(properties.LbPrivateIps),
		Rules: convert(value(item.Entities.GetForwardingrules().GetItems()), readRule),
	}
	slices.SortFunc(balancer.Rules, func(a, b Rule) int { return a.Listener.Compare(b.Listener) })
	return balancer
}

func readRule(item ionoscloud.NetworkLoadBalancerForwardingRule) Rule {
	properties := value(item.Properties)
	timing := value(properties.HealthCheck)
	rule := Rule{
		ID: value(item.Id), Listener: addressAndPort(properties.ListenerIp, properties.ListenerPort),
		Settings: RuleSettings{
			Protocol: value(properties.Protocol), Algorithm: value(properties.Algorithm),
			ClientTimeout:  duration(timing.ClientTimeout, DefaultIdleTimeout),
			TargetTimeout:  duration(timing.TargetTimeout, DefaultIdleTimeout),
			ConnectTimeout: duration(timing.ConnectTimeout, DefaultConnectTimeout),
			Retries:        *cmp.Or(timing.Retries, new(int32(DefaultRetries))),
		},
		Targets: convert(value(properties.Targets), readTarget),
	}
	slices.SortFunc(rule.Targets, func(a, b Target) int { return a.Address.Compare(b.Address) })
	return rule
}

func readTarget(item ionoscloud.NetworkLoadBalancerForwardingRuleTarget) Target {
	check := value(item.HealthCheck)
	return Target{
		Address: addressAndPort(item.Ip, item.Port), Weight: value(item.Weight),
		ProxyProtocol: cmp.Or(value(item.ProxyProtocol), NoProxy),
		Check:         check.Check == nil || *check.Check,
		CheckInterval: duration(check.CheckInterval, DefaultCheckInterval),
		Maintenance:   value(check.Maintenance),
	}
}

func addressAndPort(address *string, port *int32) netip.AddrPort {
	return netip.AddrPortFrom(parseAddress(value(address)), uint16(value(port)))
}

func duration(milliseconds *int32, fallback time.Duration) time.Duration {
	if milliseconds == nil {
		return fallback
	}
	return time.Duration(*milliseconds) * time.Millisecond
}

func milliseconds(d time.Duration) *int32 { return new(int32(d.Milliseconds())) }

// CreateBalancer asks for a balancer with its rules.
func (c *Client) CreateBalancer(ctx context.Context, balancer Balancer) (RequestID, error) {
	body := ionoscloud.NetworkLoadBalancer{Properties: &ionoscloud.NetworkLoadBalancerProperties{
		Name: &balancer.Name, ListenerLan: &balancer.ListenerLAN, TargetLan: &balancer.TargetLAN,
	}}
	if len(balancer.Addresses) > 0 {
		body.Properties.Ips = new(convert(balancer.Addresses, netip.Addr.String))
	}
	if len(balancer.Rules) > 0 {
		body.Entities = &ionoscloud.NetworkLoadBalancerEntities{
			Forwardingrules: &ionoscloud.NetworkLoadBalancerForwardingRules{Items: new(convert(balancer.Rules, newRule))},
		}
	}
	_, response, err := c.sdk.NetworkLoadBalancersApi.DatacentersNetworkloadbalancersPost(ctx, c.datacenter).NetworkLoadBalancer(body).Execute()
	return c.accepted(response, err)
}

// DeleteBalancer asks for a balancer to go, with its rules.
func (c *Client) DeleteBalancer(ctx context.Context, id string) (RequestID, error) {
	return c.accepted(c.sdk.NetworkLoadBalancersApi.DatacentersNetworkloadbalancersDelete(ctx, c.datacenter, id).Execute())
}

// AddRule asks for one more rule.
func (c *Client) AddRule(ctx context.Context, balancerID string, rule Rule) (RequestID, error) {
	_, response, err := c.sdk.NetworkLoadBalancersApi.DatacentersNetworkloadbalancersForwardingrulesPost(ctx, c.datacenter, balancerID).
		NetworkLoadBalancerForwardingRule(newRule(rule)).Execute()
	return c.accepted(response, err)
}

// UpdateRule asks for a rule's settings and targets to be replaced. It does
// not restate the listener, which IONOS has been seen to take for a duplicate.
func (c *Client) UpdateRule(ctx context.Context, balancerID string, rule Rule) (RequestID, error) {
	_, response, err := c.sdk.NetworkLoadBalancersApi.DatacentersNetworkloadbalancersForwardingrulesPatch(ctx, c.datacenter, balancerID, rule.ID).
		NetworkLoadBalancerForwardingRuleProperties(changeable(rule)).Execute()
	return c.accepted(response, err)
}

// DeleteRule asks for a rule to go.
func (c *Client) DeleteRule(ctx context.Context, balancerID string, rule Rule) (RequestID, error) {
	return c.accepted(c.sdk.NetworkLoadBalancersApi.DatacentersNetworkloadbalancersForwardingrulesDelete(ctx, c.datacenter, balancerID, rule.ID).Execute())
}

func newRule(rule Rule) ionoscloud.NetworkLoadBalancerForwardingRule {
	properties := changeable(rule)
	properties.Name = new(fmt.Sprintf("port-%d", rule.Listener.Port()))
	properties.ListenerIp = new(rule.Listener.Addr().String())
	properties.ListenerPort = new(int32(rule.Listener.Port()))
	return ionoscloud.NetworkLoadBalancerForwardingRule{Properties: &properties}
}

func changeable(rule Rule) ionoscloud.NetworkLoadBalancerForwardingRuleProperties {
	settings := rule.Settings
	return ionoscloud.NetworkLoadBalancerForwardingRuleProperties{
		Protocol: &settings.Protocol, Algorithm: &settings.Algorithm,
		HealthCheck: &ionoscloud.NetworkLoadBalancerForwardingRuleHealthCheck{
			ClientTimeout: milliseconds(settings.ClientTimeout), TargetTimeout: milliseconds(settings.TargetTimeout),
			ConnectTimeout: milliseconds(settings.ConnectTimeout), Retries: &settings.Retries,
		},
		Targets: new(convert(rule.Targets, newTarget)),
	}
}

func newTarget(target Target) ionoscloud.NetworkLoadBalancerForwardingRuleTarget {
	return ionoscloud.NetworkLoadBalancerForwardingRuleTarget{
		Ip: new(target.Address.Addr().String()), Port: new(int32(target.Address.Port())),
		Weight: &target.Weight, ProxyProtocol: &target.ProxyProtocol,
		HealthCheck: &ionoscloud.NetworkLoadBalancerForwardingRuleTargetHealthCheck{
			Check: &target.Check, CheckInterval: milliseconds(target.CheckInterval), Maintenance: &target.Maintenance,
		},
	}
}
