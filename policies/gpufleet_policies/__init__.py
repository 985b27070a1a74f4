"""Rules and cost. The same rules run in CrossGuard (`pack`) and in `gpufleet check` (on `planning`)."""
