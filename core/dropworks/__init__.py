"""Dropout research: the methods, the training loop, and a client for the service."""

__version__ = "0.2.0"
