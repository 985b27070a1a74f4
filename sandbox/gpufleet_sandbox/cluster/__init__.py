"""What lives in the simulated cluster, on top of a real control plane."""
