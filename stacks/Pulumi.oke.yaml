# Two H100 nodes on a RoCE cluster network and one managed A10, all Ubuntu 22.04, on an existing OKE cluster.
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
      serve: {type: VM.GPU.A10.1, size: 1, zone: AD-1}
