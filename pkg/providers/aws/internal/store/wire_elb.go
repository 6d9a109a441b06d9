package store

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"time"
	"unique"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/mooring-nlb/mooring/pkg/nlb"
	"github.com/mooring-nlb/mooring/pkg/providers/aws/internal/model"
)

// This file translates between ELBv2's types and ours.

// intern lets a thousand Services share the strings that they have in common.
func intern(text string) string { return unique.Make(text).Value() }

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func onOff[T ~string](on bool) T {
	if on {
		return "on"
	}
	return "off"
}

func tagsForELB(tags model.Tags) []elbtypes.Tag {
	var wire []elbtypes.Tag
	for _, key := range tags.Keys() {
		wire = append(wire, elbtypes.Tag{Key: &key, Value: new(tags[key])})
	}
	return wire
}

var phases = map[elbtypes.LoadBalancerStateEnum]nlb.Phase{
	elbtypes.LoadBalancerStateEnumProvisioning: nlb.Provisioning,
	elbtypes.LoadBalancerStateEnumFailed:       nlb.Failed,
}

func loadBalancerFrom(wire elbtypes.LoadBalancer) *model.LoadBalancer {
	lb := &model.LoadBalancer{
		Meta:              model.Meta{ID: aws.ToString(wire.LoadBalancerArn), Name: aws.ToString(wire.LoadBalancerName)},
		Hostname:          aws.ToString(wire.DNSName),
		VPC:               aws.ToString(wire.VpcId),
		Network:           wire.Type == elbtypes.LoadBalancerTypeEnumNetwork,
		Scheme:            nlb.Scheme(wire.Scheme),
		Phase:             nlb.Active,
		Created:           aws.ToTime(wire.CreatedTime),
		SecurityGroups:    slices.Sorted(slices.Values(wire.SecurityGroups)),
		FilterPrivateLink: aws.ToString(wire.EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic) != "off",
	}
	if wire.State != nil {
		lb.Phase, lb.PhaseReason = cmp.Or(phases[wire.State.Code], nlb.Active), cmp.Or(aws.ToString(wire.State.Reason), "no reason given")
	}
	lb.DualStack = wire.IpAddressType == elbtypes.IpAddressTypeDualstack
	lb.SourceNAT = wire.EnablePrefixForIpv6SourceNat == elbtypes.EnablePrefixForIpv6SourceNatEnumOn
	for _, zone := range wire.AvailabilityZones {
		m := model.Mapping{Zone: aws.ToString(zone.ZoneName), Subnet: aws.ToString(zone.SubnetId)}
		for _, address := range zone.LoadBalancerAddresses {
			m.Private = cmp.Or(m.Private, parseAddress(address.PrivateIPv4Address))
			m.IPv6 = cmp.Or(m.IPv6, parseAddress(address.IPv6Address))
			m.Public = cmp.Or(m.Public, parseAddress(address.IpAddress))
			m.Allocation = cmp.Or(m.Allocation, aws.ToString(address.AllocationId))
		}
		if lb.Scheme != nlb.Internal {
			// It cannot be chosen, so it must not be sent back.
			m.Private = netip.Addr{}
		}
		if len(zone.SourceNatIpv6Prefixes) > 0 {
			m.NATPrefix = parsePrefix(&zone.SourceNatIpv6Prefixes[0])
		}
		lb.Mappings = append(lb.Mappings, m)
	}
	lb.Layout = lb.Normal()
	return lb
}

func subnetMappings(layout model.Layout) []elbtypes.SubnetMapping {
	var wire []elbtypes.SubnetMapping
	for _, m := range layout.Normal().Mappings {
		mapping := elbtypes.SubnetMapping{SubnetId: &m.Subnet, AllocationId: optional(m.Allocation)}
		if m.Private.IsValid() {
			mapping.PrivateIPv4Address = new(m.Private.String())
		}
		if m.IPv6.IsValid() {
			mapping.IPv6Address = new(m.IPv6.String())
		}
		if m.NATPrefix.IsValid() {
			mapping.SourceNatIpv6Prefix = new(m.NATPrefix.String())
		}
		wire = append(wire, mapping)
	}
	return wire
}

func addressType(layout model.Layout) elbtypes.IpAddressType {
	if layout.DualStack {
		return elbtypes.IpAddressTypeDualstack
	}
	return elbtypes.IpAddressTypeIpv4
}

func targetGroupFrom(wire elbtypes.TargetGroup) *model.TargetGroup {
	group := &model.TargetGroup{
		Meta: model.Meta{ID: aws.ToString(wire.TargetGroupArn), Name: aws.ToString(wire.TargetGroupName)},
		Shape: model.Shape{
			Protocol: nlb.Protocol(wire.Protocol),
			Pods:     wire.TargetType == elbtypes.TargetTypeEnumIp,
			IPv6:     wire.IpAddressType == elbtypes.TargetGroupIpAddressTypeEnumIpv6,
		},
		Port: aws.ToInt32(wire.Port),
		Check: nlb.Probe{
			Protocol:           nlb.Protocol(wire.HealthCheckProtocol),
			Port:               nlb.TrafficPort,
			Interval:           time.Duration(aws.ToInt32(wire.HealthCheckIntervalSeconds)) * time.Second,
			Timeout:            time.Duration(aws.ToInt32(wire.HealthCheckTimeoutSeconds)) * time.Second,
			HealthyThreshold:   aws.ToInt32(wire.HealthyThresholdCount),
			UnhealthyThreshold: aws.ToInt32(wire.UnhealthyThresholdCount),
		},
	}
	if port, err := strconv.ParseInt(aws.ToString(wire.HealthCheckPort), 10, 32); err == nil {
		group.Check.Port = int32(port)
	}
	if group.Check.Protocol != nlb.TCP {
		if group.Check.Path = aws.ToString(wire.HealthCheckPath); wire.Matcher != nil {
			group.Check.SuccessCodes = aws.ToString(wire.Matcher.HttpCode)
		}
	}
	if len(wire.LoadBalancerArns) > 0 {
		group.LoadBalancer = wire.LoadBalancerArns[0]
	}
	return group
}

// checkInput states every field, as AWS's defaults can contradict a short interval.
func checkInput(check nlb.Probe) *elb.ModifyTargetGroupInput {
	input := &elb.ModifyTargetGroupInput{
		HealthCheckProtocol:        elbtypes.ProtocolEnum(check.Protocol),
		HealthCheckPort:            new("traffic-port"),
		HealthCheckPath:            optional(check.Path),
		HealthCheckIntervalSeconds: new(int32(check.Interval / time.Second)),
		HealthCheckTimeoutSeconds:  new(int32(check.Timeout / time.Second)),
		HealthyThresholdCount:      &check.HealthyThreshold,
		UnhealthyThresholdCount:    &check.UnhealthyThreshold,
	}
	if check.Port != nlb.TrafficPort {
		input.HealthCheckPort = new(strconv.Itoa(int(check.Port)))
	}
	if check.SuccessCodes != "" {
		input.Matcher = &elbtypes.Matcher{HttpCode: &check.SuccessCodes}
	}
	return input
}

func createGroupInput(group model.TargetGroup, vpc string) *elb.CreateTargetGroupInput {
	check := checkInput(group.Check)
	input := &elb.CreateTargetGroupInput{
		Name:                       &group.Name,
		VpcId:                      &vpc,
		Protocol:                   elbtypes.ProtocolEnum(group.Protocol),
		Port:                       &group.Port,
		TargetType:                 elbtypes.TargetTypeEnumInstance,
		Tags:                       tagsForELB(group.Tags),
		HealthCheckProtocol:        check.HealthCheckProtocol,
		HealthCheckPort:            check.HealthCheckPort,
		HealthCheckPath:            check.HealthCheckPath,
		HealthCheckIntervalSeconds: check.HealthCheckIntervalSeconds,
		HealthCheckTimeoutSeconds:  check.HealthCheckTimeoutSeconds,
		HealthyThresholdCount:      check.HealthyThresholdCount,
		UnhealthyThresholdCount:    check.UnhealthyThresholdCount,
		Matcher:                    check.Matcher,
	}
	if group.Pods {
		input.TargetType = elbtypes.TargetTypeEnumIp
	}
	if group.IPv6 {
		input.IpAddressType = elbtypes.TargetGroupIpAddressTypeEnumIpv6
	}
	return input
}

func listenerFrom(wire elbtypes.Listener) model.Listener {
	listener := model.Listener{ID: aws.ToString(wire.ListenerArn), Port: aws.ToInt32(wire.Port), Protocol: nlb.Protocol(wire.Protocol)}
	if len(wire.DefaultActions) == 1 {
		action := wire.DefaultActions[0]
		listener.Group = aws.ToString(action.TargetGroupArn)
		if forward := action.ForwardConfig; forward != nil && len(forward.TargetGroups) == 1 {
			listener.Group = aws.ToString(forward.TargetGroups[0].TargetGroupArn)
		}
	}
	if listener.Protocol == nlb.TLS {
		listener.Policy, listener.ALPN = aws.ToString(wire.SslPolicy), model.NoALPN
		if len(wire.Certificates) > 0 {
			listener.Certificate = aws.ToString(wire.Certificates[0].CertificateArn)
		}
		if len(wire.AlpnPolicy) > 0 {
			listener.ALPN = wire.AlpnPolicy[0]
		}
	}
	return listener
}

func listenerInput(listener model.Listener, group string) *elb.ModifyListenerInput {
	input := &elb.ModifyListenerInput{
		Protocol:       elbtypes.ProtocolEnum(listener.Protocol),
		DefaultActions: []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: &group}},
	}
	if listener.Protocol == nlb.TLS {
		input.Certificates = []elbtypes.Certificate{{CertificateArn: &listener.Certificate}}
		input.SslPolicy, input.AlpnPolicy = &listener.Policy, []string{listener.ALPN}
	}
	return input
}

var healthOf = map[elbtypes.TargetHealthStateEnum]nlb.Health{
	elbtypes.TargetHealthStateEnumInitial:           nlb.Registering,
	elbtypes.TargetHealthStateEnumHealthy:           nlb.Healthy,
	elbtypes.TargetHealthStateEnumUnhealthy:         nlb.Unhealthy,
	elbtypes.TargetHealthStateEnumUnhealthyDraining: nlb.Unhealthy,
	elbtypes.TargetHealthStateEnumDraining:          nlb.Draining,
	elbtypes.TargetHealthStateEnumUnused:            nlb.Unused,
}

func targetsFrom(descriptions []elbtypes.TargetHealthDescription, groupPort int32, shareID func(string) string) model.Targets {
	found, statuses := make([]model.Target, 0, len(descriptions)), map[model.TargetStatus]*model.TargetStatus{}
	for _, description := range descriptions {
		target, health := description.Target, description.TargetHealth
		if target == nil || health == nil || health.Reason == elbtypes.TargetHealthReasonEnumNotRegistered {
			continue
		}
		ref := nlb.TargetRef{ID: shareID(aws.ToString(target.Id)), Port: cmp.Or(aws.ToInt32(target.Port), groupPort)}
		if address := parseAddress(target.Id); address.IsValid() {
			ref.ID = address.String()
		}
		status := model.TargetStatus{Health: cmp.Or(healthOf[health.State], nlb.Unreported), Detail: string(health.Reason)}
		if statuses[status] == nil {
			statuses[status] = new(status)
		}
		found = append(found, model.Target{TargetRef: ref, TargetStatus: statuses[status]})
	}
	return model.Targets{}.With(found...)
}
