package ionos

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/ionos/internal/api"
)

// Examine implements [nlb.Examiner]. It only reads, so it cannot tell whether
// the user may write.
func (b *backend) Examine(ctx context.Context, nodes []nlb.Node) []nlb.Finding {
	location, err := b.location.get(ctx, 0)
	if err != nil {
		return []nlb.Finding{unreadable("data center", err)}
	}
	return slices.Concat(
		[]nlb.Finding{{Subject: "data center", Detail: fmt.Sprintf("%s in %s", b.config.Datacenter, location)}},
		b.examineLANs(ctx),
		[]nlb.Finding{b.examineHoldings(ctx)},
		b.examineQuotas(ctx),
		b.examineNodes(ctx, nodes),
	)
}

func unreadable(subject string, err error) nlb.Finding {
	problem, ok := errors.AsType[*nlb.Problem](err)
	if !ok {
		problem = refusal(nlb.ReasonCloudRejected, nlb.Origin{}, err.Error(), "check datacenter and endpoint in the cloud config")
	}
	return nlb.Finding{Subject: subject, Problem: problem}
}

func finding(subject, detail string, problem *nlb.Problem) nlb.Finding {
	if problem != nil {
		return nlb.Finding{Subject: subject, Problem: problem}
	}
	return nlb.Finding{Subject: subject, Detail: detail}
}

func (b *backend) examineLANs(ctx context.Context) []nlb.Finding {
	lans, err := b.lans.get(ctx, 0)
	if err != nil {
		return []nlb.Finding{unreadable("LANs", err)}
	}
	var findings []nlb.Finding
	examine := func(key string, id int32, public bool) {
		if id != 0 {
			lan, problem := checkLAN(lans, key, id, public)
			findings = append(findings, finding(key, listLANs([]api.LAN{lan}), problem))
		}
	}
	examine("targetLAN", b.config.TargetLAN, false)
	examine("publicLAN", b.config.PublicLAN, true)
	examine("privateLAN", b.config.PrivateLAN, false)
	if b.config.PrivateLAN == b.config.TargetLAN {
		findings = append(findings, finding("privateLAN", "", &nlb.Problem{
			Severity: nlb.Note, Reason: nlb.ReasonConflict,
			Cause: "IONOS may refuse a balancer that listens on its target LAN", Remedy: "give internal balancers a LAN of their own if it does",
		}))
	}
	return findings
}

func (b *backend) examineHoldings(ctx context.Context) nlb.Finding {
	holdings, err := b.Holdings(ctx)
	if err != nil {
		return unreadable("resources", err)
	}
	return finding("resources", fmt.Sprintf("%d Services own some; this cluster's names start with %s", len(holdings), b.names.prefix), nil)
}

func (b *backend) examineQuotas(ctx context.Context) []nlb.Finding {
	quotas, err := b.quotas.get(ctx, 0)
	if err != nil {
		return []nlb.Finding{unreadable("limits", err)}
	}
	examine := func(quota api.Quota, what string) nlb.Finding {
		if !quota.Known {
			return finding(what, "IONOS does not show this user the limit", nil)
		}
		return finding(what, fmt.Sprintf("%d of %d in use", quota.Used, quota.Limit), exhausted(quota, what))
	}
	findings := []nlb.Finding{examine(quotas.Balancers, "network load balancers")}
	if b.config.PublicLAN != 0 {
		findings = append(findings, examine(quotas.Addresses, "reserved addresses"))
	}
	return findings
}

func (b *backend) examineNodes(ctx context.Context, nodes []nlb.Node) []nlb.Finding {
	index, err := b.servers.cache.get(ctx, 0)
	if err != nil {
		return []nlb.Finding{unreadable("nodes", err)}
	}
	var skipped, secondary []string
	for i, node := range nodes {
		switch address, err := targetAddress(index, &nodes[i], b.config.TargetLAN); {
		case err != nil:
			skipped = append(skipped, fmt.Sprintf("%s (%v)", node.Name, err))
		case len(node.Addresses) > 0 && node.Addresses[0] != address:
			secondary = append(secondary, node.Name)
		}
	}
	findings := []nlb.Finding{{Subject: "nodes", Detail: fmt.Sprintf("all %d are on LAN %d", len(nodes), b.config.TargetLAN)}}
	if len(skipped) > 0 {
		findings[0] = finding("nodes", "", skippedNodes(skipped, b.config.TargetLAN))
	}
	if len(secondary) > 0 {
		findings = append(findings, finding("node ports", "", &nlb.Problem{
			Severity: nlb.Note, Reason: nlb.ReasonConflict,
			Cause:  fmt.Sprintf("%d nodes, such as %s, have their primary address outside the target LAN", len(secondary), secondary[0]),
			Remedy: "make sure that kube-proxy's --nodeport-addresses covers the target LAN",
		}))
	}
	return findings
}
