package balancer

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mooring-nlb/mooring/internal/batch"
	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/api"
)

const (
	codeFirewallNotFound = "InvalidGroup.NotFound"
	codeDependency       = "DependencyViolation"
)

// securityGroup is never modified: a write replaces it in [firewalls].
type securityGroup struct {
	id, name        string
	tags            tags
	ingress, egress []rule
	madeAt          time.Time
}

// firewalls reads and writes the VPC's security groups, and remembers them for
// all Services, since those of nodes are common to all.
type firewalls struct {
	cloud *api.Cloud
	byID  *batch.Batcher[string, struct{}]

	mutex  sync.RWMutex
	groups map[string]*securityGroup
	// writes counts writes, and lastWrite has each group's latest, so that a
	// slow read cannot undo one.
	writes    int
	lastWrite map[string]int
}

func newFirewalls(cloud *api.Cloud) *firewalls {
	f := &firewalls{cloud: cloud, groups: map[string]*securityGroup{}, lastWrite: map[string]int{}}
	f.byID = batch.New(valuesPerFilter-1, func(ctx context.Context, ids []string) (map[string]struct{}, error) {
		return nil, f.read(ctx, func(g *securityGroup) bool { return slices.Contains(ids, g.id) }, api.Filter("group-id", ids...))
	})
	return f
}

func (f *firewalls) list(ctx context.Context) error {
	return f.read(ctx, func(*securityGroup) bool { return true })
}

func (f *firewalls) refresh(ctx context.Context, ids ...string) error {
	_, err := f.byID.Get(ctx, ids...)
	return err
}

func (f *firewalls) refreshNamed(ctx context.Context, name string) error {
	return f.read(ctx, func(g *securityGroup) bool { return g.name == name }, api.Filter("group-name", name))
}

// read replaces the remembered groups that the filters cover.
func (f *firewalls) read(ctx context.Context, covered func(*securityGroup) bool, filters ...ec2types.Filter) error {
	f.mutex.RLock()
	writesBefore := f.writes
	f.mutex.RUnlock()

	found := map[string]*securityGroup{}
	input := &ec2.DescribeSecurityGroupsInput{
		Filters:    append(filters, api.Filter("vpc-id", f.cloud.VPC)),
		MaxResults: new(int32(ec2PageSize)),
	}
	for pages := ec2.NewDescribeSecurityGroupsPaginator(f.cloud.EC2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, wire := range page.SecurityGroups {
			id := aws.ToString(wire.GroupId)
			found[id] = &securityGroup{
				id: id, name: aws.ToString(wire.GroupName), tags: tagsFromEC2(wire.Tags),
				ingress: rulesFromEC2(wire.IpPermissions), egress: rulesFromEC2(wire.IpPermissionsEgress),
			}
		}
	}

	f.mutex.Lock()
	defer f.mutex.Unlock()
	maps.DeleteFunc(f.groups, func(id string, known *securityGroup) bool {
		return covered(known) && f.lastWrite[id] <= writesBefore && !recent(known.madeAt)
	})
	for id, group := range found {
		if f.lastWrite[id] <= writesBefore {
			f.groups[id] = group
		}
	}
	return nil
}

func (f *firewalls) get(id string) *securityGroup {
	f.mutex.RLock()
	defer f.mutex.RUnlock()
	return f.groups[id]
}

// where returns the matching groups, sorted by ID.
func (f *firewalls) where(match func(*securityGroup) bool) []*securityGroup {
	f.mutex.RLock()
	defer f.mutex.RUnlock()
	var found []*securityGroup
	for _, group := range f.groups {
		if match(group) {
			found = append(found, group)
		}
	}
	slices.SortFunc(found, func(a, b *securityGroup) int { return strings.Compare(a.id, b.id) })
	return found
}

func (f *firewalls) named(name string) *securityGroup {
	if found := f.where(func(g *securityGroup) bool { return g.name == name }); len(found) > 0 {
		return found[0]
	}
	return nil
}

// record notes a write. A nil group records a deletion.
func (f *firewalls) record(id string, change func(*securityGroup) *securityGroup) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.writes++
	f.lastWrite[id] = f.writes
	if changed := change(f.groups[id]); changed != nil {
		f.groups[id] = changed
	} else {
		delete(f.groups, id)
	}
}

func (f *firewalls) edit(id string, change func(*securityGroup)) {
	f.record(id, func(known *securityGroup) *securityGroup {
		if known == nil {
			return nil
		}
		changed := *known
		change(&changed)
		return &changed
	})
}

// create makes a group, or finds the one that an earlier attempt made.
func (f *firewalls) create(ctx context.Context, name, description string, t tags, ours func(*securityGroup) bool) (string, error) {
	out, err := f.cloud.EC2.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
		GroupName:         &name,
		Description:       &description,
		VpcId:             &f.cloud.VPC,
		TagSpecifications: []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeSecurityGroup, Tags: t.forEC2()}},
	})
	if err == nil {
		id := aws.ToString(out.GroupId)
		f.record(id, func(*securityGroup) *securityGroup {
			return &securityGroup{id: id, name: name, tags: t, madeAt: time.Now()}
		})
		return id, nil
	}
	if !api.IsCode(err, "InvalidGroup.Duplicate") {
		return "", err
	}
	if err := f.refreshNamed(ctx, name); err != nil {
		return "", err
	}
	switch existing := f.named(name); {
	case existing == nil:
		return "", errUnrecorded
	case !ours(existing):
		return "", nameTaken("security group", name, nlb.Origin{})
	default:
		return existing.id, nil
	}
}

func (f *firewalls) delete(ctx context.Context, id string) error {
	_, err := f.cloud.EC2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: &id})
	if err = f.unlessLagging(id, err); err != nil && !api.IsCode(err, codeFirewallNotFound) {
		return err
	}
	f.record(id, func(*securityGroup) *securityGroup { return nil })
	return nil
}

// unlessLagging turns "not found" into a wait, for a group that is too new to be.
func (f *firewalls) unlessLagging(id string, err error) error {
	if api.IsCode(err, codeFirewallNotFound) && f.anyRecent([]string{id}) {
		return errNotVisibleYet
	}
	return err
}

func (f *firewalls) anyRecent(ids []string) bool {
	return slices.ContainsFunc(ids, func(id string) bool { return f.get(id) != nil && recent(f.get(id).madeAt) })
}

// admit adds ingress rules. Those that exist already are no failure.
func (f *firewalls) admit(ctx context.Context, id string, rules []rule) error {
	return f.writeRules(id, rules, "InvalidPermission.Duplicate", func(rules []rule) error {
		_, err := f.cloud.EC2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &id, IpPermissions: rulesForEC2(rules)})
		return err
	}, func(g *securityGroup, rules []rule) { g.ingress = slices.Concat(g.ingress, missing(rules, g.ingress)) })
}

// revoke removes ingress rules. Those that are gone already are no failure.
func (f *firewalls) revoke(ctx context.Context, id string, rules []rule) error {
	err := f.writeRules(id, rules, "InvalidPermission.NotFound", func(rules []rule) error {
		_, err := f.cloud.EC2.RevokeSecurityGroupIngress(ctx, &ec2.RevokeSecurityGroupIngressInput{GroupId: &id, IpPermissions: rulesForEC2(rules)})
		return err
	}, func(g *securityGroup, rules []rule) { g.ingress = missing(g.ingress, rules) })
	if api.IsCode(err, codeFirewallNotFound) {
		f.record(id, func(*securityGroup) *securityGroup { return nil })
		return nil
	}
	return err
}

func (f *firewalls) allowOut(ctx context.Context, id string, rules []rule) error {
	return f.writeRules(id, rules, "InvalidPermission.Duplicate", func(rules []rule) error {
		_, err := f.cloud.EC2.AuthorizeSecurityGroupEgress(ctx, &ec2.AuthorizeSecurityGroupEgressInput{GroupId: &id, IpPermissions: rulesForEC2(rules)})
		return err
	}, func(g *securityGroup, rules []rule) { g.egress = slices.Concat(g.egress, missing(rules, g.egress)) })
}

// writeRules goes rule by rule if one that is already as wanted fails the batch.
func (f *firewalls) writeRules(id string, rules []rule, alreadyDone string, write func([]rule) error, record func(*securityGroup, []rule)) error {
	if len(rules) == 0 {
		return nil
	}
	err := write(rules)
	if api.IsCode(err, alreadyDone) && len(rules) > 1 {
		for single := range slices.Chunk(rules, 1) {
			if err := f.writeRules(id, single, alreadyDone, write, record); err != nil {
				return err
			}
		}
		return nil
	}
	if err != nil && !api.IsCode(err, alreadyDone) {
		return f.unlessLagging(id, err)
	}
	f.edit(id, func(g *securityGroup) { record(g, rules) })
	return nil
}
