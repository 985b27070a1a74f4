# Determined on OCI: a master whose database outlives it, checkpoints on File Storage, and a resource pool for each pool.
config:
  gpufleet:fleet:
    owner: ml-platform
    hosts:
      cloud: oci
      region: us-ashburn-1
      compartment: ocid1.compartment.oc1..example
      subnet: ocid1.subnet.oc1.iad.hosts
      system: determined
      allowedCidrs: [10.0.0.0/16]
      head:
        sshKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExampleExampleExampleExampleExampleExample admin]
    pools:
      notebooks: {type: VM.GPU.A10.1, size: 1, zone: AD-1}
      train:
        type: BM.GPU.H100.8
        size: 2
        zone: AD-1
        network: cluster-network
        # One of Oracle's Ubuntu HPC images, imported: RoCE needs the OFED and the driver that it brings.
        image: ocid1.image.oc1.iad.hpc
        driver: preinstalled
