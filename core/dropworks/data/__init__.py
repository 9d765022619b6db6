"""The data sets. `catalog` describes them without importing torch."""
