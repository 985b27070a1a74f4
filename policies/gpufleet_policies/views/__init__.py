"""What rules judge: machines, pools and software, read from the providers' own resources."""
