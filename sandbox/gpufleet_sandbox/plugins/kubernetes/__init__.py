"""The stand-in for the Kubernetes provider: it applies objects to the real API server, and calls the real Helm."""
