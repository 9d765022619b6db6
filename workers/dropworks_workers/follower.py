"""A Job that stands for an experiment in the Ray dashboard: it prints its log and ends like it."""

import os

from dropworks.client.handles import follow
from dropworks.client.transport import ApiError
from dropworks.resources import LogLine, Status, Work
from dropworks_workers.job import connect, end_as, job_config


def main() -> None:
    os.nice(10)
    server = connect(job_config())
    try:
        for event in follow(server, "/events", Work):
            if isinstance(event, LogLine):
                print(event.text)
            elif isinstance(event, Work) and not event.status.active:
                print(f"\n{event.name}: {event.status}\n{event.links.page}")
                end_as(server, event.status)
    except ApiError as refusal:
        print(refusal)
        end_as(server, Status.CANCELLED)


if __name__ == "__main__":
    main()
