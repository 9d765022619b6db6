"""Chooses the rows for training, validation and testing, independently of the run's seed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from dropworks.data.catalog import AUTO_VALIDATION
from dropworks.data.examples import Examples, Integers, Role, Source
from dropworks.errors import DataError
from dropworks.spec.experiment import DatasetSpec

TEST_SHARE = 0.2
"""The fraction of train that is held out if the data has no test or validation split."""


@dataclass(frozen=True, eq=False)
class Subset:
    saved_as: Role
    examples: Examples
    rows: Integers
    skipped: Collection[int]
    """Undecodable rows.

    They are removed after the shuffle, so they don't reorder the other rows.
    """

    @property
    def labels(self) -> Integers:
        return self.examples.labels[self.rows]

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


def choose(
    source: Source, spec: DatasetSpec, skipped: Mapping[Role, Collection[int]] | None = None
) -> dict[Role, Subset]:
    """The three splits. With `validation: test`, "val" and "test" are one object."""
    saved = {
        role: Subset(role, examples, rows, (skipped or {}).get(role, ()))
        for role, examples in source.splits.items()
        if len(rows := source.labelled(role))
    }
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
