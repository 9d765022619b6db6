"""Starts and stops Ray Jobs as the queue needs. One server of a database does so at a time."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import httpx
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from dropworks.errors import StorageError
from dropworks.protocol import JobKind, Shape, token_key
from dropworks_service import sweeps
from dropworks_service.database.engine import now
from dropworks_service.database.tables import JobRow, WorkRow
from dropworks_service.dispatch import followers
from dropworks_service.dispatch.launch import launch
from dropworks_service.experiments import files
from dropworks_service.queue import cluster, jobs, leases, order
from dropworks_service.queue.plan import plan
from dropworks_service.ray.api import JobState, RayApi
from dropworks_service.service import Service
from dropworks_service.sweeps import budget, deletion

logger = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_MIN_TICK_SECONDS = 0.25
_RAY_POLL_SECONDS = 2.0
_LEAVE_SECONDS = 15.0
_SUBMIT_SECONDS = 15.0
_BUSY_REPLAY_SECONDS = 30.0


class _Start(NamedTuple):
    job: JobRow
    token: str
    name: str


class Dispatcher:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._settings = service.settings
        self._database = service.database
        self._watch = service.storage_watch
        self._id = secrets.token_hex(8)
        self._had_outage = True
        self._ray_fault: str | None = None
        self._polled_at = self._followed_at = float("-inf")
        self._wake = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="dispatcher", daemon=True)

    def start(self) -> None:
        self._watch.start()
        self._thread.start()

    def stop(self) -> None:
        self._watch.stop()
        self._stopped.set()
        self._wake.set()
        self._thread.join()
        with suppress(DBAPIError), self._database.write() as connection:
            if cluster.read(connection).dispatcher == self._id:
                cluster.change(connection, dispatcher=None, ray_seen_at=None)

    def _run(self) -> None:
        with self._database.changes.calling(self._wake.set):
            while not self._stopped.is_set():
                self._wake.clear()
                try:
                    self.tick()
                except DBAPIError as error:
                    if not self._had_outage:
                        logger.warning("The database does not answer: %s", error.orig)
                    self._had_outage = True
                except Exception:
                    logger.exception("Dispatching failed, and will be tried again")
                self._stopped.wait(_MIN_TICK_SECONDS)
                self._wake.wait(_TICK_SECONDS - _MIN_TICK_SECONDS)

    def tick(self) -> None:
        with self._database.write(announce=False) as connection:
            if not self._take_the_lead(connection):
                return
            leases.expire(connection, self._settings)
        if (ray := self._service.ray) is None:
            return
        try:
            if self._ray_fault or time.monotonic() - self._polled_at >= _RAY_POLL_SECONDS:
                self._poll_ray(ray)
            with self._database.write(announce=False) as connection:
                starts = self._decide(connection)
            for start in starts:
                self._start(ray, start)
        except httpx.HTTPError as error:
            if self._ray_fault is None:
                logger.warning("Ray does not answer at %s: %s", ray.url, error)
            self._ray_fault = str(error) or "no answer"
        sweeps.advance_all(self._database, self._service.storage)
        if not self._watch.fault:
            with suppress(StorageError):  # A file that can't be deleted must not stop the queue.
                deletion.continue_deleting(self._database, self._service.storage)

    def _take_the_lead(self, connection: Connection) -> bool:
        """Become or stay the dispatcher. False while another server is."""
        seen = cluster.read(connection)
        if seen.dispatcher not in (self._id, None) and seen.silence < cluster.TERM_SECONDS:
            return False
        was_down = seen.silence > 2 * cluster.TERM_SECONDS
        if self._had_outage or was_down:
            leases.extend(connection, self._settings)
            jobs.restart_silence_timers(connection)
        if was_down:
            budget.discount_downtime(connection, seen.silence)
        self._had_outage = False
        fault = self._watch.fault
        if fault and not seen.storage_fault:
            logger.warning("Work waits, since the server %s", fault)
        elif seen.storage_fault and not fault:
            logger.info("The storage can be written again")
        cluster.change(connection, dispatcher=self._id, dispatched_at=now(), storage_fault=fault)
        return True

    def _poll_ray(self, ray: RayApi) -> None:
        """Record the nodes, stop the Jobs that are due to end, and remove those that have."""
        capacity, head_id = ray.nodes(timeout=4)
        self._polled_at, self._ray_fault = time.monotonic(), None
        with self._database.write(announce=False) as connection:
            seen = cluster.read(connection)
            dashboard_url = (self._settings.ray_dashboard_url or ray.url).rstrip("/")
            cluster.saw_ray(connection, capacity, head_id, dashboard_url)
            if restarted := head_id != seen.head_id:
                followers.show_latest_again(connection)
            alive = jobs.alive(connection)
        for job in alive:
            if (state := ray.state(job.id)) is None:
                if restarted or job.seen_at or seen.now - job.created_at > _SUBMIT_SECONDS:
                    self._remove_ended_job(job.id, None)
            elif state.ended:
                self._remove_ended_job(job.id, state)
            elif job.retired_at is not None:
                may_leave = job.kind == "runner" and job.seen_at and not job.fault
                if not may_leave or seen.now - job.retired_at > _LEAVE_SECONDS:
                    ray.stop(job.id)

    def _remove_ended_job(self, job_id: str, state: JobState | None) -> None:
        if not self._watch.fault:  # Otherwise the token stays, which is useless without its row.
            with self._noting_storage_fault():
                self._service.storage.delete(token_key(job_id))
        with self._database.write() as connection:
            if (job := jobs.find(connection, job_id)) is None:
                return
            jobs.remove(connection, job.id)
            cause = job.fault or (state.cause if state else "Ray was restarted")
            failed = bool(job.fault) or (state is not None and state.status == "FAILED")
            if held := leases.held_by(connection, job.id):
                leases.release(connection, held, cause, self._settings)
            elif self._watch.fault:
                pass  # The Job could not read its token, which must not count against its work.
            elif job.kind == "runner" and failed and job.seen_at is None:
                leases.count_failed_start(
                    connection, Shape.model_validate(job), cause, self._settings
                )
            elif job.kind == "sweep" and job.work_id and failed:
                sweeps.lose_driver(connection, job.work_id, cause, self._settings.max_retries)
        if held or (failed and job.kind != "follower"):
            logger.warning("The Job %s was lost: %s", job.id, cause)
        if held and not self._watch.fault:
            files.prune(self._database, self._service.storage, held.id)

    def _decide(self, connection: Connection) -> list[_Start]:
        if self._service.closing.is_set():
            return []
        seen, alive = cluster.read(connection), jobs.alive(connection)
        for job in alive:
            silence = seen.now - (job.seen_at or seen.now)
            if job.kind == "runner" and silence > 2 * self._settings.lease_seconds:
                jobs.retire(connection, job.id, fault="its runner stopped answering")
        if self._watch.fault:  # A new Job gets its token through the storage.
            return []
        starts = [
            self._add(connection, "runner", shape=shape)
            for shape in self._plan_runners(connection, seen)
        ]
        driven = [job.work_id for job in alive if job.kind == "sweep" and job.work_id]
        for sweep in sweeps.needing_drivers(connection, driven):
            starts.append(self._add(connection, "sweep", sweep))

        # A follower for ended work takes CPU from training, so it starts rarely while any runs.
        quiet = not order.head(connection) and not any(r.busy for r in jobs.runners(connection))
        ended_too = quiet or time.monotonic() - self._followed_at > _BUSY_REPLAY_SECONDS
        following = [job for job in alive if job.kind == "follower"]
        if row := followers.next_to_show(connection, following, seen.now, ended_too=ended_too):
            self._followed_at = time.monotonic()
            starts.append(self._add(connection, "follower", row))
        return starts

    def _plan_runners(self, connection: Connection, seen: cluster.ClusterState) -> list[Shape]:
        """Retire the runners that are in the way or long idle. Returns those to start."""
        too_large = set(order.refit(connection, seen.capacity))
        wanted = too_large if self._settings.cluster_can_grow else set()
        runners, line = jobs.runners(connection), [*order.front(connection).values()]
        decided = plan(seen.capacity, runners, line)
        for runner in decided.retire:
            jobs.retire(connection, runner.id)
        # A runner that waits for the storage stays for as long as any experiment waits too.
        blocked = [] if line else [r for r in runners if r.storage_fault and not r.busy]
        for runner in decided.spare + blocked:
            if runner.shape in wanted:
                wanted.remove(runner.shape)  # its pending request is what makes the cluster grow
            elif runner.idle_for > self._settings.idle_seconds or not seen.capacity.holds(
                [runner.shape]
            ):
                jobs.retire(connection, runner.id)
        return [*decided.start, *wanted]

    @staticmethod
    def _add(
        connection: Connection,
        kind: JobKind,
        work: WorkRow | None = None,
        shape: Shape | None = None,
    ) -> _Start:
        job, token = jobs.add(connection, kind, work=work, shape=shape)
        return _Start(job, token, work.name if work else f"runner: {shape}")

    def _start(self, ray: RayApi, start: _Start) -> None:
        if not self._store_token(start):
            with self._database.write() as connection:
                jobs.withdraw(connection, start.job)
            return
        # The Job may exist even if this raises. The next poll of Ray finds out.
        launch(self._service, ray, start.job, start.name)
        if start.job.kind != "follower":
            logger.info("Started the Job %s (%s)", start.job.id, start.name)

    def _store_token(self, start: _Start) -> bool:
        """Ray logs a Job's variables, so the token goes through the storage."""
        if not self._watch.fault:
            with self._noting_storage_fault():
                key = token_key(start.job.id)
                self._service.storage.write(key, start.token.encode(), private=True)
                return True
        return False

    @contextmanager
    def _noting_storage_fault(self) -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            self._watch.note(error)
