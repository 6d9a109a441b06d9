# A Service at an address from one of the pools. Only nodes with a pod get
# traffic, and the PROXY header tells the pod who the client is.
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    mooring.nlb/addresses: 10.0.1.50
    mooring.nlb/proxy-protocol: "true"
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: http
