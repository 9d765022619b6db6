"""What a sweep's row and its trials' rows mean, together with its spec."""

from dropworks.comparison.confirmation import EXTENSION_LOOKS, LOOKS, Plan
from dropworks.spec.sweep import SweepSpec
from dropworks_service.database.tables import SweepRow, TrialRow


def spec_of(sweep: SweepRow) -> SweepSpec:
    """Its spec, at the length that its pilot chose."""
    spec = SweepSpec.model_validate(sweep.spec)
    return spec.at_length(sweep.epochs) if sweep.epochs and spec.needs_pilot else spec


def plan_of(sweep: SweepRow, spec: SweepSpec) -> Plan:
    """The looks of its present confirmation. A fixed number of seeds has one."""
    if spec.races and sweep.extension:
        *early, last = EXTENSION_LOOKS
        return Plan((*early, max(last, spec.confirmation)), sweep.extension)
    early = [pairs for pairs in LOOKS if spec.races and pairs < spec.confirmation]
    return Plan((*early, spec.confirmation), sweep.extension)


def seeds_of(trial: TrialRow, spec: SweepSpec) -> list[int]:
    """The seeds that a trial is to run on."""
    if trial.seeds:
        return trial.seeds
    return spec.confirmation_seeds() if trial.role == "confirmation" else spec.first_seeds


def folds_of(trial: TrialRow, spec: SweepSpec) -> int:
    """How many runs each of a trial's seeds takes."""
    return 1 if trial.role in ("pilot", "final fit") else spec.runs_per_seed
