"""The networks. `catalog` describes them without importing torch."""
