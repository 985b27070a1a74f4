# One tainted g5.xlarge on an existing ROSA cluster, with NFD and the GPU operator.
config:
  gpufleet:fleet:
    owner: ml-platform
    rosa: {cluster: research}
    pools:
      nvidia-gpu-pool: {type: g5.xlarge, size: 1}
