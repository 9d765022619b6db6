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


def download(source: Download, folder: Path, progress: Progress) -> None:
    """Download into a staging folder, and move the files to `folder` once all MD5s match."""
    staging = folder.with_name(f".{folder.name}.partial")
    try:
        with file_lock(folder.with_name(f".{folder.name}.lock"), progress, "downloading"):
            if all((folder / name).exists() for name in source.files):
                return
            staging.mkdir(exist_ok=True)
            for name, md5 in source.files.items():
                if not (staging / name).exists():
                    _fetch(source.base_url + name, md5, staging / name, progress)
            if not folder.exists():
                staging.rename(folder)
                return
            for name in source.files:
                (staging / name).rename(folder / name)
            staging.rmdir()
    except (httpx.HTTPError, OSError, DataError) as error:
        urls = ", ".join(source.base_url + name for name in source.files)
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
            ) as response,
            partial.open("wb") as file,
        ):
            if not response.is_success:
                raise DataError(f"HTTP {response.status_code} for {target.name}")
            size = int(response.headers.get("Content-Length", 0))
            total = f" of {size / 2**20:,.0f}" if size else ""
            for chunk in response.iter_raw():
                file.write(chunk)
                digest.update(chunk)
                progress(f"Downloading {target.name}: {file.tell() / 2**20:,.0f}{total} MiB")
        if digest.hexdigest() != md5:
            raise DataError(f"{target.name} has the checksum {digest.hexdigest()}, not {md5}")
        partial.rename(target)
    finally:
        partial.unlink(missing_ok=True)
