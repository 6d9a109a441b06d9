package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// scenario is a cluster of one-port Local Services, and what happens to it.
type scenario struct {
	name, about     string
	services, nodes int
	// speed is simulated seconds per real second.
	speed float64
	// delays turns on AWS's provisioning, registration, release and consistency delays.
	delays bool
	// peers says that the real AWS controllers can run it, which takes real time.
	peers bool
	// throttled is the part of all calls that is refused at random.
	throttled     float64
	foreignGroups int
	// maxMiB is the controller's memory target, if there is one.
	maxMiB float64
	// Without create among the phases, the Services are created beforehand.
	phases []phase
}

const (
	// The pods live on the first nodes, which never leave.
	podNodes = 3
	// Each Service takes two of the 2,768 node ports.
	maxServices = 1384
)

var scenarios = []scenario{
	{
		name: "small", about: "10 Services, 20 nodes, in real time",
		services: 10, nodes: 20, speed: 1, peers: true, phases: []phase{create, join, restart, remove},
	},
	{
		// One more would pass the cross-zone quota, and the join would measure the cap.
		name: "medium", about: "100 Services, 500 nodes once one has joined",
		services: 100, nodes: crossZoneQuota - 1, speed: 10, maxMiB: 250, phases: []phase{create, join, pods, restart, idle, drift, remove},
	},
	{
		name: "large", about: "1,000 Services, 5,000 nodes",
		services: 1000, nodes: 5000, speed: 20, maxMiB: 250, phases: []phase{create, join, pods, restart, idle, drift, remove},
	},
	{
		name: "churn", about: "50 nodes replaced in a minute under 10 Services, in real time",
		services: 10, nodes: 100, speed: 1, phases: []phase{churn},
	},
	{
		name: "churn-300", about: "the same under 300 Services",
		services: 300, nodes: 100, speed: 1, phases: []phase{churn},
	},
	{
		name: "throttled", about: "200 Services, 5,000 foreign target groups, a third of calls throttled",
		services: 200, nodes: 20, speed: 50, throttled: 1.0 / 3, foreignGroups: 5000, phases: []phase{create, join, restart, remove},
	},
	{
		name: "delays", about: "as small, with the minutes that AWS takes to provision and release",
		services: 10, nodes: 20, speed: 1, delays: true, peers: true, phases: []phase{create, join, restart, remove},
	},
}

func describeScenarios() string {
	var text strings.Builder
	for _, s := range scenarios {
		fmt.Fprintf(&text, "\n  %-10s %s", s.name, s.about)
	}
	fmt.Fprintf(&text, "\n  %-10s %s\n", validateScenario, "the memory of mooring validate on a List of 60 MB")
	return text.String()
}

// chooseScenarios returns the named scenarios, with those sizes that are not zero.
func chooseScenarios(names []string, services, nodes int, speed float64) ([]scenario, error) {
	var chosen []scenario
	for _, name := range names {
		i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
		switch {
		case name == "all":
			chosen = append(chosen, scenarios...)
		case i < 0:
			return nil, fmt.Errorf("unknown scenario %q; choose from%s", name, describeScenarios())
		default:
			chosen = append(chosen, scenarios[i])
		}
	}
	for i := range chosen {
		s := &chosen[i]
		s.services, s.nodes, s.speed = cmp.Or(services, s.services), cmp.Or(nodes, s.nodes), cmp.Or(speed, s.speed)
		if s.services < 1 || s.services > maxServices || s.nodes <= podNodes || s.speed <= 0 {
			return nil, fmt.Errorf("a scenario takes 1 to %d Services, more than %d nodes and a speed above 0", maxServices, podNodes)
		}
	}
	return chosen, nil
}

// run takes one controller through the scenario in a fresh cluster and account.
func (s scenario) run(ctx context.Context, c contender, o options, report func(result)) error {
	b, err := startBench(ctx, s, c, o)
	if err != nil {
		return err
	}
	defer b.stop()
	if s.phases[0].name == create.name {
		err = b.startController(ctx, s.speed, withoutAudits)
	} else {
		err = b.prepare(ctx)
	}
	if err != nil {
		return err
	}
	for _, p := range s.phases {
		r, err := b.measure(ctx, p)
		if err != nil {
			return fmt.Errorf("%s: %w\n%.1500s", p.name, err, b.controller.Tail())
		}
		report(r)
	}
	return nil
}
