"""Routes for comparisons."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from dropworks.comparison.ranking import Question
from dropworks.comparison.results import MAX_COMPARED, TOO_MANY, Comparison
from dropworks.objective import DEFAULT_OBJECTIVE, Objective
from dropworks.spec.experiment import ObjectiveName
from dropworks_service.api.dependencies import Id, TheService
from dropworks_service.sweeps import comparisons

router = APIRouter(tags=["comparisons"])

Target = Annotated[
    float | None,
    Query(ge=0, le=1, description="The validation error to report the epochs and seconds to."),
]
_LAST_EPOCHS = Query(ge=1, le=100_000, description="Average the objective over this many.")
WithCurves = Annotated[bool, Query(description="Add each configuration's mean curves.")]


@router.get("/sweeps/{id}/comparison")
def compare_sweep(
    service: TheService,
    id: Id,
    objective: Annotated[
        ObjectiveName | None, Query(description="What ranks them, in place of the sweep's own.")
    ] = None,
    last_epochs: Annotated[int | None, _LAST_EPOCHS] = None,
    target_error: Target = None,
    curves: WithCurves = False,
) -> Comparison:
    """Its configurations so far, best first, and its verdict once it has ended."""
    return comparisons.of_sweep(
        service.database,
        service.storage,
        id,
        objective=objective,
        last_epochs=last_epochs,
        target_error=target_error,
        curves=curves,
    )


@router.get("/comparison")
def compare_experiments(
    service: TheService,
    experiment: Annotated[
        list[str],
        Query(
            description="Their ids. The first is of the baseline.",
            json_schema_extra={"maxItems": MAX_COMPARED},
        ),
    ],
    objective: Annotated[ObjectiveName, Query(description="What ranks them.")] = DEFAULT_OBJECTIVE,
    last_epochs: Annotated[int, _LAST_EPOCHS] = 1,
    target_error: Target = None,
    curves: WithCurves = False,
) -> Comparison:
    """Any experiments, grouped by their specs apart from seed, name, tags and priority."""
    if len(experiment) > MAX_COMPARED:
        raise HTTPException(422, TOO_MANY)
    question = Question(Objective(objective, last_epochs), target_error, curves)
    return comparisons.of_experiments(service.database, service.storage, experiment, question)
