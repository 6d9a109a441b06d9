package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"golang.org/x/sync/errgroup"

	"github.com/mooring-nlb/mooring/internal/batch"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/ownership"
)

const (
	arnsPerCall = 20
	elbPageSize = 400
)

func isNotFound(err error) bool {
	return api.IsCode(err, "LoadBalancerNotFound", "TargetGroupNotFound", "ListenerNotFound")
}

// elbReader reads ELBv2. Reads by ARN are merged across Services.
type elbReader struct {
	cloud         *api.Cloud
	cache         *cache
	nodes         *nodeIndex
	loadBalancers *batch.Batcher[string, *model.LoadBalancer]
	groups        *batch.Batcher[string, *model.TargetGroup]
	tags          *batch.Batcher[string, model.Tags]
}

func newELBReader(cloud *api.Cloud, c *cache, nodes *nodeIndex) *elbReader {
	r := &elbReader{cloud: cloud, cache: c, nodes: nodes}
	r.loadBalancers = batch.New(arnsPerCall, skipMissing(func(ctx context.Context, arns []string) (map[string]*model.LoadBalancer, error) {
		return r.describeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{LoadBalancerArns: arns})
	}))
	r.groups = batch.New(arnsPerCall, skipMissing(func(ctx context.Context, arns []string) (map[string]*model.TargetGroup, error) {
		return r.describeGroups(ctx, &elb.DescribeTargetGroupsInput{TargetGroupArns: arns})
	}))
	r.tags = batch.New(arnsPerCall, skipMissing(r.describeTags))
	return r
}

// skipMissing makes up for one missing ARN failing a whole call, by halving it.
func skipMissing[V any](fetch func(context.Context, []string) (map[string]V, error)) func(context.Context, []string) (map[string]V, error) {
	return func(ctx context.Context, arns []string) (map[string]V, error) {
		found, err := fetch(ctx, arns)
		if !isNotFound(err) {
			return found, err
		}
		found = map[string]V{}
		if len(arns) == 1 {
			return found, nil
		}
		for half := range slices.Chunk(arns, (len(arns)+1)/2) {
			part, err := skipMissing(fetch)(ctx, half)
			if err != nil {
				return nil, err
			}
			maps.Copy(found, part)
		}
		return found, nil
	}
}

func (r *elbReader) describeLoadBalancers(ctx context.Context, input *elb.DescribeLoadBalancersInput) (map[string]*model.LoadBalancer, error) {
	found := map[string]*model.LoadBalancer{}
	for pages := elb.NewDescribeLoadBalancersPaginator(r.cloud.ELB, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, lb := range page.LoadBalancers {
			found[aws.ToString(lb.LoadBalancerArn)] = loadBalancerFrom(lb)
		}
	}
	return found, nil
}

// describeGroups leaves out the groups of other VPCs.
func (r *elbReader) describeGroups(ctx context.Context, input *elb.DescribeTargetGroupsInput) (map[string]*model.TargetGroup, error) {
	found := map[string]*model.TargetGroup{}
	for pages := elb.NewDescribeTargetGroupsPaginator(r.cloud.ELB, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, group := range page.TargetGroups {
			if aws.ToString(group.VpcId) == r.cloud.VPC {
				found[aws.ToString(group.TargetGroupArn)] = targetGroupFrom(group)
			}
		}
	}
	return found, nil
}

func (r *elbReader) describeTags(ctx context.Context, arns []string) (map[string]model.Tags, error) {
	out, err := r.cloud.ELB.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: arns})
	if err != nil {
		return nil, err
	}
	found := make(map[string]model.Tags, len(arns))
	for _, description := range out.TagDescriptions {
		tags := make(model.Tags, len(description.Tags))
		for _, tag := range description.Tags {
			tags[intern(aws.ToString(tag.Key))] = aws.ToString(tag.Value)
		}
		found[aws.ToString(description.ResourceArn)] = tags
	}
	return found, nil
}

func (r *elbReader) loadBalancerNamed(ctx context.Context, name string) (map[string]*model.LoadBalancer, error) {
	found, err := r.describeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{Names: []string{name}})
	if isNotFound(err) {
		return map[string]*model.LoadBalancer{}, nil
	}
	return found, err
}

func (r *elbReader) groupNamed(ctx context.Context, name string) (map[string]*model.TargetGroup, error) {
	found, err := r.describeGroups(ctx, &elb.DescribeTargetGroupsInput{Names: []string{name}})
	if isNotFound(err) {
		return map[string]*model.TargetGroup{}, nil
	}
	return found, err
}

// confirmGone returns the expected resources that a read did not find and that
// have gone. One answer is no proof for a Service's resource: that is looked for
// by name, and added to found if it is there after all.
func confirmGone[E model.Entry](ctx context.Context, expected []E, found map[string]E, began time.Time,
	named func(context.Context, string) (map[string]E, error),
) (gone []string, err error) {
	for _, entry := range expected {
		meta := entry.Metadata()
		if _, ok := found[meta.ID]; ok || model.Recent(meta.CreatedAt, began) {
			continue
		}
		if meta.Tags.Has(ownership.ServiceName) {
			again, err := named(ctx, meta.Name)
			if err != nil {
				return nil, err
			}
			if entry, ok := again[meta.ID]; ok {
				found[meta.ID] = entry
				continue
			}
		}
		gone = append(gone, meta.ID)
	}
	return gone, nil
}

func (r *elbReader) takeLoadBalancers(ctx context.Context, expected []*model.LoadBalancer, found map[string]*model.LoadBalancer, began time.Time,
	combine func(known, read *model.LoadBalancer) *model.LoadBalancer,
) error {
	expected = slices.DeleteFunc(slices.Clone(expected), func(lb *model.LoadBalancer) bool { return r.cache.wasDeleted(lb.ID) })
	gone, err := confirmGone(ctx, expected, found, began, r.loadBalancerNamed)
	r.cache.takeRead(func(region *model.Region) {
		region.LoadBalancers = merge(r.cache, region.LoadBalancers, found, combine)
		for _, id := range gone {
			dropLoadBalancer(region, id)
		}
	})
	return err
}

func (r *elbReader) takeGroups(ctx context.Context, expected []*model.TargetGroup, found map[string]*model.TargetGroup, began time.Time,
	combine func(known, read *model.TargetGroup) *model.TargetGroup,
) error {
	expected = slices.DeleteFunc(slices.Clone(expected), func(group *model.TargetGroup) bool { return r.cache.wasDeleted(group.ID) })
	gone, err := confirmGone(ctx, expected, found, began, r.groupNamed)
	r.cache.takeRead(func(region *model.Region) {
		for _, group := range found {
			if _, deleted := r.cache.deleted[group.LoadBalancer]; deleted {
				group.LoadBalancer = ""
			}
		}
		region.TargetGroups = merge(r.cache, region.TargetGroups, found, combine)
		for _, id := range gone {
			region.TargetGroups = region.TargetGroups.Without(id)
		}
	})
	return err
}

func (r *elbReader) listLoadBalancers(ctx context.Context, began time.Time) error {
	known := r.cache.current().LoadBalancers
	found, err := r.describeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{PageSize: new(int32(elbPageSize))})
	if err != nil {
		return err
	}
	return r.takeLoadBalancers(ctx, known, found, began, withSummary(began))
}

func (r *elbReader) listGroups(ctx context.Context, began time.Time) error {
	known := r.cache.current().TargetGroups
	found, err := r.describeGroups(ctx, &elb.DescribeTargetGroupsInput{PageSize: new(int32(elbPageSize))})
	if err != nil {
		return err
	}
	return r.takeGroups(ctx, known, found, began, withGroupSummary(began))
}

func among[E model.Entry](table model.Table[E], ids []string) []E {
	var found []E
	var none E
	for _, id := range ids {
		if entry := table.Get(id); entry != none {
			found = append(found, entry)
		}
	}
	return found
}

// readLoadBalancers reads summaries. With again, it reads the tags too and forgets the details.
func (r *elbReader) readLoadBalancers(ctx context.Context, arns []string, again bool) error {
	began := time.Now()
	combine := withSummary(began)
	if again {
		combine = func(known, read *model.LoadBalancer) *model.LoadBalancer {
			fresh := *read
			if fresh.ReadAt = began; known != nil {
				fresh.Tags, fresh.CreatedAt = known.Tags, known.CreatedAt
			}
			return &fresh
		}
	}
	found, err := r.loadBalancers.Get(ctx, arns...)
	if err == nil {
		err = r.takeLoadBalancers(ctx, among(r.cache.current().LoadBalancers, arns), found, began, combine)
	}
	if err != nil || !again {
		return err
	}
	return r.readTags(ctx, slices.Collect(maps.Keys(found)), true)
}

// readGroups reads summaries and tags, and forgets the details. The targets stay
// until they are read again, since that has to know of recent writes.
func (r *elbReader) readGroups(ctx context.Context, arns []string) error {
	began := time.Now()
	found, err := r.groups.Get(ctx, arns...)
	if err != nil {
		return err
	}
	if err := r.takeGroups(ctx, among(r.cache.current().TargetGroups, arns), found, began, func(known, read *model.TargetGroup) *model.TargetGroup {
		fresh := *read
		if fresh.ReadAt = began; known != nil {
			fresh.Tags, fresh.CreatedAt, fresh.Targets, fresh.TargetPorts = known.Tags, known.CreatedAt, known.Targets, known.TargetPorts
		}
		return &fresh
	}); err != nil {
		return err
	}
	return r.readTags(ctx, slices.Collect(maps.Keys(found)), true)
}

// readTags leaves those that are known alone unless told to replace them, as a write may have come in between.
func (r *elbReader) readTags(ctx context.Context, arns []string, replace bool) error {
	found, err := r.tags.Get(ctx, arns...)
	r.cache.update(func(region *model.Region) {
		region.LoadBalancers = withTags(region.LoadBalancers, found, replace)
		region.TargetGroups = withTags(region.TargetGroups, found, replace)
	})
	return err
}

func withTags[T any, E interface {
	*T
	model.Entry
}](table model.Table[E], found map[string]model.Tags, replace bool) model.Table[E] {
	table = slices.Clone(table)
	for i, entry := range table {
		if tags := found[entry.Metadata().ID]; tags != nil && (replace || entry.Metadata().Tags == nil) {
			table[i] = new(*entry)
			table[i].Metadata().Tags = tags
		}
	}
	return table
}

// readNamed reads the load balancer of a name with its tags, or finds that there is none.
func (r *elbReader) readNamed(ctx context.Context, name string) error {
	began := time.Now()
	found, err := r.loadBalancerNamed(ctx, name)
	if err != nil {
		return err
	}
	known := r.cache.current().LoadBalancers.Where(func(lb *model.LoadBalancer) bool { return lb.Name == name })
	if err := r.takeLoadBalancers(ctx, known, found, began, withSummary(began)); err != nil {
		return err
	}
	settled := !slices.ContainsFunc(known, func(lb *model.LoadBalancer) bool { return model.Recent(lb.WrittenAt, began) })
	return r.readTags(ctx, slices.Collect(maps.Keys(found)), settled)
}

// readNamedGroup reads a group that may be anyone's, so it leaves what else is known of it.
func (r *elbReader) readNamedGroup(ctx context.Context, nameOrARN string) error {
	began, name := time.Now(), nameOrARN
	if parts := strings.Split(nameOrARN, "/"); len(parts) == 3 {
		name = parts[1]
	}
	found, err := r.groupNamed(ctx, name)
	if err == nil && len(found) == 0 {
		found, err = r.groupNamed(ctx, name)
	}
	if err != nil {
		return err
	}
	known := r.cache.current().TargetGroups.Where(func(group *model.TargetGroup) bool { return group.Name == name })
	if err := r.takeGroups(ctx, known, found, began, func(known, read *model.TargetGroup) *model.TargetGroup {
		merged := withGroupSummary(began)(known, read)
		merged.Stale = merged.Stale && merged.Tags.Has(ownership.ServiceUID)
		return merged
	}); err != nil {
		return err
	}
	return r.readTags(ctx, slices.Collect(maps.Keys(found)), true)
}

func (r *elbReader) editLoadBalancer(arn string, change func(*model.LoadBalancer)) {
	r.cache.update(func(region *model.Region) {
		region.LoadBalancers = model.Edit(region.LoadBalancers, model.Ref{ID: arn}, change)
	})
}

func (r *elbReader) editGroup(arn string, change func(*model.TargetGroup)) {
	r.cache.update(func(region *model.Region) {
		region.TargetGroups = model.Edit(region.TargetGroups, model.Ref{ID: arn}, change)
	})
}

func (r *elbReader) readAttributes(ctx context.Context, arn string) error {
	out, err := r.cloud.ELB.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerArn: &arn})
	if err != nil {
		return err
	}
	found := model.Attributes{}
	for _, attribute := range out.Attributes {
		found[intern(aws.ToString(attribute.Key))] = intern(aws.ToString(attribute.Value))
	}
	r.editLoadBalancer(arn, func(lb *model.LoadBalancer) { lb.Attributes = found })
	return nil
}

func (r *elbReader) readGroupAttributes(ctx context.Context, arn string) error {
	out, err := r.cloud.ELB.DescribeTargetGroupAttributes(ctx, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: &arn})
	if err != nil {
		return err
	}
	found := model.Attributes{}
	for _, attribute := range out.Attributes {
		found[intern(aws.ToString(attribute.Key))] = intern(aws.ToString(attribute.Value))
	}
	r.editGroup(arn, func(group *model.TargetGroup) { group.Attributes = found })
	return nil
}

func (r *elbReader) readListeners(ctx context.Context, arn string) error {
	listeners, err := twiceIfEmpty(func() ([]elbtypes.Listener, error) {
		pages := elb.NewDescribeListenersPaginator(r.cloud.ELB, &elb.DescribeListenersInput{LoadBalancerArn: &arn})
		return collect(ctx, pages, func(page *elb.DescribeListenersOutput) []elbtypes.Listener { return page.Listeners })
	})
	if err != nil {
		return err
	}
	found := map[int32]model.Listener{}
	for _, listener := range listeners {
		found[aws.ToInt32(listener.Port)] = listenerFrom(listener)
	}
	r.editLoadBalancer(arn, func(lb *model.LoadBalancer) { lb.Listeners = found })
	return nil
}

// readListenerDetails reads what DescribeListeners leaves out.
func (r *elbReader) readListenerDetails(ctx context.Context, arn string) error {
	lb := r.cache.current().LoadBalancers.Get(arn)
	if lb == nil {
		return nil
	}
	reads, ctx := errgroup.WithContext(ctx)
	for _, listener := range lb.Listeners {
		if listener.Detailed {
			continue
		}
		reads.Go(func() error {
			if err := r.detail(ctx, &listener); err != nil {
				return err
			}
			r.editLoadBalancer(arn, func(lb *model.LoadBalancer) {
				if lb.Listeners = maps.Clone(lb.Listeners); lb.Listeners != nil {
					lb.Listeners[listener.Port] = listener
				}
			})
			return nil
		})
	}
	return reads.Wait()
}

func (r *elbReader) detail(ctx context.Context, listener *model.Listener) (err error) {
	listener.Detailed, listener.IdleTimeout, listener.ExtraCertificates = true, model.DefaultIdleTimeout, nil
	if model.HasIdleTimeout(listener.Protocol) {
		out, err := r.cloud.ELB.DescribeListenerAttributes(ctx, &elb.DescribeListenerAttributesInput{ListenerArn: &listener.ID})
		if err != nil {
			return err
		}
		for _, attribute := range out.Attributes {
			if aws.ToString(attribute.Key) == model.IdleTimeout {
				listener.IdleTimeout, err = time.ParseDuration(aws.ToString(attribute.Value) + "s")
			}
		}
		return err
	}
	if listener.Certificate == "" {
		return nil
	}
	input := &elb.DescribeListenerCertificatesInput{ListenerArn: &listener.ID}
	certificates, err := collect(ctx, elb.NewDescribeListenerCertificatesPaginator(r.cloud.ELB, input),
		func(page *elb.DescribeListenerCertificatesOutput) []elbtypes.Certificate { return page.Certificates })
	for _, certificate := range certificates {
		if !aws.ToBool(certificate.IsDefault) {
			listener.ExtraCertificates = append(listener.ExtraCertificates, aws.ToString(certificate.CertificateArn))
		}
	}
	return err
}

func (r *elbReader) readTargets(ctx context.Context, arn string) error {
	began := time.Now()
	out, err := r.cloud.ELB.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: &arn})
	if isNotFound(err) {
		// Any Service may ask for these, so it cannot be left to the owner's next plan.
		if group := r.cache.current().TargetGroups.Get(arn); group == nil || model.Recent(group.CreatedAt, began) && group.Targets != nil {
			return nil
		}
		gone := r.takeGroups(ctx, among(r.cache.current().TargetGroups, []string{arn}), map[string]*model.TargetGroup{}, began, withGroupSummary(began))
		return errors.Join(err, gone)
	} else if err != nil {
		return err
	}
	r.editGroup(arn, func(group *model.TargetGroup) {
		found := targetsFrom(out.TargetHealthDescriptions, group.Port, r.nodes.shareID)
		var unseen []model.Target
		for _, ours := range group.Targets {
			if model.Recent(ours.WrittenAt, began) && group.Targets.Has(ours.TargetRef) != found.Has(ours.TargetRef) {
				unseen = append(unseen, ours)
			}
		}
		group.SetTargets(found.With(unseen...))
		group.HealthAsOf = began
	})
	return nil
}
