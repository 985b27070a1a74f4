"""Rehearses a stack for free: real Pulumi and Kubernetes, simulated clouds and machines."""
