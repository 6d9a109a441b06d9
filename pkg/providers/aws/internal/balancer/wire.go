package balancer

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
)

// This file translates between ELBv2's types and ours.

const (
	trafficPort = "traffic-port"
	noALPN      = "None"
)

func summarizeBalancer(lb elbtypes.LoadBalancer) balancerSummary {
	summary := balancerSummary{
		arn:               aws.ToString(lb.LoadBalancerArn),
		name:              aws.ToString(lb.LoadBalancerName),
		hostname:          aws.ToString(lb.DNSName),
		vpc:               aws.ToString(lb.VpcId),
		network:           lb.Type == elbtypes.LoadBalancerTypeEnumNetwork,
		scheme:            nlb.Scheme(lb.Scheme),
		created:           aws.ToTime(lb.CreatedTime),
		dualStack:         lb.IpAddressType == elbtypes.IpAddressTypeDualstack,
		sourceNAT:         lb.EnablePrefixForIpv6SourceNat == elbtypes.EnablePrefixForIpv6SourceNatEnumOn,
		securityGroups:    slices.Sorted(slices.Values(lb.SecurityGroups)),
		filterPrivateLink: aws.ToString(lb.EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic) != "off",
	}
	if lb.State != nil {
		summary.state, summary.stateReason = lb.State.Code, aws.ToString(lb.State.Reason)
	}
	for _, zone := range lb.AvailabilityZones {
		m := mapping{zone: aws.ToString(zone.ZoneName), subnet: aws.ToString(zone.SubnetId)}
		for _, address := range zone.LoadBalancerAddresses {
			m.private = cmp.Or(m.private, parseAddress(address.PrivateIPv4Address))
			m.ipv6 = cmp.Or(m.ipv6, parseAddress(address.IPv6Address))
			m.public = cmp.Or(m.public, parseAddress(address.IpAddress))
			m.allocation = cmp.Or(m.allocation, aws.ToString(address.AllocationId))
		}
		if summary.scheme != nlb.Internal {
			// It cannot be chosen, so it must not be sent back.
			m.private = netip.Addr{}
		}
		if len(zone.SourceNatIpv6Prefixes) > 0 {
			m.natPrefix = parsePrefix(&zone.SourceNatIpv6Prefixes[0])
		}
		summary.mappings = append(summary.mappings, m)
	}
	sortMappings(summary.mappings)
	return summary
}

// parseAddress gives the zero address for one that AWS left out.
func parseAddress(text *string) netip.Addr {
	address, _ := netip.ParseAddr(aws.ToString(text))
	return address
}

func parsePrefix(text *string) netip.Prefix {
	prefix, _ := netip.ParsePrefix(aws.ToString(text))
	return prefix
}

func subnetMappings(mappings []mapping, dualStack, sourceNAT bool) []elbtypes.SubnetMapping {
	wire := make([]elbtypes.SubnetMapping, len(mappings))
	for i, m := range mappings {
		wire[i] = elbtypes.SubnetMapping{SubnetId: &m.subnet, AllocationId: optional(m.allocation)}
		if m.private.IsValid() {
			wire[i].PrivateIPv4Address = new(m.private.String())
		}
		if dualStack && m.ipv6.IsValid() {
			wire[i].IPv6Address = new(m.ipv6.String())
		}
		if sourceNAT && m.natPrefix.IsValid() {
			wire[i].SourceNatIpv6Prefix = new(m.natPrefix.String())
		}
	}
	return wire
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func addressType(dualStack bool) elbtypes.IpAddressType {
	if dualStack {
		return elbtypes.IpAddressTypeDualstack
	}
	return elbtypes.IpAddressTypeIpv4
}

func onOff[T ~string](on bool) T {
	if on {
		return "on"
	}
	return "off"
}

func summarizeGroup(group elbtypes.TargetGroup) groupSummary {
	summary := groupSummary{
		arn:  aws.ToString(group.TargetGroupArn),
		name: aws.ToString(group.TargetGroupName),
		groupShape: groupShape{
			protocol: nlb.Protocol(group.Protocol),
			pods:     group.TargetType == elbtypes.TargetTypeEnumIp,
			ipv6:     group.IpAddressType == elbtypes.TargetGroupIpAddressTypeEnumIpv6,
		},
		port: aws.ToInt32(group.Port),
		check: nlb.Probe{
			Protocol:           nlb.Protocol(group.HealthCheckProtocol),
			Port:               nlb.TrafficPort,
			Interval:           time.Duration(aws.ToInt32(group.HealthCheckIntervalSeconds)) * time.Second,
			Timeout:            time.Duration(aws.ToInt32(group.HealthCheckTimeoutSeconds)) * time.Second,
			HealthyThreshold:   aws.ToInt32(group.HealthyThresholdCount),
			UnhealthyThreshold: aws.ToInt32(group.UnhealthyThresholdCount),
		},
	}
	if port, err := strconv.ParseInt(aws.ToString(group.HealthCheckPort), 10, 32); err == nil {
		summary.check.Port = int32(port)
	}
	if summary.check.Protocol != nlb.TCP {
		summary.check.Path = aws.ToString(group.HealthCheckPath)
		if group.Matcher != nil {
			summary.check.SuccessCodes = aws.ToString(group.Matcher.HttpCode)
		}
	}
	if len(group.LoadBalancerArns) > 0 {
		summary.balancer = group.LoadBalancerArns[0]
	}
	return summary
}

// checkInput states every field, as AWS's defaults can contradict a short interval.
func checkInput(check nlb.Probe) *elb.ModifyTargetGroupInput {
	input := &elb.ModifyTargetGroupInput{
		HealthCheckProtocol:        elbtypes.ProtocolEnum(check.Protocol),
		HealthCheckPort:            new(trafficPort),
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

func createGroupInput(group *targetGroup, vpc string, t tags) *elb.CreateTargetGroupInput {
	check := checkInput(group.check)
	input := &elb.CreateTargetGroupInput{
		Name:                       &group.name,
		VpcId:                      &vpc,
		Protocol:                   elbtypes.ProtocolEnum(group.protocol),
		Port:                       &group.port,
		TargetType:                 elbtypes.TargetTypeEnumInstance,
		Tags:                       t.forELB(),
		HealthCheckProtocol:        check.HealthCheckProtocol,
		HealthCheckPort:            check.HealthCheckPort,
		HealthCheckPath:            check.HealthCheckPath,
		HealthCheckIntervalSeconds: check.HealthCheckIntervalSeconds,
		HealthCheckTimeoutSeconds:  check.HealthCheckTimeoutSeconds,
		HealthyThresholdCount:      check.HealthyThresholdCount,
		UnhealthyThresholdCount:    check.UnhealthyThresholdCount,
		Matcher:                    check.Matcher,
	}
	if group.pods {
		input.TargetType = elbtypes.TargetTypeEnumIp
	}
	if group.ipv6 {
		input.IpAddressType = elbtypes.TargetGroupIpAddressTypeEnumIpv6
	}
	return input
}

func summarizeListener(l elbtypes.Listener) *listener {
	summary := &listener{arn: aws.ToString(l.ListenerArn), port: aws.ToInt32(l.Port), protocol: nlb.Protocol(l.Protocol)}
	if len(l.DefaultActions) == 1 {
		action := l.DefaultActions[0]
		summary.group = aws.ToString(action.TargetGroupArn)
		if forward := action.ForwardConfig; forward != nil && len(forward.TargetGroups) == 1 {
			summary.group = aws.ToString(forward.TargetGroups[0].TargetGroupArn)
		}
	}
	if summary.protocol == nlb.TLS {
		summary.policy, summary.alpn = aws.ToString(l.SslPolicy), noALPN
		if len(l.Certificates) > 0 {
			summary.certificate = aws.ToString(l.Certificates[0].CertificateArn)
		}
		if len(l.AlpnPolicy) > 0 {
			summary.alpn = l.AlpnPolicy[0]
		}
	}
	return summary
}

func listenerInput(l *listener) *elb.ModifyListenerInput {
	input := &elb.ModifyListenerInput{
		Protocol:       elbtypes.ProtocolEnum(l.protocol),
		DefaultActions: []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: &l.group}},
	}
	if l.protocol == nlb.TLS {
		input.Certificates = []elbtypes.Certificate{{CertificateArn: &l.certificate}}
		input.SslPolicy, input.AlpnPolicy = &l.policy, []string{l.alpn}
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

func summarizeTarget(description elbtypes.TargetHealthDescription, groupPort int32) (key targetKey, status targetStatus, registered bool) {
	target, health := description.Target, description.TargetHealth
	if target == nil || health == nil || health.Reason == elbtypes.TargetHealthReasonEnumNotRegistered {
		return key, status, false
	}
	key = targetKey{id: intern(aws.ToString(target.Id)), port: cmp.Or(aws.ToInt32(target.Port), groupPort)}
	if address := parseAddress(target.Id); address.IsValid() {
		key.id = address.String()
	}
	return key, targetStatus{health: cmp.Or(healthOf[health.State], nlb.Unreported), detail: string(health.Reason)}, true
}

// intern lets a thousand Services share the strings that they have in common.
func intern(text string) string { return unique.Make(text).Value() }
