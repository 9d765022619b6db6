"""From a data set's summary, a budget and a cluster to an ordinary sweep. It does no I/O."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from dropworks.asking import suitability
from dropworks.asking.contest import FEWEST_SETTINGS, Contest, enter
from dropworks.asking.costs import RUNNER_START_SECONDS, Cluster, Cost, Sizes, cost
from dropworks.asking.request import Request
from dropworks.comparison import confirmation
from dropworks.comparison.racing import race_runs
from dropworks.data.catalog import AUTO_VALIDATION
from dropworks.messages import duration
from dropworks.nested import value_at, with_value
from dropworks.plugins.description import Plugin
from dropworks.plugins.registry import Plugins
from dropworks.records import DataSummary
from dropworks.schemas import Dataset
from dropworks.spec import ExperimentSpec
from dropworks.spec.configuration import configure
from dropworks.spec.space import Params
from dropworks.spec.sweep import placed
from dropworks.spec.versions import parse_sweep
from dropworks.validation import Problem, SpecError

GUESSED_ERROR = 0.1
"""What the smallest detectable difference assumes, since nothing has run yet."""

_CLOSING_SECONDS = 8.0
"""Kept for the verdict, the report, the model and stopping a temporary server."""
_PILOT_RUNS = 8
"""Four configurations, at lengths that double."""
_VALIDATION = 0.2
"""A tenth of a small training split would rank the configurations by luck."""
_SMALLEST_LIMIT, _SMALLEST_TEST_LIMIT, _EXAMPLES_A_CLASS = 1000, 2000, 10
_ROUND_NUMBERS = [int(step * 10**power) for power in range(3, 9) for step in (1, 1.5, 2, 3, 5, 7)]


@dataclass(frozen=True)
class Plan:
    sweep: dict[str, Any]
    """The spec to submit."""
    shared: ExperimentSpec
    """Its base, with the defaults filled in. Its epochs mean nothing where `epochs` is None."""
    epochs: int | None
    """None where a pilot will choose them."""
    contest: Contest
    data: DataSummary
    sizes: Sizes
    cost: Cost
    allowed: float
    """The seconds that the budget leaves for training."""

    @property
    def folds(self) -> int:
        return int(self.sweep.get("folds") or 1)

    @property
    def runs(self) -> int:
        """The most that it takes. A confirmation often ends at an earlier look."""
        challengers = sum(map(len, self.contest.challengers.values()))
        racing = race_runs(challengers, [*map(len, self.contest.baselines.values())])
        return self._with_pilot(racing + 2 * confirmation.LOOKS[-1])

    @property
    def fewest_runs(self) -> int:
        """One round of the race, and the confirmation's first look."""
        sides = [*self.contest.baselines.values(), *self.contest.challengers.values()]
        return self._with_pilot(sum(map(len, sides)) + 2 * confirmation.LOOKS[0])

    @property
    def fits(self) -> bool:
        return self.cost.seconds(self.runs) <= self.allowed

    @property
    def seconds(self) -> float:
        """About how long it takes from the submission to the answer."""
        training = min(self.cost.seconds(self.runs), self.allowed)
        return RUNNER_START_SECONDS + training + _CLOSING_SECONDS

    @property
    def detectable(self) -> float:
        """The smallest difference in error that it would find four times in five."""
        examples = self.sizes.test * self.folds
        if self.sweep["objective"] == suitability.BALANCED_OBJECTIVE:
            # A mean over classes is as noisy as if each had the harmonic mean of their sizes.
            sizes = suitability.class_sizes(self.data).values()
            share = len(sizes) ** 2 / sum(1 / size for size in sizes) / sum(sizes)
            examples = max(round(examples * share), 2)
        affordable = confirmation.LOOKS[-1] * self.allowed / self.cost.seconds(self.runs)
        looks = tuple(pairs for pairs in confirmation.LOOKS if pairs <= affordable)
        plan = confirmation.Plan(looks or confirmation.LOOKS[:1])
        deviations = math.sqrt(GUESSED_ERROR / examples), math.sqrt(GUESSED_ERROR / 4)
        return confirmation.detectable(plan, *deviations, examples, self.folds)

    def _with_pilot(self, seeds: int) -> int:
        return seeds * self.folds + (0 if self.epochs else _PILOT_RUNS)


def plan(
    dataset: Dataset,
    request: Request,
    cluster: Cluster,
    plugins: Sequence[Plugin] = (),
    *,
    spent: float = 0,
) -> Plan:
    """The most thorough sweep that fits in what is left of the budget after `spent` seconds.

    Raises `DataError` for data that allows no answer, and `SpecError` for a request that doesn't.
    """
    assert dataset.data
    suitability.check_answerable(dataset.name, dataset.data)
    drafts = _Drafts(dataset, dataset.data, request, cluster, plugins, spent)
    for draft in drafts.best_first():
        if draft.fits:
            break
    parse_sweep(draft.sweep, plugins)
    suitability.check_splits(dataset.name, dataset.data, draft.folds)
    if draft.cost.seconds(draft.fewest_runs) > draft.allowed:
        _refuse_budget(draft, request)
    return draft


class _Drafts:
    def __init__(
        self,
        dataset: Dataset,
        data: DataSummary,
        request: Request,
        cluster: Cluster,
        plugins: Sequence[Plugin],
        spent: float,
    ) -> None:
        self._data, self._request, self._cluster = data, request, cluster
        self._saved_splits = dataset.saved_splits
        self._plugins = [each.model_dump(mode="json") for each in plugins]
        self._allowed = request.budget - spent - RUNNER_START_SECONDS - _CLOSING_SECONDS
        self._choices = _shared_choices(dataset, data, request, cluster, Plugins(plugins))
        self._contest = enter(self._experiment(self._changed({})), plugins, request.methods)

    def best_first(self) -> Iterator[Plan]:
        """Give up settings first, then folds, and examples last: the answer depends on those."""
        data, most = self._data, self._contest.settings
        counts = range(most, min(FEWEST_SETTINGS, most) - 1, -1)
        few = suitability.FEW_EXAMPLES
        # Folds would mix the data's own splits, which may keep patients or days apart.
        is_whole = self._saved_splits == ["train"]
        if is_whole and data.test < few and not suitability.too_rare(data, confirmation.FOLDS):
            yield from (self._draft(count, {"folds": confirmation.FOLDS}) for count in counts)
            if data.train + data.val + data.test < few:
                return
        is_held_out = data.val == round(AUTO_VALIDATION * (data.train + data.val))
        wider: Params = {"dataset.validation": _VALIDATION} if is_held_out else {}
        for count in counts:
            yield self._draft(count, wider if data.val < few else {})
        smallest = max(_SMALLEST_LIMIT, _EXAMPLES_A_CLASS * len(data.classes))
        for limit in reversed(_ROUND_NUMBERS):
            if smallest <= limit < data.train:
                limits = wider | {"dataset.train_limit": limit}
                if (test_limit := max(limit, _SMALLEST_TEST_LIMIT)) < data.test:
                    limits["dataset.test_limit"] = test_limit
                yield self._draft(counts[-1], limits)

    def _draft(self, settings: int, choices: Params) -> Plan:
        contest = self._contest.with_settings(settings)
        if self._request.changes.get("folds"):
            choices = {path: choices[path] for path in choices if path.endswith("train_limit")}
        race: dict[str, Any] = {
            "seeds": "auto",
            "budget": max(math.floor(self._allowed), 1),
            "baseline": [each for side in contest.baselines.values() for each in side],
            "configurations": contest.in_turns(),
        }
        sweep = self._changed(choices | race)
        folds = sweep.get("folds")
        if folds is not None and (type(folds) is not int or folds < 2):
            parse_sweep(sweep, map(Plugin.parse, self._plugins))  # It says what is wrong.
        shared = configure(self._experiment(sweep), {}).spec
        is_auto = value_at(sweep, ["base", "training", "epochs"]) in ("auto", None)
        epochs = None if is_auto else shared.training.epochs
        sizes = _sizes(self._data, shared, folds)
        estimate = cost(shared, epochs, sizes, self._cluster)
        return Plan(sweep, shared, epochs, contest, self._data, sizes, estimate, self._allowed)

    def _changed(self, choices: Params) -> dict[str, Any]:
        sweep: dict[str, Any] = {}
        for path, value in [*(self._choices | choices).items(), *self._request.changes.items()]:
            sweep = with_value(sweep, placed(path), value)
        return sweep

    def _experiment(self, sweep: dict[str, Any]) -> dict[str, Any]:
        """The base as a spec of its own, which can't leave its length to a pilot."""
        base = with_value(sweep["base"], "plugins", self._plugins)
        is_auto = value_at(base, ["training", "epochs"]) == "auto"
        return with_value(base, "training.epochs", None) if is_auto else base


def _shared_choices(
    dataset: Dataset, data: DataSummary, request: Request, cluster: Cluster, plugins: Plugins
) -> Params:
    """The choices that don't depend on the budget, by path. Some follow the user's changes."""
    changes = request.changes
    model = request.model or suitability.model_for(dataset, data, has_gpu=cluster.gpus > 0)
    objective = request.objective or suitability.objective_for(data)
    choices: Params = {"name": f"ask {dataset.name}"[:200], "dataset.name": dataset.name}
    choices["model.name"] = model
    with suppress(KeyError):  # Parsing the spec refuses an unknown model, and suggests another.
        info = plugins.model_info(model)
        if pretrained := info.has_pretrained and changes.get("base.model.pretrained") is not False:
            frozen = changes.get("base.model.freeze") is not False
            choices |= suitability.weights_for(model, frozen=frozen)
        choices |= suitability.images_for(dataset, model, info, pretrained=pretrained)
    choices |= suitability.training_for(data, objective)
    if not cluster.gpus or model == suitability.SMALLEST_MODEL:
        # Many runs of one core each finish sooner than one after another on all cores.
        choices |= {"resources.cpus_per_worker": 1, "resources.gpus_per_worker": 0}
    choices["objective"] = objective
    return choices | {"margin": request.margin} if request.margin else choices


def _sizes(data: DataSummary, spec: ExperimentSpec, folds: int | None) -> Sizes:
    limit, share = spec.dataset.train_limit or math.inf, spec.dataset.validation
    if folds:
        total = min(data.train + data.val + data.test, limit)
        scored = confirmation.SCORED_SHARE * total
        return Sizes(round(scored - scored / folds), round(total - scored), round(scored / folds))
    total = min(data.train + data.val, limit)
    test = min(data.test, spec.dataset.test_limit or data.test)
    if isinstance(share, str):
        return Sizes(round(min(data.train, limit)), data.val, test)
    return Sizes(round(total * (1 - share)), round(total * share), test)


def _refuse_budget(smallest: Plan, request: Request) -> NoReturn:
    overhead = request.budget - smallest.allowed

    def budget_for(runs: int) -> str:
        """Rounded up with room to spare, since the next start may be slower."""
        return f"{math.ceil((overhead + smallest.cost.seconds(runs)) / 60 + 0.25)}m"

    least, whole = budget_for(smallest.fewest_runs), budget_for(smallest.runs)
    message = f"is too short for one round of {smallest.shared.model.name} on this data: give it "
    message += least if least == whole else f"{least}, or {whole} for the whole comparison"
    raise SpecError(Problem(field="budget", value=duration(request.budget), message=message))
