"""`train` and the modules on the CPU. Times are for one step, unless a heading says otherwise."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks import training_baselines as baselines
from benchmarks.timing import Contestant, Timing, report, side_by_side
from benchmarks.training_baselines import Workload
from benchmarks.worker_group import worker_group
from dropworks.nested import merged
from dropworks.nn import MultiSampleDropout, multi_sample_loss
from dropworks.spec import ExperimentSpec
from dropworks.training import Observer, devices, provenance, train

OURS, LOADER, RESIDENT = "train", "(a) the paper's recipe", "(b) with data on the device"
UNTUNED = {"samples": 5, "batch": 48, "size": 40, "classes": 37}


def spec_for(work: Workload, folder: Path, **sections: dict[str, Any]) -> dict[str, Any]:
    """Two epochs of one round each, on the workload's examples."""
    name = f"{work.side}-{work.classes}-{work.steps}-{work.batch}"
    if not (path := folder / f"{name}.npz").exists():
        images, labels = work.examples()
        np.savez(path, x_train=images, y_train=labels, x_test=images[:2], y_test=labels[:2])
    spec = {
        "dataset": {
            "name": name,
            "image_size": work.size,
            "validation": 0,
            "duplicates": "keep",
            "augment": {"flip": True},
        },
        "dropout": {"samples": work.samples},
        "training": {"epochs": 2, "batch_size": work.batch},
        "resources": {"gpus_per_worker": int(work.device == "cuda")},
    }
    return merged(spec, sections)


def step_time(spec: dict[str, Any], folder: Path) -> float:
    """From the second epoch's own record, which includes the data and the loop around the step."""
    first, second = train(spec, data_dir=folder).metrics
    return second.seconds / (second.step - first.step)


def ours(work: Workload, folder: Path, **sections: dict[str, Any]) -> Contestant:
    spec = spec_for(work, folder, **sections)
    return lambda: step_time(spec, folder)


def against_baselines(
    work: Workload, folder: Path, targets: dict[str, str], *, at_equal_precision: bool = False
) -> dict[str, Timing]:
    print(
        f"cnn8, M = {work.samples}, batch {work.batch}, {work.size} pixels, {work.classes} classes"
    )
    on_gpu, spec = work.device == "cuda", ExperimentSpec.parse(spec_for(work, folder))
    precision = devices.choose_precision(spec, baselines.PaperCnn8(work), torch.device(work.device))
    contestants = {
        OURS: ours(work, folder),
        LOADER: baselines.plain_loop(work, baselines.from_a_loader(work), autocast=on_gpu),
        RESIDENT: baselines.plain_loop(work, baselines.from_the_device(work), autocast=on_gpu),
        (floor := f"(d) the floor in {precision}"): baselines.floor(work, precision),
    }
    pairs = [(LOADER, OURS), (RESIDENT, OURS), (OURS, floor)]
    if at_equal_precision and precision != torch.float32:
        contestants |= {
            "(a) with autocast": baselines.plain_loop(
                work, baselines.from_a_loader(work), autocast=True
            ),
            "train in float32": ours(work, folder, training={"precision": "float32"}),
            "(d) in float32": baselines.floor(work, torch.float32),
        }
        pairs += [
            ("(a) with autocast", OURS),
            (LOADER, "train in float32"),
            ("train in float32", "(d) in float32"),
        ]
    timings = side_by_side(contestants, rounds=3)
    for over, under in pairs:
        target = targets.get(over) if OURS in (over, under) else None
        report(f"{over} / {under}", timings[over] / timings[under], target)
    return timings


def malicious_cost(work: Workload, folder: Path, model: str, rounds: int) -> None:
    print(f"{model}, batch {work.batch}, {work.size} pixels, {work.classes} classes")
    contestants = {
        method: ours(work, folder, model={"name": model}, dropout={"method": method})
        for method in ("standard", "malicious")
    }
    timings = side_by_side(contestants, rounds=rounds)
    report("malicious / standard", timings["malicious"] / timings["standard"], "1.05 at most")


def two_workers(work: Workload, folder: Path) -> None:
    print(f"cnn8, M = {work.samples}, one core for each worker")
    spec = spec_for(work, folder, resources={"cpus_per_worker": 1})
    with worker_group(2, folder) as on_both:
        contestants = {
            "one worker": lambda: step_time(spec, folder),
            "two workers": lambda: max(on_both(step_time, spec, folder)),
        }
        timings = side_by_side(contestants, rounds=4)
    report("one / two", timings["one worker"] / timings["two workers"], "1.7")


def module_against_a_loop(batch: int, units: int, classes: int, samples: int) -> None:
    print(f"a head of dropout and Linear({units}, {classes}), batch {batch}, M = {samples}")
    head = nn.Sequential(nn.Dropout(0.4), nn.Linear(units, classes))
    module = MultiSampleDropout(head, samples)
    features, labels = (
        torch.randn(batch, units, requires_grad=True),
        torch.randint(classes, (batch,)),
    )

    def looped() -> None:
        losses = [nn.functional.cross_entropy(head(features), labels) for _ in range(samples)]
        torch.stack(losses).mean().backward()

    def folded() -> None:
        multi_sample_loss(module(features), labels).backward()

    timings = side_by_side({"MultiSampleDropout": folded, "a loop": looped}, rounds=15)
    report("a loop / MultiSampleDropout", timings["a loop"] / timings["MultiSampleDropout"])


def small_job(folder: Path) -> None:
    print("mlp on digits for 10 epochs: the whole call")
    spec = {
        "dataset": {"name": "digits"},
        "model": {"name": "mlp"},
        "resources": {"gpus_per_worker": 0},
    }

    class FirstStep(Observer):
        at: float | None = None

        def on_step(self, step: int) -> None:
            self.at = self.at or time.perf_counter()

        def should_stop(self) -> bool:
            return self.at is not None

    def to_first_step() -> float:
        began, observer = time.perf_counter(), FirstStep()
        train(spec, data_dir=folder, observer=observer)
        return (observer.at or began) - began

    def whole() -> None:
        train(spec, data_dir=folder)

    side_by_side({"to the end": whole, "to the end of the first step": to_first_step})


def main() -> None:
    print(f"{provenance.processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    work = Workload("cpu", steps=3)
    with TemporaryDirectory() as name:
        folder = Path(name)
        small_job(folder)
        for samples, speed_up in ((1, "1.3"), (8, "1.5"), (64, "2")):
            targets = {LOADER: speed_up, OURS: "1.2 at most"}
            against_baselines(
                replace(work, samples=samples), folder, targets, at_equal_precision=True
            )
        against_baselines(replace(work, **UNTUNED), folder, {})
        malicious_cost(replace(work, steps=5), folder, "cnn8", rounds=7)
        malicious_cost(replace(work, steps=30), folder, "poster_cnn", rounds=7)
        # At 224 pixels the trunk would hide any cost, and a step would take a quarter of a minute.
        malicious_cost(replace(work, size=32, classes=1000), folder, "vgg16", rounds=2)
        two_workers(replace(work, steps=5, samples=8), folder)
    module_against_a_loop(batch=32, units=768, classes=2, samples=8)
    module_against_a_loop(batch=256, units=2048, classes=1000, samples=8)
