"""On a node's PYTHONPATH, this lets the CPU stand in for a GPU that only Ray believes in.

It waits for the import, since loading torch in each of Ray's processes would take too long.
"""

import sys
from importlib.machinery import PathFinder, SourceFileLoader


class StandIn(SourceFileLoader):
    @classmethod
    def find_spec(cls, name, path, target=None):
        if name != "dropworks.training.hardware":
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        super().exec_module(module)
        module.check_device = lambda spec, device: None


sys.meta_path.insert(0, StandIn)
