package haproxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/internal/agent"
	"github.com/mooring-nlb/mooring/internal/onprem/api"
)

// reloadBackOff spares the listeners, which a failing reload pauses for a moment.
const reloadBackOff = 30 * time.Second

// faults says why addresses are not served as asked.
type faults map[netip.Addr]error

func (f faults) add(ip netip.Addr, err error) {
	if err != nil {
		f[ip] = errors.Join(f[ip], err)
	}
}

// haproxy drives a HAProxy that something else starts. Every pass compares
// what it runs with what it should, so either program may restart at any time.
type haproxy struct {
	options         Options
	master, runtime socket
	// checked is the last shape that passed HAProxy's check.
	checked string
	// rejected holds HAProxy's verdicts on the shapes of single addresses.
	rejected map[string]error
	leavers  leavers
	ports    *hostPorts
	// last is the worker as the last pass saw it.
	last   *process
	failed struct {
		shape string
		at    time.Time
		err   error
	}
}

func newHAProxy(options Options) *haproxy {
	return &haproxy{
		options: options, rejected: map[string]error{}, leavers: leavers{},
		ports:  loadHostPorts(filepath.Join(options.StateDir, hostPortsFile), options.PortGrace),
		master: socket(options.path(masterSocketFile)), runtime: socket(options.path(runtimeSocketFile)),
	}
}

// applied is the result of one pass.
type applied struct {
	// good is the wanted state, with the last good entry for each one rejected.
	good agent.Addresses
	// sections are those that HAProxy was given.
	sections []section
	faults   faults
	// process is nil if HAProxy is not running.
	process *process
}

// input is what one pass works from.
type input struct {
	wanted, lastGood agent.Addresses
	targets          func(api.Forwarding) []api.Target
	local            network
}

// apply makes HAProxy serve as much of wanted as it can.
func (h *haproxy) apply(ctx context.Context, wanted *agent.State, lastGood agent.Addresses, local network) (applied, error) {
	running, err := h.runtime.inspect(ctx)
	if err != nil && !isStopped(err) {
		return applied{}, fmt.Errorf("asking HAProxy for its state: %w", err)
	}
	result := applied{process: running}
	config, err := h.checkedConfig(ctx, input{wanted.Addresses, lastGood, wanted.Targets(), local}, &result)
	if err != nil {
		return result, err
	}
	if running == nil {
		return result, h.install(config, nil)
	}

	h.leavers.note(config, running)
	var reloadErr error
	if running.shape != h.checked {
		reloadErr = h.reload(ctx, config, &result)
	}
	changed, err := h.syncServers(ctx, config, result.process)
	if err != nil && reloadErr == nil {
		klog.FromContext(ctx).Error(err, "Could not change a server live, so reloading")
		reloadErr = h.reload(ctx, config, &result)
	}
	if reloadErr != nil {
		for ip := range result.good {
			result.faults.add(ip, reloadErr)
		}
	}
	// The files come last, so that a change of nodes does not wait for the disk.
	if err := h.install(config, result.process); err != nil {
		return result, err
	}
	if changed {
		if current, err := h.runtime.inspect(ctx); err == nil {
			result.process = current
		}
	}
	h.leavers.showDraining(ctx, result.process)
	result.process.inherit(h.last)
	h.last = result.process
	return result, nil
}

// checkedConfig returns a configuration that HAProxy accepts, and fills in what
// had to be left out of it.
func (h *haproxy) checkedConfig(ctx context.Context, in input, result *applied) (haproxyConfig, error) {
	config := h.assemble(in, result)
	if config.shape() == h.checked {
		return config, nil
	}
	err := h.check(ctx, config)
	if _, rejected := errors.AsType[*rejection](err); rejected {
		if err := h.findCulprits(ctx, in); err != nil {
			return config, err
		}
		config = h.assemble(in, result)
		err = h.check(ctx, config)
	}
	if err == nil {
		h.checked = config.shape()
	}
	return config, err
}

func (h *haproxy) check(ctx context.Context, config haproxyConfig) error {
	return checkConfig(ctx, h.options.path(haproxyConfigFile), config.text(), h.options.HAProxy, "-c", "-f")
}

func (h *haproxy) alone(ip netip.Addr, address agent.Address, in input) haproxyConfig {
	return haproxyConfig{options: h.options, sections: sectionsOf(ip, address, in.targets)}
}

// findCulprits checks each address by itself.
func (h *haproxy) findCulprits(ctx context.Context, in input) error {
	// If nothing at all passes, no address is to blame.
	if err := h.check(ctx, haproxyConfig{options: h.options}); err != nil {
		return err
	}
	verdicts := map[string]error{}
	for _, s := range []agent.Addresses{in.wanted, in.lastGood} {
		for ip, address := range s {
			config := h.alone(ip, address, in)
			if _, done := verdicts[config.shape()]; done {
				continue
			}
			err := h.check(ctx, config)
			if _, rejected := errors.AsType[*rejection](err); err != nil && !rejected {
				return err
			}
			verdicts[config.shape()] = err
		}
	}
	maps.DeleteFunc(verdicts, func(_ string, err error) bool { return err == nil })
	h.rejected = verdicts
	return nil
}

func (h *haproxy) verdict(ip netip.Addr, address agent.Address, in input) error {
	if len(h.rejected) == 0 {
		return nil
	}
	return h.rejected[h.alone(ip, address, in).shape()]
}

// assemble leaves out what HAProxy has rejected, and the ports that are taken:
// a reload that cannot bind one port pauses every listener.
func (h *haproxy) assemble(in input, result *applied) haproxyConfig {
	config := haproxyConfig{options: h.options}
	result.good, result.faults = agent.Addresses{}, faults{}
	for _, ip := range in.wanted.Sorted() {
		address := in.wanted[ip]
		if err := h.verdict(ip, address, in); err != nil {
			result.faults.add(ip, err)
			var ok bool
			if address, ok = in.lastGood[ip]; !ok || h.verdict(ip, address, in) != nil {
				continue
			}
		}
		result.good[ip] = address
		for _, s := range sectionsOf(ip, address, in.targets) {
			if result.process == nil || result.process.sections[s.name()] == nil {
				if err := h.ports.check(s.bindAddress(), in.local); err != nil {
					result.faults.add(ip, fmt.Errorf("cannot listen on port %d: %w", s.Port, err))
					continue
				}
			}
			config.sections = append(config.sections, s)
		}
	}
	result.sections = config.sections
	return config
}

// install writes what HAProxy reads when it next starts or reloads.
func (h *haproxy) install(config haproxyConfig, running *process) error {
	if err := agent.WriteFile(h.options.path(serverStateFile), config.serverState(running)); err != nil {
		return err
	}
	return agent.WriteFile(h.options.path(haproxyConfigFile), config.text())
}

func (h *haproxy) reload(ctx context.Context, config haproxyConfig, result *applied) error {
	if h.failed.shape == config.shape() && time.Since(h.failed.at) < reloadBackOff {
		return h.failed.err
	}
	if err := h.install(config, result.process); err != nil {
		return err
	}
	current, err := reload(ctx, h.master, h.runtime, result.process)
	if err != nil {
		h.failed.shape, h.failed.at, h.failed.err = config.shape(), time.Now(), fmt.Errorf("reloading HAProxy: %w", err)
		return h.failed.err
	}
	klog.FromContext(ctx).Info("Reloaded HAProxy", "listeners", len(config.sections))
	result.process, h.failed.shape = current, ""
	return nil
}

// syncServers adds and removes servers without a reload, and reports whether it
// sent any command.
func (h *haproxy) syncServers(ctx context.Context, config haproxyConfig, running *process) (changed bool, err error) {
	var changes, deletions []string
	for _, s := range config.sections {
		present, loaded := running.sections[s.name()]
		if !loaded {
			continue
		}
		for _, target := range s.servers {
			status, known := present[target.name()]
			if known && !status.isWithdrawn() {
				continue
			}
			path := s.name() + "/" + target.name()
			// Passing through drain keeps traffic away until checks have passed.
			commands := fmt.Sprintf("enable health %[1]s;set server %[1]s state drain;set server %[1]s health down;set server %[1]s state ready", path)
			if !known {
				commands = "add server " + path + " " + s.serverArguments(target) + ";" + commands
			}
			changes = append(changes, commands)
		}
		wanted := s.serverNames()
		for name, status := range present {
			switch {
			case wanted[name]:
			case !strings.HasPrefix(status.status, "MAINT"):
				changes = append(changes, "set server "+s.name()+"/"+name+" state maint")
			case !status.busy:
				deletions = append(deletions, "del server "+s.name()+"/"+name)
			}
		}
	}
	if len(changes)+len(deletions) == 0 {
		return false, nil
	}
	err = errors.Join(
		h.runtime.sendAll(ctx, changes, func(reply string) bool { return reply == "New server registered." }),
		// HAProxy may still know of a connection; then the next pass tries again.
		h.runtime.sendAll(ctx, deletions, func(string) bool { return true }))
	klog.FromContext(ctx).V(2).Info("Changed servers", "changed", len(changes), "deleted", len(deletions))
	return true, err
}
