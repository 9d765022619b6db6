"""A storage on S3, or on a server that speaks its protocol."""

import os
import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO, cast
from urllib.parse import parse_qsl, unquote, urlsplit

import boto3
import smart_open.s3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from s3transfer.manager import TransferConfig, TransferManager

from dropworks.errors import StorageError

_OPTIONS = {"region", "endpoint_override", "scheme"}
_EXAMPLE = "s3://bucket/folder?region=eu-west-1&endpoint_override=host:9000&scheme=http"
# Multipart uploads use 8 MiB parts. s3transfer enlarges the parts where a file would otherwise
# exceed S3's limit of 10,000 parts.
_TRANSFER = TransferConfig(max_request_concurrency=8, max_in_memory_upload_chunks=8)
_CLIENT = Config(
    connect_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 4},
    max_pool_connections=32,
    # Ignore a node's HTTP proxy, which is meant for internet downloads and not for the storage.
    proxies={},
    # Many S3-compatible servers reject the checksum headers that recent boto3 sends by default.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class Bucket:
    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        options = dict(parse_qsl(address.query))
        if address.scheme != "s3" or not address.hostname or "@" in address.netloc:
            raise ValueError(f"a storage is a folder, or an address such as {_EXAMPLE}")
        if unknown := sorted(options.keys() - _OPTIONS):
            raise ValueError(f"{unknown[0]!r} is not among the options in {_EXAMPLE}")
        self._name = address.netloc
        self._prefix = f"{unquote(address.path).strip('/')}/".lstrip("/")
        endpoint = options.get("endpoint_override")
        if endpoint and "://" not in endpoint:
            endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
        # By default boto3 asks the EC2 metadata address for credentials. Make that opt-in.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        with _as_os_errors():
            session = boto3.Session(region_name=options.get("region"))
            self._client = session.client("s3", endpoint_url=endpoint, config=_CLIENT)

    def __str__(self) -> str:
        return f"s3://{self._name}/{self._prefix}".rstrip("/")

    def exists(self, key: str) -> bool:
        pages = self._pages(self._prefix + key, Delimiter="/")
        return any(key.rpartition("/")[2] in _names(page) for page in pages)

    def names(self, folder: str) -> list[str]:
        prefix = f"{self._prefix}{folder}/"
        return [name for page in self._pages(prefix, Delimiter="/") for name in _names(page)]

    def files(self, folder: str) -> Iterator[tuple[str, int, float]]:
        for item in self._objects_under(folder):
            if not _is_folder_marker(item):
                key = item["Key"].removeprefix(self._prefix)
                yield key, item["Size"], item["LastModified"].timestamp()

    def open(self, key: str) -> BinaryIO:
        with self.reading():
            return cast(BinaryIO, _Download(self, self._name, self._prefix + key, self._client))

    def put(
        self, key: str, file: IO[bytes], size: int, advance: Callable[[int], None], *, private: bool
    ) -> None:
        """`private` has no effect here, because the bucket's own policy controls access."""
        name, key = self._name, self._prefix + key
        with _as_os_errors():
            if size < _TRANSFER.multipart_threshold:
                self._client.put_object(Bucket=name, Key=key, Body=file.read())
                return
            # If the block raises, the manager aborts the upload, which deletes the parts sent so
            # far.
            with TransferManager(self._client, _TRANSFER) as manager:
                upload = manager.upload(file, name, key, subscribers=[sent := _UploadProgress()])
                for count in sent:
                    advance(count)
                upload.result()

    def copy(self, source: str, target: str) -> None:
        original = {"Bucket": self._name, "Key": self._prefix + source}
        with _as_os_errors():
            self._client.copy(original, self._name, self._prefix + target)

    def delete(self, key: str) -> None:
        below = [item["Key"] for item in self._objects_under(key)]
        with _as_os_errors():
            for each in [*reversed(below), self._prefix + key]:
                self._client.delete_object(Bucket=self._name, Key=each)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A missing key is a `FileNotFoundError`, and any other failure a `StorageError`."""
        try:
            with _as_os_errors():
                yield
        except OSError as error:
            cause = error.__cause__ or error
            if isinstance(cause, ClientError) and cause.response["Error"]["Code"] == "NoSuchKey":
                raise FileNotFoundError(str(error)) from error
            raise StorageError(f"can't read from the storage {self}: {cause}") from error

    def _objects_under(self, folder: str) -> Iterator[dict[str, Any]]:
        for page in self._pages(f"{self._prefix}{folder}/"):
            yield from page.get("Contents", [])

    def _pages(self, prefix: str, **options: str) -> Iterator[dict[str, Any]]:
        with self.reading():
            pages = self._client.get_paginator("list_objects_v2")
            yield from pages.paginate(Bucket=self._name, Prefix=prefix, **options)


def _is_folder_marker(item: dict[str, Any]) -> bool:
    """Whether an object is a folder marker: an empty object that some S3 clients create."""
    return bool(item["Key"].endswith("/"))


def _names(page: dict[str, Any]) -> list[str]:
    files = [item["Key"] for item in page.get("Contents", []) if not _is_folder_marker(item)]
    folders = [item["Prefix"].rstrip("/") for item in page.get("CommonPrefixes", [])]
    return [path.rpartition("/")[2] for path in files + folders]


class _Download(smart_open.s3.Reader):  # type: ignore[misc]
    """Streams an object in one GET request, and resumes from the same byte if that breaks."""

    def __init__(self, storage: Bucket, bucket: str, key: str, client: Any) -> None:
        self._storage = storage
        super().__init__(bucket, key, client=client)

    def read(self, size: int | None = -1) -> bytes:
        with self._storage.reading():
            return cast(bytes, super().read(size))


class _UploadProgress:
    """Passes the counts of uploaded bytes from the upload's threads to the caller's thread."""

    def __init__(self) -> None:
        self._counts: queue.SimpleQueue[int | None] = queue.SimpleQueue()

    def __iter__(self) -> Iterator[int]:
        while (count := self._counts.get()) is not None:
            yield count

    def on_progress(self, bytes_transferred: int, **_: Any) -> None:
        self._counts.put(bytes_transferred)

    def on_done(self, **_: Any) -> None:
        self._counts.put(None)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise OSError(str(error)) from error
