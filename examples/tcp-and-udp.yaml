# A DNS server at fixed addresses. TCP and UDP on one port share a listener, so
# they must share a node port.
apiVersion: v1
kind: Service
metadata:
  name: dns
  annotations:
    mooring.nlb/scheme: internal
    mooring.nlb/addresses: net-a=10.0.1.5, net-b=10.0.2.5
spec:
  type: LoadBalancer
  selector:
    app: dns
  ports:
    - {name: dns-udp, protocol: UDP, port: 53, nodePort: 30053}
    - {name: dns-tcp, protocol: TCP, port: 53, nodePort: 30053}
