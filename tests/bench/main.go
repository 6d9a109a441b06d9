// Command bench measures cloud-controller-manager binaries as black boxes,
// against a real API server and the AWS simulator. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/mooring-nlb/mooring/tests/env/harness"
)

// options are the settings that all scenarios share.
type options struct {
	latency time.Duration
	args    []string
	logFile string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	var o options
	names := pflag.StringSlice("scenario", []string{"delays", "small"}, "what to run: all, or any of"+describeScenarios())
	binary := pflag.String("binary", "", "the controller to hold to the targets (default: built from this checkout)")
	others := pflag.StringArray("compare", nil, "another controller that takes the same flags, to measure in the same run")
	withPeers := pflag.Bool("peers", true, "measure cloud-provider-aws and the AWS Load Balancer Controller too, in small and delays")
	services := pflag.Int("services", 0, "the number of Services, instead of the scenario's")
	nodes := pflag.Int("nodes", 0, "the number of nodes, instead of the scenario's")
	speed := pflag.Float64("speed", 0, "how many times faster than AWS the simulator runs, instead of the scenario's")
	pflag.DurationVar(&o.latency, "latency", 100*time.Millisecond, "the simulated time that each call takes")
	pflag.StringArrayVar(&o.args, "arg", nil, "a further argument for the controllers")
	pflag.StringVar(&o.logFile, "log", "", "a file for the controllers' logs")
	pflag.Parse()
	if pflag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; see --help", pflag.Arg(0))
	}
	isValidate := func(name string) bool { return name == validateScenario }
	chosen, err := chooseScenarios(slices.DeleteFunc(slices.Clone(*names), isValidate), *services, *nodes, *speed)
	if err != nil {
		return err
	}
	var missed []error
	if slices.Contains(*names, validateScenario) || slices.Contains(*names, "all") {
		missed = append(missed, measureValidate(ctx))
	}
	if *binary == "" && len(chosen) > 0 {
		if *binary, err = harness.Binary(ctx, harness.ScaledController); err != nil {
			return err
		}
	}

	for _, s := range chosen {
		contenders, err := lineUp(ctx, s, *binary, *others, *withPeers)
		if err != nil {
			return err
		}
		runs := compete(ctx, s, contenders, o)
		printComparison(os.Stdout, s, runs)
		missed = append(missed, checkMemory(runs))
		for _, r := range runs[0].results {
			missed = append(missed, r.misses()...)
		}
		if err := runs[0].err; err != nil {
			return errors.Join(append(missed, fmt.Errorf("%s: %w", s.name, err))...)
		}
	}
	return errors.Join(missed...)
}

// lineUp puts first the controller that is held to the targets.
func lineUp(ctx context.Context, s scenario, binary string, others []string, withPeers bool) ([]contender, error) {
	first, err := binaryAt(ctx, "Mooring", binary)
	contenders, errs := []contender{first}, []error{err}
	for _, path := range others {
		other, err := binaryAt(ctx, path, path)
		contenders, errs = append(contenders, other), append(errs, err)
	}
	if withPeers && s.peers && s.speed == 1 {
		found, err := realPeers(s.services)
		contenders, errs = append(contenders, found...), append(errs, err)
	}
	return contenders, errors.Join(errs...)
}
