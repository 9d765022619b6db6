import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyarrow
import pytest
import torch

from dropworks.data import cache, loading, preparation, progress
from dropworks.data.files import locks
from dropworks.errors import DataError, StorageError
from dropworks.spec.experiment import DatasetSpec
from tests.core.data.samples import (
    PETS,
    assert_same,
    encoded,
    noise,
    npz,
    pixels,
    shard,
    write,
    zero_a_stretch,
)

every_storage = pytest.mark.parametrize("storage", ["folder", "remote", "none"], indirect=True)


@pytest.fixture
def pets(data_dir):
    return write(data_dir / "pets", PETS)


@pytest.fixture
def decoded(monkeypatch):
    """The names of the images that get decoded."""
    names, to_square = [], preparation.to_square
    monkeypatch.setattr(preparation, "to_square", lambda *a: names.append(a[-1]) or to_square(*a))
    return names


def copies(storage):
    return [file.key for file in storage.files("prepared") if file.key.endswith(".pixels")]


def test_digits_are_split_the_same_in_every_release(load):
    data = load("digits")
    assert (len(data.train), len(data.val), len(data.test)) == (1294, 144, 359)
    assert (data.classes, data.channels) == (list("0123456789"), 1)
    assert (data.train.labels.dtype, data.train.images.dtype) == (torch.int64, torch.uint8)
    assert data.train.images.max() == 255
    assert data.fingerprint.startswith("840d1e32")


def test_normalisation_comes_from_the_training_split_alone(load, pets):
    data = load("pets", 14, crop=True)
    values = pixels(data.train) / 255
    assert values.shape == (18, 16, 16, 3)
    np.testing.assert_allclose(data.mean, values.mean((0, 1, 2)))
    np.testing.assert_allclose(data.std, values.std((0, 1, 2)))


def test_the_fingerprint_follows_contents_and_split_but_not_place_or_size(load, pets, tmp_path):
    original = load("pets").fingerprint
    shutil.copytree(pets, tmp_path / "node" / "copy", copy_function=shutil.copy)
    assert load("copy", 12, data_dir=tmp_path / "node").fingerprint == original
    changes = [{"train_limit": 8}, {"test_limit": 2}, {"validation": 0}, {"validation": "test"}]
    assert len({original, *(load("pets", **change).fingerprint for change in changes)}) == 5


@every_storage
@pytest.mark.parametrize("lacking", ["memory", "disk"])
def test_streams_give_what_memory_gives(load, pets, shrink, lacking):
    jobs = [("pets", 6), ("digits", 8), ("digits", 9)]
    residents = [load(*job, train_limit=15, test_limit=5) for job in jobs]
    shrink(lacking)
    for job, resident in zip(jobs, residents, strict=True):
        streamed = load(*job, train_limit=15, test_limit=5)
        assert streamed.train.images is None
        assert_same(streamed, resident)
        order = [torch.tensor(index, dtype=torch.int64) for index in ([9, 0, 9], [], [3])]
        for index, batch in zip(order, streamed.train.batches(order), strict=True):
            assert batch.equal(resident.train.images[index])


@pytest.mark.parametrize("storage", ["folder", "remote"], indirect=True)
def test_images_are_decoded_once_for_all_processes(load, pets, decoded):
    first = load("pets")
    assert load("pets") is first
    loading.forget()
    assert_same(load("pets"), first)
    assert len(decoded) == len(PETS)


def test_only_large_arrays_get_a_shared_copy(load, storage, monkeypatch):
    private = load("digits")
    assert not copies(storage)
    loading.forget()
    monkeypatch.setattr(preparation, "_PRIVATE_BYTES", 0)
    assert_same(load("digits"), private)
    assert len(copies(storage)) == 3


def test_a_limit_decodes_only_its_subset(load, pets, decoded):
    load("pets", train_limit=4, test_limit=2)
    assert len(decoded) == 6


def test_concurrent_first_calls_share_the_work(load, pets, decoded):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: load("pets"), range(4))
    for other in others:
        assert_same(other, first)
    assert len(decoded) == len(PETS)


@pytest.mark.parametrize("storage", ["folder", "remote"], indirect=True)
def test_a_changed_file_is_noticed_and_its_old_copy_goes(load, pets, storage):
    before, file = load("pets"), pets / "test/cat/0.png"
    status = file.stat()
    file.write_bytes(encoded(noise(99)))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = load("pets")
    np.testing.assert_array_equal(pixels(after.test)[0], noise(99))
    np.testing.assert_array_equal(pixels(before.test)[0], noise(20))
    assert after.fingerprint != before.fingerprint
    assert len(copies(storage)) == 3


def test_a_file_that_changes_during_a_load_poisons_no_cache(load, pets, monkeypatch):
    monkeypatch.setattr(progress, "_INTERVAL", 0)

    def meddle(message):
        if message.startswith("Preparing"):
            (pets / "test/cat/0.png").write_bytes(encoded(noise(99)))

    with pytest.raises(DataError, match=r"cat/0\.png changed while it was in use"):
        load("pets", progress=meddle)
    np.testing.assert_array_equal(pixels(load("pets").test)[0], noise(99))


def test_a_cut_copy_is_made_again(load, pets, storage):
    expected = pixels(load("pets").train)
    loading.forget()
    for key in copies(storage):
        storage.write(key, b"cut")
    np.testing.assert_array_equal(pixels(load("pets").train), expected)


@pytest.mark.parametrize("storage", ["folder", "remote"], indirect=True)
@pytest.mark.parametrize("process", ["same", "new", "streaming"])
def test_damaged_copies_are_made_again(load, pets, tmp_path, shrink, decoded, process):
    first = load("pets")
    expected = pixels(first.train)
    for file in (tmp_path / "storage/prepared/pets").glob("[!.]*"):
        zero_a_stretch(file)
    if process == "new":
        loading.forget()
    elif process == "streaming":
        shrink("memory")
    again = load("pets")
    np.testing.assert_array_equal(pixels(again.train), expected)
    assert again.fingerprint == first.fingerprint
    loading.forget()
    np.testing.assert_array_equal(pixels(load("pets").train), expected)
    assert len(decoded) == 2 * len(PETS)


def test_a_cache_whose_lock_cannot_be_made_blames_the_storage(load, pets, storage):
    storage.write("prepared/pets", b"a file in the folder's place")
    with pytest.raises(StorageError, match="can't write prepared/pets"):
        load("pets")


def test_the_sizes_are_known_before_any_image_is_read(load, pets, decoded, data_dir):
    spec = DatasetSpec.parse({"name": "pets", "train_limit": 10})
    options = {"image_size": 8, "data_dir": data_dir, "storage": None, "progress": print}
    opened = loading.open_dataset(spec, **options)
    assert (opened.channels, opened.classes, opened.train) == (3, 2, 9)
    assert not decoded
    opened.load()
    assert loading.open_dataset(spec, **options)[:3] == opened[:3]


def test_train_limits_share_their_held_out_fingerprints(load):
    small, large = (load("digits", train_limit=n, validation_from="all") for n in (100, 1000))
    assert (len(small.train), len(large.train), len(small.val)) == (100, 1000, 144)
    same = {role for role, each in small.fingerprints.items() if each == large.fingerprints[role]}
    assert same == {"val", "test"}
    assert len(load("digits", train_limit=100).train) == 90


DEEP = np.arange(8 * 16 * 4).reshape(8, 4, 4, 4) * 7
STABLE = {
    "6d1b98666535": {f"x/{n % 2}/{n}.pgm": b"P5 2 2 255 " + bytes([n, 1, 2, 3]) for n in range(20)},
    "e130ff105158": {"x.npz": npz(x=DEEP[..., :3].astype(np.uint16), y=[0, 1] * 4)},
    "a6d44ff2dc41": {"x.npz": npz(x=DEEP[..., 0] / 4000, y=list("ab") * 4)},
    "c509a630bcb0": {"x.npz": npz(x=np.where([1, 1, 1, 0], DEEP % 256, 255), y=[0, 1] * 4)},
    "d08f49be5b77": {"x.parquet": shard([b"P5 1 1 255 %c" % n for n in range(9)], list("cab") * 3)},
}


@pytest.mark.parametrize("fingerprint", STABLE)
def test_fingerprints_are_the_same_in_every_release(load, data_dir, fingerprint):
    write(data_dir, STABLE[fingerprint])
    assert load("x", train_limit=6, duplicates="keep").fingerprint[:12] == fingerprint


def test_memo_and_copies_are_bounded_and_litter_goes(load, pets, storage):
    litter = ["prepared/pets/.killed.partial", "prepared/gone/old.pixels"]
    for key in litter:
        storage.write(key, b"")
    os.utime(storage.local_path(litter[1]), (0, time.time() - 31 * 86_400))
    first = load("pets", 1)
    for size in range(2, 2 + loading.MEMO_ENTRIES):
        load("pets", size)
    assert load("pets", 1) is not first
    assert len(copies(storage)) == cache.COPIES_KEPT
    assert not any(map(storage.exists, litter))


def test_progress_can_stop_a_load_and_nothing_partial_stays(load, pets, storage, monkeypatch):
    monkeypatch.setattr(progress, "_INTERVAL", 0)

    def stop(message):
        if message.startswith("Preparing"):
            raise LookupError(message)

    with pytest.raises(LookupError, match="18 of 18"):
        load("pets", progress=stop)
    assert not [f for f in storage.files("prepared") if f.key.endswith((".pixels", ".partial"))]
    assert len(load("pets").train) == 18


def test_waiting_for_another_worker_reports_progress(load, pets, storage, monkeypatch):
    monkeypatch.setattr(progress, "_INTERVAL", 0.01)
    monkeypatch.setattr(locks, "_POLL_SECONDS", 0.01)

    def stop(message):
        if message.startswith("Waiting"):
            raise LookupError

    lock = locks.file_lock(storage.local_path("prepared/pets/.lock"), print, "testing")
    with lock, pytest.raises(LookupError):
        load("pets", progress=stop)


@pytest.mark.parametrize(
    ("kind", "lacking"), [("files", "memory"), ("files", "disk"), ("rows", "disk")]
)
def test_memory_is_flat_at_ten_times_the_size(load, data_dir, shrink, kind, lacking):
    shrink(lacking)
    side, process = 96, psutil.Process()
    photos = [encoded(noise(seed, 96, 96, 3), "BMP") for seed in (0, 1)]

    def resident():
        pyarrow.default_memory_pool().release_unused()  # how much it keeps follows earlier tests
        return process.memory_info().rss

    def peak(count):
        if kind == "rows":
            table = shard(photos * (count // 2), [0, 1] * (count // 2))
            write(data_dir, {f"{count}.parquet": table})
        else:
            root = write(data_dir / str(count), {"0/0.bmp": photos[0], "1/0.bmp": photos[1]})
            for n in range(2, count):
                (root / f"{n % 2}/{n}.bmp").hardlink_to(root / f"{n % 2}/0.bmp")
        seen = [resident()]
        data = load(str(count), side, duplicates="keep", progress=lambda _: seen.append(resident()))
        for _ in data.train.batches(torch.randperm(len(data.train)).split(32)):
            seen.append(resident())
        return max(seen) - seen[0]

    small, large = peak(300), peak(3000)
    assert large - small < 0.25 * 3000 * side * side * 3


def test_a_missing_data_set_suggests_the_nearest(load, pets):
    with pytest.raises(DataError, match=r"no data set 'pest' in .*did you mean 'pets'"):
        load("pest")


def test_the_servers_modules_import_no_torch():
    code = (
        "import sys, dropworks.data.sources.description\n"
        "print({'torch', 'scipy.sparse', 'sklearn'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
