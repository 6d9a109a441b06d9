// Command mooring-agent runs on each on-premises balancer host, where it drives
// HAProxy and keepalived. See docs/haproxy.md.
package main

import (
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/cli"
	"k8s.io/component-base/version"
	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/internal/agent"
)

func main() { os.Exit(cli.Run(newCommand())) }

func newCommand() *cobra.Command {
	options := agent.Options{Version: version.Get().GitVersion}
	var kubeconfig string
	var peers []string
	command := &cobra.Command{
		Use:     "mooring-agent --interface NAME --router-id N [--peers IP,IP]",
		Short:   "Serve a cluster's LoadBalancer Services with this host's HAProxy and keepalived",
		Version: options.Version,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if options.Peers, err = parsePeers(peers); err != nil {
				return err
			}
			client, err := connect(kubeconfig)
			if err != nil {
				return fmt.Errorf("--kubeconfig: %w", err)
			}
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return agent.Run(ctx, options, client, func() {
				klog.InfoS("Ready", "name", options.Name, "version", options.Version)
				if _, err := daemon.SdNotify(true, daemon.SdNotifyReady); err != nil {
					klog.ErrorS(err, "Could not notify systemd")
				}
			})
		},
	}
	hostname, _ := os.Hostname() // without one, --name is asked for
	flags := command.Flags()
	flags.StringVar(&kubeconfig, "kubeconfig", "/etc/mooring/kubeconfig", "how to reach the cluster")
	flags.StringVar(&options.Name, "name", strings.ToLower(hostname), "this host's name, unique among the balancer hosts")
	flags.StringVar(&options.Interface, "interface", "", "the network interface for VRRP, and for addresses on no other interface's subnet")
	flags.Uint8Var(&options.RouterID, "router-id", 0, "the VRRP router ID, 1 to 255: the same on all balancer hosts, and otherwise unused on their network")
	flags.StringSliceVar(&peers, "peers", nil, "the balancer hosts' IPv4 addresses, for VRRP without multicast")
	flags.DurationVar(&options.DrainLimit, "drain-limit", 0, "close connections that outlast a reload by this long; 0 never does")
	flags.StringVar(&options.StateDir, "state-dir", "/var/lib/mooring", "where the last good state is kept")
	flags.StringVar(&options.RunDir, "run-dir", "/run/mooring", "where the daemons' configuration and sockets are")
	flags.StringVar(&options.HAProxy, "haproxy", "/usr/sbin/haproxy", "the HAProxy program, for checking its configuration")
	flags.StringVar(&options.Keepalived, "keepalived", "/usr/sbin/keepalived", "the keepalived program, for checking its configuration")
	return command
}

func parsePeers(list []string) ([]netip.Addr, error) {
	var peers []netip.Addr
	for word := range strings.FieldsSeq(strings.Join(list, " ")) {
		peer, err := netip.ParseAddr(word)
		if err != nil {
			return nil, fmt.Errorf("--peers: %q is not an IP address", word)
		}
		peers = append(peers, peer)
	}
	return peers, nil
}

func connect(kubeconfig string) (dynamic.Interface, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.QPS, config.Burst = 100, 200
	return dynamic.NewForConfig(config)
}
