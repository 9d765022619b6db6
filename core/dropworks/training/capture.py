"""The whole step as one CUDA graph: augmentation, masks, both passes and the optimizer."""

import warnings

import torch

from dropworks.spec import ExperimentSpec
from dropworks.training.batches import Batch
from dropworks.training.step import Step

# These are known to draw only on the device and never to wait for it, which capture requires.
_CAPTURABLE_MODELS = ("cnn8", "poster_cnn", "mlp", "vgg16", "squeezenet")
_EAGER_STEPS = 3
_MIN_STEPS = 30


def should_capture(
    spec: ExperimentSpec, device: torch.device, precision: torch.dtype, workers: int, steps: int
) -> bool:
    """Capture costs about as much as a few steps, and compiles nothing."""
    return (
        device.type == "cuda"
        and workers == 1
        and precision != torch.float16
        and spec.model.name in _CAPTURABLE_MODELS
        and steps >= _MIN_STEPS
    )


class CapturedStep:
    """Takes batches of one shape. Each replay draws its masks from the generator's current seed."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._stream = torch.cuda.Stream(step.device)
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: Batch | None = None
        self._taken = 0

    def __call__(self, batch: Batch) -> None:
        self._taken += 1
        if self._taken <= _EAGER_STEPS:
            # Real steps let cuDNN choose its kernels, which it can't do during capture.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream), warnings.catch_warnings():
                # The optimizer takes these steps for a sign that it will never be captured.
                warnings.filterwarnings("ignore", ".*capturable=True")
                self._step(batch)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if self._inputs is None:
            self._inputs = Batch(batch.images, batch.rows.clone(), batch.settings.clone())
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._step(self._inputs)
        for held, given in zip(self._inputs, batch, strict=True):
            if held is not given:
                held.copy_(given)
        self._graph.replay()
