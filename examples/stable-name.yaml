# A balancer that outlives its Service, and a name inside the cluster,
# broker-nlb, that follows the balancer's hostname.
apiVersion: v1
kind: Service
metadata:
  name: broker
  annotations:
    mooring.nlb/scheme: internal
    mooring.nlb/retain: "true"
    mooring.nlb/external-name: broker-nlb
spec:
  type: LoadBalancer
  selector:
    app: broker
  ports:
    - name: amqp
      port: 5672
