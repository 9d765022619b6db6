"""Tells users what was read from a data set, and what was not."""

from collections.abc import Iterator

import numpy as np

from dropworks.data.duplicates import Duplicates
from dropworks.data.examples import Pool, Role, Source
from dropworks.data.subsets import Subset, choose
from dropworks.data.survey import Survey, count_files
from dropworks.errors import DataError
from dropworks.messages import counted
from dropworks.records import DataSummary, LeftOut
from dropworks.spec import ExperimentSpec

MOST_DECODED = 100_000
"""The server describes a data set of more image files than this without decoding them."""


def summarise(source: Source, subsets: dict[Role, Subset], survey: Survey) -> DataSummary:
    train, val, test = (
        np.bincount(subsets[role].labels, minlength=len(source.classes)).tolist()
        for role in ("train", "val", "test")
    )
    ranges = source.ranges or survey.ranges
    pooled = isinstance(subsets["train"].examples, Pool)
    unused = () if pooled else _unused(source, subsets)
    return DataSummary(
        classes=source.classes,
        train=sum(train),
        val=sum(val),
        test=sum(test),
        train_counts=train,
        val_counts=val,
        test_counts=test,
        left_out=[*source.left_out, *unused, *_undecodable(source, survey)],
        pooled=pooled,
        integer_range=ranges.integers,
        float_range=ranges.floats,
    )


def default_summary(
    name: str, source: Source, survey: Survey | None, duplicates: Duplicates | None = None
) -> DataSummary:
    """The summary for a spec with default settings.

    Without a survey, every file counts as usable, and without `duplicates` as distinct.
    """
    spec, survey = ExperimentSpec.parse({"dataset": {"name": name}}).dataset, survey or Survey()
    source = duplicates.drop(source, spec) if duplicates else source
    return summarise(source, choose(source, spec, survey.undecodable), survey)


def is_quick_to_survey(source: Source) -> bool:
    return count_files(source) <= MOST_DECODED


def all_alike(origin: str) -> DataError:
    return DataError(
        f"{origin}: its training images are all alike, so nothing can be learned from them: "
        "check how they were saved, and that dataset.fit and dataset.image_size keep what differs"
    )


def _unused(source: Source, subsets: dict[Role, Subset]) -> Iterator[LeftOut]:
    used = {subset.saved_as for subset in subsets.values()}
    for role in source.splits:
        if role not in used and (count := len(source.labelled(role))):
            reason = f"{counted(count, 'example')}, unused as dataset.validation is not auto"
            yield LeftOut(name=f"the {role} split", reason=reason)


def _undecodable(source: Source, survey: Survey) -> Iterator[LeftOut]:
    for role, causes in survey.undecodable.items():
        for row, cause in causes.items():
            name = source.splits[role].where(row).removeprefix(f"{source.origin}/")
            yield LeftOut(name=name, reason=f"can't be decoded: {cause}")
