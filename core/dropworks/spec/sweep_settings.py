"""The fields of a sweep's spec, with the checks that need none of its experiments."""

from itertools import count, islice
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, TypeAdapter, model_validator

from dropworks.nested import value_at
from dropworks.objective import DEFAULT_OBJECTIVE, Objective
from dropworks.plugins.description import Plugin
from dropworks.plugins.registry import Plugins
from dropworks.spec.configuration import path_fault
from dropworks.spec.duration import Duration
from dropworks.spec.experiment import ObjectiveName, Priority, Seed, Tags
from dropworks.spec.space import MAX_POINTS, Params, Space, grid_size
from dropworks.validation import NotBoolean, Section, Text, refuse

MAX_SEEDS = 100
MAX_RUNS = 10_000
MAX_BASELINES = 50
MAX_FOLDS = 20
_FIRST_FRESH_SEED = 1000

LastEpochs = Annotated[int, Field(ge=1, le=100_000), NotBoolean]
TargetError = Annotated[float, Field(ge=0, le=1), NotBoolean]
_SeedList = Annotated[list[Seed], Field(min_length=1, max_length=MAX_SEEDS)]
_Candidates = Annotated[list[Params], Field(min_length=1, max_length=MAX_BASELINES)]
_PLUGINS = TypeAdapter(list[Plugin])
_SEED_LIST: TypeAdapter[list[int]] = TypeAdapter(_SeedList)


def _seeds(value: Any) -> Any:
    """Checks each form apart, since a union's errors would speak of every form at once."""
    if value == "auto":
        return value
    if type(value) is int and 1 <= value <= MAX_SEEDS:
        return list(range(value))
    if isinstance(value, list | tuple | range):
        return _SEED_LIST.validate_python(list(value))
    raise ValueError(f'should be "auto", a count from 1 to {MAX_SEEDS}, or a list of seeds')


def _baseline(value: Any) -> Any:
    listed = value if isinstance(value, list) else [value]
    if 1 <= len(listed) <= MAX_BASELINES and all(isinstance(each, dict) for each in listed):
        return value
    raise ValueError(f"should be a mapping of paths to values, or a list of 1 to {MAX_BASELINES}")


Seeds = Annotated[
    _SeedList | Literal["auto"],
    BeforeValidator(_seeds, json_schema_input_type=_SeedList | int | Literal["auto"]),
]


class SweepSettings(Section):
    name: Text = ""
    """A name for the history and the dashboard. By default it lists the fields that vary."""
    tags: Tags = Field(default_factory=list)
    """Labels for the sweep and for each of its experiments."""
    priority: Priority = 0
    """The priority of its experiments. Higher runs first."""
    base: dict[str, JsonValue]
    """An experiment's spec. Its defaults are filled in anew for each configuration."""
    space: Annotated[Space, Field(max_length=50)] = Field(default_factory=dict)
    """The fields that vary, by their dotted paths. One is left out where it has no effect."""
    configurations: Annotated[list[Params], Field(max_length=MAX_POINTS)] = Field(
        default_factory=list
    )
    """Configurations to try beside those of the space, each as changes to the base by path."""
    search: Literal["grid", "random", "tpe"] = "grid"
    """Every combination, random draws, or Optuna's tree-structured Parzen estimator."""
    trials: Annotated[int, Field(ge=1, le=MAX_POINTS), NotBoolean] | None = None
    """Random and tpe: how many different configurations to take from the space."""
    seeds: Seeds = Field(default_factory=lambda: [0])
    """A list, a count, or auto for a race over seeds. By default the base's seed."""
    baseline: Annotated[Params | _Candidates, BeforeValidator(_baseline)] = Field(
        default_factory=dict
    )
    """Changes to the base that give what all others are compared with, or a list of candidates."""
    objective: ObjectiveName = DEFAULT_OBJECTIVE
    """What ranks the configurations: `val_` and a metric's name."""
    margin: Annotated[float, Field(gt=0, le=1e30), NotBoolean] | None = None
    """The largest difference that counts as none. By default 0.01 for a bounded metric."""
    last_epochs: LastEpochs = 1
    """The objective is the mean over this many of a run's last epochs."""
    target_error: TargetError | None = None
    """Report the time to reach this validation error. By default what the baseline reaches."""
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS), NotBoolean] | None = None
    """Cross-validate with this many folds, and then fit the winner on all the data."""
    stop_early: Literal["none", "asha"] = "none"
    """With asha, the worse half of the configurations is pruned at 1/8, 1/4 and 1/2 of the run."""
    concurrency: Annotated[int, Field(ge=1, le=256), NotBoolean] | None = None
    """The most configurations in the queue at once. By default enough to fill the cluster."""
    time_limit: Duration | None = None
    """End the search after this many seconds, or "12h". The baseline and confirmation finish."""
    budget: Duration | None = None
    """The time for the whole sweep, such as "10m". The confirmation's share is set aside first."""
    confirmation: Annotated[int, Field(ge=0, le=MAX_SEEDS), NotBoolean] = 0
    """Fresh seeds for the verdict; 0 for none. By default as many as seeds, or up to 16 if auto."""
    reuse: bool = True
    """Take an equal run that has already finished, in place of training it again."""

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if not (self.space or self.configurations):
            refuse("space", None, "is required, unless configurations lists what to try")
        plugins = self.plugins()
        for path, dimension in self.space.items():
            _check_paths("space", {path: None}, plugins)
            _check_paths(f"space.{path}.when", dimension.when or {}, plugins)
            if self.search == "grid" and dimension.steps is None:
                message = "is continuous, so it has no grid: list values, or use search: random"
                refuse(f"space.{path}", None, message)
        for origin, changes in (self.baseline_changes | self.listed_changes).items():
            _check_paths(origin, changes, plugins)
        if self.search == "grid":
            self._only_for("search: random or tpe", "trials")
            if (size := grid_size(self.space)) > MAX_POINTS:
                message = f"has {size:,} points, over the limit of {MAX_POINTS:,}"
                refuse("space", None, f"{message}: list fewer values, or use search: random")
        elif not self.space:
            refuse("search", self.search, "needs a space to search: give one, or leave this out")
        elif self.trials is None:
            refuse("trials", None, f"is required with search: {self.search}")
        return self

    @model_validator(mode="after")
    def _check_runs(self) -> Self:
        if len(set(self.first_seeds)) < len(self.first_seeds):
            refuse("seeds", self.seeds, "should all differ: a repeated seed repeats its result")
        if self.confirmation == 1:
            refuse("confirmation", 1, "should be 0, or at least 2: one seed gives no interval")
        if self.races and self.stop_early == "asha":
            message = "can't be combined with seeds: auto, which prunes by seeds: leave one out"
            refuse("stop_early", "asha", message)
        tried = len(self.configurations) + (self.trials or grid_size(self.space))
        if (runs := tried * len(self.first_seeds) * self.runs_per_seed) > MAX_RUNS:
            message = f"make {runs:,} experiments, over the limit of {MAX_RUNS:,}: use fewer"
            refuse("seeds", self.seeds, message)
        return self

    @property
    def recorded_plugins(self) -> list[Plugin]:
        """The plugins that the base records. The whole sweep uses these versions."""
        return _PLUGINS.validate_python(self.base.get("plugins") or [])

    def plugins(self) -> Plugins:
        return Plugins(self.recorded_plugins)

    @property
    def baseline_changes(self) -> dict[str, Params]:
        """The changes that give each candidate for the baseline, by their place in the spec."""
        if isinstance(self.baseline, dict):
            return {"baseline": self.baseline}
        return {f"baseline.{at}": changes for at, changes in enumerate(self.baseline)}

    @property
    def listed_changes(self) -> dict[str, Params]:
        """The changes that give each of `configurations`, by their place in the spec."""
        return {f"configurations.{at}": each for at, each in enumerate(self.configurations)}

    @property
    def scoring(self) -> Objective:
        return Objective(self.objective, self.last_epochs)

    @property
    def adapts(self) -> bool:
        """Whether Tune's decisions depend on results."""
        return self.search == "tpe" or self.stop_early == "asha"

    @property
    def races(self) -> bool:
        return self.seeds == "auto"

    @property
    def needs_pilot(self) -> bool:
        return bool(value_at(self.base, ["training", "epochs"]) == "auto")

    @property
    def first_seeds(self) -> list[int]:
        """The seeds that every configuration runs on. A race adds 1, 2 and so on."""
        return [0] if self.seeds == "auto" else self.seeds

    @property
    def runs_per_seed(self) -> int:
        return self.folds or 1

    def confirmation_seeds(self, number: int | None = None, extension: int = 0) -> list[int]:
        """Seeds that neither the search nor an earlier confirmation has used."""
        start = _FIRST_FRESH_SEED * (extension + 1)
        fresh = (seed for seed in count(start) if seed not in self.first_seeds)
        return list(islice(fresh, self.confirmation if number is None else number))


def _check_paths(field: str, params: Params, plugins: Plugins) -> None:
    for path in params:
        if fault := path_fault(path, plugins):
            refuse(f"{field}.{path}", None, fault)
