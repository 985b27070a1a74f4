# An HTCondor pool on EC2: a head node where users submit, 64 GPUs on EFA, Lustre, and a GPU quota for each user.
config:
  gpufleet:fleet:
    owner: research-computing
    hosts:
      cloud: aws
      region: us-east-1
      subnet: subnet-0123456789abcdef0
      system: htcondor
      storage: lustre
      allowedCidrs: [10.0.0.0/16]
      head:
        sshKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExampleExampleExampleExampleExampleExample admin]
      defaultUserGpus: 8
      users:
        user-a:
          gpus: 32
          sshKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExampleExampleExampleExampleExampleExample user-a]
        user-b:
          sshKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExampleExampleExampleExampleExampleExample user-b]
      htcondor: {removeHeldAfter: 3d, maxRuntime: 14d}
    pools:
      train: {type: g6e.12xlarge, size: 16, network: efa, labels: {use: training}}
      debug: {type: g6.xlarge, size: 1, spot: true}
