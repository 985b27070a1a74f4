"""What `gpufleet init` writes."""
