"""A real runner on a thread of the test's process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from dropworks_service.queue import jobs
from dropworks_workers.runner import loop


@contextmanager
def working(service, config):
    with ThreadPoolExecutor(1) as pool:
        runner = pool.submit(loop.work, config)
        try:
            yield runner
        finally:
            with service.database.write() as connection:
                jobs.retire(connection, config.id)
        runner.result()
