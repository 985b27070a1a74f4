"""`gpufleet check`: gathering a review of a stack, and printing it."""
