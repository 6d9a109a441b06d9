# An NLB that listens on chosen IPv4 and IPv6 addresses.
apiVersion: v1
kind: Service
metadata:
  name: mail
  annotations:
    mooring.nlb/scheme: internal
    mooring.nlb/subnets: net-a, net-b
    mooring.nlb/addresses: 10.0.1.25, 10.0.2.25, 2001:db8:0:1::25, 2001:db8:0:2::25
spec:
  type: LoadBalancer
  ipFamilyPolicy: RequireDualStack
  selector:
    app: mail
  ports:
    - name: submission
      port: 587
