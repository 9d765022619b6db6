"""Finding, reading and splitting data sets.

Only `loading`, `preparation` and `splits` import torch, so the server can use the rest.
"""
