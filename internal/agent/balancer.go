package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/klog/v2"
)

// stoppedGrace lets systemd restart HAProxy before the addresses move.
const stoppedGrace = time.Second

var errHAProxyStopped = errors.New("HAProxy is not running")

// balancer is this host's HAProxy and keepalived. It knows nothing of the cluster.
type balancer struct {
	options    Options
	haproxy    *haproxy
	keepalived *keepalived
	// lastGood is nil until the cluster or the state file has told us anything.
	lastGood snapshot
	// unansweredSince is zero while HAProxy answers.
	unansweredSince time.Time
}

// condition is how the host stands after a pass.
type condition struct {
	applied
	active bool
	// err is why the host cannot serve, or cannot follow changes.
	err error
}

// newBalancer restores the last good state, and sees to it that both daemons
// have a configuration to start with.
func newBalancer(ctx context.Context, options Options) (*balancer, error) {
	b := &balancer{options: options, haproxy: newHAProxy(options), keepalived: &keepalived{options: options}}
	var err error
	if b.lastGood, err = loadSnapshot(b.snapshotPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		klog.FromContext(ctx).Error(err, "Cannot use the saved state, so changing nothing until the cluster answers")
		if err := os.Rename(b.snapshotPath(), b.snapshotPath()+".unusable"); err != nil {
			return nil, err
		}
	}
	if !exists(options.path(unfitFile)) {
		if err := b.keepalived.setFit(false); err != nil {
			return nil, err
		}
	}
	if b.lastGood != nil {
		b.serve(ctx, b.lastGood)
	}
	if !exists(options.path(haproxyConfigFile)) {
		if err := b.haproxy.install(haproxyConfig{options: options}, nil); err != nil {
			return nil, err
		}
	}
	if !exists(options.path(keepalivedConfigFile)) {
		local, err := readNetwork()
		if err == nil {
			err = b.keepalived.install(ctx, b.keepalived.config(nil, local))
		}
		if err != nil {
			return nil, err
		}
	}
	return b, nil
}

func (b *balancer) snapshotPath() string { return filepath.Join(b.options.StateDir, snapshotFile) }

// serve is one pass: it brings both daemons as close to wanted as it can.
func (b *balancer) serve(ctx context.Context, wanted snapshot) condition {
	local, err := readNetwork()
	if err != nil {
		return condition{err: err}
	}
	refused := faults{}
	wanted = maps.Clone(wanted)
	for ip := range wanted {
		// keepalived would take such an address away from its host.
		if local.owns(ip) || slices.Contains(b.options.Peers, ip) {
			refused.add(ip, fmt.Errorf("%s is a balancer host's own address, so it must not be in a pool", ip))
			delete(wanted, ip)
		}
	}

	now := condition{active: local.has(b.keepalived.anchor())}
	now.applied, now.err = b.haproxy.apply(ctx, wanted, b.lastGood)
	if now.err == nil {
		maps.Copy(now.faults, refused)
		b.lastGood = now.good
		// A full disk is no reason to stop following the cluster.
		if err := now.good.save(b.snapshotPath()); err != nil {
			for ip := range now.good {
				now.faults.add(ip, err)
			}
		}
		now.err = b.keepalived.apply(ctx, listening(now.good), local)
	}
	if now.process == nil && (now.err == nil || errors.Is(now.err, errKeepalivedStopped)) {
		now.err = errHAProxyStopped
	}
	// A pass that the agent's own exit cut short says nothing about HAProxy.
	if ctx.Err() == nil {
		now.err = cmp.Or(now.err, b.judgeFitness(now.process))
	}
	return now
}

// listening leaves out the retained addresses, which have no listeners.
func listening(s snapshot) []netip.Addr {
	return slices.DeleteFunc(s.addresses(), func(ip netip.Addr) bool { return len(s[ip].Listeners) == 0 })
}

// judgeFitness gives up the addresses while HAProxy does not answer.
func (b *balancer) judgeFitness(running *process) error {
	switch {
	case running != nil:
		b.unansweredSince = time.Time{}
		return b.keepalived.setFit(true)
	case b.unansweredSince.IsZero():
		b.unansweredSince = time.Now()
	case time.Since(b.unansweredSince) >= stoppedGrace:
		return b.keepalived.setFit(false)
	}
	return nil
}
