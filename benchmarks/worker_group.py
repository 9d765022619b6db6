"""Resident processes in one gloo group on loopback, as a runner's workers are."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from torch import distributed


@contextmanager
def worker_group(size: int, folder: Path) -> Iterator[Callable[..., list[Any]]]:
    """Yield a function that runs one call on every worker and returns each result or exception."""
    context, store = multiprocessing.get_context("spawn"), str(folder / "rendezvous")

    def on_all(function: Callable[..., Any], *arguments: Any, **options: Any) -> list[Any]:
        calls = [worker.submit(function, *arguments, **options) for worker in workers]
        return [call.exception() or call.result() for call in calls]

    with ExitStack() as stack:
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, context, _join, (store, rank, size)))
            for rank in range(size)
        ]
        yield on_all


def _join(store: str, rank: int, size: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group(
        "gloo",
        store=distributed.FileStore(store, size),
        rank=rank,
        world_size=size,
        timeout=timedelta(minutes=2),
    )
