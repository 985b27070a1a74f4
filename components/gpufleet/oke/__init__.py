"""GPU pools on OKE."""
