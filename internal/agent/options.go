package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mooring-nlb/mooring/internal/agent/api"
)

// Options describes one balancer host. Each field is a flag of mooring-agent.
type Options struct {
	// Name is the name of the host's BalancerHost.
	Name string
	// StateDir outlasts a reboot. RunDir is shared with HAProxy and keepalived.
	StateDir, RunDir string
	// HAProxy and Keepalived are the programs that check a configuration.
	HAProxy, Keepalived string

	// Interface carries VRRP, and the addresses that fit no other's subnet.
	Interface string
	RouterID  uint8
	// Peers are the IPv4 addresses of the balancer hosts, with or without this
	// one's. If there are none, VRRP uses multicast.
	Peers []netip.Addr
	// DrainLimit, unless it is 0, ends the connections that outlast a reload by so long.
	DrainLimit time.Duration

	Version string
}

var (
	// These go into configuration files as they are.
	plainPath     = regexp.MustCompile(`^/[\w./-]{1,79}$`)
	interfaceName = regexp.MustCompile(`^\w[\w.-]{0,14}$`)
)

func (o Options) validate() error {
	var errs []error
	if len(validation.IsDNS1123Subdomain(o.Name)) > 0 || len(o.Name) > validation.DNS1123LabelMaxLength {
		errs = append(errs, fmt.Errorf("--name %q must be at most 63 lower-case letters, digits, hyphens and dots", o.Name))
	}
	if !plainPath.MatchString(o.RunDir) {
		errs = append(errs, fmt.Errorf("--run-dir %q must be an absolute path of at most 80 letters, digits and /._-", o.RunDir))
	}
	if !interfaceName.MatchString(o.Interface) {
		errs = append(errs, fmt.Errorf("--interface %q must name a network interface, such as eth0", o.Interface))
	}
	if o.RouterID == 0 {
		errs = append(errs, errors.New("--router-id must be from 1 to 255: the same on all balancer hosts, and unused by other VRRP routers on their network"))
	}
	for _, peer := range o.Peers {
		if !api.Usable(peer) || !peer.Is4() {
			errs = append(errs, fmt.Errorf("--peers: %q is not an IPv4 unicast address", peer))
		}
	}
	if o.DrainLimit < 0 || o.DrainLimit > api.MaxSeconds*time.Second {
		errs = append(errs, fmt.Errorf("--drain-limit %s must be from 0 to 24 days", o.DrainLimit))
	}
	return errors.Join(errs...)
}

// The files in RunDir. The systemd units name them too.
const (
	haproxyConfigFile    = "haproxy.cfg"
	serverStateFile      = "haproxy.state"
	runtimeSocketFile    = "haproxy.sock"
	masterSocketFile     = "haproxy-master.sock"
	keepalivedConfigFile = "keepalived.conf"
	keepalivedPIDFile    = "keepalived.pid"
	// unfitFile holds 1 while the host must not have the addresses.
	unfitFile = "unfit"
)

func (o Options) path(file string) string { return filepath.Join(o.RunDir, file) }
