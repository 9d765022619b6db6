"""`train` on a GPU. It needs core alone."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import training
from benchmarks.timing import report, side_by_side
from benchmarks.training_baselines import Workload


def compare(work: Workload, folder: Path, vgg16: Workload) -> None:
    targets = {training.LOADER: "5", training.RESIDENT: "3"}
    training.against_baselines(replace(work, samples=8), folder, targets)
    training.against_baselines(replace(work, **training.UNTUNED), folder, {})
    print("cnn8 by the number of samples")
    timings = side_by_side(
        {
            f"M = {count}": training.ours(replace(work, samples=count), folder)
            for count in (1, 8, 64)
        }
    )
    report("M = 8 / M = 1", timings["M = 8"] / timings["M = 1"], "1.05 at most")
    report("M = 64 / M = 1", timings["M = 64"] / timings["M = 1"], "1.5 at most")
    training.malicious_cost(work, folder, "cnn8", rounds=5)
    training.malicious_cost(vgg16, folder, "vgg16", rounds=3)


def main() -> None:
    if not torch.cuda.is_available():
        print("skipped: there is no GPU")
        return
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    torch.backends.cudnn.benchmark = True  # for the baselines, as `train` sets it for itself
    with TemporaryDirectory() as folder:
        vgg16 = Workload("cuda", steps=20, batch=50, size=224, classes=1000)
        compare(Workload("cuda", steps=200), Path(folder), vgg16)
