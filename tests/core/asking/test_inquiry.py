"""All of `ask` that comes before training, on a server without Ray."""

import os
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

from dropworks.asking.data import find
from dropworks.asking.inquiry import Inquiry
from dropworks.asking.request import Request
from dropworks.client import temporary
from dropworks.errors import DataError


def write_image(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(9, 12), dtype="u1")).save(path)


def test_an_uploads_name_follows_its_contents_and_not_their_dates(client, tmp_path):
    folder, said = tmp_path / "my photos", []
    for number in range(12):
        write_image(folder / "ab"[number % 2] / f"{number}.png", number)
    first = find(client, folder, said.append)
    assert first.name.startswith("my-photos-")
    assert (first.image_side, first.saved_splits) == (12, ["train"])
    os.utime(folder / "a" / "0.png", (1e9, 1e9))
    assert find(client, str(folder), said.append).name == first.name
    assert "unchanged" in said[-1]
    write_image(folder / "a" / "0.png", 99)
    assert find(client, folder, said.append).name != first.name
    assert [entry.source for entry in client.datasets()].count("upload") == 2


def test_a_missing_path_is_not_taken_for_a_name(client):
    with pytest.raises(DataError, match=r"no file or folder '\./digits'"):
        find(client, "./digits", print)


def test_an_interruption_pauses_the_sweep_and_says_how_to_go_on(client, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    said = []
    inquiry = Inquiry("digits", Request(), lambda **_: nullcontext(client), said.append)
    with pytest.raises(KeyboardInterrupt):
        inquiry.answer(interrupt, tmp_path)
    [sweep] = client.sweeps()
    assert sweep.status == "paused"
    assert "1,797 images of about 8 pixels a side, in 10 classes" in said[0]
    assert f"dropworks resume {sweep.id}" in said[-1]


def test_a_program_without_a_server_gets_one_that_ends_with_the_block(tmp_path, monkeypatch):
    monkeypatch.setenv("DROPWORKS_HOME", str(tmp_path))
    with temporary.connect() as client:
        assert client.dataset("digits").image_side == 8
        assert list((tmp_path / "servers").iterdir())
    assert not list((tmp_path / "servers").iterdir())
