"""On a node's PYTHONPATH, this gives it GPUs that only Ray believes in. The CPU stands in for them.

FAKE_GPUS has a word for each: "works", "old" or "crashes". By default there is one, which works.
Each change waits for its import, since loading torch in all of Ray's processes would take too long.
"""

import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

GPUS = os.environ.get("FAKE_GPUS", "works").split()


def count_them(module):
    manager = module.NvidiaGPUAcceleratorManager
    manager.get_current_node_num_accelerators = staticmethod(lambda: len(GPUS))


def try_them(module):
    def gpu_fault(index=None):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
        kind = GPUS[int(visible.split(",")[index or 0])] if visible else "hidden"
        if kind == "crashes":
            os._exit(139)
        return None if kind == "works" else f"this card is {kind}"

    module.gpu_fault = gpu_fault
    module.choose_device = lambda *_: module.torch.device("cpu")
    module.check_device = lambda *_: None


CHANGES = {
    "ray._private.accelerators.nvidia_gpu": count_them,
    "dropworks.training.devices": try_them,
}


class StandIn(SourceFileLoader):
    @classmethod
    def find_spec(cls, name, path, target=None):
        if name not in CHANGES:
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        super().exec_module(module)
        CHANGES[self.name](module)


sys.meta_path.insert(0, StandIn)
