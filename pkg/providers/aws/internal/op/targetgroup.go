package op

import (
	"fmt"
	"time"

	"github.com/mooring-nlb/mooring/internal/words"
	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
)

// GroupRef finds a target group, and says which port it is for.
type GroupRef struct {
	Group model.Ref
	// Port is as messages give it, such as "80/TCP".
	Port string
}

func (r GroupRef) resource() nlb.Resource { return model.KindTargetGroup.Resource(r.Group) }

// CreateTargetGroup makes an empty group.
type CreateTargetGroup struct {
	Group model.TargetGroup
	Port  string
}

func (a CreateTargetGroup) Describe() (nlb.Verb, nlb.Resource, string) {
	return nlb.Create, model.KindTargetGroup.Resource(a.Group.Ref()), fmt.Sprintf("create target group %s for %s, checking %s", a.Group.Name, a.Port, a.Group.Check)
}

func (a CreateTargetGroup) Apply(region *model.Region, now time.Time) {
	group := a.Group
	created(&group.Meta, now)
	group.HealthAsOf = now
	region.TargetGroups = region.TargetGroups.With(&group)
}

// DeleteTargetGroup deletes a group that no listener uses.
type DeleteTargetGroup struct{ Group model.Ref }

func (a DeleteTargetGroup) Describe() (nlb.Verb, nlb.Resource, string) {
	return nlb.Delete, model.KindTargetGroup.Resource(a.Group), "delete target group " + a.Group.Name
}

func (a DeleteTargetGroup) Apply(region *model.Region, _ time.Time) {
	region.TargetGroups = region.TargetGroups.Without(a.Group.ID)
}

// SetHealthCheck replaces a group's check.
type SetHealthCheck struct {
	GroupRef
	Check nlb.Probe
}

func (a SetHealthCheck) Describe() (nlb.Verb, nlb.Resource, string) {
	return nlb.Update, a.resource(), fmt.Sprintf("check %s with %s every %s", a.Port, a.Check, a.Check.Interval)
}

func (a SetHealthCheck) Apply(region *model.Region, now time.Time) {
	edit(&region.TargetGroups, a.Group, now, func(group *model.TargetGroup) { group.Check = a.Check })
}

// SetGroupAttributes changes some attributes.
type SetGroupAttributes struct {
	GroupRef
	Attributes model.Attributes
}

func (a SetGroupAttributes) Describe() (nlb.Verb, nlb.Resource, string) {
	return nlb.Update, a.resource(), fmt.Sprintf("set %s for %s", a.Attributes, a.Port)
}

func (a SetGroupAttributes) Apply(region *model.Region, now time.Time) {
	edit(&region.TargetGroups, a.Group, now, func(group *model.TargetGroup) { group.Attributes = group.Attributes.With(a.Attributes) })
}

// Register adds targets.
type Register struct {
	GroupRef
	Targets []nlb.TargetRef
	// OutsideVPC holds the addresses that belong to no zone.
	OutsideVPC map[string]bool
}

func (a Register) Describe() (nlb.Verb, nlb.Resource, string) {
	return nlb.Update, a.resource(), "register " + words.Count(len(a.Targets), "target") + " for " + a.Port
}

func (a Register) Apply(region *model.Region, now time.Time) {
	a.setHealth(region, a.Targets, nlb.Registering, now)
}

// Deregister starts to drain targets.
type Deregister struct {
	GroupRef
	Targets []nlb.TargetRef
}

func (a Deregister) Describe() (nlb.Verb, nlb.Resource, string) {
	return nlb.Update, a.resource(), "deregister " + words.Count(len(a.Targets), "target") + " for " + a.Port
}

func (a Deregister) Apply(region *model.Region, now time.Time) {
	a.setHealth(region, a.Targets, nlb.Draining, now)
}

func (r GroupRef) setHealth(region *model.Region, targets []nlb.TargetRef, health nlb.Health, now time.Time) {
	status := &model.TargetStatus{Health: health, WrittenAt: now}
	changed := make([]model.Target, len(targets))
	for i, target := range targets {
		changed[i] = model.Target{TargetRef: target, TargetStatus: status}
	}
	edit(&region.TargetGroups, r.Group, now, func(group *model.TargetGroup) { group.SetTargets(group.Targets.With(changed...)) })
}
