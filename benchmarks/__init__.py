"""Dropworks timed against its alternatives. `python -m benchmarks --help` lists the benchmarks."""
