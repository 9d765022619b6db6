"""Records what this release stores, for every later release to open.

Run `python -m tests.releases.record` once for each release, and commit the archive.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

from dropworks import __version__
from tests.support.servers import Server, small, until

FOLDER = Path(__file__).parent


def answers(http, paths):
    """What the API says, without the links, which follow the server's address."""
    found = {path: http.get(f"/api/v1/{path}").raise_for_status().json() for path in paths}
    for answer in found.values():
        answer.pop("links", None)
    return found


def _fill(server):
    client, random = server.client, np.random.default_rng(0)
    labels = np.arange(60) % 3
    images = (labels[:, None, None] * 80 + random.integers(0, 90, (60, 4, 4))).astype(np.uint8)
    np.savez(server.home / "shades.npz", x=images, y=labels)
    client.add_dataset("shades", server.home / "shades.npz")
    tiny = {"model": {"name": "poster_cnn"}, "dataset": {"name": "shades", "image_size": 4}}
    method = {"method": "malicious", "schedule": {"kind": "periodic"}, "samples": 2}

    done = client.submit(small(**tiny, dropout=method, training={"keep": "best"}))
    failed = client.submit(small(dataset={"name": "absent"}))
    paused = client.submit(small(**tiny, training={"epochs": 100, "batch_size": 1}))
    until(lambda: paused.get().step)
    paused.pause()
    space = {"dropout.samples": {"values": [1, 2]}}
    sweep = client.submit({"base": small(**tiny), "space": space})
    handles = {"succeeded": done, "failed": failed, "paused": paused}
    assert [handle.wait().status for handle in handles.values()] == list(handles)
    assert sweep.wait().status == "succeeded"

    paths = [f"sweeps/{sweep.id}{part}" for part in ("", "/logs", "/comparison")]
    for run in client.experiments():
        paths += [f"experiments/{run.id}{part}" for part in ("", "/logs", "/metrics")]
    return {
        "token": client.create_token("lab").token,
        "ids": {status: handle.id for status, handle in handles.items()},
        "answers": answers(server.http, paths),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        home, kept = Path(scratch, "home"), Path(scratch, "kept")
        with Server(home) as server:
            expected = _fill(server)
        shutil.copytree(home / "storage", kept / "storage", ignore=shutil.ignore_patterns("jobs"))
        shutil.copy(home / "dropworks.db", kept)
        (kept / "expected.json").write_text(json.dumps(expected))
        shutil.make_archive(str(FOLDER / __version__), "xztar", kept)
