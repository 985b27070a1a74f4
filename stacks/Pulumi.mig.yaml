# GPUs shared two ways on ROSA: each A100 cut into seven MIG slices, and each A10G shared by four pods in turn.
config:
  gpufleet:fleet:
    owner: ml-platform
    rosa: {cluster: research}
    pools:
      inference: {type: p4d.24xlarge, size: 1, mig: 1g.5gb}
      notebooks: {type: g5.xlarge, size: 1, timeSlices: 4, driver: 595}
