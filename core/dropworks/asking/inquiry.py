"""The course of one `ask`, which the command and the Python function share."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from dropworks.asking import briefing, planner, suitability
from dropworks.asking.costs import Cluster
from dropworks.asking.data import find, read_on_a_runner
from dropworks.asking.request import DEFAULT_BUDGET, Request
from dropworks.client import Client, ClientError, SweepHandle, Unreachable, temporary
from dropworks.comparison.results import Comparison
from dropworks.errors import ExperimentError
from dropworks.records import EpochMetrics
from dropworks.schemas import LogLine, Status, Sweep
from dropworks.settings import Settings

_AMPLE_SECONDS = 1e9
_SERVER_START_SECONDS = 10.0
"""What a dry run allows for the temporary server that `dropworks run` would start."""


Event = Sweep | LogLine | EpochMetrics
Follow = Callable[[Iterator[Event]], object]


class Connect(Protocol):
    def __call__(self, *, trains: bool = False) -> AbstractContextManager[Client]: ...


class NoAnswer(ExperimentError):
    """The sweep failed, or somebody cancelled or paused it."""


class Answer(NamedTuple):
    comparison: Comparison
    sweep_id: str
    report: Path
    model: Path | None
    """None where the verdict recommends nothing."""


class Inquiry:
    """Checks the request at once, so that a mistake shows before Ray starts.

    The budget runs from its creation.
    """

    def __init__(
        self,
        data: str | os.PathLike[str],
        request: Request,
        connect: Connect,
        say: Callable[[str], object],
    ) -> None:
        self._began = time.monotonic()
        self._request, self._connect, self._say = request, connect, say
        with connect() as client:
            self._dataset = find(client, data, say)
            self._plugins = [entry.plugin() for entry in client.plugins()]
            self._cluster = _cluster(client)
        if self._dataset.data:
            self._tell(briefing.of_data(self._dataset))
            # Only the budget can't be judged yet, since Ray may find other hardware.
            unhurried = request.model_copy(update={"budget": _AMPLE_SECONDS})
            planner.plan(self._dataset, unhurried, self._cluster, self._plugins)

    def dry_run(self) -> planner.Plan:
        if self._dataset.data:
            return self._plan(self._spent() + _SERVER_START_SECONDS)
        with self._connect(trains=True) as client:
            self._look_around(client)
        return self._plan(self._spent())

    def answer(self, follow: Follow, folder: Path) -> Answer:
        """Run the sweep to its end. `follow` shows its events."""
        _check_writable(folder)
        id = None
        while True:
            try:
                with self._connect(trains=True) as client:
                    if id is None:
                        self._look_around(client)
                        id = client.submit(self._plan(self._spent()).sweep).id
                    return self._conclude(client.sweep(id), follow, folder)
            except Unreachable:
                if id is None or Settings().url:
                    raise
                self._say("The server has gone, so this takes over.")

    def _look_around(self, client: Client) -> None:
        """Learn what only a server with Ray can tell."""
        self._cluster = _cluster(client)
        if not self._dataset.data:
            self._say(f"Reading {self._dataset.name} on a runner.")
            model = self._request.model or suitability.SMALLEST_MODEL
            self._dataset = read_on_a_runner(client, self._dataset, model)
            self._tell(briefing.of_data(self._dataset))

    def _plan(self, spent: float) -> planner.Plan:
        plan = planner.plan(self._dataset, self._request, self._cluster, self._plugins, spent=spent)
        self._tell([*briefing.of_plan(plan, self._cluster, self._request.budget), ""])
        return plan

    def _conclude(self, sweep: SweepHandle, follow: Follow, folder: Path) -> Answer:
        try:
            follow(_progress(sweep))
        except KeyboardInterrupt:
            with suppress(ClientError):
                sweep.pause()
            steps = (f"dropworks {step} {sweep.id}" for step in ("resume", "watch", "report"))
            self._say(f"Pausing {sweep.id}, with all its runs kept. To go on: {' && '.join(steps)}")
            raise
        if (state := sweep.get()).status != Status.SUCCEEDED:
            reason = f": {state.status_reason}" if state.status_reason else ""
            raise NoAnswer(f"The sweep {sweep.id} is {state.status}{reason}")
        comparison, stem = sweep.comparison(), f"{self._dataset.name}-{sweep.id}"
        report, model = sweep.report(_unused(folder, stem, ".html")), None
        if comparison.verdict.recommended:
            model = sweep.export(_unused(folder, stem, ".safetensors"))
        return Answer(comparison, sweep.id, report, model)

    def _spent(self) -> float:
        return time.monotonic() - self._began

    def _tell(self, lines: list[str]) -> None:
        for line in lines:
            self._say(line)


def ask(
    data: str | os.PathLike[str],
    *,
    model: str | None = None,
    methods: Sequence[str] | None = None,
    objective: str | None = None,
    budget: float | str = DEFAULT_BUDGET,
    margin: float | None = None,
    changes: Mapping[str, Any] | None = None,
    output: str | os.PathLike[str] = ".",
    client: Client | None = None,
) -> Comparison:
    """Find out which dropout to use on a data set, as the command `dropworks ask` does.

    `changes` sets fields by their dotted paths. The plan and the progress go to stderr, and the
    report and the model into the folder `output`. Without a `client`, it uses the configured or
    running server, or else starts one for the occasion.
    """
    options = {"model": model, "methods": methods, "objective": objective, "margin": margin}
    request = Request.parse(options | {"budget": budget, "changes": changes})

    def connect(*, trains: bool = False) -> AbstractContextManager[Client]:
        return nullcontext(client) if client else temporary.connect(trains=trains)

    answer = Inquiry(data, request, connect, _say).answer(_follow, Path(output))
    _say(f"\n{answer.comparison.verdict.sentence}")
    for line in saved(answer):
        _say(line)
    return answer.comparison


def saved(answer: Answer) -> list[str]:
    files = {"Sweep": answer.sweep_id, "Report": answer.report, "Model": answer.model}
    return briefing.labelled({name: [str(path)] for name, path in files.items() if path})


def _progress(sweep: SweepHandle) -> Iterator[Event]:
    """Its states, and the lines of its log that tell of its phases.

    The answer makes the other lines needless: each trial's score, in columns between bars, and the
    table that ends the log after an empty line.
    """
    has_ended = False
    for event in sweep.events():
        if isinstance(event, LogLine):
            has_ended = has_ended or not event.text
            if has_ended or " | " in event.text:
                continue
        yield event


def _follow(events: Iterator[Event]) -> None:
    for event in events:
        if isinstance(event, LogLine):
            _say(event.text)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _cluster(client: Client) -> Cluster:
    """A home whose Ray has never started will have this machine's cores."""
    queue = client.queue()
    return Cluster(queue.cpus or os.cpu_count() or 1, queue.gpus)


def _check_writable(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"The report can't be saved in {folder}: give another output folder.")


def _unused(folder: Path, stem: str, suffix: str) -> Path:
    paths = (folder / f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
    return next(path for path in paths if not os.path.lexists(path))
