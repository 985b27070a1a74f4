oke:
  region: us-ashburn-1
  compartment: ocid1.compartment.oc1..example
  <%cluster%>
pools:
  gpu:
    # `gpufleet catalog --cloud oci` compares the shapes.
    type: VM.GPU.A10.1
    size: 1
    zone: AD-1
    # Every pool is tainted nvidia.com/gpu=present:NoSchedule. The operators tolerate any more that you add.
    # taints: [team=ml:NoSchedule]
    # os: ubuntu-24.04
    # diskGb: 512
  # Bare metal on a RoCE network, which is protected from deletion by default.
  # train: {type: BM.GPU.H100.8, size: 2, zone: AD-1, network: cluster-network}
