"""Specs that go in over REST, train on a real Ray, and come out of SQL."""

import json
import signal
import subprocess

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from dropworks.client import ApiError
from dropworks.training import train
from tests.support.records import untimed
from tests.support.servers import DROPWORKS, addresses, endless, small, until


def finish(handle):
    state = handle.wait()
    assert state.status == "succeeded", state.status_reason
    return state


def files_of(server, handle):
    folder = server.home / "storage" / "experiments" / handle.id
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_warm_runner_gives_the_numbers_of_a_bare_run(server):
    spec = small(dropout={"samples": 4, "method": "malicious"}, training={"epochs": 5})
    first = server.client.submit(spec)
    finish(server.client.submit(small(model={"name": "poster_cnn"})))
    second = server.client.submit(spec)
    state, bare = finish(second), train(spec)
    finish(first)
    assert untimed(*first.metrics()) == untimed(*second.metrics()) == untimed(*bare.metrics)
    assert state.summary.test_error == bare.summary.test_error < 0.2
    assert state.environment == bare.environment
    assert sum(line.text.startswith("epoch") for line in second.logs()) == 5


def test_faults_fail_at_once_with_their_cause_and_the_next_job_runs(server):
    damaged = server.home / "data" / "cifar-10-batches-bin"
    damaged.mkdir()
    (damaged / "batches.meta.txt").write_text("\n".join("abcdefghij"))
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        (damaged / f"{name}.bin").write_bytes(b"cut short")
    huge = {"samples": 1024}, {"batch_size": 2**20, "batch_repeats": 1024}
    causes = {
        "data_batch_1.bin": small(dataset={"name": "cifar10"}),
        "epoch 1": small(optimizer={"name": "sgd", "lr": 1e20}),
        "batch_size": small(dropout=huge[0], training=huge[1]),
    }
    for cause, spec in causes.items():
        state = server.client.submit(spec).wait(timeout=120)
        assert (state.status, state.attempt) == ("failed", 1)
        assert cause in state.status_reason
    finish(server.client.submit(small()))


def test_a_paused_run_goes_on_to_the_same_result(server):
    spec = small(training={"epochs": 3, "batch_size": 1})
    handle = server.client.submit(spec)
    until(lambda: handle.get().step)
    handle.pause()
    paused = handle.wait(timeout=30)
    assert (paused.status, paused.step < paused.total_steps) == ("paused", True)
    handle.resume()
    undisturbed = train(spec)
    assert finish(handle).attempt == 2
    assert untimed(*handle.metrics()) == untimed(*undisturbed.metrics)
    until(lambda: len(files_of(server, handle)) == 3)  # a checkpoint, the model, its predictions


def test_200_jobs_wait_as_rows_and_cancelling_frees_the_runners(server):
    running = [server.client.submit(endless()) for _ in range(2)]
    until(lambda: all(handle.get().step for handle in running))
    waiting = [server.client.submit(small()) for _ in range(200)]
    assert server.client.queue().waiting == 200
    assert 'dropworks_runners{state="starting"} 0.0' in server.http.get("/metrics").text
    for handle in [*waiting[1:], *running]:
        handle.cancel()
    assert [handle.wait(timeout=30).status for handle in running] == ["cancelled"] * 2
    finish(waiting[0])
    with pytest.raises(ApiError, match="its status is succeeded"):
        waiting[0].cancel()


def test_a_fork_goes_on_from_the_checkpoint_and_outlives_its_source(server):
    source = server.client.submit(small())
    finish(source)
    with pytest.raises(ApiError, match=r'model\.name: should stay "mlp"'):
        source.fork({"model": {"name": "cnn8"}, "training": {"epochs": 4}})
    fork = source.fork({"training": {"epochs": 4}}, idempotency_key="fork")
    source.delete()
    assert source.fork({"training": {"epochs": 4}}, idempotency_key="fork").id == fork.id
    assert finish(fork).forked_from == source.id
    assert untimed(*fork.metrics()) == untimed(*train(small(training={"epochs": 4})).metrics)
    assert files_of(server, source) == []
    scratch = server.client.submit(small(training={"epochs": 4}))
    finish(scratch)
    labels = [row.label for row in server.client.compare([scratch.id, fork.id]).items]
    assert labels == ["forked=false", "forked=true"]


def test_ctrl_c_pauses_what_run_started(server, tmp_path):
    (tmp_path / "spec.json").write_text(json.dumps(endless(name="interrupted")))
    command = [DROPWORKS, "run", tmp_path / "spec.json"]
    with subprocess.Popen(command, env=server.environment, stdout=subprocess.PIPE) as process:
        assert any(line.startswith(b"Training on") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        process.communicate()
    [run] = server.client.experiments("name = 'interrupted'")
    assert (process.returncode, server.client.experiment(run.id).wait().status) == (130, "paused")


def test_the_commands_take_a_folder_to_predictions(server, tmp_path):
    random = np.random.default_rng(0)
    for name, level in {"dark": 40, "=light [bold]": 215}.items():
        (tmp_path / "shades" / name).mkdir(parents=True)
        for number in range(20):
            pixels = (level + random.integers(-30, 30, (10, 12, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "shades" / name / f"{number}.PNG")
    name = "$(touch hit) ../ <b>[red]"
    spec = tmp_path / "spec.yaml"
    spec.write_text(json.dumps(small(name=name, dataset={"name": "my shades"})))

    def command(*arguments):
        result = server.command(*arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    command("datasets", "add", "my shades", "shades")
    state = json.loads(command("run", spec, "--set", "training.epochs=10", "--json"))
    assert (state["name"], state["summary"]["epoch"]) == (name, 10)
    assert name in command("list", "--limit", "1")
    command("export", state["id"][:7], "model.safetensors")
    found = command("predict", "model.safetensors", "shades/=light [bold]/0.PNG", "--json")
    assert json.loads(found)[0]["class"] == "=light [bold]"
    assert not list(server.home.rglob("hit"))


def test_exit_codes_tell_failure_from_refusal_and_from_no_server(server, tmp_path):
    spec = tmp_path / "spec.json"
    spec.write_text(json.dumps(small()))
    diverging = "optimizer={name: sgd, lr: 1e20}"
    assert server.command("run", spec, "--set", diverging).returncode == 1
    assert server.command("run", spec, "--set", "dataset.name=absent").returncode == 2
    refused = server.command("run", spec, "--set", "training.epoch=3")
    assert (refused.returncode, "did you mean 'epochs'" in refused.stderr) == (2, True)
    assert server.command("serve", "--port", "0").returncode == 3


@pytest.mark.timeout(900)
def test_two_workers_end_with_one_workers_weights_and_listen_on_loopback_only(server, tmp_path):
    def weights(workers):
        spec = small(
            dropout={"method": "none"},
            optimizer={"name": "sgd"},
            training={"batch_size": 101},
            resources={"workers": workers},
        )
        handle = server.client.submit(spec)
        finish(handle)
        return load_file(handle.export(tmp_path / f"{workers}.safetensors"))

    torch.testing.assert_close(weights(1), weights(2))

    base = small(resources={"workers": 2})
    finish(server.client.submit({"base": base, "space": {"dropout.samples": {"values": [1, 2]}}}))

    (server.home / "data" / "empty.npz").touch()
    broken = server.client.submit(small(dataset={"name": "empty"}, resources={"workers": 2}))
    handle = server.client.submit(endless(resources={"workers": 2}))
    until(lambda: handle.get().step)
    assert broken.get().status == "failed"
    held = addresses([psutil.Process(server.process.pid), *server.descendants()])
    assert held - {"::1"} == {"127.0.0.1"}
    handle.cancel()
    assert handle.wait(timeout=30).status == "cancelled"
