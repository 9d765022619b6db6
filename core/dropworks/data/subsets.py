"""Which rows are trained, validated and tested on. No seed has a say."""

from typing import NamedTuple

import numpy as np

from dropworks.data.catalog import AUTO_VALIDATION
from dropworks.data.examples import Examples, Integers, Role, Source
from dropworks.errors import DataError
from dropworks.spec.experiment import DatasetSpec

TEST_SHARE = 0.2
"""What is held out of train where the data has neither a test nor a validation split."""


class Subset(NamedTuple):
    examples: Examples
    rows: Integers

    @property
    def labels(self) -> Integers:
        return self.examples.labels[self.rows]

    def first(self, count: int | None) -> "Subset":
        """A stratified subset. A smaller one lies within a larger one."""
        if count is None:
            return self
        return Subset(self.examples, np.sort(self._stratified()[:count]))

    def hold_out(self, share: float) -> tuple["Subset", "Subset"]:
        """The rest and the share, both stratified. Each class keeps an example in the rest."""
        held = max(round(share * len(self.rows)), 1) if share else 0
        kept = max(len(self.rows) - held, len(np.unique(self.labels)))
        rest, out = np.split(self._stratified(), [kept])
        return Subset(self.examples, np.sort(rest)), Subset(self.examples, np.sort(out))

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


def choose(source: Source, spec: DatasetSpec) -> dict[Role, Subset]:
    """The three splits. With `validation: test`, val is the very object that test is."""
    own = {
        role: Subset(examples, rows)
        for role, examples in source.splits.items()
        if len(rows := source.labelled(role))
    }
    train = own["train"]
    if not (test := own.get("test") or own.pop("val", None)):
        train, test = train.hold_out(TEST_SHARE)
        if not len(test.rows):
            raise DataError(
                f"{source.origin} has no test split, and with one image in each class none can "
                "be held out: add images, or put the classes under train/ and test/"
            )
    test = test.first(spec.test_limit)
    if spec.validation_from == "subset":
        train = train.first(spec.train_limit)
    if spec.validation == "test":
        val = test
    elif spec.validation == "auto" and "val" in own:
        val = own["val"]
    else:
        share = AUTO_VALIDATION if spec.validation == "auto" else spec.validation
        train, val = train.hold_out(share)
    return {"train": train.first(spec.train_limit), "val": val, "test": test}
