# Source: shop/templates/all.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  text: |
    ---
    kind: Service
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    mooring.nlb/adresses: 10.0.1.10
    mooring.nlb/targets: pod
    service.beta.kubernetes.io/aws-load-balancer-internal: true
spec:
  type: LoadBalancer
  loadBalancerSourceRange: [192.0.2.0/24]
  ports:
  - port: 80
  - port: 81
    protokol: UDP
---
---
broken: [
---
apiVersion: v1
kind: List
items:
- apiVersion: serving.knative.dev/v1
  kind: Service
  spec: {template: {}}
- apiVersion: v1
  kind: Service
  metadata: {name: api, namespace: shop}
  spec:
    type: LoadBalancer
    ports: [{port: 443}]
    loadBalancerSourceRanges: [192.0.2.0/33]
