// Package agent runs on a balancer host. It makes the HAProxy and keepalived
// there serve the cluster's BalancerAddresses, and reports what they see.
//
// It starts neither daemon, so it can be restarted without dropping a connection.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"github.com/mooring-nlb/mooring/internal/agent/api"
)

const (
	// passInterval is how often health is read when nothing changes.
	passInterval = 500 * time.Millisecond
	// settleTime gathers a burst of changes into one reload.
	settleTime = 100 * time.Millisecond
)

// Run serves until the context ends. It calls ready once HAProxy and keepalived
// can be started, which does not wait for the cluster.
func Run(ctx context.Context, options Options, client dynamic.Interface, ready func()) error {
	lock, err := prepareHost(options)
	if err != nil {
		return err
	}
	defer lock.Close()
	b, err := newBalancer(ctx, options)
	if err != nil {
		return err
	}
	ready()

	informer, changed := watchRecords(client)
	observations := make(chan observation, 1)
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { (&reporter{client: client, options: options}).run(ctx, observations) })
	// Nothing waits for the informer, which may be sleeping between retries.
	go informer.RunWithContext(ctx)

	var hostLog, addressLog changeLog
	for {
		if o, ok := pass(ctx, b, informer); ok && ctx.Err() == nil {
			hostLog.note(ctx, "this host", o.err)
			addressLog.note(ctx, "addresses", o.addressErrors())
			if o.records != nil {
				offerLatest(observations, o)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
			time.Sleep(settleTime)
		case <-time.After(passInterval):
		}
	}
}

// prepareHost checks the options against the host, and takes a lock that keeps
// a second agent away from the same daemons.
func prepareHost(options Options) (*os.File, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	var errs []error
	if _, err := net.InterfaceByName(options.Interface); err != nil {
		errs = append(errs, fmt.Errorf("--interface %s: %w", options.Interface, err))
	}
	for _, program := range []string{options.HAProxy, options.Keepalived} {
		if _, err := exec.LookPath(program); err != nil {
			errs = append(errs, fmt.Errorf("%w; install the packages haproxy and keepalived", err))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(options.StateDir, 0o750), os.MkdirAll(options.RunDir, 0o750)); err != nil {
		return nil, err
	}
	lock, err := os.Open(options.RunDir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("another agent uses %s: %w", options.RunDir, err), lock.Close())
	}
	return lock, nil
}

// record is a BalancerAddress as the agent found it.
type record struct {
	api.Address
	// invalid says why its spec cannot be used.
	invalid error
}

func readRecord(object *unstructured.Unstructured) *record {
	address, err := api.Decode[api.Address](object)
	if err != nil {
		// The status may still be readable, which saves reporting the same again.
		unstructured.RemoveNestedField(object.Object, "spec")
		if address, _ = api.Decode[api.Address](object); address == nil {
			address = &api.Address{ObjectMeta: api.Identity(object)}
		}
		return &record{Address: *address, invalid: err}
	}
	if _, err := api.ParseName(address.Name); err != nil {
		return &record{Address: *address, invalid: err}
	}
	return &record{Address: *address, invalid: address.Spec.Validate()}
}

// watchRecords signals on the channel when a spec changes.
func watchRecords(client dynamic.Interface) (cache.SharedInformer, <-chan struct{}) {
	informer := api.NewInformer(client, api.Addresses, readRecord)
	changed := make(chan struct{}, 1)
	signal := func(any) { offerLatest(changed, struct{}{}) }
	// AddEventHandler fails only on an informer that has stopped.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: signal, DeleteFunc: signal,
		UpdateFunc: func(old, current any) {
			if old.(*record).Generation != current.(*record).Generation {
				signal(current)
			}
		},
	})
	return informer, changed
}

// offerLatest replaces what its one sender left in a channel with room for one.
func offerLatest[T any](channel chan T, value T) {
	select {
	case <-channel:
	default:
	}
	channel <- value
}

// pass serves the cluster's records or, until they have been read, the last
// good state. With neither it does nothing: not knowing is not having none.
func pass(ctx context.Context, b *balancer, informer cache.SharedInformer) (observation, bool) {
	if !informer.HasSynced() {
		if b.lastGood == nil {
			return observation{}, false
		}
		return observation{condition: b.serve(ctx, b.lastGood)}, true
	}
	records, wanted := []*record{}, snapshot{}
	for _, object := range informer.GetStore().List() {
		r := object.(*record)
		records = append(records, r)
		if r.invalid == nil {
			wanted[r.IP()] = r.Spec.Proxy
		} else if proxy, ok := b.lastGood[r.IP()]; ok {
			wanted[r.IP()] = proxy
		}
	}
	return observation{records: records, condition: b.serve(ctx, wanted)}, true
}

func (o observation) addressErrors() error {
	var errs []error
	for _, r := range o.records {
		if err := cmp.Or(r.invalid, o.faults[r.IP()]); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", r.Name, err))
		}
	}
	slices.SortFunc(errs, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(errs...)
}
