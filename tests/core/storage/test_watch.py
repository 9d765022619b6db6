import shutil

import pytest

from dropworks.errors import StorageError
from dropworks.storage import Storage
from dropworks.storage.watch import StorageWatch
from tests.support.disks import no_file_above


@pytest.fixture
def storage(tmp_path):
    return Storage(tmp_path)


@pytest.fixture
def watch(storage):
    return StorageWatch(storage)


def test_a_fault_lasts_until_a_probe_succeeds_which_leaves_nothing(storage, watch):
    with no_file_above(100):
        watch.check()
    assert watch.fault.endswith(f"to the storage {storage.location}: File too large")
    watch.check()
    assert (watch.fault, storage.files("jobs")) == (None, [])


def test_room_for_a_small_file_is_not_enough_until_the_large_one_is_given_up(storage, watch):
    with no_file_above(1_000_000):
        with pytest.raises(StorageError) as raised:
            storage.write("checkpoint", bytes(2_000_000))
        watch.note(raised.value)
        watch.check()
        assert watch.fault.startswith("can't write checkpoint (2.0 MB)")
        watch.forget_size()
        watch.check()
        assert watch.fault is None


def test_a_disk_that_is_plainly_too_small_is_not_filled_by_probes(storage, watch, tmp_path):
    watch.note(StorageError("no room", size=2 * shutil.disk_usage(tmp_path).total))
    watch.check()
    assert (watch.fault, storage.exists("jobs")) == ("no room", False)
