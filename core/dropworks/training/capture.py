"""The whole step as one CUDA graph: augmentation, masks, both passes and the optimizer."""

import warnings
from collections.abc import Callable

import torch

from dropworks.plugins.tracebacks import PluginError
from dropworks.spec import ExperimentSpec
from dropworks.training.batches import Batch
from dropworks.training.step import Step

_EAGER_STEPS = 3
_MIN_STEPS = 30


def should_capture(
    spec: ExperimentSpec, device: torch.device, precision: torch.dtype, workers: int, steps: int
) -> bool:
    """A capture takes about as long as a few steps, so all but the shortest runs gain from it."""
    return (
        device.type == "cuda"
        and workers == 1
        and precision != torch.float16
        and spec.model_info.capturable
        and spec.dropout.capturable
        and steps >= _MIN_STEPS
    )


class CapturedStep:
    """Replays the step for batches of `width` rows, and takes an epoch's shorter ones eagerly.

    Each replay draws its masks from the generator's current seed. If the capture fails, `notify`
    gets the reason, and all steps are eager.
    """

    def __init__(self, step: Step, width: int, notify: Callable[[str], None]) -> None:
        self._step, self._width, self._notify = step, width, notify
        self._stream = torch.cuda.Stream(step.device)
        self._captured: tuple[torch.cuda.CUDAGraph, Batch] | None = None
        self._full_batches = 0

    def __call__(self, batch: Batch) -> None:
        if is_full := len(batch.rows) == self._width:
            self._full_batches += 1
            # The eager steps before it let cuDNN choose its kernels, which a capture can't do.
            if self._full_batches == _EAGER_STEPS + 1:
                self._capture(batch)
        if not (is_full and self._captured):
            self._step_eagerly(batch)
            return
        graph, inputs = self._captured
        for recorded, new in zip(inputs, batch, strict=True):
            if recorded is not new:
                recorded.copy_(new)
        graph.replay()

    def _step_eagerly(self, batch: Batch) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            # The optimizer takes an eager step for a sign that it will never be captured.
            warnings.filterwarnings("ignore", ".*capturable=True")
            self._step(batch)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, batch: Batch) -> None:
        """Record the step without running it."""
        graph = torch.cuda.CUDAGraph()
        inputs = Batch(batch.examples, *(tensor.clone() for tensor in batch[1:]))
        generator = torch.cuda.default_generators[self._step.device.index]
        generator_state = generator.clone_state()
        try:
            # After an error, `graph` doesn't restore the current stream. The outer block does.
            with (
                torch.cuda.stream(self._stream),
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                self._step(inputs)
        except (RuntimeError, PluginError) as error:
            # A broken capture leaves the generator refusing to draw outside of a graph, and
            # leaves gradients that were allocated but never computed.
            generator.graphsafe_set_state(generator_state)
            self._step.drop_gradients()
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            self._notify(f"Training eagerly, since the CUDA graph could not be captured ({cause})")
        else:
            self._captured = graph, inputs
