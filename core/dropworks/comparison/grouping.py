"""Which runs are one configuration, and what sets it apart from the others."""

import re
from collections import defaultdict
from collections.abc import Sequence

from dropworks.comparison.runs import Group, Run
from dropworks.spec.configuration import label, training_fields, training_key, within
from dropworks.spec.space import Params

_FROM_THE_CLUSTER = ("cpus_per_worker", "gpus_per_worker")
"""The server fills these in by the node, so they tell no configurations apart."""
_SHOWN_NAMES = 2


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Group any runs by what they train. The first run's group, the baseline, comes first."""
    keys = [_key(run) for run in runs]
    # A run that never started has no recipe, and goes with the first of its kind that has one.
    recipes = {
        key: run.recipe for key, run in reversed([*zip(keys, runs, strict=True)]) if run.recipe
    }
    by_key: dict[tuple[str, bool, str | None], list[Run]] = defaultdict(list)
    for key, run in zip(keys, runs, strict=True):
        by_key[key, run.forked, run.recipe or recipes.get(key)].append(run)
    members = list(by_key.values())
    return [
        _group(params, some) for params, some in zip(_distinctions(members), members, strict=True)
    ]


def _group(params: Params, runs: Sequence[Run]) -> Group:
    """It is cross-validated if each of its seeds has a run for every fold."""
    seeds, folds = {run.seed for run in runs}, runs[0].spec.dataset.folds or 1
    is_whole = len({(run.seed, run.fold) for run in runs}) == len(seeds) * folds
    ordered = sorted(runs, key=lambda run: (run.seed, run.fold))
    return Group(params, ordered, seeds, folds if is_whole else 1)


def implied(groups: Sequence[Group]) -> list[Params]:
    """For each group, the differences between the resolved specs that its params don't state."""
    varied = _varied([_fields(group.runs[0]) if group.runs else {} for group in groups])
    return [
        {
            path: value
            for path, value in (_unstated(each, group.runs[0]) if each else {}).items()
            if not any(within(path, p) for p in group.params)
        }
        for group, each in zip(groups, varied, strict=True)
    ]


def group_label(group: Group, also: Params) -> str:
    """Its settings, after the names that a user gave its runs."""
    settings = label(group.params | also)
    names = list(dict.fromkeys(run.spec.name for run in group.runs if _is_named(run)))
    shown = ", ".join(names[:_SHOWN_NAMES]) + ", …" * (len(names) > _SHOWN_NAMES)
    return f"{' '.join(shown.split())}: {settings}" if names else settings


def _is_named(run: Run) -> bool:
    """The names that are filled in, also by a sweep, only repeat the settings."""
    spec = run.spec
    default = f"{spec.model.name}-{spec.dataset.name}-{spec.dropout.method}"
    return spec.name != default[:200] and not re.search(rf": .* seed={run.seed}\b", spec.name)


def _key(run: Run) -> str:
    resources = run.spec.resources.model_copy(update=dict.fromkeys(_FROM_THE_CLUSTER))
    dataset = run.spec.dataset
    if dataset.fold != "all":
        dataset = dataset.model_copy(update={"fold": None})
    return training_key(run.spec.model_copy(update={"resources": resources, "dataset": dataset}))


def _fields(run: Run) -> Params:
    """Those that tell configurations apart."""
    ignored = [f"resources.{name}" for name in _FROM_THE_CLUSTER]
    ignored += ["dataset.fold"] * (run.spec.dataset.fold != "all")
    return {path: value for path, value in training_fields(run.spec).items() if path not in ignored}


def _unstated(params: Params, run: Run) -> Params:
    """Without those that the method's name already states, such as one sample for `none`."""
    dropout = run.spec.dropout
    stated = [f"dropout.{name}" for name in dropout.overrides if dropout.samples == 1]
    return {path: value for path, value in params.items() if path not in stated}


def _varied(fields: Sequence[Params]) -> list[Params]:
    """Of each mapping, the entries in which some two that both have them differ."""
    first: Params = {}
    varied = {
        path
        for each in fields
        for path, value in each.items()
        if first.setdefault(path, value) != value
    }
    return [{path: value for path, value in each.items() if path in varied} for each in fields]


def _distinctions(groups: Sequence[Sequence[Run]]) -> list[Params]:
    fields = [_fields(runs[0]) | {"forked": runs[0].forked} for runs in groups]
    for each, runs in zip(fields, groups, strict=True):
        if recipe := next(filter(None, (run.recipe for run in runs)), None):
            each["recipe"] = recipe
    found = _varied(fields)
    # A field that is left out can be all that sets two specs apart, as omega can.
    distinctions = []
    for params, each, runs in zip(found, fields, groups, strict=True):
        alike = [other for same, other in zip(found, fields, strict=True) if same == params]
        own = {path: value for path, value in each.items() if any(path not in o for o in alike)}
        distinctions.append(_unstated(params | own, runs[0]))
    return distinctions
