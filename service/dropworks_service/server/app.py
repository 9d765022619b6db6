"""The FastAPI application."""

from functools import cache
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from prometheus_client import CollectorRegistry
from pydantic.json_schema import models_json_schema

from dropworks import __version__
from dropworks.schemas import API, PluginFile
from dropworks.spec import ExperimentSpec
from dropworks.spec.sweep import SweepSpec
from dropworks_service.api import (
    catalog,
    comparisons,
    drivers,
    events,
    experiments,
    exports,
    operations,
    plugins,
    predictions,
    problems,
    prometheus,
    reports,
    sweeps,
    tokens,
    workers,
)
from dropworks_service.api.dependencies import authenticate, limit_readers
from dropworks_service.api.guard import Guard
from dropworks_service.credentials import digest
from dropworks_service.database.tables import ExperimentRow, SweepRow
from dropworks_service.pages import routes as pages
from dropworks_service.service import Service


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Dropworks",
        summary="Which dropout method is best for your model, with error bars.",
        version=__version__,
        openapi_url=None,  # served below, behind the token
    )
    app.state.service = service
    app.state.admin_digest = digest(service.settings.admin_token())
    app.state.registry = CollectorRegistry()
    app.state.registry.register(prometheus.StoreCollector(service.database))

    private = APIRouter(dependencies=[Depends(authenticate)], responses=problems.RESPONSES)
    # The turn ends with the route's function, so that sending to a slow reader holds up nobody.
    in_turn = [Depends(limit_readers, scope="function")]
    for router in (
        exports.router,  # before the routes that would take "export" for an id
        experiments.router,
        predictions.router,
        events.router_for(ExperimentRow),
        sweeps.router,
        events.router_for(SweepRow),
        comparisons.router,
        reports.router,
        operations.router,
        plugins.router,
        tokens.router,
    ):
        private.include_router(router, prefix=API, dependencies=in_turn)
    private.include_router(prometheus.router, dependencies=in_turn)
    # Reading a file can take minutes, so these take no turn.
    for router in (catalog.router, experiments.downloads, reports.downloads):
        private.include_router(router, prefix=API)

    @private.get("/openapi.json", include_in_schema=False)
    @cache
    def get_openapi() -> dict[str, Any]:
        # Routes read these bodies themselves, within limits, so FastAPI hasn't seen the models.
        _, specs = models_json_schema(
            [(model, "validation") for model in (ExperimentSpec, SweepSpec, PluginFile)],
            ref_template="#/components/schemas/{model}",
        )
        document = app.openapi()
        document["components"]["schemas"] |= specs["$defs"]
        return document

    for router in (private, operations.public, workers.router, drivers.router):
        app.include_router(router)
    problems.install(app)
    pages.install(app)
    app.add_middleware(Guard, service=service)
    app.add_middleware(prometheus.Timing, registry=app.state.registry)
    return app
