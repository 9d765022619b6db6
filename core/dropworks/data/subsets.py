"""Which rows are trained, validated and tested on. No seed has a say."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from dropworks.data.catalog import AUTO_VALIDATION
from dropworks.data.examples import Examples, Integers, Role, Source
from dropworks.errors import DataError
from dropworks.spec.experiment import DatasetSpec

TEST_SHARE = 0.2
"""What is held out of train where the data has neither a test nor a validation split."""


@dataclass(frozen=True, eq=False)
class Subset:
    saved_as: Role
    examples: Examples
    rows: Integers
    skipped: Collection[int]
    """Rows that can't be decoded. They keep their places in the order, so they move no others."""

    @property
    def labels(self) -> Integers:
        return self.examples.labels[self.rows]

    def first(self, count: int | None) -> "Subset":
        """A stratified subset without skipped rows. A smaller one lies within a larger one."""
        order = self.rows if count is None else self._stratified()
        return replace(self, rows=np.sort(order[~np.isin(order, list(self.skipped))][:count]))

    def hold_out(self, share: float) -> tuple["Subset", "Subset"]:
        """The rest and the share, both stratified. Each class keeps an example in the rest."""
        held = max(round(share * len(self.rows)), 1) if share else 0
        kept = max(len(self.rows) - held, len(np.unique(self.labels)))
        rest, out = np.split(self._stratified(), [kept])
        return replace(self, rows=np.sort(rest)), replace(self, rows=np.sort(out))

    def _stratified(self) -> Integers:
        """The rows in an order that starts with one of each class, then keeps their proportions."""
        # RandomState's stream is frozen across NumPy releases, and Generator's is not.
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
    """The three splits. With `validation: test`, val is the very object that test is."""
    own = {
        role: Subset(role, examples, rows, (skipped or {}).get(role, ()))
        for role, examples in source.splits.items()
        if len(rows := source.labelled(role))
    }
    train = own["train"]
    if not (test := own.get("test") or own.pop("val", None)):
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
    elif spec.validation == "auto" and "val" in own:
        val = own["val"].first(None)
    else:
        share = AUTO_VALIDATION if spec.validation == "auto" else spec.validation
        train, val = train.hold_out(share)
        val = val.first(None)
    return {"train": train.first(spec.train_limit), "val": val, "test": test}
