"""Dropworks beside what users would pick instead. `python -m benchmarks --help` lists them."""
