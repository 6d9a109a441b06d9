package haproxy

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/internal/agent/api"
	"github.com/mooring-nlb/mooring/pkg/nlb"
)

// hostPollInterval is a poll, not a watch, because a dead agent sends no event.
const hostPollInterval = time.Second

// ownership is all that the watch keeps of a record.
type ownership struct {
	metav1.ObjectMeta
	// owner is zero for a record that is retained, malformed or another cluster's.
	owner nlb.Owner
}

// Notify implements [nlb.Notifier].
func (b *backend) Notify(ctx context.Context, changed func(nlb.Owner)) {
	informer := api.NewInformer(b.store.client, api.Addresses, func(object *unstructured.Unstructured) *ownership {
		kept := &ownership{ObjectMeta: api.Identity(object)}
		if record, err := api.Decode[api.Address](object); err == nil && record.Spec.Cluster == b.cluster && !record.Spec.Retained {
			kept.owner = record.Spec.Service
		}
		return kept
	})
	tell := func(object any) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if kept, ok := object.(*ownership); ok && kept.owner != (nlb.Owner{}) {
			changed(kept.owner)
		}
	}
	// AddEventHandler fails only on an informer that has stopped.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: tell, DeleteFunc: tell, UpdateFunc: func(old, current any) { tell(old); tell(current) },
	})
	go informer.RunWithContext(ctx)

	var last fleet
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, api.HeartbeatInterval)
		defer cancel()
		hosts, err := b.hosts.read(ctx)
		if err != nil {
			klog.FromContext(ctx).V(2).Info("Could not read the balancer hosts", "err", err)
			return
		}
		if !slices.EqualFunc(last, hosts, sameCondition) {
			for _, object := range informer.GetStore().List() {
				tell(object)
			}
		}
		last = hosts
	}, hostPollInterval)
}

func sameCondition(a, b host) bool {
	return a.name == b.name && a.silent == b.silent && a.status.Active == b.status.Active && a.status.Error == b.status.Error
}
