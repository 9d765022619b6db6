"""What a run does about a GPU, with torch's answers about it played by mocks."""

import warnings
from unittest import mock

import pytest
import torch

from dropworks.errors import ExperimentError
from dropworks.spec import ExperimentSpec
from dropworks.training import devices, provenance, train
from tests.core.training.runs import small

SHORT = {"training": {"epochs": 1}}


def old_driver():
    warnings.warn("The NVIDIA driver on your system is too old (found 12040).", stacklevel=1)
    return False


@pytest.fixture(
    params=["driver on your system is too old", "no kernel image", "built without CUDA"]
)
def cause(request, monkeypatch):
    """A machine whose driver lists one GPU, which torch can't use for this cause."""
    ones = torch.ones

    def ones_but_on_a_gpu(*size, device=None, **options):
        if device and torch.device(device).type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        return ones(*size, device=device, **options)

    available = old_driver if "driver" in request.param else lambda: True
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: "built" not in request.param)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", available)
    monkeypatch.setattr(torch, "ones", ones_but_on_a_gpu)
    return request.param


def test_by_default_an_unusable_gpu_gives_the_cpu_and_one_line_on_why(cause, caplog):
    result = train(small(**SHORT, resources={"gpus_per_worker": None}))
    assert result.environment.device == provenance.processor()
    [line] = caplog.messages
    assert line.startswith("Training on the CPU, since torch")
    assert cause in line


def test_a_job_that_asks_for_a_gpu_never_trains_on_the_cpu(cause):
    with pytest.raises(ExperimentError, match=rf"gpus_per_worker is 0\.5, .*{cause}.* set it to 0"):
        train(small(resources={"gpus_per_worker": 0.5}))


def test_a_run_on_the_cpu_never_opens_a_context_on_a_gpu(monkeypatch):
    gpu, stream = torch.device("cuda"), mock.Mock(**{"return_value.is_capturing": lambda: False})
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: gpu)
    monkeypatch.setattr(torch.accelerator, "current_stream", stream)
    assert train(small(**SHORT)).summary.step == 4
    assert not stream.called


def test_a_fraction_of_a_gpu_limits_its_memory_for_the_run():
    spec = ExperimentSpec.parse(small(resources={"gpus_per_worker": 0.25}))
    gpu = torch.device("cuda", 0)
    with (
        mock.patch("torch.random.fork_rng"),
        mock.patch("torch.cuda.get_per_process_memory_fraction", return_value=1.0),
        mock.patch("torch.cuda.set_per_process_memory_fraction") as limit,
        devices.configured_for(spec, gpu),
    ):
        limit.assert_called_once_with(0.25, gpu)
    limit.assert_called_with(1.0, gpu)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: out of memory",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_every_librarys_way_to_run_out_of_memory_gets_the_advice(message, monkeypatch):
    failing = mock.Mock(side_effect=RuntimeError(message))
    monkeypatch.setattr("dropworks.nn.multi_sample_loss", failing)
    with pytest.raises(ExperimentError, match=r"out of memory .* training\.batch_size"):
        train(small())
