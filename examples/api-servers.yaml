# The Kubernetes API servers behind an internal NLB, on chosen subnets and
# addresses. Add those addresses to the servers' certificate.
#
# The Service has no selector, so the EndpointSlice lists the servers. Where
# they run as pods, put the Service in kube-system and select them instead.
apiVersion: v1
kind: Service
metadata:
  name: api-servers
  annotations:
    mooring.nlb/scheme: internal
    mooring.nlb/addresses: net-a=10.0.1.6, net-b=10.0.2.6
    # Address targets do not keep the client's address, so a server can call itself.
    mooring.nlb/targets: pods
    mooring.nlb/cross-zone: "true"
    mooring.nlb/idle-timeout: "3600" # quiet watches
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: https
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: /readyz
spec:
  type: LoadBalancer
  allocateLoadBalancerNodePorts: false
  loadBalancerSourceRanges: [10.0.0.0/16]
  ports:
    - name: https
      port: 443
      targetPort: 6443
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: api-servers
  labels:
    kubernetes.io/service-name: api-servers
addressType: IPv4
ports:
  - {name: https, port: 6443}
endpoints:
  - addresses: [10.0.1.101]
  - addresses: [10.0.2.101]
