"""What `ask` says before it trains: what it understood, and what it will do."""

from dropworks.asking import suitability
from dropworks.asking.costs import Cluster
from dropworks.asking.planner import GUESSED_ERROR, Plan
from dropworks.comparison.confirmation import FOLDS
from dropworks.messages import counted, duration
from dropworks.schemas import Dataset

_NAMED_CLASSES, _SHOWN_NOTES = 10, 5


def of_data(dataset: Dataset) -> list[str]:
    assert dataset.data
    sizes = suitability.class_sizes(dataset.data)
    total, fewest, most = sum(sizes.values()), min(sizes.values()), max(sizes.values())
    noun = "examples" if dataset.source == "plugin" else "images"
    side = f" of about {dataset.image_side} pixels a side" if dataset.image_side else ""
    if len(sizes) < _NAMED_CLASSES:
        classes = ": " + ", ".join(f"{name} {size:,}" for name, size in sizes.items())
    else:
        classes = f" of {most:,}" if fewest == most else f" of {fewest:,} to {most:,}"
    notes = dataset.data.notes()
    if (more := len(notes) - _SHOWN_NOTES) > 0:
        notes[_SHOWN_NOTES:] = [f"`dropworks datasets show {dataset.name}` has {more:,} more notes"]
    summary = f"{total:,} {noun}{side}, in {len(sizes):,} classes{classes}"
    return labelled({"Data": [summary, *notes]})


def of_plan(plan: Plan, cluster: Cluster, budget: float) -> list[str]:
    metric = plan.sweep["objective"].removeprefix("val_").replace("_", " ")
    if plan.shared.training.class_weights:
        metric += ", with class weights in training"
    machine = counted(cluster.cpus, "core")
    if cluster.gpus:
        machine += f" and {counted(cluster.gpus, 'GPU')}"
    time = [f"about {duration(plan.seconds)} on {machine}, within a budget of {duration(budget)}"]
    if plan.fits:
        time[0] += f", for up to {plan.runs:,} runs"
    else:
        time.append("The budget will probably end the race or the confirmation early")
    if plan.shared.plugin("model"):
        time.append("That takes your model for a small one. A large one needs a larger budget")
    detectable = (
        f"a difference of about {100 * plan.detectable:.1f} points of error or more, "
        f"if the error is near {GUESSED_ERROR:.0%}"
    )
    parts = {"Splits": _splits(plan), "Model": [_model(plan)], "Metric": [metric]}
    return labelled(parts | {"Methods": _methods(plan), "Time": time, "Detects": [detectable]})


def _splits(plan: Plan) -> list[str]:
    train, val, test = plan.sizes
    text = f"{train:,} to train on, {val:,} to choose on and {test:,} to test on"
    lines = [f"{plan.folds} folds, each with about {text}" if plan.folds > 1 else text]
    if (limit := plan.shared.dataset.train_limit) and limit < plan.data.train:
        lines.append(
            f"It takes {limit:,} of the {plan.data.train + plan.data.val:,} training examples, and "
            "the answer holds for that many. A larger budget takes more"
        )
    elif plan.folds == 1 and train + val + test < suitability.FEW_EXAMPLES:
        if rare := suitability.too_rare(plan.data, FOLDS):
            lines.append(f"Folds would detect more, but {rare[0]!r} has too few examples for them")
        else:
            lines.append(f"--set folds={FOLDS} would detect more, by pooling the data's splits")
    return lines


def _model(plan: Plan) -> str:
    model = plan.shared.model
    weights = ", pretrained and frozen" if model.freeze else ", pretrained" * model.pretrained
    length = counted(plan.epochs, "epoch") if plan.epochs else "as long as a pilot finds useful"
    return f"{model.name}{weights}, trained for {length}"


def _methods(plan: Plan) -> list[str]:
    contest = plan.contest
    baselines = [
        name if len(settings) == 1 else f"tuned {name}"
        for name, settings in contest.baselines.items()
    ]
    return [
        f"{', '.join(contest.challengers)}, with {counted(contest.settings, 'setting')} each",
        f"against the better of {' and '.join(baselines)}",
        *(f"Left out: {name} ({reason})" for name, reason in contest.left_out.items()),
    ]


def labelled(parts: dict[str, list[str]]) -> list[str]:
    return [
        f"{'' if number else label:<9}{line}"
        for label, lines in parts.items()
        for number, line in enumerate(lines)
    ]
