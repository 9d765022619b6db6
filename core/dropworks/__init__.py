"""Dropout research: the methods, the training loop, and a client for the service."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["Method", "ask", "compare", "dataset", "method", "model"]
__version__ = "0.2.0"

if TYPE_CHECKING:
    from dropworks.asking.inquiry import ask
    from dropworks.comparison.arrays import compare
    from dropworks.methods import Method
    from dropworks.plugins.decorators import dataset, method, model


def __getattr__(name: str) -> Any:
    """The decorators need torch, which the server and the commands must not import."""
    if name not in __all__:
        raise AttributeError(f"module 'dropworks' has no attribute {name!r}")
    modules = {"ask": "asking.inquiry", "compare": "comparison.arrays"}
    module = modules.get(name, "plugins.decorators")
    return getattr(import_module(f"dropworks.{module}"), name)
