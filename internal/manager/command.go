// Package manager builds the stock cloud-controller-manager command with
// Mooring's defaults, flags and controller.
package manager

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/pkg/controller"
)

// settings are the values of Mooring's own flags.
type settings struct {
	configFile  string
	auditPeriod time.Duration
	timeScale   float64
	// leaseNamed is set if --leader-elect-resource-name was given.
	leaseNamed bool
}

// NewCommand returns the command. It serves the providers that are registered.
func NewCommand() *cobra.Command {
	stock, err := options.NewCloudControllerManagerOptions()
	utilruntime.Must(err)
	setDefaults(stock)

	var own settings
	var command *cobra.Command
	ctx, stop := context.WithCancel(context.Background())
	initialise := func(completed *config.CompletedConfig) cloudprovider.Interface {
		own.leaseNamed = command.Flags().Changed("leader-elect-resource-name")
		cloud, err := open(ctx, completed, own)
		if err != nil {
			// The stock command has no way to be handed an error here.
			fmt.Fprintln(os.Stderr, "Error:", err)
			klog.FlushAndExit(klog.ExitFlushTimeout, 1)
		}
		return cloud
	}
	command = app.NewCloudControllerManagerCommand(stock, initialise, constructors(), aliases(), own.flags(), ctx.Done())
	command.Long = "Mooring gives Services of type LoadBalancer a network load balancer at fixed addresses."

	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		defer stop()
		signalled, release := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		defer release()
		context.AfterFunc(signalled, stop)
		if os.Getenv("GOGC") == "" {
			// The heap is mostly long-lived caches, so collecting sooner costs little.
			debug.SetGCPercent(50)
		}
		return run(command, args)
	}
	return command
}

// setDefaults replaces the stock single workers, with which no two cloud calls
// could share a batch, and a client rate that a node pass would exhaust.
func setDefaults(stock *options.CloudControllerManagerOptions) {
	stock.ServiceController.ConcurrentServiceSyncs = controller.DefaultWorkers
	stock.NodeController.ConcurrentNodeSyncs = 50
	stock.NodeLifecycleController.ConcurrentNodeLifecycleSyncs = 50
	stock.Generic.ClientConnection.QPS = 100
	stock.Generic.ClientConnection.Burst = 200
	stock.KubeCloudShared.ConfigureCloudRoutes = false
}

func (s *settings) flags() cliflag.NamedFlagSets {
	var sets cliflag.NamedFlagSets
	flags := sets.FlagSet(controller.Name)
	flags.StringVar(&s.configFile, "mooring-config", "", "Path to the YAML file with load balancer classes, defaults and limits.")
	flags.DurationVar(&s.auditPeriod, "audit-period", controller.DefaultAuditPeriod,
		"Longest time until a change made in the cloud is repaired. It stretches where the cloud's API allowance demands it.")
	flags.Float64Var(&s.timeScale, "time-scale", 1, "How many times faster than a real one the simulated cloud runs.")
	utilruntime.Must(flags.MarkHidden("time-scale"))
	acceptTaggingFlags(flags)
	return sets
}

// acceptTaggingFlags lets cloud-provider-aws's command line start unchanged.
func acceptTaggingFlags(flags *pflag.FlagSet) {
	flags.Bool("tagging-controller-batching-enabled", false, "")
	for _, name := range []string{
		"tags", "resources", "tagging-controller-rate-limit", "tagging-controller-burst-limit",
		"tagging-controller-concurrent-node-syncs", "tagging-controller-batching-enabled",
	} {
		if flags.Lookup(name) == nil {
			flags.String(name, "", "")
		}
		utilruntime.Must(flags.MarkDeprecated(name, "it has no effect, as Mooring does not tag instances"))
	}
}

func (s *settings) check() error {
	var errs []error
	if s.auditPeriod < time.Second {
		errs = append(errs, fmt.Errorf("--audit-period=%s: it must be at least 1s", s.auditPeriod))
	}
	if !(s.timeScale > 0) {
		errs = append(errs, fmt.Errorf("--time-scale=%v: it must be above 0", s.timeScale))
	}
	return errors.Join(errs...)
}
