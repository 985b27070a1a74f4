"""Simulated OCI: Compute, networks, IAM, limits and OKE."""
