package targets_test

import (
	"testing"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/modeltest"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/op"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/targets"
)

func TestRegistration(t *testing.T) {
	type given struct {
		*model.Snapshot
		*nlb.Request
		quotas *model.Quotas
		has    func(id string, port int32, health nlb.Health)
	}
	for name, c := range map[string]struct {
		arrange            func(given)
		registers, removes int
		reason             nlb.Reason
		waits              bool
	}{
		"every node":            {arrange: func(given) {}, registers: 4},
		"one that is draining":  {arrange: func(g given) { g.has("i-1", 30080, nlb.Draining) }, registers: 4},
		"one on an old port":    {arrange: func(g given) { g.has("i-1", 30081, nlb.Healthy) }, registers: 4, removes: 1},
		"one that is stopped":   {arrange: func(g given) { g.Snapshot.Nodes.Instances[0].Running = false }, registers: 3, reason: nlb.ReasonNodeSkipped},
		"one EC2 does not list": {arrange: func(g given) { g.Snapshot.Nodes.Instances[0] = nil; g.has("i-1", 30080, nlb.Healthy) }, registers: 3},
		"a port that has gone":  {arrange: func(g given) { g.Spec.Ports = nil; g.has("i-1", 30080, nlb.Healthy) }, removes: 1},
		"beyond the quota":      {arrange: func(g given) { g.quotas.TargetsPerLoadBalancer = 2 }, registers: 2, reason: nlb.ReasonTargetsCapped},
		"draining counts": {
			arrange: func(g given) { g.quotas.TargetsPerLoadBalancer = 4; g.has("i-9", 30080, nlb.Draining) }, registers: 3, waits: true,
		},
	} {
		s, req := modeltest.New(4)
		quotas, group := modeltest.Settings.Quotas, &model.TargetGroup{Meta: model.Meta{ID: "group"}, Targets: model.Targets{}}
		lb := &model.LoadBalancer{
			Layout:    model.Layout{Mappings: []model.Mapping{{Zone: s.Subnets[0].Zone}, {Zone: s.Subnets[1].Zone}}},
			Listeners: map[int32]model.Listener{80: {Port: 80, Protocol: nlb.TCP, Group: group.ID}},
		}
		s.TargetGroups = s.TargetGroups.With(group)
		c.arrange(given{s, req, &quotas, func(id string, port int32, health nlb.Health) {
			group.Targets = group.Targets.With(model.Target{TargetRef: nlb.TargetRef{ID: id, Port: port}, TargetStatus: &model.TargetStatus{Health: health}})
		}})
		var plan op.Plan
		candidates := targets.Find(s, modeltest.Settings, modeltest.Cluster, req, s.TargetGroups)
		candidates.Plan(&plan, quotas, lb, false, true, candidates.Live(&plan, lb, s.TargetGroups))
		var registers, removes int
		for _, operation := range plan.Operations {
			registers, removes = registers+len(operation.Effect.Register), removes+len(operation.Effect.Deregister)
		}
		if registers != c.registers || removes != c.removes || (len(plan.Waits) > 0) != c.waits || (len(plan.Problems) > 0) != plan.Problems.Has(c.reason) ||
			plan.Problems.Has(c.reason) != (c.reason != "") {
			t.Errorf("%s: registers %d, removes %d, waits for %v, reports %v", name, registers, removes, plan.Waits, plan.Problems)
		}
	}
}
