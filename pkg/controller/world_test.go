package controller_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/mooring-nlb/mooring/pkg/controller"
	"github.com/mooring-nlb/mooring/pkg/nlb"
)

const (
	namespace      = "shop"
	stockFinalizer = "service.kubernetes.io/load-balancer-cleanup"
	typeKey        = nlb.AWSPrefix + "type"
)

var services = v1.SchemeGroupVersion.WithResource("services")

// world is a fake cluster with the nodes n1 and n2 and a back end, in virtual time.
type world struct {
	*testing.T
	client  *fake.Clientset
	cloud   *memory
	backend nlb.Backend
	caps    nlb.Capabilities
	config  *nlb.Config
	options controller.Options

	controller *controller.Controller
	stop       func()
	uids       int
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, client: fake.NewSimpleClientset(), cloud: newMemory(), caps: capabilities, stop: func() {}}
		w.backend = w.cloud
		w.client.PrependReactor("patch", "services", w.finishDeletion)
		w.addNode("n1")
		w.addNode("n2")
		defer func() { w.stop() }()
		test(w)
	})
}

// finishDeletion removes a terminating Service with its last finalizer, as the API server does.
func (w *world) finishDeletion(action clienttesting.Action) (bool, runtime.Object, error) {
	_, object, err := clienttesting.ObjectReaction(w.client.Tracker())(action)
	if service, ok := object.(*v1.Service); ok && err == nil && service.DeletionTimestamp != nil && len(service.Finalizers) == 0 {
		err = w.client.Tracker().Delete(services, service.Namespace, service.Name)
	}
	return true, object, err
}

// start starts the controller, or restarts it.
func (w *world) start() {
	w.stop()
	var err error
	w.controller, err = controller.New(w.client, informers.NewSharedInformerFactory(w.client, 0), w.backend, w.caps, w.config, w.options)
	w.must(err)
	ctx, cancel := context.WithCancel(klog.NewContext(w.Context(), logr.Discard()))
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.controller.Run(ctx)
	}()
	w.stop = func() { cancel(); <-done }
	w.pass(200 * time.Millisecond)
}

func (w *world) pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) equal(what string, got, want any) {
	w.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (w *world) addNode(name string, changes ...func(*v1.Node)) {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.NodeSpec{ProviderID: "memory:///i-" + name}}
	for _, change := range changes {
		change(node)
	}
	w.must(w.client.Tracker().Add(node))
	synctest.Wait()
}

func (w *world) editNode(name string, change func(*v1.Node)) {
	nodes := v1.SchemeGroupVersion.WithResource("nodes")
	node, err := w.client.Tracker().Get(nodes, "", name)
	w.must(err)
	change(node.(*v1.Node))
	w.must(w.client.Tracker().Update(nodes, node, ""))
	synctest.Wait()
}

type change = func(*v1.Service)

func annotated(key, value string) change {
	return func(s *v1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value) }
}

func classed(class string) change { return func(s *v1.Service) { s.Spec.LoadBalancerClass = &class } }

func finalized(finalizers ...string) change {
	return func(s *v1.Service) { s.Finalizers = finalizers }
}

func local(s *v1.Service) {
	s.Spec.ExternalTrafficPolicy, s.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, 32000
}

// clusterIP also drops what the API server would.
func clusterIP(s *v1.Service) {
	s.Spec.Type, s.Spec.LoadBalancerClass, s.Status.LoadBalancer = v1.ServiceTypeClusterIP, nil, v1.LoadBalancerStatus{}
}

func deleted(s *v1.Service) { s.DeletionTimestamp = new(metav1.Now()) }

// The test's own changes go to the tracker, so that the client's actions are the controller's.
func (w *world) create(name string, changes ...change) {
	w.uids++
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(fmt.Sprint("uid-", w.uids))},
		Spec: v1.ServiceSpec{
			Type:  v1.ServiceTypeLoadBalancer,
			Ports: []v1.ServicePort{{Name: "http", Port: 80, NodePort: 30080, Protocol: v1.ProtocolTCP}},
		},
	}
	for _, change := range changes {
		change(service)
	}
	w.must(w.client.Tracker().Add(service))
	synctest.Wait()
}

func (w *world) edit(name string, changes ...change) {
	service := w.service(name)
	for _, change := range changes {
		change(service)
	}
	w.must(w.client.Tracker().Update(services, service, namespace))
	synctest.Wait()
}

// remove takes a Service away, whatever its finalizers.
func (w *world) remove(name string) {
	w.must(w.client.Tracker().Delete(services, namespace, name))
	synctest.Wait()
}

func (w *world) exists(name string) bool {
	_, err := w.client.Tracker().Get(services, namespace, name)
	return !apierrors.IsNotFound(err)
}

func (w *world) service(name string) *v1.Service {
	w.Helper()
	service, err := w.client.Tracker().Get(services, namespace, name)
	w.must(err)
	return service.(*v1.Service)
}

func endpoint(pod, address, node string, ready bool) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{
		Addresses: []string{address}, NodeName: &node, Conditions: discoveryv1.EndpointConditions{Ready: &ready},
		TargetRef: &v1.ObjectReference{Kind: "Pod", Name: pod},
	}
}

func (w *world) setEndpoints(service string, endpoints ...discoveryv1.Endpoint) {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: namespace, Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
		Endpoints:   endpoints,
	}
	if err := w.client.Tracker().Add(slice); err != nil {
		w.must(w.client.Tracker().Update(discoveryv1.SchemeGroupVersion.WithResource("endpointslices"), slice, namespace))
	}
	synctest.Wait()
}

// serving starts the controller with one Service, web, that has a ready pod on n1.
func (w *world) serving(changes ...change) {
	w.Helper()
	w.start()
	w.setEndpoints("web", endpoint("web-1", "10.1.0.1", "n1", true))
	w.create("web", changes...)
	w.pass(time.Minute)
	w.expect("web", controller.ConditionReady, "True", "Serving")
}

// expect checks a condition's status and reason, and parts of its message.
func (w *world) expect(name, kind string, status metav1.ConditionStatus, reason nlb.Reason, parts ...string) {
	w.Helper()
	got := meta.FindStatusCondition(w.service(name).Status.Conditions, kind)
	if got == nil || got.Status != status || got.Reason != string(reason) ||
		slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(got.Message, part) }) {
		w.Fatalf("%s of %s: got %+v, want %s, %s, %q", kind, name, got, status, reason, parts)
	}
}

func (w *world) ingress(name string) []string {
	var entries []string
	for _, ingress := range w.service(name).Status.LoadBalancer.Ingress {
		if ingress.IPMode != nil {
			ingress.IP += "/" + string(*ingress.IPMode)
		}
		entries = append(entries, ingress.Hostname+ingress.IP)
	}
	return entries
}

// events returns the reasons of the events of one type, in order.
func (w *world) events(kind string) []string {
	var reasons []string
	for _, action := range w.client.Actions() {
		if create, ok := action.(clienttesting.CreateAction); ok {
			if event, ok := create.GetObject().(*v1.Event); ok && event.Type == kind {
				reasons = append(reasons, event.Reason)
			}
		}
	}
	return reasons
}

func (w *world) warnings() []string { return w.events(v1.EventTypeWarning) }

// writes returns what the controller has written to the cluster.
func (w *world) writes() []clienttesting.Action {
	return slices.DeleteFunc(w.client.Actions(), func(action clienttesting.Action) bool {
		return slices.Contains([]string{"get", "list", "watch"}, action.GetVerb())
	})
}

func (w *world) targets(name string) (ids []string) {
	w.cloud.with(func() {
		for owner, b := range w.cloud.balancers {
			if owner.Name == name {
				ids = b.registered()
			}
		}
	})
	return ids
}

func (w *world) balancers() (n int) {
	w.cloud.with(func() { n = len(w.cloud.balancers) })
	return n
}

// calls returns the back end's writes, health polls and audits since it was last asked.
func (w *world) calls() (writes, polls, audits int) {
	w.cloud.with(func() {
		writes, polls, audits = w.cloud.writes, w.cloud.reads[nlb.FreshHealth], w.cloud.reads[nlb.FreshAll]
		w.cloud.writes, w.cloud.reads = 0, [3]int{}
	})
	return writes, polls, audits
}

// metric returns a gauge or a counter, of the Service web if it has labels, or -1.
func (w *world) metric(name string) float64 {
	families, err := legacyregistry.DefaultGatherer.Gather()
	w.must(err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if labels := metric.GetLabel(); family.GetName() == name && (len(labels) == 0 || labels[0].GetValue() == "web") {
				return metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
			}
		}
	}
	return -1
}
