# A network, a cluster, its CPU nodes and a GPU pool, from nothing but a compartment.
config:
  gpufleet:fleet:
    owner: ml-platform
    oci: {profile: gpus, auth: security-token}
    oke:
      region: us-ashburn-1
      compartment: ocid1.compartment.oc1..example
      create:
        kubernetesVersion: "1.34.2"
        cni: flannel # leave it out for VCN-native pods
        # The API is private. These networks reach it through your DRG.
        drg: ocid1.drg.oc1.iad.example
        adminCidrs: [172.16.0.0/16]
    pools:
      serve: {type: VM.GPU.A10.1, size: 1, os: ubuntu-24.04, managed: false}
