package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netns"

	"github.com/mooring-nlb/mooring/tests/env/harness"
)

// Interface is the name of each host's one network interface.
const Interface = "eth0"

// gatewayIPv6 is the next hop on every link.
var gatewayIPv6 = netip.MustParseAddr("fe80::1")

// router is the namespace of the calling process.
var router = &Host{Name: "router", IPv4: RouterAddress}

// Host is a network namespace attached to the lab.
type Host struct {
	Name       string
	IPv4, IPv6 netip.Addr
	// Subnet is zero for a client outside the VPC.
	Subnet Subnet
	// NetNS is the namespace's path.
	NetNS string

	lab    *Lab
	parent *Host  // holds the other end of the cable
	uplink string // the name of that end

	mu        sync.Mutex
	processes []*harness.Process
	removed   bool
}

// AddHost attaches an empty machine to a subnet. It may claim a further
// address of that subnet by ARP or neighbour discovery, as VRRP does.
func (l *Lab) AddHost(name string, subnet Subnet) (*Host, error) {
	return l.addToSubnet(name, pool{subnet, hostRange})
}

// AddClient attaches a machine outside the VPC, with an IPv4 address such as
// 192.0.2.10 and an IPv6 address that embeds it (2001:db8:c::192.0.2.10).
func (l *Lab) AddClient(name string, address netip.Addr) (*Host, error) {
	if !address.Is4() {
		return nil, fmt.Errorf("client %s needs an IPv4 address, not %s", name, address)
	}
	h := &Host{Name: name, IPv4: address, IPv6: netip.MustParseAddr("2001:db8:c::" + address.String()), parent: router}
	if err := l.create(h, "client", nil); err != nil {
		return nil, err
	}
	if err := h.routeFromParent(); err != nil {
		return nil, errors.Join(err, h.Remove())
	}
	return h, nil
}

func (l *Lab) addToSubnet(name string, p pool) (*Host, error) {
	if !slices.Contains(Subnets(), p.subnet) {
		return nil, fmt.Errorf("%s needs one of the subnets lab.A, lab.B and lab.C", name)
	}
	h := &Host{Name: name, Subnet: p.subnet, parent: router}
	if err := l.create(h, "host", &p); err != nil {
		return nil, err
	}
	gateway, _ := p.subnet.Addresses(1)
	err := errors.Join(
		router.configure(fmt.Sprintf("link set %s master %s", h.uplink, p.subnet.bridge())),
		h.address(p.subnet.IPv4.Bits(), p.subnet.IPv6.Bits(), gateway),
	)
	if err != nil {
		return nil, errors.Join(err, h.Remove())
	}
	return h, nil
}

// create makes the namespace and its cable, with addresses from the pool if
// there is one.
func (l *Lab) create(h *Host, kind string, p *pool) error {
	h.lab, h.NetNS, h.uplink = l, "/run/netns/"+h.Name, fmt.Sprint(kind, l.serial.Add(1))
	if err := l.register(h, p); err != nil {
		return err
	}
	err := router.configure("netns add " + h.Name)
	if err == nil {
		err = errors.Join(h.tune(), h.parent.configure(
			fmt.Sprintf("link add %s up type veth peer name %s netns %s", h.uplink, Interface, h.Name)))
	}
	if err != nil {
		return errors.Join(err, h.Remove())
	}
	return nil
}

func (l *Lab) register(h *Host, p *pool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h.Name == "" || strings.ContainsAny(h.Name, " \t\r\n/#\"'\\") {
		return fmt.Errorf("%q cannot name a host: use letters, digits, dots and hyphens", h.Name)
	}
	if l.hosts[h.Name] != nil {
		return fmt.Errorf("the lab already has a host named %s", h.Name)
	}
	if p != nil {
		if err := l.allocate(h, *p); err != nil {
			return err
		}
	}
	l.hosts[h.Name] = h
	return nil
}

// address configures the host's end of the cable. Even neighbours are reached
// through the gateway, as in a VPC, so that a balancer there sees both directions.
func (h *Host) address(bits4, bits6 int, gateway netip.Addr) error {
	return h.configure(
		"link set lo up",
		"link set "+Interface+" up",
		fmt.Sprintf("address add %s/%d dev %s noprefixroute", h.IPv4, bits4, Interface),
		fmt.Sprintf("address add %s/%d dev %s noprefixroute", h.IPv6, bits6, Interface),
		fmt.Sprintf("route add %s dev %s", gateway, Interface),
		fmt.Sprintf("route add default via %s dev %s", gateway, Interface),
		fmt.Sprintf("route add default via %s dev %s", gatewayIPv6, Interface),
	)
}

// routeFromParent makes the cable a point-to-point link.
func (h *Host) routeFromParent() error {
	return errors.Join(h.address(32, 128, h.parent.IPv4), h.parent.configure(
		fmt.Sprintf("address add %s/64 dev %s", gatewayIPv6, h.uplink),
		fmt.Sprintf("route add %s dev %s", h.IPv4, h.uplink),
		fmt.Sprintf("route add %s dev %s", h.IPv6, h.uplink),
	))
}

// tune sets the kernel options that a new namespace may have inherited otherwise.
func (h *Host) tune() error {
	options := map[string]string{
		"ipv4/ip_forward":              "1",
		"ipv6/conf/all/forwarding":     "1",
		"ipv4/conf/all/rp_filter":      "0",
		"ipv4/conf/default/rp_filter":  "0",
		"ipv6/conf/all/accept_dad":     "0", // or each address is unusable for a second
		"ipv6/conf/default/accept_dad": "0",
		// A redirect would teach a host to bypass the router.
		"ipv4/conf/all/send_redirects":     "0",
		"ipv4/conf/default/send_redirects": "0",
	}
	// A bridge stands for a switch, but where br_netfilter is loaded it would run the router's IP hooks on each frame.
	if _, err := os.Stat("/proc/sys/net/bridge"); err == nil {
		options["bridge/bridge-nf-call-iptables"], options["bridge/bridge-nf-call-ip6tables"] = "0", "0"
	}
	return h.Do(func() error {
		for name, value := range options {
			if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0); err != nil {
				return fmt.Errorf("on %s: %w", h.Name, err)
			}
		}
		return nil
	})
}

// configure runs commands of ip(8) on the host.
func (h *Host) configure(commands ...string) error {
	script := strings.Join(commands, "\n")
	return h.Do(func() error {
		cmd := exec.Command("ip", "-batch", "-")
		cmd.Stdin = strings.NewReader(script)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("configuring %s: %w: %s\n%s", h.Name, err, out, script)
		}
		return nil
	})
}

// Do calls f inside the host's namespace. Sockets that f opens stay there;
// goroutines that it starts do not inherit the namespace.
func (h *Host) Do(f func() error) error {
	if h == router {
		return f()
	}
	target, err := netns.GetFromPath(h.NetNS)
	if err != nil {
		return fmt.Errorf("entering %s: %w", h.Name, err)
	}
	defer func() { _ = target.Close() }()

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return fmt.Errorf("entering %s: %w", h.Name, err)
	}
	defer func() { _ = home.Close() }()
	if err := netns.Set(target); err != nil {
		return fmt.Errorf("entering %s: %w", h.Name, err)
	}
	defer func() {
		if err := netns.Set(home); err != nil {
			panic(fmt.Sprintf("a thread is stuck on %s: %v", h.Name, err))
		}
	}()
	return f()
}

// DialContext connects from the host to a numeric address.
func (h *Host) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen is net.Listen on the host.
func (h *Host) Listen(network, address string) (listener net.Listener, err error) {
	err = h.Do(func() error {
		listener, err = net.Listen(network, address)
		return err
	})
	return listener, err
}

// Start runs a program on the host, until the host is removed at the latest.
func (h *Host) Start(command harness.Command) (*harness.Process, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	command.NetNS = h.NetNS
	process, err := harness.Start(command)
	if err != nil {
		return nil, err
	}
	h.processes = append(h.processes, process)
	return process, nil
}

// Route makes the router send a range of IPv4 addresses to the host.
func (h *Host) Route(prefix netip.Prefix) error {
	return h.lab.AddRoute(prefix, h.IPv4)
}

// SetLink plugs the host's cable in, or pulls it out.
func (h *Host) SetLink(up bool) error {
	if up {
		return h.parent.configure("link set " + h.uplink + " up")
	}
	return h.parent.configure("link set " + h.uplink + " down")
}

// ShellPrefix returns the words that, typed before a command in another
// terminal, run that command on the host.
func (h *Host) ShellPrefix() string {
	return fmt.Sprintf("nsenter --preserve-credentials --user=/proc/%[1]d/ns/user --net=/proc/%[1]d/root%[2]s", os.Getpid(), h.NetNS)
}

// Remove kills the host's processes and takes it off the network.
func (h *Host) Remove() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.removed {
		return nil
	}
	h.removed = true
	for _, process := range h.processes {
		process.Kill()
	}
	// An open socket keeps a namespace alive, so the cable is removed by hand.
	// That fails only if it has already gone with its other end.
	_ = h.configure("link delete " + Interface)
	err := router.configure("netns delete " + h.Name)

	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	delete(h.lab.hosts, h.Name)
	return err
}
