"""Reuse and extension through a real Ray Tune, on a runner of two workers."""

from dropworks.nested import merged
from tests.support.servers import log_of
from tests.support.sweeps import runs_of, small_sweep


def test_a_sweep_reuses_another_outlives_it_and_is_extended_by_one_command(server):
    client, base = server.client, {"resources": {"workers": 2}, "optimizer": {"lr": 0.00123}}
    spec = merged(small_sweep(), {"base": base})
    first = client.submit(spec)
    assert first.wait(240).status == "succeeded"
    second = client.submit(spec)
    state = second.wait(240)
    assert (state.status, state.reused) == ("succeeded", 2)
    first.delete()

    ran = server.command("extend", second.id, "--set", "training.epochs=3")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ran.stdout.split()[:2] == ["Extended", "with"]
    assert [(row.n, row.epochs) for row in second.comparison().items] == [(1, 3)] * 2
    copies, longer = (runs_of(client, second)[at : at + 2] for at in (0, 2))
    for copy, run in zip(copies, longer, strict=True):
        assert run.attempt == 1
        assert f"Going on from the checkpoint of {copy.id}" in log_of(client.experiment(run.id))
