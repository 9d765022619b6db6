"""The spec of a sweep, and the configurations and experiments that it stands for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from pydantic import ConfigDict

from dropworks.messages import shown
from dropworks.nested import value_at, with_value
from dropworks.objective import DEFAULT_OBJECTIVE
from dropworks.spec.configuration import Configuration, configure, label, lookup, within
from dropworks.spec.experiment import ExperimentSpec, TrainingSpec
from dropworks.spec.space import (
    MAX_POINTS,
    Params,
    Point,
    grid_points,
    probe_points,
    random_points,
)
from dropworks.spec.sweep_settings import SweepSettings
from dropworks.validation import Problem, SpecError

DEFAULT_EPOCHS = TrainingSpec().epochs
"""The length of a pilot's first runs, and of all runs where there can be no pilot."""
MOST_PAIRS = 16
"""The default `confirmation` with `seeds: auto`."""

Plan = Sequence[tuple[Point | None, Configuration]]


class SweepSpec(SweepSettings):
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

    @classmethod
    def parse(cls, document: object) -> Self:
        """Check a document and the experiments in its space, or raise `SpecError`."""
        sweep = super().parse(document)
        validation = value_at(sweep.base, ["dataset", "validation"])
        validations = validation, *sweep._changes_to("dataset", "validation")
        validates_on_test = "test" in validations
        if validates_on_test:
            sweep._refuse_selection_on_test()
        sweep._check_folds()
        sweep._resolve_epochs(has_validation=not validates_on_test and 0 not in validations)
        probed = [sweep.configuration(point) for point in probe_points(sweep.space) if point]
        sweep._check_effect(probed, sweep.listed_configurations())
        base = sweep.baseline_configuration().spec
        varied = dict.fromkeys(path.rpartition(".")[2] for path in sweep._varied_paths())
        sweep._default(
            name=" x ".join(varied)[:200] or "baseline",
            tags=base.tags,
            priority=base.priority,
            seeds=[base.training.seed],
        )
        sweep._default(confirmation=0 if validates_on_test else sweep.default_confirmation)
        return sweep

    @property
    def default_confirmation(self) -> int:
        pairs = MOST_PAIRS if self.races else len(self.first_seeds)
        return pairs if pairs >= 2 else 0

    @property
    def base_epochs(self) -> int:
        """The base's length, where that is not `auto`."""
        return TrainingSpec.parse({"epochs": value_at(self.base, ["training", "epochs"])}).epochs

    def at_length(self, epochs: int) -> Self:
        """The same sweep with a number in place of `epochs: auto`."""
        return self.model_copy(update={"base": with_value(self.base, "training.epochs", epochs)})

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
        """The baseline, or the first candidate for it."""
        return self.baseline_configurations()[0]

    def baseline_configurations(self) -> list[Configuration]:
        """The distinct candidates for the baseline."""
        found: dict[str, Configuration] = {}
        for origin, changes in self.baseline_changes.items():
            configuration = self._listed(changes, origin)
            found.setdefault(configuration.key, configuration)
        return list(found.values())

    def listed_configurations(self) -> dict[str, Configuration]:
        """Those of `baseline` and `configurations`, by their place in the spec."""
        listed = self.baseline_changes | self.listed_changes
        return {origin: self._listed(changes, origin) for origin, changes in listed.items()}

    def plan(self) -> Plan:
        """The baselines, then each distinct configuration that can be chosen before any result."""
        planned: dict[str, tuple[Point | None, Configuration]] = {}
        for configuration in self.listed_configurations().values():
            planned.setdefault(configuration.key, (None, configuration))
        drawn = 0 if self.search == "tpe" else self.trials or MAX_POINTS
        wanted = len(planned) + drawn
        for point in self._points():
            if len(planned) >= wanted:
                break
            configuration = self.configuration(point)
            key = configuration.key
            if key not in planned or planned[key][0] is None:
                planned[key] = (point, configuration)
        return list(planned.values())

    def rungs(self) -> list[int]:
        """The epochs at which ASHA decides which configurations to prune."""
        if self.stop_early == "none":
            return []
        epochs = self.baseline_configuration().spec.training.epochs
        first = max(epochs // 8, 1)
        return [rung for rung in (first, 2 * first, 4 * first) if 2 * rung <= epochs]

    def _points(self) -> Iterator[Point]:
        if not self.space:
            return iter(())
        if self.search == "grid":
            return grid_points(self.space)
        return random_points(self.space, self.first_seeds[0])

    def _varied_paths(self) -> list[str]:
        return [*self.space, *(path for changes in self.configurations for path in changes)]

    def _listed(self, changes: Params, origin: str) -> Configuration:
        """It also shows its value for each field of the space, and is never left without a name."""
        configuration = self._configure(changes, origin)
        paths = self.space if changes else self._varied_paths()
        varied = {path: lookup(configuration.spec, path) for path in paths}
        params = {path: value for path, value in varied.items() if value is not None}
        return Configuration(
            params | configuration.params, configuration.spec, configuration.left_out
        )

    def _configure(self, params: Params, origin: str) -> Configuration:
        base = self.at_length(DEFAULT_EPOCHS).base if self.needs_pilot else self.base
        try:
            configuration = configure(base, params, self._shared_splits())
        except SpecError as error:
            raise SpecError(
                *(_with_sweep_path(each, params, origin) for each in error.problems)
            ) from None
        if configuration.spec.dataset.validation == 0:
            message = "should be above 0: a sweep ranks on the validation split"
            problem = Problem(field="dataset.validation", value="0", message=message)
            raise SpecError(_with_sweep_path(problem, params, origin))
        return configuration

    def _shared_splits(self) -> Params:
        """The folds, or what gives all configurations one validation set as `train_limit` varies.

        That set is held out of the full training split before any subset is taken, so subsets of
        different sizes are compared on the same examples, and none of them trains on those.
        """
        if self.folds:
            return {"dataset.folds": self.folds}
        varies = self._changes_to("dataset", "train_limit")
        return {"dataset.validation_from": "all"} if varies else {}

    def _changes_to(self, section: str, field: str) -> list[object]:
        """What the sweep sets this field to, by its own path or within its whole section."""
        listed = [*self.baseline_changes.values(), *self.configurations]

        def values(path: str) -> list[object]:
            dimension = self.space.get(path)
            spanned = (dimension.values or dimension.bounds) if dimension else ()
            return [*spanned, *(changes.get(path) for changes in listed)]

        found = [*values(f"{section}.{field}"), *(value_at(v, [field]) for v in values(section))]
        return [value for value in found if value is not None]

    def _check_folds(self) -> None:
        for field in ("folds", "fold"):
            given = value_at(self.base, ["dataset", field]), *self._changes_to("dataset", field)
            if self.folds and any(value is not None for value in given):
                message = f"sets dataset.{field} for each run: leave that out"
                raise SpecError(Problem(field="folds", value=shown(self.folds), message=message))

    def _resolve_epochs(self, *, has_validation: bool) -> None:
        """Epochs that are left out mean `auto` wherever a pilot can choose them."""
        if value_at(self.base, ["training", "epochs"]) not in (None, "auto"):
            return
        paths = {*self._varied_paths(), *(p for c in self.baseline_changes.values() for p in c)}
        obstacles = {
            "a pilot needs a validation split apart from the test split": not has_validation,
            "ASHA's rungs are shares of a given length": self.stop_early == "asha",
            "a pilot chooses one length for all, and this sweep changes training.epochs "
            "or all of training": bool(paths & {"training", "training.epochs"}),
        }
        obstacle = next((reason for reason, holds in obstacles.items() if holds), None)
        if obstacle and self.needs_pilot:
            message = f"should be a number, since {obstacle}"
            raise SpecError(Problem(field="base.training.epochs", value='"auto"', message=message))
        self.base = with_value(self.base, "training.epochs", DEFAULT_EPOCHS if obstacle else "auto")
        keeps = value_at(self.base, ["training", "keep"])
        if self.needs_pilot and keeps is None and self.last_epochs == 1:
            # The slowest learner's length would overtrain the faster ones.
            self.base = with_value(self.base, "training.keep", "best")

    def _check_effect(self, probed: list[Configuration], listed: dict[str, Configuration]) -> None:
        """Refuse a field that has no effect in any configuration: it is likely a mistake."""
        for path in self.space:
            if not any(path in each.params for each in probed):
                causes = (p for each in probed for p in each.left_out if within(path, p.field))
                cause = next((each.message for each in causes), "has a `when` that never holds")
                raise SpecError(Problem(field=f"space.{path}", message=cause))
        everything = [*probed, *listed.values()]
        for origin, changes in (self.baseline_changes | self.listed_changes).items():
            for problem in listed[origin].left_out:
                never_applies = all(
                    problem.field in [p.field for p in each.left_out] for each in everything
                )
                if never_applies or any(within(path, problem.field) for path in changes):
                    raise SpecError(_with_sweep_path(problem, changes, origin))

    def _refuse_selection_on_test(self) -> None:
        """Refuse settings that would select on the test split when it is also the validation."""
        for field, value in (
            ("search", self.search == "tpe" and "tpe"),
            ("stop_early", self.stop_early == "asha" and "asha"),
            ("confirmation", self.confirmation),
            ("seeds", self.races and "auto"),
            ("folds", self.folds),
            ("baseline", len(self.baseline_changes) > 1 and self.baseline),
        ):
            if value:
                message = "needs a validation split apart from the test split"
                message += ": set dataset.validation to a fraction, or leave this out"
                raise SpecError(Problem(field=field, value=shown(value), message=message))

    def experiment(
        self, configuration: Configuration, seed: int, fold: int | None = None
    ) -> ExperimentSpec:
        """One run of a configuration."""
        spec = configuration.spec.model_copy(deep=True)
        spec.dataset.fold = spec.dataset.fold if fold is None else fold
        run = f"fold={spec.dataset.fold} " * bool(self.folds) + f"seed={seed}"
        spec.name = f"{self.name[:60]}: {label(configuration.params)[:110]} {run}"
        spec.tags, spec.priority, spec.training.seed = self.tags, self.priority, seed
        if spec.training.keep == "best" and self.objective != DEFAULT_OBJECTIVE:
            spec.training.monitor = spec.training.monitor or self.objective
        return spec


def is_sweep(document: object) -> bool:
    return isinstance(document, Mapping) and bool(
        {"base", "space", "configurations"} & document.keys()
    )


def placed(path: str) -> str:
    """The full path in a sweep's spec: an experiment's field gets the prefix `base.`."""
    sections = ExperimentSpec.model_fields.keys() - SweepSpec.model_fields.keys()
    return f"base.{path}" if path.split(".")[0] in sections else path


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
