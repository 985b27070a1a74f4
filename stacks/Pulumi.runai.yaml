# Run:ai on two H100 nodes with RoCE, on an existing OKE cluster. Run:ai's cluster wizard gives the four settings under
# `scheduler`, and a token that lasts two hours: pulumi config set --secret gpufleet:runaiBootstrapToken
config:
  gpufleet:fleet:
    owner: ml-platform
    oke:
      region: us-ashburn-1
      compartment: ocid1.compartment.oc1..example
      cluster: ocid1.cluster.oc1.iad.example
      workerSubnet: ocid1.subnet.oc1.iad.workers
      podSubnet: ocid1.subnet.oc1.iad.pods
      podNsgs: [ocid1.networksecuritygroup.oc1.iad.pods]
    pools:
      train: {type: BM.GPU.H100.8, size: 2, zone: AD-1, network: cluster-network}
    operators: {rdma: network-operator}
    scheduler:
      kind: runai
      version: "3.0.20"
      controlPlaneUrl: https://runai.example.com
      clusterUid: 0a1b2c3d-1111-4222-8333-444455556666
      clusterUrl: https://gpus.example.com
