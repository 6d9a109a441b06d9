package balancer

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"golang.org/x/sync/errgroup"
)

// listingTrust is how long a listing stands in for reading a resource itself.
const listingTrust = 15 * time.Minute

// inventory finds the cluster's resources. ELBv2 cannot filter by tag, so it
// lists the region, and reads the tags of only those that could be ours.
type inventory struct {
	reader    *reader
	firewalls *firewalls
	cluster   cluster
	listing   *shared[*listing]

	mutex sync.Mutex
	// tags outlive a listing, so that each resource's are read once.
	tags map[string]tags
}

// listing is the region at one moment, by ARN. It is never modified.
type listing struct {
	began     time.Time
	balancers map[string]balancerSummary
	groups    map[string]groupSummary
}

func newInventory(r *reader, f *firewalls, c cluster) *inventory {
	i := &inventory{reader: r, firewalls: f, cluster: c, tags: map[string]tags{}}
	i.listing = newShared(i.list)
	return i
}

func (i *inventory) list(ctx context.Context) (*listing, error) {
	l := &listing{began: time.Now()}
	parts, partsCtx := errgroup.WithContext(ctx)
	parts.Go(func() error { return i.firewalls.list(partsCtx) })
	parts.Go(func() (err error) {
		l.groups, err = i.reader.describeGroups(partsCtx, &elb.DescribeTargetGroupsInput{PageSize: new(int32(elbPageSize))})
		maps.DeleteFunc(l.groups, func(_ string, g groupSummary) bool { return !strings.HasPrefix(g.name, resourcePrefix) })
		return err
	})
	parts.Go(func() (err error) {
		l.balancers, err = i.reader.describeBalancers(partsCtx, &elb.DescribeLoadBalancersInput{PageSize: new(int32(elbPageSize))})
		if err != nil {
			return err
		}
		var arns []string
		for arn, lb := range l.balancers {
			if lb.network && lb.vpc == i.reader.cloud.VPC {
				arns = append(arns, arn)
			}
		}
		return i.learnTags(partsCtx, arns)
	})
	if err := parts.Wait(); err != nil {
		return nil, err
	}
	i.mutex.Lock()
	maps.DeleteFunc(i.tags, func(arn string, _ tags) bool { return l.balancers[arn].arn == "" && l.groups[arn].arn == "" })
	i.mutex.Unlock()

	return l, i.learnGroupTags(ctx, l, func(group groupSummary) bool {
		_, ours := i.cluster.ownerOf(i.tagsOf(group.balancer))
		return ours
	})
}

// learnLooseGroups reads the tags of groups with that prefix that no balancer uses.
func (i *inventory) learnLooseGroups(ctx context.Context, l *listing, prefix string) error {
	return i.learnGroupTags(ctx, l, func(group groupSummary) bool {
		return l.balancers[group.balancer].arn == "" && strings.HasPrefix(group.name, prefix)
	})
}

func (i *inventory) learnGroupTags(ctx context.Context, l *listing, wanted func(groupSummary) bool) error {
	var arns []string
	for arn, group := range l.groups {
		if wanted(group) {
			arns = append(arns, arn)
		}
	}
	return i.learnTags(ctx, arns)
}

func (i *inventory) learnTags(ctx context.Context, arns []string) error {
	var unknown []string
	for _, arn := range arns {
		if i.tagsOf(arn) == nil {
			unknown = append(unknown, arn)
		}
	}
	if len(unknown) == 0 {
		return nil
	}
	found, err := i.reader.tags.Get(ctx, unknown...)
	i.mutex.Lock()
	defer i.mutex.Unlock()
	for arn, t := range found {
		// What a step wrote meanwhile is newer.
		if i.tags[arn] == nil {
			i.tags[arn] = t
		}
	}
	return err
}

// tagsOf returns nil if the tags have not been read.
func (i *inventory) tagsOf(arn string) tags {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	return i.tags[arn]
}

func (i *inventory) noteTags(arn string, t tags) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.tags[arn] = t
}

// noteDeleted keeps a listing that still shows a resource from reviving it.
func (i *inventory) noteDeleted(arn string) { i.noteTags(arn, tags{}) }
