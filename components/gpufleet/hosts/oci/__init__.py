"""Plain hosts on OCI."""
