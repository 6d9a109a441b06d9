# With a class, a team names only that. The operator defines the classes in
# the chart's values, as deploy/aws/classes.values.yaml does.
apiVersion: v1
kind: Service
metadata:
  name: ledger
  annotations:
    mooring.nlb/addresses: 10.0.1.20, 10.0.2.20
spec:
  type: LoadBalancer
  loadBalancerClass: internal-static
  selector:
    app: ledger
  ports:
    - name: grpc
      port: 9000
---
apiVersion: v1
kind: Service
metadata:
  name: site
spec:
  type: LoadBalancer
  loadBalancerClass: public
  selector:
    app: site
  ports:
    - name: https
      port: 443
