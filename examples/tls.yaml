# The NLB ends TLS on 443 and passes port 80 through. These are the annotations
# of cloud-provider-aws, which work unchanged.
apiVersion: v1
kind: Service
metadata:
  name: portal
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: arn:aws:acm:us-east-1:123456789012:certificate/11111111-2222-3333-4444-555555555555
    service.beta.kubernetes.io/aws-load-balancer-ssl-ports: https
    service.beta.kubernetes.io/aws-load-balancer-ssl-negotiation-policy: ELBSecurityPolicy-TLS13-1-2-2021-06
    service.beta.kubernetes.io/aws-load-balancer-additional-resource-tags: team=portal
spec:
  type: LoadBalancer
  selector:
    app: portal
  ports:
    - name: http
      port: 80
      targetPort: 8080
    - name: https
      port: 443
      targetPort: 8080
