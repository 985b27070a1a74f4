# A new VCN and cluster, with two CPU nodes for the operators' controllers.
create:
  kubernetesVersion: "1.34.2"
  # Pulumi must reach the cluster's API. Replace this example with the addresses that you run it from.
  publicEndpoint: true
  adminCidrs: [203.0.113.0/24]
