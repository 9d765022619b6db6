import pytest

from dropworks.storage import Storage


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


def test_a_key_cannot_lead_out_of_the_storage(tmp_path):
    storage = Storage(tmp_path / "storage")
    for use in (storage.delete, storage.read, storage.create):
        with pytest.raises(ValueError, match="leads out"):
            use("experiments/..")
