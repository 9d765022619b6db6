"""Routes for comparisons."""

from typing import Annotated

from fastapi import APIRouter, Query

from dropworks.comparison.ranking import Question
from dropworks.comparison.results import Comparison
from dropworks.objective import DEFAULT_OBJECTIVE, Objective
from dropworks.spec.experiment import ObjectiveName
from dropworks_service.api.dependencies import Id, TheService
from dropworks_service.sweeps import comparisons

router = APIRouter(tags=["comparisons"])

MAX_COMPARED = 1000

Target = Annotated[
    float | None,
    Query(ge=0, le=1, description="The validation error to report the epochs and seconds to."),
]
WithCurves = Annotated[bool, Query(description="Add each configuration's mean curves.")]


@router.get("/sweeps/{id}/comparison")
def compare_sweep(
    service: TheService, id: Id, target_error: Target = None, curves: WithCurves = False
) -> Comparison:
    """Its configurations so far, best first, and its verdict once it has ended."""
    return comparisons.of_sweep(
        service.database, service.storage, id, target_error=target_error, curves=curves
    )


@router.get("/comparison")
def compare_experiments(
    service: TheService,
    experiment: Annotated[
        list[str],
        Query(max_length=MAX_COMPARED, description="Their ids. The first is of the baseline."),
    ],
    objective: Annotated[ObjectiveName, Query(description="What ranks them.")] = DEFAULT_OBJECTIVE,
    last_epochs: Annotated[
        int, Query(ge=1, le=100_000, description="Average the objective over this many.")
    ] = 1,
    target_error: Target = None,
    curves: WithCurves = False,
) -> Comparison:
    """Any experiments, grouped by their specs apart from seed, name, tags and priority."""
    question = Question(Objective(objective, last_epochs), target_error, curves)
    return comparisons.of_experiments(service.database, service.storage, experiment, question)
