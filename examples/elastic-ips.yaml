# A public NLB on Elastic IPs that you allocated. They pair with the subnets in
# the written order. Mooring never releases them.
apiVersion: v1
kind: Service
metadata:
  name: shop
  annotations:
    mooring.nlb/scheme: internet-facing
    mooring.nlb/subnets: net-a, net-b
    mooring.nlb/addresses: eipalloc-0aaaaaaaaaaaaaaaa, eipalloc-0bbbbbbbbbbbbbbbb
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [198.51.100.0/24]
  selector:
    app: shop
  ports:
    - name: https
      port: 443
      targetPort: 8443
---
# The same without IDs: Mooring takes two free Elastic IPs that have the tag.
apiVersion: v1
kind: Service
metadata:
  name: blog
  annotations:
    mooring.nlb/scheme: internet-facing
    mooring.nlb/subnets: net-a, net-b
    mooring.nlb/address-tags: pool=public
    mooring.nlb/publish-addresses: "true"
spec:
  type: LoadBalancer
  selector:
    app: blog
  ports:
    - name: https
      port: 443
      targetPort: 8443
