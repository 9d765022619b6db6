import pytest

from dropworks.errors import StorageError
from dropworks.storage import Storage
from tests.support.disks import no_file_above


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    storage = Storage(tmp_path)
    storage.write("a/file", b"old")

    def write():
        with storage.create("a/file") as file:
            file.write(b"half")
            raise LookupError

    with pytest.raises(LookupError):
        write()
    assert (storage.names("a"), storage.read("a/file")) == (["file"], b"old")


def test_a_copy_takes_no_room_and_is_independent_of_its_original(tmp_path):
    storage = Storage(tmp_path)
    storage.write("a/file", b"old")
    storage.write("taken", b"other")
    for target in ("b/copy", "taken"):
        storage.copy("a/file", target)
    assert (tmp_path / "b/copy").samefile(tmp_path / "a/file")
    storage.write("a/file", b"new")
    storage.delete("a")
    assert storage.read("b/copy") == storage.read("taken") == b"old"
    with pytest.raises(FileNotFoundError):
        storage.copy("a/file", "c/copy")


def test_a_key_cannot_lead_out_of_the_storage(tmp_path):
    storage = Storage(tmp_path / "storage")
    for use in (storage.delete, storage.read, storage.create):
        with pytest.raises(ValueError, match="leads out"):
            use("experiments/..")


@pytest.mark.parametrize("size", [3000, 3_000_000])
def test_a_write_without_room_names_the_storage_and_leaves_nothing(tmp_path, size):
    storage = Storage(tmp_path)

    def in_pieces():
        with storage.create("a/file") as file:
            file.writelines([bytes(100)] * (size // 100))

    for write in (lambda: storage.write("a/file", bytes(size)), in_pieces):
        with pytest.raises(StorageError) as raised, no_file_above(2000):
            write()
        assert str(raised.value).startswith("can't write a/file")
        assert str(raised.value).endswith(f"to the storage {tmp_path}: File too large")
        assert 2000 < raised.value.size <= size
        assert storage.names("a") == []


def test_a_fault_of_the_writer_itself_is_not_blamed_on_the_storage(tmp_path):
    with pytest.raises(FileNotFoundError), Storage(tmp_path).create("file") as file:
        file.write((tmp_path / "missing source").read_bytes())


def test_only_long_transfers_show_progress(tmp_path):
    storage, told = Storage(tmp_path), []
    for key, size in {"small": 2**20, "large": 17 * 2**20}.items():
        storage.write(key, bytes(size), progress=told.append)
        assert storage.read(key, progress=told.append) == bytes(size)
    assert told == [f"{doing} large: {n} MiB" for doing in ("Storing", "Fetching") for n in (8, 16)]


@pytest.mark.parametrize(
    ("location", "words"),
    [
        ("gs://bucket/folder", "a folder, or an address such as s3://"),
        ("s3://bucket?endpoint=127.0.0.1:1", "'endpoint' is not among the options"),
    ],
)
def test_an_address_that_is_not_understood_is_refused(location, words):
    with pytest.raises(ValueError, match=words):
        Storage(location)
