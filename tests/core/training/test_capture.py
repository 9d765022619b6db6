"""What capturing the step on a GPU rests on, as far as a CPU can show it."""

from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from dropworks import inputs
from dropworks.nn import masks
from dropworks.spec import ExperimentSpec
from dropworks.training import batches, capture, preparation, run, train
from dropworks.training.capture import should_capture
from dropworks.training.forward import Forward
from dropworks.training.step import Step
from dropworks.training.workers import WorkerGroup
from tests.core.training.runs import assert_identical, small

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
PERIODIC = {"kind": "periodic", "rho": 40}


@pytest.mark.parametrize(
    ("model", "dropout", "optimizer"),
    [
        ("cnn8", {"samples": 6}, "adam"),
        ("mlp", {"method": "dropconnect", "samples": 2}, "adamw"),
        (
            "mlp",
            {"method": "malicious", "schedule": PERIODIC, "rescale": True, "samples": 2},
            "sgd",
        ),
        ("poster_cnn", {"method": "malicious", "schedule": PERIODIC, "scope": "batch"}, "adam"),
    ],
)
def test_one_recording_of_the_step_replays_every_later_step(
    model, dropout, optimizer, tmp_path, monkeypatch
):
    """Tracing fails on any read by the host, and would freeze any value that is not a tensor."""
    monkeypatch.setattr(masks, "_can_draw_with_numpy", lambda like: False)
    augment = {"augment": {"crop": True, "flip": True}, "image_size": 8}
    document = small(model, dataset=augment, dropout=dropout, optimizer={"name": optimizer})
    spec = ExperimentSpec.parse(document)
    outline, workers = inputs.outline(spec, tmp_path, None, lambda _: None), WorkerGroup(CPU)
    networks = [preparation.initial_network(spec, outline.blueprint, resumed=False) for _ in "ab"]
    data = outline.prepare(networks[0], CPU, 0)
    eager, recorded = (
        Step(Forward(spec, network.train(), workers), data, workers, torch.float32)
        for network in networks
    )
    rows = batches.shuffle(data, 0, 0).view(-1, 6, 4)
    images, _ = next(data.batches(rows, [6]))
    targets = data.targets["train"][rows[..., 0]]
    targets[3, 4:] = spec.task.padding
    settings = torch.tensor([[1e-3, 6, 40], [2e-3, 6, 0], [3e-3, 6, 7], [1e-4, 4, 40]])
    settings = settings[:, : 2 + len(spec.dropout.scheduled)]
    replay = None
    for number in range(4):
        batch = batches.Batch(images, rows[number], targets[number], settings[number])
        torch.manual_seed(number)
        eager(batch)
        torch.manual_seed(number)
        if replay:
            with torch.no_grad():
                replay(*batch)
        else:
            replay = make_fx(lambda *tensors: recorded(batches.Batch(*tensors)))(*batch)
    operations = {str(node.target) for node in replay.graph.nodes}
    assert "aten.bernoulli_.float" in operations
    assert not [name for name in operations if "local_scalar" in name or "nonzero" in name]
    torch.testing.assert_close(
        recorded.forward.network.state_dict(), eager.forward.network.state_dict()
    )
    torch.testing.assert_close(recorded.totals, eager.totals)


def test_capture_is_chosen_from_the_spec_and_the_hardware():
    cnn8, timm = (ExperimentSpec.parse(small(name)) for name in ("cnn8", "timm/resnet18"))
    assert should_capture(cnn8, GPU, torch.bfloat16, 1, 500)
    assert not should_capture(cnn8, GPU, torch.bfloat16, 1, 10)
    assert not should_capture(cnn8, GPU, torch.bfloat16, 2, 500)
    assert not should_capture(cnn8, GPU, torch.float16, 1, 500)
    assert not should_capture(cnn8, CPU, torch.bfloat16, 1, 500)
    assert not should_capture(timm, GPU, torch.bfloat16, 1, 500)


@pytest.fixture
def cuda(monkeypatch):
    """Stands in for torch.cuda in the capture, whose graph then records a step and replays it."""
    cuda, recorded, take = mock.MagicMock(), [], Step.__call__

    @contextmanager
    def recording(*_, **__):
        with mock.patch.object(Step, "__call__", lambda *arguments: recorded.append(arguments)):
            yield

    cuda.graph.side_effect = recording
    cuda.CUDAGraph().replay.side_effect = lambda: take(*recorded[0])
    monkeypatch.setattr(capture, "torch", mock.Mock(cuda=cuda))
    monkeypatch.setattr(run, "should_capture", lambda *_: True)
    return cuda


def eagerly(spec):
    with mock.patch.object(run, "should_capture", return_value=False):
        return train(spec)


def test_a_captured_run_equals_the_eager_one_through_short_batches_and_batch_norm(cuda):
    spec = small("poster_cnn", optimizer={"name": "sgd"})
    assert_identical(train(spec), eagerly(spec))
    assert cuda.CUDAGraph().replay.call_count == 3 * 3 - capture._EAGER_STEPS


def test_a_capture_that_fails_goes_on_eagerly_and_says_so(cuda, caplog):
    cuda.graph.side_effect = RuntimeError("CUDA error: operation not permitted\nMore lines")
    spec = small("poster_cnn", optimizer={"name": "sgd"})
    assert_identical(train(spec), eagerly(spec))
    assert caplog.messages == [
        "Training eagerly, since the CUDA graph could not be captured "
        "(CUDA error: operation not permitted)"
    ]
