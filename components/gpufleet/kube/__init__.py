"""Reaching a cluster's Kubernetes API."""
