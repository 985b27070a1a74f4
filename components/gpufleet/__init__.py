"""One stack file in, working GPUs out. Nothing is imported here, so that each path pays only for its own SDKs."""
