package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"k8s.io/klog/v2"
)

// resignalAfter is how long an active host may lack an address before
// keepalived is told again.
const resignalAfter = 5 * time.Second

var errKeepalivedStopped = errors.New("keepalived is not running")

// keepalived drives a keepalived that something else starts.
type keepalived struct {
	options Options
	// loaded is the configuration of which keepalived was last told.
	loaded    []byte
	signalled time.Time
}

// anchor is the one address that VRRP advertises. The Services' addresses only
// follow it, so hosts that briefly disagree on those still accept each other's
// advertisements. Whoever has it is the active host.
func (k *keepalived) anchor() netip.Addr {
	return netip.AddrFrom4([4]byte{169, 254, 112, k.options.RouterID})
}

func (k *keepalived) config(addresses []netip.Addr, local network) []byte {
	var text bytes.Buffer
	// Both hosts start as equal backups and neither preempts, so the addresses
	// move only when their holder fails. A high priority shortens that to 3.2 s.
	fmt.Fprintf(&text, `# Written by mooring-agent, which undoes any edit.
global_defs {
  vrrp_version 3
  vrrp_garp_master_refresh 60
}
track_file unfit {
  file %s
  weight 0
}
vrrp_instance mooring {
  state BACKUP
  nopreempt
  priority 200
  advert_int 1
  interface %s
  virtual_router_id %d
  track_file {
    unfit
  }
`, k.options.path(unfitFile), k.options.Interface, k.options.RouterID)
	block := func(name string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&text, "  %s {\n    %s\n  }\n", name, strings.Join(lines, "\n    "))
		}
	}
	var peers, followers []string
	for _, peer := range k.options.Peers {
		if local.has(peer) {
			fmt.Fprintf(&text, "  unicast_src_ip %s\n", peer)
		} else {
			peers = append(peers, peer.String())
		}
	}
	for _, ip := range addresses {
		// Without no_track, one interface going down would move every address.
		followers = append(followers, fmt.Sprintf("%s/%d dev %s no_track", ip, ip.BitLen(), local.deviceFor(ip, k.options.Interface)))
	}
	block("unicast_peer", peers)
	block("virtual_ipaddress", []string{k.anchor().String() + "/32"})
	block("virtual_ipaddress_excluded", followers)
	text.WriteString("}\n")
	return text.Bytes()
}

// apply makes the addresses follow the active host.
func (k *keepalived) apply(ctx context.Context, addresses []netip.Addr, local network) error {
	config := k.config(addresses, local)
	if err := k.install(ctx, config); err != nil {
		return err
	}
	pid, err := k.pid()
	if err != nil {
		// It reads the file when it starts.
		k.loaded = config
		return err
	}
	lacksOne := local.has(k.anchor()) && slices.ContainsFunc(addresses, func(ip netip.Addr) bool { return !local.has(ip) })
	if bytes.Equal(config, k.loaded) && (!lacksOne || time.Since(k.signalled) < resignalAfter) {
		return nil
	}
	if err := syscall.Kill(pid, syscall.SIGHUP); err != nil {
		return fmt.Errorf("reloading keepalived: %w", err)
	}
	klog.FromContext(ctx).Info("Reloaded keepalived", "addresses", len(addresses))
	k.loaded, k.signalled = config, time.Now()
	return nil
}

func (k *keepalived) install(ctx context.Context, config []byte) error {
	path := k.options.path(keepalivedConfigFile)
	if holds(path, config) {
		return nil
	}
	if err := checkConfig(ctx, path, config, k.options.Keepalived, "--config-test", "--use-file"); err != nil {
		return err
	}
	return writeFile(path, config)
}

// pid finds keepalived. A stale file must not get another process signalled.
func (k *keepalived) pid() (int, error) {
	content, _ := os.ReadFile(k.options.path(keepalivedPIDFile))
	pid, err := strconv.Atoi(strings.TrimSpace(string(content)))
	if err != nil || pid <= 0 {
		return 0, errKeepalivedStopped
	}
	arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if !bytes.Contains(arguments, []byte(k.options.path(keepalivedConfigFile))) {
		return 0, errKeepalivedStopped
	}
	return pid, nil
}

// setFit tells keepalived whether this host may have the addresses.
func (k *keepalived) setFit(fit bool) error {
	content := "1\n"
	if fit {
		content = "0\n"
	}
	return writeFile(k.options.path(unfitFile), []byte(content))
}
