package balancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
)

// Holdings implements [nlb.Backend].
func (b *Backend) Holdings(ctx context.Context) ([]nlb.Holding, error) {
	l, err := b.inventory.listing.get(ctx, 0)
	if err == nil {
		err = b.inventory.learnLooseGroups(ctx, l, resourcePrefix)
	}
	if err != nil {
		return nil, fmt.Errorf("listing the cluster's resources: %w", api.Explain(err))
	}

	type key struct {
		owner    nlb.Owner
		retained bool
	}
	found := map[key][]nlb.Resource{}
	// A balancer's tags change last on retention, so they speak for its parts.
	through := map[string]key{}
	add := func(t tags, via string, resource nlb.Resource) (key, bool) {
		owner, ours := b.cluster.ownerOf(t)
		k, part := through[via]
		if !part {
			k = key{owner, b.cluster.retained(t) || t.has(tagRetain)}
		}
		if ours {
			found[k] = append(found[k], resource)
		}
		return k, ours
	}
	for arn, lb := range l.balancers {
		t := b.inventory.tagsOf(arn)
		if !t.has(tagServiceUID) && !generatedName.MatchString(lb.name) {
			continue
		}
		if k, ours := add(t, "", nlb.Resource{Kind: "load balancer", Name: lb.name, ID: arn}); ours {
			through[arn] = k
			for _, id := range lb.securityGroups {
				through[id] = k
			}
		}
	}
	for arn, group := range l.groups {
		if _, ours := through[group.balancer]; ours || l.balancers[group.balancer].arn == "" {
			add(b.inventory.tagsOf(arn), group.balancer, nlb.Resource{Kind: "target group", Name: group.name, ID: arn})
		}
	}
	for _, group := range b.firewalls.where(managed) {
		resource := nlb.Resource{Kind: "security group", Name: group.name, ID: group.id}
		k, attached := through[group.id]
		switch {
		case b.nodeAccess.isGroup(group):
			found[key{}] = append(found[key{}], resource)
		case attached && !group.tags.has(tagServiceName) && strings.HasPrefix(group.name, namePrefix(k.owner)):
			found[k] = append(found[k], resource)
		default:
			add(group.tags, group.id, resource)
		}
	}

	var holdings []nlb.Holding
	for k, resources := range found {
		slices.SortFunc(resources, func(x, y nlb.Resource) int { return cmp.Or(cmp.Compare(x.Kind, y.Kind), cmp.Compare(x.ID, y.ID)) })
		holdings = append(holdings, nlb.Holding{Owner: k.owner, Retained: k.retained, Resources: resources})
	}
	slices.SortFunc(holdings, func(x, y nlb.Holding) int {
		return cmp.Or(cmp.Compare(x.Owner.String(), y.Owner.String()), cmp.Compare(x.Resources[0].ID, y.Resources[0].ID))
	})
	return holdings, nil
}
