package balancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
)

func roleTag(scheme nlb.Scheme) string {
	if scheme == nlb.Internal {
		return "kubernetes.io/role/internal-elb"
	}
	return "kubernetes.io/role/elb"
}

// discoverSubnets picks one subnet a zone, and counts the rejected by reason.
// If any subnet has the scheme's role tag, only those that do are candidates.
func (b *Backend) discoverSubnets(ctx context.Context, scheme nlb.Scheme, subnets []*subnet, maxAge time.Duration) ([]*subnet, map[string]int, error) {
	var gateways routes
	if scheme == nlb.InternetFacing {
		var err error
		if gateways, err = b.network.routes.get(ctx, maxAge); err != nil {
			return nil, nil, err
		}
	}
	rejected := map[string]int{}
	var usable []*subnet
	for _, s := range subnets {
		switch {
		case !s.tags.has(b.cluster.tagKey()) && slices.ContainsFunc(sortedKeys(s.tags), namesCluster):
			rejected["tagged for another cluster"]++
		case len(s.zone) != len(b.cloud.Region)+1:
			rejected["outside the ordinary zones"]++
		case scheme == nlb.InternetFacing && !gateways.public(s.id):
			rejected["without a route to an internet gateway"]++
		case s.free < freeAddressesNeeded:
			rejected["nearly full"]++
		default:
			usable = append(usable, s)
		}
	}
	lacksRole := func(s *subnet) bool { return !s.tags.has(roleTag(scheme)) }
	if withRole := slices.DeleteFunc(slices.Clone(usable), lacksRole); len(withRole) > 0 {
		usable = withRole
	}
	rank := func(s *subnet) int {
		if s.tags.has(b.cluster.tagKey()) {
			return 0
		}
		return 1
	}
	slices.SortFunc(usable, func(x, y *subnet) int {
		return cmp.Or(byZone(x, y), cmp.Compare(rank(x), rank(y)), strings.Compare(x.id, y.id))
	})
	return slices.CompactFunc(usable, func(x, y *subnet) bool { return x.zone == y.zone }), rejected, nil
}

func namesCluster(key string) bool { return strings.HasPrefix(key, api.ClusterTagPrefix) }

func noSubnets(vpc string, scheme nlb.Scheme, rejected map[string]int) *nlb.Problem {
	cause := fmt.Sprintf("no subnet of %s suits an %s load balancer", vpc, scheme)
	var reasons []string
	for _, reason := range sortedKeys(rejected) {
		reasons = append(reasons, fmt.Sprintf("%d %s", rejected[reason], reason))
	}
	if len(reasons) > 0 {
		cause += " (" + strings.Join(reasons, ", ") + ")"
	}
	return &nlb.Problem{
		Reason: nlb.ReasonNotFound,
		Cause:  cause,
		Remedy: fmt.Sprintf("name subnets in %s, or tag suitable ones with %s", nlb.SubnetsKey, roleTag(scheme)),
	}
}
