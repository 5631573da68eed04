"""Scripts that produce the tables of the benchmark pages. `python -m benchmarks` runs them all."""
