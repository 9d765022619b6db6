"""What a comparison's figures cover, and what they leave out."""

from collections import defaultdict
from collections.abc import Sequence

from dropworks.comparison.results import Confirmation, Row
from dropworks.comparison.runs import Group
from dropworks.messages import counted
from dropworks.spec.configuration import label
from dropworks.tasks.base import Scale


def notes(rows: Sequence[Row], last_epochs: int, confirmation: Confirmation | None) -> list[str]:
    found = [_coverage(rows)]
    if last_epochs > 1:
        found.append(
            f"A run's score is the mean of its last {last_epochs} epochs, or of all it has. "
            "With keep: best, it is the kept epoch's."
        )
    baseline = next(row for row in rows if row.is_baseline)
    if baseline.test_sampling_error is not None and baseline.test_error.covers == "seeds":
        size = f"±{baseline.test_sampling_error * 100:.2f} points"
        found.append(f"The test split's own sampling error is {size} on the baseline's error.")
    if len(rows) > 2:
        found.append(
            f"Differences are paired by seed. p is corrected for {len(rows) - 1} comparisons "
            "(Holm); their intervals are not."
        )
    if any(row.standing == "eliminated" for row in rows):
        found.append(
            "An eliminated configuration lost the race over seeds. Its difference is on the seeds "
            "that it ran."
        )
    if any(row.difference and not row.difference.paired for row in rows):
        found.append("A configuration on other seeds than the baseline's is compared unpaired.")
    if confirmation and confirmation.earlier:
        earlier = counted(confirmation.earlier, "earlier confirmation")
        found.append(f"This test split also served {earlier}, so the verdict's level is stricter.")
    if any(row.seconds for row in rows):
        found.append("Times compare only as far as the runs had their machines to themselves.")
    if not all(row.same_data for row in rows):
        found.append(
            "Configurations that saw other data than the baseline, or were trained by another "
            "version of the recipe, are not compared with it."
        )
    return found


def trivial_notes(scale: Scale, score: float | None, test: float | None = None) -> list[str]:
    if score is None:
        return []
    on_test = "" if test is None else f" on validation, and {scale.format(test)} on the test split"
    return [f"A prediction that ignores the input scores {scale.format(score)}{on_test}."]


def precision_notes(searched: Sequence[Group], fresh: Sequence[Group]) -> list[str]:
    """Say where `precision: auto` came out differently, as it can from node to node."""
    chosen: dict[str, list[str]] = defaultdict(list)
    for group in (*searched, *fresh):
        if group.finished and group.example.spec.training.precision != "float32":
            for precision in group.precisions:
                chosen[precision].append(label(group.params))
    if len(chosen) < 2:
        return []
    uses = [f"{name} for {', '.join(dict.fromkeys(chosen[name]))}" for name in sorted(chosen)]
    return [f"The runs differ in precision, which training.precision can set: {'; '.join(uses)}."]


def _coverage(rows: Sequence[Row]) -> str:
    measured = [row for row in rows if row.n > 1]
    partial = [row for row in measured if (row.difference or row).covers == "seeds"]
    if len(partial) == len(measured):
        return (
            "Intervals are 95% and cover the variation over seeds only, on one split of the data. "
            "To cover the examples too takes several seeds, and each one's predictions."
        )
    covered = "Intervals are 95% and cover both the seeds and the held-out examples."
    if not partial:
        return covered
    return (
        f"{covered} Those of {counted(len(partial), 'row')}, starting with {partial[0].label}, "
        "cover seeds only: predictions were missing or damaged, or too many to resample."
    )
