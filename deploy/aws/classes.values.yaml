# The classes of examples/classes.yaml. Pass this after values.yaml.
config:
  classes:
    internal-static:
      defaults:
        mooring.nlb/cross-zone: true
      limits:
        scheme: internal
        subnets: [net-a, net-b]
        addresses: [10.0.1.16/28, 10.0.2.16/28]
        tags: {cost-centre: platform}
    public:
      limits:
        scheme: internet-facing
