"""Comparing configurations over their seeds. Only `results` and `table` load without SciPy."""
