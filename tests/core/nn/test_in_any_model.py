"""The modules under autocast, torch.compile and DDP."""

import pytest
import torch
from torch import distributed, nn
from torch._dynamo.testing import CompileCounterWithBackend

from dropworks.nn import (
    DropConnect,
    MaliciousDropout,
    MultiSampleDropout,
    Schedule,
    multi_sample_loss,
)


class ThreeExits(nn.Module):
    def __init__(self, schedule="10%", **options):
        super().__init__()
        self.trunk = nn.Linear(5, 40)
        self.sampled = MultiSampleDropout(nn.Sequential(nn.Dropout(), nn.Linear(40, 3)), 4)
        self.connected = MultiSampleDropout(DropConnect(nn.Linear(40, 3)), 4)
        self.malicious = MaliciousDropout(nn.Linear(40, 3), schedule, rescale=True, **options)

    def forward(self, tokens, target):
        hidden = self.trunk(tokens)
        return self.sampled(hidden), self.connected(hidden), self.malicious(hidden, target)


@pytest.fixture
def batch():
    return torch.randn(6, 2, 5), torch.randint(3, (6, 2))


def backward(model, exits, target):
    sum(multi_sample_loss(logits, target) for logits in exits).backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in model.parameters())


def test_autocast_keeps_every_exit_in_half_precision(batch):
    model = ThreeExits()
    with torch.autocast("cpu", torch.bfloat16):
        exits = model(*batch)
    assert {logits.dtype for logits in exits} == {torch.bfloat16}
    backward(model, exits, batch[1])


@pytest.mark.parametrize("kind", ["random", "forward_annealing"])
def test_one_compiled_graph_serves_every_rho_with_fresh_masks(batch, kind):
    model = ThreeExits(Schedule(kind, "50%", epochs=4, steps_per_epoch=1))
    eager = MaliciousDropout(model.malicious.linear, model.malicious.schedule, rescale=True)
    counter = CompileCounterWithBackend("aot_eager")
    torch.compiler.reset()
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    rhos, sampled = set(), set()
    for _ in range(4):
        rhos.add(int(model.malicious.rho))
        exits = compiled(*batch)
        torch.testing.assert_close(exits[2], eager(model.trunk(batch[0]), batch[1]))
        sampled.add(exits[0].sum().item())
        backward(model, exits, batch[1])
    assert (counter.frame_count, len(sampled)) == (1, 4)
    assert len(rhos) > 2


def test_ddp_trains_them_and_keeps_the_schedule_moving(batch, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = distributed.FileStore(str(tmp_path / "store"), 1)
    distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        model = ThreeExits(scope="batch", group=distributed.group.WORLD)
        parallel = nn.parallel.DistributedDataParallel(model)
        for _ in range(3):
            backward(model, parallel(*batch), batch[1])
        assert model.malicious.step == 3
    finally:
        distributed.destroy_process_group()
