"""Plain GPU machines outside Kubernetes."""
