"""The spec of a sweep."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, TypeAdapter, model_validator

from dropworks.messages import shown
from dropworks.nested import value_at
from dropworks.objective import DEFAULT_OBJECTIVE, Objective
from dropworks.plugins.description import Plugin
from dropworks.plugins.registry import Plugins
from dropworks.spec.configuration import (
    Configuration,
    configure,
    label,
    lookup,
    path_fault,
    within,
)
from dropworks.spec.experiment import ExperimentSpec, ObjectiveName, Priority, Seed, Tags
from dropworks.spec.space import (
    MAX_POINTS,
    Params,
    Point,
    Space,
    grid_points,
    grid_size,
    probe_points,
    random_points,
)
from dropworks.validation import NotBoolean, Problem, Section, SpecError, Text, refuse

MAX_SEEDS = 100
MAX_RUNS = 10_000
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

Plan = Sequence[tuple[Point | None, Configuration]]
_PLUGINS = TypeAdapter(list[Plugin])
LastEpochs = Annotated[int, Field(ge=1, le=100_000), NotBoolean]
TargetError = Annotated[float, Field(ge=0, le=1), NotBoolean]


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"\s*(\d*\.?\d+)\s*([smhd])\s*", value):
        return float(match[1]) * _UNITS[match[2]]
    raise ValueError('should be a number of seconds, or a time such as "90m", "12h" or "7d"')


Duration = Annotated[
    float,
    Field(gt=0, le=1e9),
    NotBoolean,
    BeforeValidator(_seconds, json_schema_input_type=float | str),
]


class SweepSpec(Section):
    """A search over experiments that ends in a comparison with a baseline."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "base": {"dataset": {"name": "digits"}, "model": {"name": "mlp"}},
                    "space": {"dropout.samples": {"values": [1, 8]}},
                    "seeds": [0, 1, 2],
                }
            ]
        }
    )

    name: Text = ""
    """A name for the history and the dashboard. By default it lists the fields that vary."""
    tags: Tags = Field(default_factory=list)
    """Labels for the sweep and for each of its experiments."""
    priority: Priority = 0
    """The priority of its experiments. Higher runs first."""
    base: dict[str, JsonValue]
    """An experiment's spec, kept as written: defaults are filled in for each configuration."""
    space: Annotated[Space, Field(min_length=1, max_length=50)]
    """The fields that vary, by their dotted paths. One is left out where it has no effect."""
    search: Literal["grid", "random", "tpe"] = "grid"
    """Every combination, random draws, or Optuna's tree-structured Parzen estimator."""
    trials: Annotated[int, Field(ge=1, le=MAX_POINTS), NotBoolean] | None = None
    """Random and tpe: how many different configurations to try beside the baseline."""
    seeds: Annotated[list[Seed], Field(min_length=1, max_length=MAX_SEEDS)] = Field(
        default_factory=lambda: [0]
    )
    """Each configuration runs once for each. By default the base's seed; intervals need two."""
    baseline: Params = Field(default_factory=dict)
    """Changes to the base, by their paths, that give what all others are compared with."""
    objective: ObjectiveName = DEFAULT_OBJECTIVE
    """What ranks the configurations: `val_` and a metric's name."""
    last_epochs: LastEpochs = 1
    """The objective is the mean over this many of a run's last epochs."""
    target_error: TargetError | None = None
    """Report the time to reach this validation error. By default the baseline's final one."""
    stop_early: Literal["none", "asha"] = "none"
    """With asha, the worse half of the configurations is pruned at 1/8, 1/4 and 1/2 of the run."""
    concurrency: Annotated[int, Field(ge=1, le=256), NotBoolean] | None = None
    """The most configurations in the queue at once. By default enough to fill the cluster."""
    time_limit: Duration | None = None
    """End the search after this many seconds, or "12h". The baseline and confirmation finish."""
    confirmation: Annotated[int, Field(ge=0, le=MAX_SEEDS), NotBoolean] = 0
    """Fresh seeds on which the verdict is tested. By default as many as seeds; 0 for none."""

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        plugins = self.plugins()
        for path, dimension in self.space.items():
            _check_paths("space", {path: None}, plugins)
            _check_paths(f"space.{path}.when", dimension.when or {}, plugins)
            if self.search == "grid" and dimension.steps is None:
                message = "is continuous, so it has no grid: list values, or use search: random"
                refuse(f"space.{path}", None, message)
        _check_paths("baseline", self.baseline, plugins)
        if self.search == "grid":
            self._only_for("search: random or tpe", "trials")
            if (size := grid_size(self.space)) > MAX_POINTS:
                message = f"has {size:,} points, over the limit of {MAX_POINTS:,}"
                refuse("space", None, f"{message}: list fewer values, or use search: random")
        elif self.trials is None:
            refuse("trials", None, f"is required with search: {self.search}")
        if len(set(self.seeds)) < len(self.seeds):
            refuse("seeds", self.seeds, "should all differ: a repeated seed repeats its result")
        if self.confirmation == 1:
            refuse("confirmation", 1, "should be 0, or at least 2: one seed gives no interval")
        if (runs := (self.trials or grid_size(self.space)) * len(self.seeds)) > MAX_RUNS:
            message = f"make {runs:,} experiments, over the limit of {MAX_RUNS:,}: use fewer"
            refuse("seeds", self.seeds, message)
        return self

    @classmethod
    def parse(cls, document: object) -> Self:
        """Check a document and the experiments in its space, or raise `SpecError`."""
        sweep = super().parse(document)
        probed = [sweep.configuration(point) for point in probe_points(sweep.space)]
        baseline = sweep.baseline_configuration()
        sweep._check_effect(probed, baseline)
        validates_on_test = any(
            each.spec.dataset.validation == "test" for each in (baseline, *probed)
        )
        if validates_on_test:
            sweep._refuse_selection_on_test()
        base = baseline.spec
        sweep._default(
            name=" x ".join(path.rpartition(".")[2] for path in sweep.space)[:200],
            tags=base.tags,
            priority=base.priority,
            seeds=[base.training.seed],
        )
        sweep._default(
            confirmation=0 if validates_on_test or len(sweep.seeds) < 2 else len(sweep.seeds)
        )
        return sweep

    def plugins(self) -> Plugins:
        """The plugins that the base records. The whole sweep uses these versions."""
        return Plugins(_PLUGINS.validate_python(self.base.get("plugins") or []))

    def configuration(self, point: Point) -> Configuration:
        """The configuration at a point. A field with `when` applies once its condition holds."""
        params = {path: dimension.value(point[path]) for path, dimension in self.space.items()}
        conditions = {path: each.when for path, each in self.space.items() if each.when}
        applied = {path: value for path, value in params.items() if path not in conditions}
        while True:
            configuration = self._configure(applied, "space")
            met = [
                path for path, when in conditions.items() if _condition_holds(when, configuration)
            ]
            if not met:
                return configuration
            conditions = {path: when for path, when in conditions.items() if path not in met}
            applied = {path: value for path, value in params.items() if path not in conditions}

    def baseline_configuration(self) -> Configuration:
        """The baseline, with its value for each field that varies."""
        configuration = self._configure(self.baseline, "baseline")
        varied = {path: lookup(configuration.spec, path) for path in self.space}
        params = {path: value for path, value in varied.items() if value is not None}
        return Configuration(
            params | configuration.params, configuration.spec, configuration.left_out
        )

    def plan(self) -> Plan:
        """The baseline, then each distinct configuration that can be chosen before any result."""
        baseline = self.baseline_configuration()
        planned: dict[str, tuple[Point | None, Configuration]] = {baseline.key: (None, baseline)}
        wanted = 0 if self.search == "tpe" else self.trials or MAX_POINTS
        for point in self._points():
            if len(planned) > wanted:
                break
            configuration = self.configuration(point)
            key = configuration.key
            if key not in planned or planned[key][0] is None:
                planned[key] = (point, configuration)
        return list(planned.values())

    @property
    def scoring(self) -> Objective:
        return Objective(self.objective, self.last_epochs)

    @property
    def adapts(self) -> bool:
        """Whether results decide what runs next."""
        return self.search == "tpe" or self.stop_early == "asha"

    def rungs(self) -> list[int]:
        """The epochs at which ASHA decides which configurations to prune."""
        if self.stop_early == "none":
            return []
        epochs = self.baseline_configuration().spec.training.epochs
        first = max(epochs // 8, 1)
        return [rung for rung in (first, 2 * first, 4 * first) if 2 * rung <= epochs]

    def confirmation_seeds(self) -> list[int]:
        fresh = (seed for seed in count(1000) if seed not in self.seeds)
        return list(islice(fresh, self.confirmation))

    def _points(self) -> Iterator[Point]:
        if self.search == "grid":
            return grid_points(self.space)
        return random_points(self.space, self.seeds[0])

    def _configure(self, params: Params, origin: str) -> Configuration:
        try:
            configuration = configure(self.base, params, self._shared_validation())
        except SpecError as error:
            raise SpecError(
                *(_with_sweep_path(each, params, origin) for each in error.problems)
            ) from None
        if configuration.spec.dataset.validation == 0:
            message = "should be above 0: a sweep ranks on the validation split"
            problem = Problem(field="dataset.validation", value="0", message=message)
            raise SpecError(_with_sweep_path(problem, params, origin))
        return configuration

    def _shared_validation(self) -> Params:
        """The default that gives all configurations one validation set when `train_limit` varies.

        The set is held out of the full training split before any subset is taken, so subsets of
        different sizes are compared on the same examples, and none of them trains on those.
        """
        sections = self.space["dataset"].values if "dataset" in self.space else None
        varies = "dataset.train_limit" in {*self.space, *self.baseline} or any(
            value_at(section, ["train_limit"])
            for section in (self.baseline.get("dataset"), *(sections or ()))
        )
        return {"dataset.validation_from": "all"} if varies else {}

    def _check_effect(self, probed: list[Configuration], baseline: Configuration) -> None:
        """Refuse a field that has no effect in any configuration: it is likely a mistake."""
        for path in self.space:
            if not any(path in each.params for each in probed):
                causes = (p for each in probed for p in each.left_out if within(path, p.field))
                cause = next((each.message for each in causes), "has a `when` that never holds")
                raise SpecError(Problem(field=f"space.{path}", message=cause))
        for problem in baseline.left_out:
            never_applies = all(
                problem.field in [p.field for p in each.left_out] for each in probed
            )
            if never_applies or any(within(path, problem.field) for path in self.baseline):
                raise SpecError(_with_sweep_path(problem, self.baseline, "baseline"))

    def _refuse_selection_on_test(self) -> None:
        """Refuse settings that would select on the test split when it is also the validation."""
        for field, value in (
            ("search", self.search == "tpe" and "tpe"),
            ("stop_early", self.stop_early == "asha" and "asha"),
            ("confirmation", self.confirmation),
        ):
            if value:
                message = "needs a validation split apart from the test split"
                message += ": set dataset.validation to a fraction, or leave this out"
                raise SpecError(Problem(field=field, value=shown(value), message=message))

    def experiment(self, configuration: Configuration, seed: int) -> ExperimentSpec:
        """One run of a configuration."""
        spec = configuration.spec.model_copy(deep=True)
        spec.name = f"{self.name[:60]}: {label(configuration.params)[:120]} seed={seed}"
        spec.tags, spec.priority, spec.training.seed = self.tags, self.priority, seed
        if spec.training.keep == "best" and self.objective != DEFAULT_OBJECTIVE:
            spec.training.monitor = spec.training.monitor or self.objective
        return spec


def is_sweep(document: object) -> bool:
    return isinstance(document, Mapping) and bool({"base", "space"} & document.keys())


def placed(path: str) -> str:
    """The full path in a sweep's spec: an experiment's field gets the prefix `base.`."""
    sections = ExperimentSpec.model_fields.keys() - SweepSpec.model_fields.keys()
    return f"base.{path}" if path.split(".")[0] in sections else path


def _check_paths(field: str, params: Params, plugins: Plugins) -> None:
    for path in params:
        if fault := path_fault(path, plugins):
            refuse(f"{field}.{path}", None, fault)


def _condition_holds(when: Params, configuration: Configuration) -> bool:
    """Whether a `when` condition holds. A list matches any of its items, or an equal list."""
    for path, wanted in when.items():
        choices = [wanted, *wanted] if isinstance(wanted, list) else [wanted]
        if not any(
            each in choices
            for each in (lookup(configuration.spec, path), configuration.params.get(path))
        ):
            return False
    return True


def _with_sweep_path(problem: Problem, params: Params, origin: str) -> Problem:
    """Prefix an experiment's problem with the section of the sweep that set the field."""
    if any(within(problem.field, path) or within(path, problem.field) for path in params):
        return problem.model_copy(update={"field": f"{origin}.{problem.field}"})
    return problem.model_copy(update={"field": f"base.{problem.field}"})
