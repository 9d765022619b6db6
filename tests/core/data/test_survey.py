"""Files that can't be decoded."""

import errno
import shutil

import pytest

from dropworks.data import loading, preparation
from dropworks.data.files import trees
from dropworks.errors import DataError, StorageError
from tests.core.data.samples import PETS, assert_same, encoded, noise, pictures, shard, write

BROKEN = {
    "train/cat/cut.jpg": encoded(noise(0, 64, 64, 3), "JPEG")[:-7],
    "train/cat/empty.png": b"",
    "train/dog/cut.png": encoded(noise(0, 64, 64, 3))[:999],
    "train/dog/page.jpg": b"<html>",
    "test/dog/phone.HEIC": b"junk",
}


def sizes(data):
    return len(data.train), len(data.val), len(data.test)


def test_five_files_are_left_out_and_all_named(load, data_dir):
    write(data_dir / "x", PETS | BROKEN)
    write(data_dir / "clean", PETS)
    data = load("x", validation=0)
    assert_same(data, load("clean", validation=0))
    causes = {each.name: each.reason for each in data.summary.left_out}
    assert causes.keys() == BROKEN.keys()
    assert "truncated" in causes["train/cat/cut.jpg"]
    assert causes["train/cat/empty.png"] == "can't be decoded: it is empty"


@pytest.mark.parametrize("storage", ["folder", "remote", "none"], indirect=True)
@pytest.mark.parametrize("limits", [{}, {"train_limit": 2, "test_limit": 2}, {"train_limit": 15}])
def test_every_worker_leaves_out_the_same(load, data_dir, tmp_path, shrink, limits):
    write(data_dir / "x", PETS | BROKEN)
    other_node = shutil.copytree(data_dir, tmp_path / "node")
    cold = load("x", **limits)
    load("x")
    for lacking in (None, "memory", "disk"):
        shrink(lacking) if lacking else loading.forget()
        if lacking == "disk":
            shutil.rmtree(tmp_path / "storage", ignore_errors=True)
        for folder in (data_dir, other_node):
            data = load("x", data_dir=folder, **limits)
            assert_same(data, cold)
            assert data.summary == cold.summary


def test_a_warm_cache_decodes_nothing_again(load, data_dir, monkeypatch):
    write(data_dir / "x", PETS | BROKEN)
    cold = load("x")
    loading.forget()
    monkeypatch.delattr(preparation, "to_square")
    monkeypatch.delattr("dropworks.data.survey.decode")
    assert_same(load("x"), cold)


def test_limits_stay_exact_and_keep_their_validation_split(load, data_dir):
    write(data_dir / "x", PETS | BROKEN)
    found = {n: load("x", train_limit=n, validation_from="all") for n in range(2, 18)}
    assert all(len(data.train) == limit for limit, data in found.items())
    assert len({(d.fingerprints["val"], d.fingerprints["test"]) for d in found.values()}) == 1


def test_a_sixth_file_is_refused_with_all_their_names(load, data_dir):
    broken = BROKEN | {"train/dog/sixth.png": b""}
    write(data_dir / "x", PETS | broken)
    with pytest.raises(DataError, match=r"6 of its 31 images .* at most 5") as refusal:
        load("x")
    assert all(name in str(refusal.value) for name in broken)


def test_a_large_table_may_lose_one_percent(load, data_dir):
    good, labels = list(PETS.values()) * 28, [0, 1] * 350
    write(data_dir, {f"{n}.parquet": shard([b""] * n + good[n:], labels) for n in (7, 8)})
    data = load("7", duplicates="keep")
    assert sum(sizes(data)) == 693
    assert [each.name for each in data.summary.left_out] == [
        f"7.parquet, row {n}" for n in range(7)
    ]
    with pytest.raises(DataError, match="at most 7 may be left out"):
        load("8", duplicates="keep")


@pytest.mark.parametrize(
    ("lost", "message"),
    [("train/owl", "the class 'owl' has no other"), ("val/cat", "its val split has no other")],
)
def test_a_whole_class_or_split_is_never_left_out(load, data_dir, lost, message):
    write(data_dir / "x", PETS | {f"{lost}/0.png": b""})
    with pytest.raises(DataError, match=rf"{message}.*{lost}/0\.png"):
        load("x")


@pytest.mark.parametrize("good_reads", range(3))
@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.EIO, "Input/output error"), DataError), (StorageError("full"), StorageError)],
)
def test_a_failed_read_is_never_a_skip(load, data_dir, monkeypatch, good_reads, fault, raised):
    write(data_dir / "x", pictures(train_a=3, train_b=3, test_a=1) | {"test/a/bad.png": b""})
    reads, open_file = [], trees.FileIO

    def failing(path):
        if path.endswith("train/a/1.png"):
            reads.append(path)
            if len(reads) > good_reads:
                raise fault
        return open_file(path)

    with monkeypatch.context() as patch:
        patch.setattr(trees, "FileIO", failing)
        with pytest.raises(raised, match=str(fault.args[-1])):
            load("x", validation=0)
    assert sizes(load("x", validation=0)) == (6, 0, 1)
