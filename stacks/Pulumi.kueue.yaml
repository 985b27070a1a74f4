# Two teams share eight GPUs on ROSA through Kueue. Research may borrow what the product team leaves idle.
config:
  gpufleet:fleet:
    owner: ml-platform
    rosa: {cluster: research}
    pools:
      shared: {type: g5.12xlarge, size: 2}
    scheduler: {kind: kueue}
    teams:
      research: {gpus: 6, borrow: true}
      product: {gpus: 2}
