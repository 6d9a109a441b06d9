# An internal NLB at two addresses of your choice. Each address goes to the
# subnet that contains it, and pods see their clients' addresses.
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    mooring.nlb/scheme: internal
    mooring.nlb/subnets: net-a, net-b # IDs or Name tags
    mooring.nlb/addresses: 10.0.1.10, 10.0.2.10
    # Without this, an address serves only while its own zone has a pod.
    mooring.nlb/cross-zone: "true"
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: http
