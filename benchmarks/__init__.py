"""`make bench`: ratios within one run, and the fault trials."""
