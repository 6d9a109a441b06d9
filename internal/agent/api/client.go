package api

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
)

// Decode reads an [Address] or a [Host]. It goes through JSON because the
// unstructured converter does not know the types of net/netip.
func Decode[T Address | Host](object *unstructured.Unstructured) (*T, error) {
	data, err := object.MarshalJSON()
	decoded := new(T)
	if err == nil {
		err = json.Unmarshal(data, decoded)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return decoded, nil
}

// Encode undoes [Decode].
func Encode[T Address | Host](object *T) (*unstructured.Unstructured, error) {
	data, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	encoded := new(unstructured.Unstructured)
	return encoded, encoded.UnmarshalJSON(data)
}

// TypeMeta returns the header of one of the kinds.
func TypeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: GroupVersion.String(), Kind: kind}
}

// NewInformer watches one of the resources, and keeps what convert makes of
// each object. Convert cannot fail, so one malformed object hides no other.
func NewInformer[T metav1.Object](client dynamic.Interface, resource schema.GroupVersionResource, convert func(*unstructured.Unstructured) T) cache.SharedInformer {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.Resource(resource).List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return client.Resource(resource).Watch(ctx, options)
		},
	}
	informer := cache.NewSharedIndexInformerWithOptions(cache.ToListWatcherWithWatchListSemantics(source, client),
		&unstructured.Unstructured{}, cache.SharedIndexInformerOptions{ObjectDescription: resource.Resource})
	// SetTransform fails only on an informer that has started.
	_ = informer.SetTransform(func(object any) (any, error) {
		if raw, ok := object.(*unstructured.Unstructured); ok {
			raw.SetManagedFields(nil)
			return convert(raw), nil
		}
		return object, nil
	})
	return informer
}

// Identity returns the metadata that survives when the rest cannot be decoded.
func Identity(object *unstructured.Unstructured) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: object.GetName(), UID: object.GetUID(),
		Generation: object.GetGeneration(), ResourceVersion: object.GetResourceVersion(),
	}
}
