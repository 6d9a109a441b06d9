// Package cloudconfig reads the AWS back end's --cloud-config file: the INI
// format of cloud-provider-aws, plus a [Mooring] section.
package cloudconfig

import "regexp"

// Config is a checked cloud config with its defaults filled in.
type Config struct {
	Global          Global
	Mooring         Mooring
	ServiceOverride map[string]*ServiceOverride

	// Warnings lists the settings that were tolerated but have no effect.
	Warnings []string
}

// Global holds the settings of cloud-provider-aws, under its names.
type Global struct {
	Zone     string
	Region   string
	VPC      string
	SubnetID string

	KubernetesClusterID  string
	KubernetesClusterTag string

	RoleARN   string
	SourceARN string

	DisableSecurityGroupIngress bool
	ElbSecurityGroup            string
	NLBSecurityGroupMode        string

	NodeIPFamilies                       []string
	SupportedTopologyInstanceTypePattern string

	ClusterServiceLoadBalancerHealthProbeMode       string
	ClusterServiceSharedLoadBalancerHealthProbePort int32
	ClusterServiceSharedLoadBalancerHealthProbePath string

	RouteTableID string
}

// Values of Global's settings, in the spelling that Read gives them.
const (
	IPv4 = "ipv4"
	IPv6 = "ipv6"

	ProbeServiceNodePort = "ServiceNodePort"
	ProbeShared          = "Shared"

	SecurityGroupsManaged = "Managed"
)

// Mooring holds the settings that cloud-provider-aws lacks.
type Mooring struct {
	// NodeSecurityGroup is the group that receives the nodes' rules, when their tags do not single one out.
	NodeSecurityGroup string

	// The account's quotas.
	TargetsPerBalancer    int
	TargetsPerZone        int
	TargetsCrossZone      int
	TargetsPerGroup       int
	RulesPerSecurityGroup int

	// RateFactor multiplies every rate below.
	RateFactor float64

	// The account's token buckets: a rate is calls a second, a burst the bucket's size.
	ELBRate        float64
	ELBBurst       int
	ELBCreateRate  float64
	ELBCreateBurst int
	ELBTargetRate  float64
	ELBTargetBurst int
	ELBWriteRate   float64
	ELBWriteBurst  int
	ELBReadRate    float64
	ELBReadBurst   int
	EC2ReadRate    float64
	EC2ReadBurst   int
	EC2WriteRate   float64
	EC2WriteBurst  int
}

// ServiceOverride sends one AWS service's calls in one region to another endpoint.
type ServiceOverride struct {
	Service       string
	Region        string
	URL           string
	SigningRegion string
	SigningMethod string
	SigningName   string
}

func defaults() *Config {
	return &Config{
		Global: Global{
			ClusterServiceLoadBalancerHealthProbeMode:       ProbeServiceNodePort,
			ClusterServiceSharedLoadBalancerHealthProbePort: defaultProbePort,
			ClusterServiceSharedLoadBalancerHealthProbePath: defaultProbePath,
		},
		Mooring: Mooring{
			TargetsPerBalancer:    3000,
			TargetsPerZone:        500,
			TargetsCrossZone:      500,
			TargetsPerGroup:       1000,
			RulesPerSecurityGroup: 60,

			RateFactor: 1,
			ELBRate:    10, ELBBurst: 40,
			ELBCreateRate: 0.2, ELBCreateBurst: 10,
			ELBTargetRate: 4, ELBTargetBurst: 20,
			ELBWriteRate: 3, ELBWriteBurst: 20,
			ELBReadRate: 50, ELBReadBurst: 200,
			EC2ReadRate: 20, EC2ReadBurst: 100,
			EC2WriteRate: 5, EC2WriteBurst: 50,
		},
	}
}

// kube-proxy's node-wide health endpoint.
const (
	defaultProbePort = 10256
	defaultProbePath = "/healthz"
)

// SharedHealthProbe reports whether Services with the Cluster policy are probed at kube-proxy's own port.
func (c *Config) SharedHealthProbe() bool {
	return c.Global.ClusterServiceLoadBalancerHealthProbeMode == ProbeShared
}

// Override returns the override for an SDK service ID in a region, or nil.
func (c *Config) Override(serviceID, region string) *ServiceOverride {
	for _, o := range c.ServiceOverride {
		if serviceKey(o.Service) == serviceKey(serviceID) && o.Region == region {
			return o
		}
	}
	return nil
}

var regionPrefix = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-[0-9]+`)

// RegionOf returns the region of an Availability, Local or Wavelength Zone, or "" if zone is none of these.
func RegionOf(zone string) string {
	return regionPrefix.FindString(zone)
}
