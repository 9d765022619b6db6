"""The statistical method of one comparison, in a paragraph."""

from dropworks.comparison.reports.content import Report
from dropworks.comparison.resampling import RESAMPLES
from dropworks.comparison.results import Comparison, Confirmation
from dropworks.messages import counted, listed
from dropworks.tasks import metric_of, spoken


def paragraph(report: Report) -> str:
    comparison = report.comparison
    sentences = [*_ranking(comparison), *_intervals(comparison)]
    if epochs := report.sweep.epochs:
        length = f"A pilot on the validation split set the length to {counted(epochs, 'epoch')}."
        sentences.insert(0, length)
    if confirmation := comparison.verdict.confirmation:
        sentences += _confirmation(confirmation, report.sweep.spec.get("folds"))
        sentences.append(_earlier(confirmation.earlier, report.earlier_sweeps))
    else:
        sentences.append(
            "No runs on fresh seeds have confirmed the ranking, so the best configuration's lead "
            "may be overstated."
        )
    if comparison.margin is not None:
        margin = comparison.scale.format_width(comparison.margin) + comparison.scale.points
        sentences.append(f"An interval within ±{margin} counts as equivalence.")
    return " ".join(sentences)


def _ranking(comparison: Comparison) -> list[str]:
    rows = comparison.items
    sentences = [
        f"The table ranks {counted(len(rows), 'configuration')} by {spoken(comparison.objective)}, "
        f"where {comparison.direction} is better, as the mean over n seeds."
    ]
    if any(row.standing == "eliminated" for row in rows):
        sentences.append(
            "They raced over seeds: after each round, the better half and the baseline went on "
            "with more seeds."
        )
    if any(row.standing == "pruned" for row in rows):
        sentences.append("Those that lagged in early epochs were pruned, and cannot win.")
    if len(rows) > 2:
        sentences.append("The table's p-values are corrected for their number by Holm's method.")
    return sentences


def _intervals(comparison: Comparison) -> list[str]:
    confirmation = comparison.verdict.confirmation
    deciding = (confirmation and confirmation.difference) or comparison.baseline
    if deciding.covers == "seeds":
        return [
            "Differences are paired by seed. Their Student intervals cover the seeds only, so "
            "they leave out the luck of the held-out examples."
        ]
    metric = metric_of(comparison.objective)
    source = (
        "the differences between the two sides on each example"
        if metric.is_mean
        else f"{RESAMPLES} bootstrap resamples of the examples, which are the same on both sides"
    )
    return [
        "Differences are paired by seed and by example. An interval adds the variance over seeds "
        "to that over held-out examples, each with its own Student quantile.",
        f"The examples' part comes from {source}.",
        *["On N examples, no half-width is taken below 3/N."] * metric.bounded,
    ]


def _confirmation(confirmation: Confirmation, folds: int | None) -> list[str]:
    sentences = [
        "The best challenger and the baseline were chosen on validation alone, and then trained "
        "again on fresh seeds. Their scores on the test split give the verdict."
    ]
    if folds and folds > 1:
        sentences.append(
            f"These runs were cross-validated in {folds} folds, and the variance allows for the "
            "training data that folds share (Nadeau and Bengio, 2003)."
        )
    looks = confirmation.looks
    pairs = listed([str(look.pairs) for look in looks])
    levels = listed([f"{look.level * 100:.4g}%" for look in looks])
    sentences.append(
        f"The plan had {counted(len(looks), 'look')}, at {pairs} pairs of runs, with "
        f"{'intervals' if len(looks) > 1 else 'an interval'} of {levels}."
    )
    if (gap := confirmation.difference) and len(looks) > 1:
        sentences.append(
            f"The latest look had {counted(gap.n, 'pair')} and a {gap.percent} interval."
        )
    sentences.append(
        "All looks of a sweep and its extensions together claim a false difference at most 5% of "
        "the time."
    )
    return sentences


def _earlier(in_this_sweep: int, other_sweeps: int) -> str:
    if not (in_this_sweep or other_sweeps):
        return "No earlier confirmation on this server used this test split."
    uses = []
    if in_this_sweep:
        earlier = counted(in_this_sweep, "earlier confirmation")
        uses.append(f"{earlier} of this sweep, which the levels allow for")
    if other_sweeps:
        earlier = counted(other_sweeps, "earlier sweep")
        uses.append(f"the confirmation of {earlier}, which the levels do not allow for")
    return f"This test split also served {', and '.join(uses)}."
