"""A light trial. It trains nothing: it reports what its experiments in the queue have reached."""

from functools import cache
from typing import Any

from ray import tune

from dropworks.client.transport import Transport
from dropworks_workers.job import connect, job_config


@cache
def server() -> Transport:
    """One connection for each process. Tune pickles what it is given, so nothing holds this."""
    return connect(job_config())


class QueuedTrial(tune.Trainable):
    """Each step ends at a rung or at the trial's end, with the mean over its seeds.

    Tune can reuse a class's actor after a long wait, where a function's fails its reset.
    """

    def setup(self, config: dict[str, Any]) -> None:
        self._path, self._epoch = f"/sweep/trials/{config['number']}/follow", 0

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        score = None
        while score is None:
            score = server().request("POST", self._path, params={"after": self._epoch}).json()
        self._epoch = score["epoch"]
        return {name: value for name, value in score.items() if value is not None}
