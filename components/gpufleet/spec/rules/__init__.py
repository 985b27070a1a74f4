"""What cannot work, judged from the spec and the catalog alone. Each module has `check(spec)`."""
