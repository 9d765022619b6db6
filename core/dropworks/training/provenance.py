"""What a result depends on beside its spec: the versions, the hardware and the data."""

import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch

from dropworks import __version__
from dropworks.inputs import Input
from dropworks.records import Environment
from dropworks.spec import ExperimentSpec

_MODEL_LIBRARIES = {"vgg16": "torchvision", "squeezenet": "torchvision", "timm": "timm"}


def environment(
    spec: ExperimentSpec, device: torch.device, precision: torch.dtype, data: Input, recipe: str
) -> Environment:
    versions = {
        "python": platform.python_version(),
        "dropworks": __version__,
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }
    if library := _MODEL_LIBRARIES.get(spec.model.name.partition("/")[0]):
        versions[library] = sys.modules[library].__version__
    return Environment(
        versions=versions,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else processor(),
        threads=torch.get_num_threads(),
        precision=str(precision).removeprefix("torch."),
        data_fingerprint=data.fingerprint,
        train_fingerprint=data.fingerprints["train"],
        val_fingerprint=data.fingerprints["val"],
        test_fingerprint=data.fingerprints["test"],
        recipe=recipe,
    )


@cache
def processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
