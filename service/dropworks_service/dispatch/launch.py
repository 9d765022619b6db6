"""Turning a row of the `jobs` table into a Ray Job."""

import shlex
import sys
from pathlib import Path

from dropworks.protocol import JOB_VARIABLE, JobConfig, Shape
from dropworks_service.database.tables import JobRow
from dropworks_service.ray.api import RayApi
from dropworks_service.service import Service


def launch(service: Service, ray: RayApi, job: JobRow, name: str) -> None:
    settings = service.settings
    config = JobConfig(
        id=job.id,
        url=settings.worker_url or service.url,
        storage=service.storage.location,
        data_dir=str(settings.data_dir),
        shape=Shape.model_validate(job) if job.kind == "runner" else None,
        stall_seconds=settings.stall_seconds,
    )
    # Ray expands `$NAME` in values, and JSON can spell a dollar without one.
    variables = {JOB_VARIABLE: config.model_dump_json().replace("$", "\\u0024")}
    # Ray Train runs the loop on a second thread, whose own arena would not keep large blocks.
    variables["MALLOC_ARENA_MAX"] = "1"
    python = "python"
    if not settings.ray_address:
        python = shlex.quote(sys.executable)
        variables["HOME"] = str(Path.home())  # the real one, with the user's model caches
    # An entrypoint runs in a shell, so no user's text goes into it.
    ray.submit(job.id, name, f"exec {python} -m dropworks_workers.{job.kind}", variables)
