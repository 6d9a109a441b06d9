package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/internal/agent/api"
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
	failed   struct {
		shape string
		at    time.Time
		err   error
	}
}

func newHAProxy(options Options) *haproxy {
	return &haproxy{
		options: options, rejected: map[string]error{}, leavers: leavers{},
		master: socket(options.path(masterSocketFile)), runtime: socket(options.path(runtimeSocketFile)),
	}
}

// applied is the result of one pass.
type applied struct {
	// good is the wanted state, with the last good entry for each one rejected.
	good   snapshot
	faults faults
	// process is nil if HAProxy is not running.
	process *process
}

// apply makes HAProxy serve as much of wanted as it can.
func (h *haproxy) apply(ctx context.Context, wanted, lastGood snapshot) (applied, error) {
	running, err := h.runtime.inspect(ctx)
	if err != nil && !isStopped(err) {
		return applied{}, fmt.Errorf("asking HAProxy for its state: %w", err)
	}
	result := applied{process: running}
	config, err := h.checkedConfig(ctx, wanted, lastGood, &result)
	if err == nil {
		err = h.install(config, running)
	}
	if err != nil || running == nil {
		return result, err
	}

	h.leavers.note(config, running)
	var reloadErr error
	if running.shape != config.shape() {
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
	if changed {
		if current, err := h.runtime.inspect(ctx); err == nil {
			result.process = current
		}
	}
	h.leavers.showDraining(ctx, result.process)
	return result, nil
}

// checkedConfig returns a configuration that HAProxy accepts, and fills in what
// had to be left out of it.
func (h *haproxy) checkedConfig(ctx context.Context, wanted, lastGood snapshot, result *applied) (haproxyConfig, error) {
	config := h.assemble(wanted, lastGood, result)
	if config.shape() == h.checked {
		return config, nil
	}
	err := h.check(ctx, config)
	if _, rejected := errors.AsType[*rejection](err); rejected {
		if err := h.findCulprits(ctx, wanted, lastGood); err != nil {
			return config, err
		}
		config = h.assemble(wanted, lastGood, result)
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

func (h *haproxy) alone(ip netip.Addr, proxy api.Proxy) haproxyConfig {
	return haproxyConfig{options: h.options, sections: sectionsOf(ip, proxy)}
}

// findCulprits checks each address by itself.
func (h *haproxy) findCulprits(ctx context.Context, snapshots ...snapshot) error {
	// If nothing at all passes, no address is to blame.
	if err := h.check(ctx, haproxyConfig{options: h.options}); err != nil {
		return err
	}
	verdicts := map[string]error{}
	for _, s := range snapshots {
		for ip, proxy := range s {
			config := h.alone(ip, proxy)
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

func (h *haproxy) verdict(ip netip.Addr, proxy api.Proxy) error {
	if len(h.rejected) == 0 {
		return nil
	}
	return h.rejected[h.alone(ip, proxy).shape()]
}

// assemble leaves out what HAProxy has rejected, and the ports that are taken:
// a reload that cannot bind one port pauses every listener.
func (h *haproxy) assemble(wanted, lastGood snapshot, result *applied) haproxyConfig {
	config := haproxyConfig{options: h.options}
	result.good, result.faults = snapshot{}, faults{}
	for _, ip := range wanted.addresses() {
		proxy := wanted[ip]
		if err := h.verdict(ip, proxy); err != nil {
			result.faults.add(ip, err)
			var ok bool
			if proxy, ok = lastGood[ip]; !ok || h.verdict(ip, proxy) != nil {
				continue
			}
		}
		result.good[ip] = proxy
		for _, s := range sectionsOf(ip, proxy) {
			if result.process == nil || result.process.sections[s.name()] == nil {
				if err := tryBind(s.bindAddress()); err != nil {
					result.faults.add(ip, fmt.Errorf("cannot listen on port %d: %w", s.Port, err))
					continue
				}
			}
			config.sections = append(config.sections, s)
		}
	}
	return config
}

// install writes what HAProxy reads when it next starts or reloads.
func (h *haproxy) install(config haproxyConfig, running *process) error {
	if err := writeFile(h.options.path(serverStateFile), config.serverState(running)); err != nil {
		return err
	}
	return writeFile(h.options.path(haproxyConfigFile), config.text())
}

func (h *haproxy) reload(ctx context.Context, config haproxyConfig, result *applied) error {
	if h.failed.shape == config.shape() && time.Since(h.failed.at) < reloadBackOff {
		return h.failed.err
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
	var errs []error
	run := func(want string, commands ...string) bool {
		changed = true
		klog.FromContext(ctx).V(2).Info("Changing a server", "command", commands[0])
		err := h.runtime.expect(ctx, want, commands...)
		errs = append(errs, err)
		return err == nil
	}
	for _, s := range config.sections {
		present, loaded := running.sections[s.name()]
		if !loaded {
			continue
		}
		for _, target := range s.servers {
			path := s.name() + "/" + target.name()
			status, known := present[target.name()]
			if known && !status.isWithdrawn() {
				continue
			}
			if known || run("New server registered.", "add server "+path+" "+s.serverArguments(target)) {
				// Passing through drain keeps traffic away until checks have passed.
				set := "set server " + path
				run("", "enable health "+path, set+" state drain", set+" health down", set+" state ready")
			}
		}
		wanted := s.serverNames()
		for name, status := range present {
			switch path := s.name() + "/" + name; {
			case wanted[name]:
			case !strings.HasPrefix(status.status, "MAINT"):
				run("", "set server "+path+" state maint")
			case !status.busy:
				// HAProxy may still know of a connection; then the next pass tries again.
				_, err := h.runtime.send(ctx, "del server "+path)
				changed, errs = true, append(errs, err)
			}
		}
	}
	return changed, errors.Join(errs...)
}
