"""The training loop."""

import math
from collections.abc import Callable

from dropworks.inputs import Input
from dropworks.predictions import HeldOut
from dropworks.records import EpochMetrics, Summary
from dropworks.seeds import derive, seed_generators
from dropworks.spec import ExperimentSpec
from dropworks.tasks import metric_of
from dropworks.training.batches import Batch, plan_epoch
from dropworks.training.evaluation import Evaluation, evaluate
from dropworks.training.monitor import Monitor
from dropworks.training.state import State
from dropworks.training.workers import WorkerGroup


def fit(
    state: State,
    take_step: Callable[[Batch], None],
    data: Input,
    workers: WorkerGroup,
    monitor: Monitor,
) -> tuple[Summary, dict[HeldOut, Evaluation]]:
    """Train from the state's position to the end, and test the kept model. All workers do."""
    spec, network, position = state.spec, state.network, state.position
    training, method = spec.training, spec.dropout
    evaluations: dict[HeldOut, Evaluation] = {}
    validates = len(data.targets["val"]) > 0

    def scores(role: HeldOut, split: str) -> dict[str, float | None]:
        found = evaluate(spec, network, data, role, workers, monitor.during_evaluation(split))
        monitor.check_finite(split, found.scores["loss"] or 0.0)
        evaluations[role] = found
        return {f"{role}_{name}": value for name, value in found.scores.items()}

    while position.epoch < training.epochs:
        # Train.
        network.train()
        plan = plan_epoch(state.step.forward, data, position, workers)
        for batch, (lr, examples, *scheduled) in monitor.steps(plan):
            seed = derive(training.seed, "masks", workers.rank, position.step)
            seed_generators(seed, workers.device, for_plugins=bool(spec.plugins))
            take_step(batch)
            position.finish_step(
                lr, int(examples), dict(zip(method.scheduled, scheduled, strict=True))
            )

        # Validate, under the leader's BatchNorm statistics, since those are the exported ones.
        workers.copy_from_leader(network.buffers())
        validation = scores("val", "validation") if validates else {}
        metrics = _epoch_metrics(state, validation)
        if training.keep == "best" and _improves(spec, metrics, position.best):
            state.keep_as_best(metrics)
        position.finish_epoch(metrics)
        state.step.totals.zero_()
        monitor.end_epoch(metrics)

    # Test.
    if position.best:
        network.load_state_dict(state.best_weights)
    kept = position.best or position.last
    assert kept is not None
    if validates and (kept.epoch < position.epoch or not evaluations):
        scores("val", "validation")
    values = dict.fromkeys(Summary.described_values()) | kept.model_dump()
    if tested := len(data.targets["test"]):
        values |= scores("test", "test")
    return Summary.model_validate(values | {"test_examples": tested}), evaluations


def _epoch_metrics(state: State, validation: dict[str, float | None]) -> EpochMetrics:
    position, so_far, step = state.position, state.position.current, state.step
    totals = zip(step.metrics, step.totals.tolist(), strict=True)
    values: dict[str, float | None] = dict.fromkeys(EpochMetrics.described_values())
    values |= {f"train_{metric.name}": total / so_far.examples for metric, total in totals}
    for name in state.spec.dropout.scheduled:
        values[name] = so_far.scheduled.get(name, 0.0) / so_far.steps
    return EpochMetrics(
        epoch=position.epoch + 1,
        step=position.step,
        lr=so_far.lr,
        seconds=so_far.seconds,
        images_per_second=so_far.examples / so_far.seconds,
        **values | validation,
    )


def _improves(spec: ExperimentSpec, metrics: EpochMetrics, best: EpochMetrics | None) -> bool:
    monitored = [metric_of(spec.training.monitor)] if spec.training.monitor else []

    def costs(epoch: EpochMetrics) -> list[float]:
        """An epoch from an older checkpoint may lack the metric, and then counts as the worst."""
        ranked = (*monitored, *spec.task.selection)
        values = ((metric, epoch.values.get(f"val_{metric.name}")) for metric in ranked)
        return [math.inf if value is None else metric.cost(value) for metric, value in values]

    return best is None or costs(metrics) < costs(best)
