"""Chooses the rows for training, validation and testing, independently of the run's seed."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from dropworks.data.catalog import AUTO_VALIDATION
from dropworks.data.examples import Examples, Integers, Origins, Pool, Role, Source
from dropworks.errors import DataError
from dropworks.messages import counted
from dropworks.spec.experiment import DatasetSpec

TEST_SHARE = 0.2
"""The fraction of train that is held out if the data has no test or validation split."""
Rows = Mapping[Role, Collection[int]]
"""Some rows of each saved split."""


@dataclass(frozen=True, eq=False)
class Subset:
    saved_as: Role
    """The saved split that holds the examples, unless they are a `Pool` of several."""
    examples: Examples
    rows: Integers
    skipped: Collection[int]
    """Undecodable rows.

    They are removed after the shuffle, so they don't reorder the other rows.
    """

    @property
    def labels(self) -> Integers:
        return self.examples.labels[self.rows]

    def origins(self) -> Origins:
        splits, rows = np.full(len(self.rows), self.saved_as), self.rows
        if isinstance(self.examples, Pool):
            parts, rows = self.examples.locate(self.rows)
            splits = np.array(self.examples.roles)[parts]
        files = [file for row in self.rows.tolist() if (file := self.examples.file(row))]
        return Origins(splits, rows, files or None)

    def first(self, count: int | None) -> "Subset":
        """A stratified subset without skipped rows. A smaller one lies within a larger one."""
        order = self.rows if count is None else self._stratified()
        return replace(self, rows=np.sort(order[~np.isin(order, list(self.skipped))][:count]))

    def hold_out(self, share: float) -> tuple["Subset", "Subset"]:
        """Split into (rest, held out), both stratified. Each class keeps an example in the rest."""
        held = max(round(share * len(self.rows)), 1) if share else 0
        kept = max(len(self.rows) - held, len(np.unique(self.labels)))
        rest, out = np.split(self._stratified(), [kept])
        return replace(self, rows=np.sort(rest)), replace(self, rows=np.sort(out))

    def fold(self, fold: int, folds: int) -> tuple["Subset", "Subset"]:
        """Split into (the other folds, this fold). Each class is dealt to the folds in turn."""
        order = self._stratified()
        by_class = order[self.examples.labels[order].argsort(kind="stable")]
        held = np.sort(by_class[fold::folds])
        return replace(self, rows=np.setdiff1d(self.rows, held)), replace(self, rows=held)

    def _stratified(self) -> Integers:
        """The rows in an order that starts with one of each class, then keeps their proportions."""
        # Use RandomState, because NumPy guarantees its sequence across releases, unlike
        # Generator's.
        rows = np.random.RandomState(0).permutation(self.rows)
        labels = self.examples.labels[rows]
        counts = np.bincount(labels)
        rank = np.empty(len(rows), np.int64)
        starts = np.repeat(counts.cumsum() - counts, counts)
        rank[labels.argsort(kind="stable")] = np.arange(len(rows)) - starts
        position = np.where(rank == 0, 0, (rank + 0.5) / counts[labels])
        return rows[position.argsort(kind="stable")]


def choose(source: Source, spec: DatasetSpec, skipped: Rows | None = None) -> dict[Role, Subset]:
    """The three splits. With `validation: test`, "val" and "test" are one object."""
    if spec.folds:
        return folded(pooled(source, spec, skipped), source, spec)
    saved = _saved(source, skipped)
    train = saved["train"]
    if not (test := saved.get("test") or saved.pop("val", None)):
        train, test = train.hold_out(TEST_SHARE)
    test = test.first(spec.test_limit)
    if not len(test.rows):
        raise DataError(
            f"{source.origin} has no test split, and too few usable images in each class to "
            "hold one out: add images, or put the classes under train/ and test/"
        )
    if spec.validation_from == "subset" and spec.train_limit:
        train = train.first(spec.train_limit)
    if spec.validation == "test":
        val = test
    elif spec.validation == "auto" and "val" in saved:
        val = saved["val"].first(None)
    else:
        share = AUTO_VALIDATION if spec.validation == "auto" else spec.validation
        train, val = train.hold_out(share)
        val = val.first(None)
    return {"train": train.first(spec.train_limit), "val": val, "test": test}


def pooled(source: Source, spec: DatasetSpec, skipped: Rows | None = None) -> Subset:
    """The examples that cross-validation draws on, from all saved splits. No fold changes them."""
    saved = [subset.first(None) for subset in _saved(source, skipped).values()]
    whole = saved[0]
    if len(saved) > 1:
        pool = Pool({subset.saved_as: subset.examples for subset in saved})
        rows = [start + subset.rows for start, subset in zip(pool.starts, saved, strict=True)]
        whole = Subset("train", pool, np.concatenate(rows), ())
    return whole.first(spec.train_limit if spec.validation_from == "subset" else None)


def folded(pool: Subset, source: Source, spec: DatasetSpec) -> dict[Role, Subset]:
    """The three splits of the spec's fold. With `fold: all`, "val" and "test" are empty."""
    assert spec.folds
    if not isinstance(spec.fold, int):
        return {"train": pool.first(spec.train_limit), "val": pool.first(0), "test": pool.first(0)}
    share = float(spec.validation)
    rest, val = pool.hold_out(share)
    counts, left = np.bincount(pool.labels), np.bincount(rest.labels)
    rarest = min(np.flatnonzero(counts).tolist(), key=left.__getitem__)
    if left[rarest] < spec.folds:
        fewer = f"set dataset.folds to {left[rarest]}" if left[rarest] > 1 else "leave folds out"
        limit = ", raise dataset.train_limit" if len(pool.rows) == spec.train_limit else ""
        raise DataError(
            f"dataset.folds: {spec.folds} folds need an example of each class in each, but the "
            f"class {source.classes[rarest]!r} of {source.origin} has "
            f"{counted(counts[rarest], 'example')}, and {left[rarest]} after {share:.0%} are set "
            f"aside for validation: {fewer}{limit}, or give each class "
            f"{math.ceil((spec.folds + 1) / (1 - share))} examples"
        )
    train, test = rest.fold(spec.fold, spec.folds)
    return {"train": train.first(spec.train_limit), "val": val, "test": test}


def _saved(source: Source, skipped: Rows | None) -> dict[Role, Subset]:
    """The saved splits that have labelled examples, in an order that no file's name affects."""
    return {
        role: Subset(role, source.splits[role], rows, (skipped or {}).get(role, ()))
        for role in get_args(Role)
        if len(rows := source.labelled(role))
    }
