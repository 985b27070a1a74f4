"""The plugins of Oracle Cloud Agent that matter to GPUs, by their exact names."""

RDMA_PLUGINS = ("Compute HPC RDMA Authentication", "Compute HPC RDMA Auto-Configuration")
GPU_MONITORING = "Compute RDMA GPU Monitoring"  # holds the GPUs open, so that no driver can be reloaded
