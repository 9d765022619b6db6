"""A sweep's Job. It shows the sweep's log as a follower does, while a thread runs Tune."""

import os
import sys
import threading
import traceback
from typing import TextIO

from dropworks_workers import follower
from dropworks_workers.job import ask_to_retire, connect, job_config


def main() -> None:
    # Ray also prints from C++, so only the file descriptors can keep its noise out of the log.
    log = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(nowhere, stream.fileno())
    threading.Thread(target=_drive, args=[log], name="tune", daemon=True).start()
    follower.main(log)


def _drive(log: TextIO) -> None:
    server = connect(job_config())
    try:
        from dropworks_workers.sweep.tuner import tune_sweep  # slow, so the log is shown first

        tune_sweep()
        while not server.request("POST", "/sweep/conclude").json():
            pass
    except Exception as error:
        traceback.print_exc(file=log)
        try:
            ask_to_retire(server, str(error).strip().rpartition("\n")[2] or type(error).__name__)
        finally:
            os._exit(1)


if __name__ == "__main__":
    main()
