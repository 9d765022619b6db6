"""The files in which the built-in data sets are published."""
