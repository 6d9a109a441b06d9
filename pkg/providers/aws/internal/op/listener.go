package op

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
)

// ListenerRef finds a listener that may be yet to be created.
type ListenerRef struct {
	LoadBalancer model.Ref
	Port         int32
	Protocol     nlb.Protocol
}

func (r ListenerRef) String() string { return fmt.Sprintf("%d/%s", r.Port, r.Protocol) }

func (r ListenerRef) resource() nlb.Resource {
	return model.KindListener.Resource(model.Ref{Name: r.LoadBalancer.Name + ":" + r.String()})
}

// In returns the zero value if the listener is not there.
func (r ListenerRef) In(region model.Region) model.Listener {
	if lb := region.LoadBalancers.Resolve(r.LoadBalancer); lb != nil {
		return lb.Listeners[r.Port]
	}
	return model.Listener{}
}

// edit changes the listener, or removes it if it is left without an ID.
func (r ListenerRef) edit(region *model.Region, now time.Time, change func(*model.Listener)) {
	edit(&region.LoadBalancers, r.LoadBalancer, now, func(lb *model.LoadBalancer) {
		listener := lb.Listeners[r.Port]
		change(&listener)
		if lb.Listeners = maps.Clone(lb.Listeners); listener.ID == "" {
			delete(lb.Listeners, r.Port)
		} else if lb.Listeners != nil {
			lb.Listeners[r.Port] = listener
		}
	})
}

func attach(region *model.Region, group, loadBalancer string, now time.Time) {
	if group != "" {
		edit(&region.TargetGroups, model.Ref{ID: group}, now, func(g *model.TargetGroup) { g.LoadBalancer = loadBalancer })
	}
}

// PutListener creates a listener, or changes its protocol, group and TLS settings.
type PutListener struct {
	ListenerRef
	Listener model.Listener
	Group    model.Ref
	// For, if set, is the port whose next group this listener has checked.
	For string
	// Was is the zero value for a new listener, which gets the Tags.
	Was  model.Listener
	Tags model.Tags
	// Origin is where the TLS settings came from.
	Origin nlb.Origin
}

func (a PutListener) Describe() (nlb.Verb, nlb.Resource, string) {
	summary := "change the TLS settings of listener " + a.String()
	switch {
	case a.For != "":
		return nlb.Create, a.resource(), fmt.Sprintf("add listener %s for a while, so that the new targets of %s are checked before they get traffic", a.ListenerRef, a.For)
	case a.Was.ID == "":
		return nlb.Create, a.resource(), "add listener " + a.String()
	case a.Was.Group != a.Group.ID || a.Group.ID == "":
		summary = fmt.Sprintf("move listener %s to target group %s", a.ListenerRef, a.Group.Name)
	case a.Was.Protocol == nlb.TLS && a.Protocol != nlb.TLS:
		summary = fmt.Sprintf("turn TLS off on listener %d", a.Port)
	case a.Was.Protocol != a.Protocol:
		summary = fmt.Sprintf("change listener %d from %s to %s", a.Port, a.Was.Protocol, a.Protocol)
	}
	return nlb.Update, a.resource(), summary
}

func (a PutListener) Apply(region *model.Region, now time.Time) {
	lb, group := region.LoadBalancers.Resolve(a.LoadBalancer), region.TargetGroups.Resolve(a.Group)
	if lb == nil || group == nil {
		return
	}
	put := a.Listener
	put.ID, put.Group = cmp.Or(a.Was.ID, put.ID, supposed+a.String()), group.ID
	if put.CreatedAt = a.Was.CreatedAt; a.Was.ID == "" {
		put.CreatedAt = now
	}
	put.IdleTimeout, put.ExtraCertificates = cmp.Or(a.Was.IdleTimeout, model.DefaultIdleTimeout), a.Was.ExtraCertificates
	// What a change of protocol does to those two is for the next plan to read.
	put.Detailed = a.Was.ID == "" || a.Was.Protocol == put.Protocol
	a.edit(region, now, func(listener *model.Listener) { *listener = put })
	if a.Was.Group == group.ID {
		return
	}
	attach(region, a.Was.Group, "", now)
	attach(region, group.ID, lb.ID, now)
	edit(&region.TargetGroups, a.Group, now, func(g *model.TargetGroup) {
		// Checks begin with the listener.
		g.Targets = slices.Clone(g.Targets)
		for i, target := range g.Targets {
			if target.Health != nlb.Draining && target.Health != nlb.Registering {
				g.Targets[i].TargetStatus = &model.TargetStatus{Health: nlb.Registering, WrittenAt: target.WrittenAt}
			}
		}
	})
}

// DeleteListener closes a port.
type DeleteListener struct {
	ListenerRef
	// ForNow is set if it comes back once the IP families have changed.
	ForNow bool
}

func (a DeleteListener) Describe() (nlb.Verb, nlb.Resource, string) {
	summary := "remove listener " + a.String()
	if a.ForNow {
		summary += " until the IP families have changed"
	}
	return nlb.Delete, a.resource(), summary
}

func (a DeleteListener) Apply(region *model.Region, now time.Time) {
	attach(region, a.In(*region).Group, "", now)
	a.edit(region, now, func(listener *model.Listener) { listener.ID = "" })
}

// SetIdleTimeout changes a listener's one attribute.
type SetIdleTimeout struct {
	ListenerRef
	Timeout time.Duration
}

func (a SetIdleTimeout) Describe() (nlb.Verb, nlb.Resource, string) {
	return nlb.Update, a.resource(), fmt.Sprintf("set an idle timeout of %.0f s on listener %s", a.Timeout.Seconds(), a.ListenerRef)
}

func (a SetIdleTimeout) Apply(region *model.Region, now time.Time) {
	a.edit(region, now, func(listener *model.Listener) { listener.IdleTimeout = a.Timeout })
}

// SetCertificate adds a certificate to those chosen by name, or removes it.
type SetCertificate struct {
	ListenerRef
	Certificate string
	Remove      bool
	Origin      nlb.Origin
}

func (a SetCertificate) Describe() (nlb.Verb, nlb.Resource, string) {
	verb := "add"
	if a.Remove {
		verb = "remove"
	}
	return nlb.Update, a.resource(), fmt.Sprintf("%s certificate %s on listener %s", verb, a.Certificate, a.ListenerRef)
}

func (a SetCertificate) Apply(region *model.Region, now time.Time) {
	a.edit(region, now, func(listener *model.Listener) {
		listener.ExtraCertificates = slices.DeleteFunc(slices.Clone(listener.ExtraCertificates), func(other string) bool { return other == a.Certificate })
		if !a.Remove {
			listener.ExtraCertificates = append(listener.ExtraCertificates, a.Certificate)
		}
	})
}
