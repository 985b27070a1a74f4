rosa:
  # A name or id from `rosa list clusters`.
  cluster: example
# `request` also asks AWS for any vCPU quota that is missing.
quota: check
pools:
  # The key names the machine pool. HCP allows 15 characters.
  gpu:
    # `gpufleet catalog --cloud aws` compares the types.
    type: g5.xlarge
    # A number of nodes, or {min: 1, max: 4} to autoscale.
    size: 1
    # Every pool is tainted nvidia.com/gpu=present:NoSchedule. The operators tolerate any more that you add.
    # taints: [team=ml:NoSchedule]
    # labels: {team: ml}
    # diskGb: 500
    # timeSlices: 4
