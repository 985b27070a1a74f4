"""Plain hosts on EC2."""
