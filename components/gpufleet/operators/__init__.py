"""NFD, the GPU operator and the network operator."""
