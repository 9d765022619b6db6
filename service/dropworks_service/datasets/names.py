"""Refusing, at submission, a spec that names no data set."""

from collections.abc import Iterable

from dropworks.data.sources.listing import check_exists
from dropworks.spec import ExperimentSpec
from dropworks_service.service import Service


def check_named(service: Service, specs: Iterable[ExperimentSpec]) -> None:
    """Raise `SpecError`, unless the nodes of an external Ray may have data that we can't see."""
    if service.settings.ray_address is None:
        for name in dict.fromkeys(spec.dataset.name for spec in specs):
            check_exists(name, service.settings.data_dir, service.storage)
