"""Fetches a public data set into the data directory."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import httpx

from dropworks.data.files.locks import file_lock
from dropworks.data.progress import Progress
from dropworks.errors import DataError

_TIMEOUT = httpx.Timeout(15, connect=5)


class Download(NamedTuple):
    base_url: str
    files: dict[str, str]
    """Each file's official MD5."""


def download(what: Download, folder: Path, progress: Progress) -> None:
    """The files appear in `folder` together, and only once each has its checksum."""
    staging = folder.with_name(f".{folder.name}.partial")
    try:
        with file_lock(folder.with_name(f".{folder.name}.lock"), progress, "downloading"):
            if all((folder / name).exists() for name in what.files):
                return
            staging.mkdir(exist_ok=True)
            for name, md5 in what.files.items():
                if not (staging / name).exists():
                    _fetch(what.base_url + name, md5, staging / name, progress)
            if not folder.exists():
                staging.rename(folder)
                return
            for name in what.files:
                (staging / name).rename(folder / name)
            staging.rmdir()
    except (httpx.HTTPError, OSError, DataError) as error:
        urls = ", ".join(what.base_url + name for name in what.files)
        raise DataError(
            f"{folder.name} is not in {folder.parent}, and its download failed "
            f"({error or type(error).__name__}). Put these files in {folder}: {urls}"
        ) from error


def _fetch(url: str, md5: str, target: Path, progress: Progress) -> None:
    progress(f"Downloading {url}")
    partial, digest = target.with_name(".partial"), hashlib.md5(usedforsecurity=False)
    headers = {"Accept-Encoding": "identity"}
    try:
        with (
            httpx.stream(
                "GET", url, headers=headers, timeout=_TIMEOUT, follow_redirects=True
            ) as got,
            partial.open("wb") as file,
        ):
            if not got.is_success:
                raise DataError(f"HTTP {got.status_code} for {target.name}")
            size = int(got.headers.get("Content-Length", 0))
            total = f" of {size / 2**20:,.0f}" if size else ""
            for chunk in got.iter_raw():
                file.write(chunk)
                digest.update(chunk)
                progress(f"Downloading {target.name}: {file.tell() / 2**20:,.0f}{total} MiB")
        if digest.hexdigest() != md5:
            raise DataError(f"{target.name} has the checksum {digest.hexdigest()}, not {md5}")
        partial.rename(target)
    finally:
        partial.unlink(missing_ok=True)
