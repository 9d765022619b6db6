"""How often an interval from a part of CIFAR-10's test set holds the difference on all of it.

Four configurations of `mlp` train on 1,000 images with 12 seeds each. Each draw takes some seeds,
some test examples and a pair of configurations. The truth is that pair's difference over all 12
seeds and all 10,000 examples. CIFAR-10 comes from `DROPWORKS_DATA`. The predictions are kept in the
temporary directory, so an interrupted benchmark goes on where it was.
"""

import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np

from dropworks.comparison import resampling
from dropworks.comparison.statistics import Sample, gap
from dropworks.files import atomic_write
from dropworks.recipe import RECIPE
from dropworks.spec import ExperimentSpec
from dropworks.spec.configuration import training_key
from dropworks.tasks import METRICS
from dropworks.tasks.base import Columns, Metric
from dropworks.training import train

FOLDER = Path(tempfile.gettempdir(), "dropworks-coverage")
DROPOUTS = [{"method": "none"}, {"ratios": 0.2}, {"ratios": 0.5}, {"ratios": 0.5, "samples": 8}]
SEEDS = 12
CASES = [  # the metric, the test examples, the seeds and the draws
    ("error", 400, 3, 6000),
    ("error", 400, 6, 6000),
    ("error", 400, 12, 6000),
    ("error", 2000, 12, 3000),
    ("loss", 400, 12, 6000),
    ("f1", 400, 12, 1200),
]


def predictions(dropout: dict[str, object], seed: int) -> Columns:
    spec = ExperimentSpec.parse(
        {
            "dataset": {"name": "cifar10", "train_limit": 1000},
            "model": {"name": "mlp"},
            "dropout": dropout,
            "training": {"epochs": 30, "seed": seed},
            "resources": {"cpus_per_worker": 1, "gpus_per_worker": 0},
        }
    )
    path = FOLDER / f"{RECIPE}-{training_key(spec)[:16]}-{seed}.npz"
    if not path.exists():
        columns = train(spec).predictions.read("test", ("label", "predicted", "loss"))
        with atomic_write(path) as file:
            np.savez(file, **columns)
    with np.load(path) as stored:
        return dict(stored)


def sample(metric: Metric, runs: list[Columns], seeds: list[int], rows: np.ndarray) -> Sample:
    columns = [{name: runs[seed][name][rows] for name in metric.needs} for seed in seeds]
    scores = np.array([metric.score(each) for each in columns])
    return Sample(seeds, scores, resampling.of_predictions(metric, columns))


def coverage(
    results: list[list[Columns]], metric: Metric, examples: int, seeds: int, draws: int
) -> str:
    """A line of the table: for intervals over seeds alone, and over seeds and examples."""
    generator, pairs = np.random.default_rng(0), list(combinations(range(len(results)), 2))
    whole = [np.mean([metric.score(run) for run in runs]) for runs in results]
    found = []
    for draw in range(draws):
        first, second = pairs[draw % len(pairs)]
        rows = generator.choice(len(results[0][0]["label"]), examples, replace=False)
        drawn = generator.choice(SEEDS, seeds, replace=False).tolist()
        sides = [sample(metric, results[side], drawn, rows) for side in (first, second)]
        step = 1 / examples if metric.name == "error" else 0
        seeds_only = [Sample(drawn, side.scores, resolution=step) for side in sides]
        truth = whole[first] - whole[second]
        spreads = gap(*seeds_only), gap(*sides)
        found.append([(abs(s.mean - truth) <= s.half_width(), s.half_width()) for s in spreads])
    cells = [f"{held:.1%} (±{width:.4f})" for held, width in np.mean(found, 0)]
    return f"| {metric.name} | {examples:,} | {seeds} | {draws:,} | {' | '.join(cells)} |"


def main() -> None:
    results = [[predictions(dropout, seed) for seed in range(SEEDS)] for dropout in DROPOUTS]
    for dropout, runs in zip(DROPOUTS, results, strict=True):
        print(f"{dropout}: {np.mean([METRICS['error'].score(run) for run in runs]):.2%} test error")
    print("The share of 95% intervals that hold the truth, and their mean half-width. Target: 94%")
    print("| Metric | Examples | Seeds | Draws | Over seeds only | Over seeds and examples |")
    for name, *sizes in CASES:
        print(coverage(results, METRICS[name], *sizes), flush=True)
