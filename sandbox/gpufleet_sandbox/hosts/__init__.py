"""Plain hosts: their boot and their reports, and the cloud resources that only they use."""
