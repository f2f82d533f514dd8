"""Traffic and plumbing for the benchmarks of the processor."""
