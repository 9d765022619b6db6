"""The user's own code, on a real Ray."""

import json

import pytest
from PIL import Image

from tests.support.plugins import plugin_file
from tests.support.records import untimed
from tests.support.servers import small, until

MINE = small(model={"name": "tiny"}, dropout={"method": "jitter", "samples": 2})
FORWARD = "    def forward(self, features):\n"


@pytest.fixture
def add(server, tmp_path):
    """Adds a version of the test's file, and gives its hash."""
    yield lambda *edits: server.client.add_plugins(plugin_file(tmp_path, *edits))[0].sha256
    server.http.delete("/api/v1/plugins/my_work.py")


def in_forward(*lines):
    return FORWARD, FORWARD + "".join(f"        {line}\n" for line in lines)


def finish(handle):
    state = handle.wait(timeout=180)
    assert state.status == "succeeded", state.status_reason
    return state


def hashes(state):
    return {each["sha256"] for each in state.spec["plugins"]}


def test_old_runs_keep_their_version_after_an_edit_and_a_removal(server, add, tmp_path):
    client, gate = server.client, tmp_path / "gate"
    slow_until_open = in_forward(
        "import os, time", f"time.sleep(0 if os.path.exists({str(gate)!r}) else 0.5)"
    )
    first = add(slow_until_open)
    original = (tmp_path / "my_work.py").rename(tmp_path / "original.py")
    paused = client.submit(MINE)
    until(lambda: paused.get().step > 0, timeout=240, pause=0.2)
    paused.pause()
    until(lambda: paused.get().status == "paused")
    gate.touch()
    undisturbed = client.submit(MINE)

    second = add(("32", "16"))  # The old checkpoint would not fit this network.
    edited, on_blobs = client.submit(MINE), client.submit(MINE | {"dataset": {"name": "blobs"}})
    client.remove_plugins("my_work.py")
    paused.resume()
    assert hashes(finish(paused)) == hashes(finish(undisturbed)) == {first}
    assert untimed(*paused.metrics()) == untimed(*undisturbed.metrics())
    assert hashes(finish(edited)) == {second}
    assert finish(on_blobs).data.test == 100

    fork = finish(paused.fork({"training": {"epochs": 3}, "dropout": {"width": 0.5}}))
    assert (hashes(fork), fork.summary.epoch) == ({first}, 3)
    compared = client.compare([paused.id, edited.id]).model_dump_json()
    assert all(f"model@{version[:8]}" in compared for version in (first, second))

    model, image = paused.export(tmp_path / "model.safetensors"), tmp_path / "digit.png"
    Image.new("L", (8, 8)).save(image)
    refusal = server.command("predict", model, image)
    assert (refusal.returncode, "--plugin" in refusal.stderr) == (2, True), refusal.stderr
    original.write_text(original.read_text() + "# An edit that keeps the weights' shapes.\n")
    labelled = server.command("predict", model, image, "--plugin", original, "--json")
    assert labelled.returncode == 0, labelled.stderr
    assert json.loads(labelled.stdout)[0]["class"] in list("0123456789")


def test_a_failure_on_one_of_two_workers_fails_the_experiment_at_once(server, add):
    on_second = "torch.distributed.is_initialized() and torch.distributed.get_rank() == 1"
    two = MINE | {"resources": {"workers": 2, "cpus_per_worker": 1}}
    for edit in (
        ("import dropworks\n", f"import dropworks\nif {on_second}: raise OSError('only here')\n"),
        in_forward(f"if {on_second}: raise OSError('only here')"),
    ):
        add(edit)
        state = server.client.submit(two).wait(timeout=180)
        assert (state.status, state.attempt) == ("failed", 1)
        assert "my_work.py" in state.status_reason
        assert state.status_reason.endswith("OSError: only here")
    add()
    assert finish(server.client.submit(two)).attempt == 1
