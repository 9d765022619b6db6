"""Which changes extend a sweep: those that add to its work and keep what it has done."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dropworks.messages import shown
from dropworks.nested import flattened, merged, with_value
from dropworks.plugins.description import Plugin
from dropworks.spec.space import Dimension
from dropworks.spec.sweep import SweepSpec
from dropworks.spec.versions import parse_sweep
from dropworks.validation import Problem, SpecError

_EPOCHS = "base.training.epochs"
_MAY_GROW = ("seeds", "space", "configurations", "trials", "confirmation", _EPOCHS)
_MAY_CHANGE = ("budget", "time_limit", "concurrency", "priority", "reuse")
_ADVICE = (
    "an extension adds seeds, configurations or epochs. For other changes submit a new sweep, "
    "which reuses the runs that are equal"
)


def extended(
    old: SweepSpec, changes: Any, added: Iterable[Plugin], *, epochs: int | None, seeds: set[int]
) -> SweepSpec:
    """The spec with these changes laid over it, or a `SpecError` if they are no extension.

    `epochs` is the length that its pilot chose, if it had one, and `seeds` are those of its search.
    It keeps the versions of its plugins. Only a name that it did not use comes from `added`.
    """
    if not isinstance(changes, Mapping):
        message = 'should be a mapping of changes to the sweep, such as {"seeds": 5}'
        raise SpecError(Problem(field="", value=shown(changes), message=message))
    stored = old.model_dump(mode="json")
    _refuse(_fixed_fields(stored, merged(stored, changes)))
    if old.confirmation == old.default_confirmation:
        del stored["confirmation"]
    plugins = {(each.kind, each.name): each for each in (*added, *old.recorded_plugins)}
    new = parse_sweep(merged(stored, changes), plugins.values())
    _refuse(_fewer_seeds(old, new, seeds), _fewer_epochs(old, new, epochs), _narrower(old, new))
    if old.confirmation and not new.confirmation:
        message = "should stay above 0, or the new verdict would rest on validation alone"
        raise SpecError(Problem(field="confirmation", value="0", message=message))
    return new


def _refuse(*checks: Iterator[Problem]) -> None:
    if problems := [problem for check in checks for problem in check]:
        raise SpecError(*problems)


def _fixed_fields(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> Iterator[Problem]:
    def fixed(document: Mapping[str, Any]) -> dict[str, Any]:
        known = {name: document[name] for name in stored}  # Parsing refuses the others.
        for path in (*_MAY_GROW, *_MAY_CHANGE):
            known = with_value(known, path, None)
        return flattened(known)

    before, after = fixed(stored), fixed(wanted)
    for path in before | after:
        if before.get(path) != after.get(path):
            value = shown(before[path]) if path in before else "unset"
            message = f"should stay {value}: {_ADVICE}"
            yield Problem(field=path, value=shown(after.get(path)), message=message)


def _fewer_seeds(old: SweepSpec, new: SweepSpec, used: set[int]) -> Iterator[Problem]:
    needed = sorted(used | {*old.first_seeds})
    if new.races and not old.races:
        message = "should be a list or a count, since a race can't start from fixed seeds"
    elif not (new.races or {*needed} <= {*new.first_seeds}):
        message = f"should include the sweep's own, {shown(needed)}: give the full list or count"
    else:
        return
    yield Problem(field="seeds", value=shown(new.seeds), message=message)


def _fewer_epochs(old: SweepSpec, new: SweepSpec, chosen: int | None) -> Iterator[Problem]:
    before = chosen or old.base_epochs
    is_allowed = old.needs_pilot if new.needs_pilot else new.base_epochs >= before
    if not is_allowed:
        value = shown("auto" if new.needs_pilot else new.base_epochs)
        yield Problem(
            field=_EPOCHS, value=value, message=f"should be at least the sweep's {before}"
        )


def _narrower(old: SweepSpec, new: SweepSpec) -> Iterator[Problem]:
    """What a grid or a list would lose shows later, when the trials are matched with the plan."""
    if old.search == "grid":
        return
    if (new.trials or 0) < (old.trials or 0):
        message = f"should be at least the sweep's {old.trials}"
        yield Problem(field="trials", value=shown(new.trials), message=message)
    for path in old.space | new.space:
        if not _keeps_coordinates(old.space.get(path), new.space.get(path)):
            message = f"can only get a wider range or more values at its end in a {old.search} "
            message += "search: list other configurations under `configurations`"
            yield Problem(field=f"space.{path}", message=message)


def _keeps_coordinates(old: Dimension | None, new: Dimension | None) -> bool:
    """Whether the points that were drawn from the old dimension mean the same in the new one."""
    if old is None or new is None or old.when != new.when:
        return False
    if old.values is not None:
        return (new.values or [])[: len(old.values)] == old.values
    (low, high), (new_low, new_high) = old.bounds, new.bounds
    is_wider = new.values is None and new_low <= low and high <= new_high
    return is_wider and (old.steps is None) == (new.steps is None)
