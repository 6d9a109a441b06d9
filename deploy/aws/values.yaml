provider: aws
# With these three set, instance metadata is not needed to find the cluster.
cloudConfig: |
  [Global]
  Region = us-east-1
  VPC = vpc-0123456789abcdef0
  KubernetesClusterID = my-cluster
