"""The runner's Ray Job. It starts Ray Train's workers, and waits for them."""

import os
import sys
import tempfile

import ray
from ray.train import RunConfig, ScalingConfig

from dropworks_workers.job import ask_to_retire, connect, job_config
from dropworks_workers.ray_internals import (
    DataParallelTrainer,
    TrainingFailedError,
    exceeds_the_autoscaler,
)
from dropworks_workers.runner.group import GroupConfig, run_worker

_FAULT_LENGTH = 300


def main() -> None:
    config = job_config()
    assert config.shape
    # Checkpoints and metrics go to the service, so these would only cost a process and polls.
    os.environ.update(RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0", RAY_TRAIN_METRICS_ENABLED="0")
    ray.init(log_to_driver=False)
    # TorchTrainer is this class with a backend that makes the driver and the controller import
    # torch, and that listens on every interface. `group` sets torch up in the workers alone.
    with tempfile.TemporaryDirectory(prefix="dropworks-") as scratch:
        trainer = DataParallelTrainer(
            run_worker,
            train_loop_config={"config": config, "scratch": scratch},
            backend_config=GroupConfig(),
            scaling_config=ScalingConfig(
                num_workers=config.shape.workers,
                use_gpu=config.shape.gpus > 0,
                resources_per_worker={"CPU": config.shape.cpus}
                | ({"GPU": config.shape.gpus} if config.shape.gpus else {}),
            ),
            run_config=RunConfig(name=config.id, storage_path=scratch),
        )
        try:
            trainer.fit()
        except TrainingFailedError as error:
            print(error, file=sys.stderr)
            too_large = exceeds_the_autoscaler(error)
            ask_to_retire(connect(config), _fault(str(error)), too_large=too_large)
            sys.exit(1)


def _fault(message: str) -> str:
    """Ray's long error message as one line, for the experiment's status."""
    if "low on memory" in message or "OutOfMemory" in message:
        return "its node ran out of memory: lower training.batch_size or dropout.samples"
    if "ActorDiedError" in message or "died unexpectedly" in message or "health check" in message:
        return "a worker or its node died"
    return message.strip().rpartition("\n")[2][:_FAULT_LENGTH]


if __name__ == "__main__":
    main()
