"""Child processes that leave nothing running."""
