# The other ways to run GPUs on an existing, VCN-native OKE cluster. Keep the pools that you need.
config:
  gpufleet:fleet:
    owner: ml-platform
    oke:
      region: us-ashburn-1
      compartment: ocid1.compartment.oc1..example
      cluster: ocid1.cluster.oc1.iad.example
      workerSubnet: ocid1.subnet.oc1.iad.workers
      podSubnet: ocid1.subnet.oc1.iad.pods
    pools:
      # RoCE as Oracle tests it: managed nodes in a compute cluster, on an imported HPC image. The hosts are reserved.
      train:
        type: BM.GPU.H100.8
        size: 2
        zone: AD-1
        network: compute-cluster
        image: ocid1.image.oc1.iad.hpc
        driver: preinstalled
        reservation: ocid1.capacityreservation.oc1.iad.example
        diskGb: 512
      # A compute cluster of self-managed nodes, which launch with OCI's GPU monitoring off.
      tune: {type: BM.GPU.A100-v2.8, size: 2, zone: AD-2, network: compute-cluster, managed: false}
      # Preemptible VMs, which OKE's autoscaler adds and removes.
      batch: {type: VM.GPU3.1, size: {min: 1, max: 4}, spot: true}
