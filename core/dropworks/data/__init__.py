"""The data sets. Only `loading`, `prepared` and `splits` import torch."""
