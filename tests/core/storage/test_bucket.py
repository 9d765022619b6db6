"""The storage on a real S3-compatible server, behind a proxy that counts the requests."""

import io
import threading
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

from dropworks.errors import StorageError
from dropworks.storage import Storage
from tests.support.programs import need
from tests.support.proxy import Answer, Proxy
from tests.support.s3 import S3

pytestmark = pytest.mark.integration

MIB = 2**20
QUOTA = b"<Error><Code>QuotaExceeded</Code><Message>The bucket is full</Message></Error>"


class Zeros(io.RawIOBase):
    """A file of any size, which counts what was read of it."""

    def __init__(self, size):
        self.size, self.position, self.taken = size, 0, 0

    def readable(self):
        return True

    def seekable(self):
        return True

    def seek(self, offset, whence=0):
        self.position = offset + [0, self.position, self.size][whence]
        return self.position

    def read(self, count=-1):
        count = min(count, self.size - self.position)
        self.position, self.taken = self.position + count, self.taken + count
        return bytes(count)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    need({"SeaweedFS": S3.program()})
    with S3(tmp_path_factory.mktemp("bucket") / "s3") as s3:
        yield s3


@pytest.fixture
def proxy(s3):
    with Proxy(s3.port) as proxy:
        yield proxy


@pytest.fixture
def storage(s3, proxy, monkeypatch, request):
    for name, value in s3.credentials.items():
        monkeypatch.setenv(name, value)
    return Storage(s3.location(request.node.originalname, proxy.port))


def parts(proxy):
    return [each for each in proxy.requests if "partNumber" in parse_qs(urlsplit(each.path).query)]


def test_a_write_that_fails_leaves_what_was_there(storage):
    def write_half():
        with storage.create("folder/file") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    storage.write("folder/file", b"whole")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert storage.names("folder") == ["file"]
    assert storage.read("folder/file") == b"whole"


def test_a_file_of_several_parts_is_copied_whole_and_deleted(storage):
    content = np.random.default_rng(0).bytes(24 * MIB)
    storage.write("folder/large", content)
    storage.copy("folder/large", "copy")
    storage.delete("folder")
    assert storage.read("copy") == content
    with pytest.raises(FileNotFoundError):
        storage.read("folder/large")


def test_a_copy_stays_inside_the_bucket(storage, proxy):
    storage.write("file", b"content")
    proxy.requests.clear()
    storage.copy("file", "copy")
    assert [each.method for each in proxy.requests] == ["HEAD", "PUT"]
    assert storage.read("copy") == b"content"
    with pytest.raises(FileNotFoundError):
        storage.copy("missing", "copy")


def test_what_another_client_stored_is_listed_read_and_deleted(s3, storage, request):
    root = f"bucket/{request.node.name}"
    s3.files.create_dir(f"{root}/a/b")
    for key, content in {"a/b/ä +%20": b"deep", "a/empty": b"", "ab": b"beside"}.items():
        with s3.files.open_output_stream(f"{root}/{key}") as file:
            file.write(content)
        assert storage.read(key) == content
    assert storage.names("a") == ["b", "empty"]
    assert sorted(file[:2] for file in storage.files("a")) == [("a/b/ä +%20", 4), ("a/empty", 0)]
    assert [*map(storage.exists, ["a", "a/empty", "a/emp", "c"])] == [True, True, False, False]
    storage.delete("a")
    assert s3.names(request.node.name) == ["ab"]


def test_a_download_takes_one_request_however_small_its_reads(s3, storage, proxy, request):
    with s3.files.open_output_stream(f"bucket/{request.node.name}/file") as file:
        file.write(bytes(24 * MIB))
    with storage.open("file") as file:
        assert sum(map(len, iter(lambda: file.read(MIB), b""))) == 24 * MIB
    assert len(proxy.requests) == 1


def test_an_upload_reads_no_further_ahead_than_a_few_parts(storage, proxy):
    file, ahead = Zeros(200 * MIB), []

    def note(_):
        ahead.append(file.taken - sum(part.size for part in parts(proxy)))

    proxy.intercept = note
    storage.put("folder/file", file)
    assert [stored.size for stored in storage.files("folder")] == [200 * MIB]
    assert max(ahead) <= 72 * MIB


def test_a_copy_of_imagenet_fits_the_limit_on_parts_and_can_be_stopped(storage, proxy):
    size = 227 * 10**9

    def stop(message):
        raise LookupError(message)

    with pytest.raises(LookupError, match="Storing file: 8 MiB"):
        storage.put("file", Zeros(size), progress=stop)
    assert size / min(part.size for part in parts(proxy)) <= 10_000
    aborted = [each for each in proxy.requests if each.method == "DELETE"]
    assert ["uploadId" in each.path for each in aborted] == [True]
    assert not storage.exists("file")


def test_progress_is_told_on_the_callers_thread_while_the_parts_are_sent(storage, proxy):
    told = []

    def progress(message):
        told.append((message, threading.current_thread(), len(parts(proxy))))

    with storage.create("file", progress=progress) as file:
        file.write(bytes(24 * MIB))
    assert [message for message, *_ in told] == [f"Storing file: {n} MiB" for n in (8, 16, 24)]
    assert all(thread is threading.current_thread() and sent for _, thread, sent in told)


@pytest.mark.parametrize("size", [10, 24 * MIB])
def test_a_full_bucket_is_a_fault_of_the_storage(storage, proxy, size):
    proxy.intercept = lambda request: request.method == "PUT" and Answer(403, QUOTA, "text/xml")
    with pytest.raises(StorageError, match=r"to the storage s3://bucket/.*The bucket is full"):
        storage.write("file", bytes(size))
    assert not storage.exists("file")


def test_a_refused_read_is_a_fault_of_the_storage_and_not_a_missing_file(storage, proxy):
    proxy.intercept = lambda _: Answer(404)
    for use in (storage.read, storage.names, storage.exists, storage.delete):
        with pytest.raises(StorageError, match="from the storage s3://bucket/"):
            use("file")
