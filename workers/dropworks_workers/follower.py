"""A Ray Job that shows one experiment in the Ray dashboard.

A runner's Job trains many experiments, so the dashboard can't list them. This Job prints one
experiment's log, and ends with that experiment's status.
"""

import os
from typing import TextIO

from dropworks.client.handles import follow
from dropworks.client.transport import ApiError
from dropworks.schemas import LogLine, Status, Work
from dropworks_workers.job import connect, end_as, job_config


def main(log: TextIO | None = None) -> None:
    os.nice(10)  # Training shares this node, and comes first.
    server = connect(job_config())
    try:
        for event in follow(server, "/events", Work):
            if isinstance(event, LogLine):
                print(event.text, file=log)
            elif isinstance(event, Work) and not event.status.active:
                print(f"\n{event.name}: {event.status}\n{event.links.page}", file=log)
                end_as(server, event.status)
    except ApiError as error:  # as when the experiment was deleted
        print(error, file=log)
        end_as(server, Status.CANCELLED)


if __name__ == "__main__":
    main()
