"""The dropout methods. Each file here that defines a `Method` adds it, under the file's name.

The server reads these files for their fields, so they import torch only inside functions.
"""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from dropworks.methods.base import Method

__all__ = ["DEFAULT", "Method", "built_in"]

DEFAULT = "standard"


@cache
def built_in() -> dict[str, type[Method]]:
    modules = {
        name: import_module(f"{__name__}.{name}")
        for _, name, _ in iter_modules(__path__)
        if name != "base"
    }
    return {
        name: found
        for name, module in modules.items()
        for found in vars(module).values()
        if isinstance(found, type)
        and issubclass(found, Method)
        and found.__module__ == module.__name__
    }
