package balancer

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/mooring-nlb/mooring/internal/batch"
	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
)

const (
	arnsPerCall = 20
	elbPageSize = 400

	codeBalancerNotFound = "LoadBalancerNotFound"
	codeGroupNotFound    = "TargetGroupNotFound"
	codeListenerNotFound = "ListenerNotFound"
	codeInUse            = "ResourceInUse"
)

func isNotFound(err error) bool {
	return api.IsCode(err, codeBalancerNotFound, codeGroupNotFound, codeListenerNotFound)
}

// reader reads ELBv2. Reads by ARN are merged across Services.
type reader struct {
	cloud     *api.Cloud
	balancers *batch.Batcher[string, balancerSummary]
	groups    *batch.Batcher[string, groupSummary]
	tags      *batch.Batcher[string, tags]
}

func newReader(cloud *api.Cloud) *reader {
	r := &reader{cloud: cloud}
	r.balancers = batch.New(arnsPerCall, skipMissing(func(ctx context.Context, arns []string) (map[string]balancerSummary, error) {
		return r.describeBalancers(ctx, &elb.DescribeLoadBalancersInput{LoadBalancerArns: arns})
	}))
	r.groups = batch.New(arnsPerCall, skipMissing(func(ctx context.Context, arns []string) (map[string]groupSummary, error) {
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

func (r *reader) describeBalancers(ctx context.Context, input *elb.DescribeLoadBalancersInput) (map[string]balancerSummary, error) {
	found := map[string]balancerSummary{}
	for pages := elb.NewDescribeLoadBalancersPaginator(r.cloud.ELB, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, lb := range page.LoadBalancers {
			found[aws.ToString(lb.LoadBalancerArn)] = summarizeBalancer(lb)
		}
	}
	return found, nil
}

// describeGroups leaves out the groups of other VPCs.
func (r *reader) describeGroups(ctx context.Context, input *elb.DescribeTargetGroupsInput) (map[string]groupSummary, error) {
	found := map[string]groupSummary{}
	for pages := elb.NewDescribeTargetGroupsPaginator(r.cloud.ELB, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, group := range page.TargetGroups {
			if aws.ToString(group.VpcId) == r.cloud.VPC {
				found[aws.ToString(group.TargetGroupArn)] = summarizeGroup(group)
			}
		}
	}
	return found, nil
}

func (r *reader) describeTags(ctx context.Context, arns []string) (map[string]tags, error) {
	out, err := r.cloud.ELB.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: arns})
	if err != nil {
		return nil, err
	}
	found := make(map[string]tags, len(arns))
	for _, description := range out.TagDescriptions {
		t := make(tags, len(description.Tags))
		for _, tag := range description.Tags {
			t[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
		}
		found[aws.ToString(description.ResourceArn)] = t
	}
	return found, nil
}

// findBalancer returns the one balancer that the input selects, with its tags,
// or nil if there is none.
func (r *reader) findBalancer(ctx context.Context, input *elb.DescribeLoadBalancersInput) (*balancer, error) {
	found, err := r.describeBalancers(ctx, input)
	if err != nil && !isNotFound(err) {
		return nil, err
	}
	for arn, summary := range found {
		all, err := r.tags.Get(ctx, arn)
		if all[arn] == nil {
			return nil, err
		}
		return &balancer{balancerSummary: summary, tags: all[arn]}, nil
	}
	return nil, nil
}

func (r *reader) balancerNamed(ctx context.Context, name string) (*balancer, error) {
	return r.findBalancer(ctx, &elb.DescribeLoadBalancersInput{Names: []string{name}})
}

func (r *reader) balancerAttributes(ctx context.Context, arn string) (attributes, error) {
	out, err := r.cloud.ELB.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerArn: &arn})
	if err != nil {
		return nil, err
	}
	found := attributes{}
	for _, attribute := range out.Attributes {
		found.learn(attribute.Key, attribute.Value)
	}
	return found, nil
}

func (r *reader) groupAttributes(ctx context.Context, arn string) (attributes, error) {
	out, err := r.cloud.ELB.DescribeTargetGroupAttributes(ctx, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: &arn})
	if err != nil {
		return nil, err
	}
	found := attributes{}
	for _, attribute := range out.Attributes {
		found.learn(attribute.Key, attribute.Value)
	}
	return found, nil
}

func (r *reader) listeners(ctx context.Context, balancerARN string) (map[int32]*listener, error) {
	found := map[int32]*listener{}
	input := &elb.DescribeListenersInput{LoadBalancerArn: &balancerARN}
	for pages := elb.NewDescribeListenersPaginator(r.cloud.ELB, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, l := range page.Listeners {
			found[aws.ToInt32(l.Port)] = summarizeListener(l)
		}
	}
	return found, nil
}

// detailListener reads what DescribeListeners leaves out.
func (r *reader) detailListener(ctx context.Context, l *listener) error {
	l.idleTimeout, l.extraCertificates = defaultIdleTimeout, nil
	switch {
	case l.protocol == nlb.TLS:
		input := &elb.DescribeListenerCertificatesInput{ListenerArn: &l.arn}
		for pages := elb.NewDescribeListenerCertificatesPaginator(r.cloud.ELB, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return err
			}
			for _, certificate := range page.Certificates {
				if !aws.ToBool(certificate.IsDefault) {
					l.extraCertificates = append(l.extraCertificates, aws.ToString(certificate.CertificateArn))
				}
			}
		}
	case hasIdleTimeout(l.protocol):
		out, err := r.cloud.ELB.DescribeListenerAttributes(ctx, &elb.DescribeListenerAttributesInput{ListenerArn: &l.arn})
		if err != nil {
			return err
		}
		for _, attribute := range out.Attributes {
			if aws.ToString(attribute.Key) == attrIdleTimeout {
				l.idleTimeout = aws.ToString(attribute.Value)
			}
		}
	}
	l.detailed = true
	return nil
}

func (r *reader) targets(ctx context.Context, group *targetGroup) (targetSet, error) {
	out, err := r.cloud.ELB.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: &group.arn})
	if err != nil {
		return nil, err
	}
	found, statuses := make(targetSet, len(out.TargetHealthDescriptions)), map[targetStatus]*targetStatus{}
	for _, description := range out.TargetHealthDescriptions {
		if key, status, registered := summarizeTarget(description, group.port); registered {
			if statuses[status] == nil {
				statuses[status] = new(status)
			}
			found[key] = statuses[status]
		}
	}
	return found, nil
}
