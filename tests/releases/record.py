"""Records what this release stores, for every later release to open.

Run `python -m tests.releases.record [NAME]` once for each release, and commit the archive.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from dropworks import __version__
from dropworks.export import load_model
from tests.support.servers import Server, endless, small, until

FOLDER = Path(__file__).parent


def answers(http, paths):
    """What the API says, without the links, which follow the server's address."""
    found = {path: http.get(f"/api/v1/{path}").raise_for_status().json() for path in paths}
    for answer in found.values():
        answer.pop("links", None)
    return found


def _paused_search(client, tiny):
    """A TPE search that has tried some of its five configurations."""
    space = {"dropout.samples": {"values": [1, 2, 3, 4, 5]}}
    search = {"search": "tpe", "trials": 4, "concurrency": 1}
    sweep = client.submit(
        {"base": small(**tiny, training={"epochs": 30}), "space": space, **search}
    )
    until(lambda: sweep.get().configurations_ended >= 2, pause=0.01)
    return _pause(sweep)


def _paused_at_once(client):
    """A sweep that leans on the defaults for views, validation and a backbone's dropout."""
    base = small(dataset={"name": "shades", "image_size": 8, "augment": {"flip": True}})
    base |= {"model": {"name": "cnn8"}, "dropout": {"samples": 2}}
    space = {
        "dataset.train_limit": {"values": [20, 40]},
        "dropout.method": {"values": ["standard", "none"]},
        "model.name": {"values": ["cnn8", "timm/test_resnet"]},
    }
    blocker = client.submit(endless(priority=1, resources={"cpus_per_worker": 2}))
    sweep = _pause(client.submit({"base": base, "space": space}))
    blocker.cancel()
    blocker.wait()
    blocker.delete()
    return sweep


def _pause(sweep):
    sweep.pause()
    until(lambda: "running" not in sweep.get().experiments)
    return sweep


def _predictions(server):
    """A model's answers on images that are wide and have 16 bits, with both kept beside it."""
    folder, random = server.home / "kept" / "wide", np.random.default_rng(0)
    for number in range(10):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 2000 + 2000 * (number % 2), (4, 12), np.uint16)
        Image.fromarray(pixels).save(folder / str(number % 2) / f"{number}.png")
    server.client.add_dataset("wide", folder)
    spec = small(model={"name": "poster_cnn"}, dataset={"name": "wide", "image_size": 4})
    run = server.client.submit(spec)
    assert run.wait().status == "succeeded"
    model = load_model(run.export(folder.with_suffix(".safetensors")))
    return model.predict(sorted(folder.glob("*/*.png")))


def _fill(server):
    client, random = server.client, np.random.default_rng(0)
    labels = np.arange(60) % 3
    images = (labels[:, None, None] * 80 + random.integers(0, 90, (60, 4, 4))).astype(np.uint8)
    np.savez(server.home / "shades.npz", x=images, y=labels)
    client.add_dataset("shades", server.home / "shades.npz")
    tiny = {"model": {"name": "poster_cnn"}, "dataset": {"name": "shades", "image_size": 4}}
    method = {"method": "malicious", "schedule": {"kind": "periodic"}, "samples": 2}

    done = client.submit(small(**tiny, dropout=method, training={"keep": "best"}))
    failed = client.submit(small(optimizer={"name": "sgd", "lr": 1e30}))
    paused = client.submit(small(**tiny, training={"epochs": 100, "batch_size": 1}))
    until(lambda: paused.get().step)
    paused.pause()
    space = {"dropout.samples": {"values": [1, 2]}}
    sweep = client.submit({"base": small(**tiny), "space": space})
    handles = {"succeeded": done, "failed": failed, "paused": paused}
    assert [handle.wait().status for handle in handles.values()] == list(handles)
    assert sweep.wait().status == "succeeded"

    unfinished = [_paused_search(client, tiny), _paused_at_once(client)]
    predictions = _predictions(server)

    paths = [f"sweeps/{sweep.id}{part}" for part in ("", "/logs", "/comparison")]
    paths += [f"sweeps/{each.id}" for each in unfinished]
    for run in client.experiments():
        paths += [f"experiments/{run.id}{part}" for part in ("", "/logs", "/metrics")]
    return {
        "token": client.create_token("lab").token,
        "ids": {status: handle.id for status, handle in handles.items()},
        "paused_sweeps": [each.id for each in unfinished],
        "predictions": predictions,
        "answers": answers(server.http, paths),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        home, kept = Path(scratch, "home"), Path(scratch, "home", "kept")
        with Server(home) as server:
            expected = _fill(server)
        shutil.copytree(home / "storage", kept / "storage", ignore=shutil.ignore_patterns("jobs"))
        shutil.copy(home / "dropworks.db", kept)
        (kept / "expected.json").write_text(json.dumps(expected))
        shutil.make_archive(str(FOLDER / [*sys.argv, __version__][1]), "xztar", kept)
