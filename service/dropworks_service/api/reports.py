"""Routes for what a sweep leaves to take away: its report, and the model that it recommends."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from dropworks.comparison.reports.formats import WRITERS
from dropworks.schemas import REPORT_SUFFIXES, ReportFormat
from dropworks_service.api.dependencies import Id, TheService
from dropworks_service.api.experiments import get_model
from dropworks_service.api.work import SWEEPS
from dropworks_service.errors import Conflict
from dropworks_service.sweeps import comparisons, reports

router = APIRouter(prefix="/sweeps", tags=["sweeps"])
downloads = APIRouter(prefix="/sweeps", tags=["sweeps"])

_MEDIA_TYPES: dict[ReportFormat, str] = {
    "html": "text/html",
    "markdown": "text/markdown",
    "latex": "text/x-tex",
    "csv": "text/csv",
}


@router.get(
    "/{id}/report",
    response_class=Response,
    responses={200: {"content": {each: {} for each in _MEDIA_TYPES.values()}}},
)
def get_report(
    service: TheService,
    id: Id,
    format: Annotated[ReportFormat, Query(description="The file's format.")] = "html",
) -> Response:
    """Its verdict, tables and method as one file. The HTML has the plots too, and needs nothing."""
    report = reports.of_sweep(service, id)
    name = report.sweep.id + REPORT_SUFFIXES[format]
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(WRITERS[format](report), 200, headers, _MEDIA_TYPES[format])


@downloads.get(
    "/{id}/model",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def get_recommended_model(service: TheService, id: Id) -> Response:
    """The model of the configuration that its verdict recommends, as safetensors."""
    stored = SWEEPS.get(service, id).verdict
    verdict = stored or comparisons.of_sweep(service.database, service.storage, id).verdict
    if verdict.recommended is None or verdict.recommended.experiment_id is None:
        advice = "Any of its experiments that succeeded can be exported by its own id."
        raise Conflict(f"{id} recommends no model. {verdict.sentence} {advice}")
    return get_model(service, verdict.recommended.experiment_id)
