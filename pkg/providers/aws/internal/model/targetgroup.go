package model

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// TargetGroup is a target group. Its ID is its ARN, and is empty while it is only planned.
type TargetGroup struct {
	Meta
	Shape
	Port  int32
	Check nlb.Probe
	// LoadBalancer is the ARN of the one that uses it, if any.
	LoadBalancer string

	// These are nil until they have been read.
	Attributes Attributes
	Targets    Targets
	// HealthAsOf is when the targets were read. It is zero if they must be read again.
	HealthAsOf time.Time
	// TargetPorts are those of all its targets, sorted. SetTargets keeps them.
	TargetPorts []int32
}

// SetTargets replaces the targets of a group that is not shared yet.
func (g *TargetGroup) SetTargets(targets Targets) {
	g.Targets, g.TargetPorts = targets, nil
	for _, target := range targets {
		if i, known := slices.BinarySearch(g.TargetPorts, target.Port); !known {
			g.TargetPorts = slices.Insert(g.TargetPorts, i, target.Port)
		}
	}
}

// Shape is the part of a target group that can never be changed. Its port is
// left out, as each target can override that.
type Shape struct {
	Protocol   nlb.Protocol
	Pods, IPv6 bool
}

// Targets are a group's targets, sorted. A large cluster has half a million, so they
// are a slice rather than a map, and share their statuses.
type Targets []Target

// Target is one that AWS lists.
type Target struct {
	nlb.TargetRef
	*TargetStatus
}

// TargetStatus is what AWS says of a target.
type TargetStatus struct {
	Health nlb.Health
	Detail string
	// WrittenAt is when this process last registered or deregistered it.
	WrittenAt time.Time
}

// With returns a copy in which some targets are added or replaced. It is never nil.
func (t Targets) With(others ...Target) Targets {
	all := append(append(make(Targets, 0, len(others)+len(t)), others...), t...)
	slices.SortStableFunc(all, func(a, b Target) int { return CompareTargets(a.TargetRef, b.TargetRef) })
	return slices.CompactFunc(all, func(a, b Target) bool { return a.TargetRef == b.TargetRef })
}

// Health is empty for a target that is not listed.
func (t Targets) Health(target nlb.TargetRef) nlb.Health {
	if i, listed := slices.BinarySearchFunc(t, target, func(a Target, b nlb.TargetRef) int { return CompareTargets(a.TargetRef, b) }); listed {
		return t[i].Health
	}
	return ""
}

// Has reports whether a target is registered, and not draining.
func (t Targets) Has(target nlb.TargetRef) bool {
	health := t.Health(target)
	return health != "" && health != nlb.Draining
}

// Refs lists the targets, draining ones included.
func (t Targets) Refs() []nlb.TargetRef {
	refs := make([]nlb.TargetRef, len(t))
	for i, target := range t {
		refs[i] = target.TargetRef
	}
	return refs
}

// CompareTargets orders targets by ID and port.
func CompareTargets(a, b nlb.TargetRef) int {
	return cmp.Or(strings.Compare(a.ID, b.ID), cmp.Compare(a.Port, b.Port))
}
