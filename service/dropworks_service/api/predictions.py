"""Routes for what an experiment's model predicted."""

from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from dropworks import spreadsheets
from dropworks.predictions import HeldOut
from dropworks.schemas import Confusion, Items, Prediction, PredictionQuery
from dropworks_service.api import streaming
from dropworks_service.api.dependencies import Id, TheService
from dropworks_service.experiments import predictions

router = APIRouter(prefix="/experiments", tags=["experiments"])


@router.get("/{id}/predictions", response_model=Items[Prediction], responses=streaming.FILES)
def get_predictions(
    service: TheService, id: Id, query: Annotated[PredictionQuery, Query()]
) -> StreamingResponse:
    """Each validation and test example, with its label and the kept model's answer."""
    pages = predictions.pages(service, id, query.split, wrong=query.wrong)
    if query.format == "json":
        return streaming.items(service, pages)
    if query.format == "jsonl":
        return streaming.file(service, f"{id}-predictions", "jsonl", map(streaming.jsonl, pages))
    header = spreadsheets.BYTE_ORDER_MARK + spreadsheets.header(Prediction.model_fields)
    lines = (spreadsheets.lines(dict(each).values() for each in page) for page in pages)
    return streaming.file(service, f"{id}-predictions", "csv", chain([header], lines))


@router.get("/{id}/confusion")
def get_confusion(
    service: TheService,
    id: Id,
    split: Annotated[HeldOut, Query(description="The held-out split.")] = "test",
) -> Confusion:
    """The confusion matrix, and each class's precision, recall and F1."""
    return predictions.confusion(service, id, split)
