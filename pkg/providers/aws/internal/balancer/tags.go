package balancer

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
)

// tags are shared between records, so they are replaced and never modified.
type tags map[string]string

func tagsFromEC2(wire []ec2types.Tag) tags {
	t := make(tags, len(wire))
	for _, tag := range wire {
		t[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return t
}

func (t tags) forEC2() []ec2types.Tag {
	var wire []ec2types.Tag
	for _, key := range sortedKeys(t) {
		wire = append(wire, ec2types.Tag{Key: &key, Value: new(t[key])})
	}
	return wire
}

func (t tags) forELB() []elbtypes.Tag {
	var wire []elbtypes.Tag
	for _, tag := range t.forEC2() {
		wire = append(wire, elbtypes.Tag{Key: tag.Key, Value: tag.Value})
	}
	return wire
}

func (t tags) has(key string) bool {
	_, ok := t[key]
	return ok
}

// matches reports whether t has all the wanted tags. An empty value matches any.
func (t tags) matches(wanted map[string]string) bool {
	for key, value := range wanted {
		if !t.has(key) || value != "" && t[key] != value {
			return false
		}
	}
	return true
}

func (t tags) with(more tags) tags {
	merged := make(tags, len(t)+len(more))
	maps.Copy(merged, t)
	maps.Copy(merged, more)
	return merged
}

func (t tags) without(keys []string) tags {
	rest := maps.Clone(t)
	for _, key := range keys {
		delete(rest, key)
	}
	return rest
}

// tagged is a resource whose tags can be written.
type tagged struct {
	label  string
	tags   tags
	add    func(context.Context, tags) error
	remove func(context.Context, []string) error
}

func (p *planner) taggedBalancer(lb *balancer) tagged {
	return p.taggedInELB("load balancer "+lb.name, &lb.arn, &lb.tags)
}

func (p *planner) taggedGroup(group *targetGroup) tagged {
	return p.taggedInELB("target group "+group.name, &group.arn, &group.tags)
}

func (p *planner) taggedInELB(label string, arn *string, known *tags) tagged {
	record := func(err error, change func(tags) tags) error {
		if err == nil {
			p.estate.update(func() {
				*known = change(*known)
				p.inventory.noteTags(*arn, *known)
			})
		}
		return err
	}
	resource := tagged{
		label: label,
		add: func(ctx context.Context, more tags) error {
			_, err := p.cloud.ELB.AddTags(ctx, &elb.AddTagsInput{ResourceArns: []string{*arn}, Tags: more.forELB()})
			return record(err, func(t tags) tags { return t.with(more) })
		},
		remove: func(ctx context.Context, keys []string) error {
			_, err := p.cloud.ELB.RemoveTags(ctx, &elb.RemoveTagsInput{ResourceArns: []string{*arn}, TagKeys: keys})
			return record(err, func(t tags) tags { return t.without(keys) })
		},
	}
	p.estate.update(func() { resource.tags = *known })
	return resource
}

func (p *planner) taggedFirewall(group *securityGroup) tagged {
	record := func(err error, change func(tags) tags) error {
		if err == nil {
			p.firewalls.edit(group.id, func(g *securityGroup) { g.tags = change(g.tags) })
		}
		return p.firewalls.unlessLagging(group.id, err)
	}
	return tagged{
		label: "security group " + group.name,
		tags:  group.tags,
		add: func(ctx context.Context, more tags) error {
			_, err := p.cloud.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{group.id}, Tags: more.forEC2()})
			return record(err, func(t tags) tags { return t.with(more) })
		},
		remove: func(ctx context.Context, keys []string) error {
			input := &ec2.DeleteTagsInput{Resources: []string{group.id}}
			for _, key := range keys {
				input.Tags = append(input.Tags, ec2types.Tag{Key: &key})
			}
			_, err := p.cloud.EC2.DeleteTags(ctx, input)
			return record(err, func(t tags) tags { return t.without(keys) })
		},
	}
}

const userKeyHashLength = 6

// serviceTags are those of every resource of the Service.
func (p *planner) serviceTags() tags {
	t := tags(p.spec.Tags).with(p.cluster.ownerTags(p.req.Owner))
	if p.req.Retain {
		t[tagRetain] = "true"
	}
	var hashes []string
	for _, key := range sortedKeys(p.spec.Tags) {
		hashes = append(hashes, digest(userKeyHashLength, key))
	}
	if len(hashes) > 0 {
		t[tagUserKeys] = strings.Join(hashes, " ")
	}
	return t
}

// planTags makes a resource's tags the Service's and the extra ones, leaving
// alone those that someone else added.
func (p *planner) planTags(resource tagged, extra tags) *nlb.Step {
	wanted := p.serviceTags().with(extra)
	add := maps.Clone(wanted)
	maps.DeleteFunc(add, func(key, value string) bool { return resource.tags.has(key) && resource.tags[key] == value })

	var dropped, retention []string
	userKeys := strings.Fields(resource.tags[tagUserKeys])
	for _, key := range sortedKeys(resource.tags) {
		switch {
		case wanted.has(key):
		case key == tagRetain:
			retention = append(retention, key)
		case key == tagUserKeys || len(userKeys) > 0 && slices.Contains(userKeys, digest(userKeyHashLength, key)):
			dropped = append(dropped, key)
		case resource.tags.has(tagAdoptableBy) && (key == tagAdoptableBy || isClusterTag(key)):
			retention = append(retention, key)
		}
	}
	if len(add)+len(dropped)+len(retention) == 0 {
		return nil
	}
	verb := "update the tags of "
	switch uid, known := resource.tags[tagServiceUID]; {
	case resource.tags.has(tagAdoptableBy) || known && uid != wanted[tagServiceUID]:
		verb = "claim "
	case !known:
		verb = "take over "
	}
	// In this order, a crash never loses the record of whose a tag or the resource is.
	return p.step(verb+resource.label, func(ctx context.Context) (err error) {
		if len(dropped) > 0 {
			err = resource.remove(ctx, dropped)
		}
		if err == nil && len(add) > 0 {
			err = resource.add(ctx, add)
		}
		if err == nil && len(retention) > 0 {
			err = resource.remove(ctx, retention)
		}
		return err
	})
}

func isClusterTag(key string) bool {
	return strings.HasPrefix(key, api.ClusterTagPrefix) || key == api.LegacyClusterTagKey
}
