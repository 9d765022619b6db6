"""Refusing, at submission, a spec that names no data set."""

from collections.abc import Iterable

from dropworks.data.sources.listing import check_exists
from dropworks.spec import ExperimentSpec
from dropworks_service import plugins
from dropworks_service.service import Service


def check_named(service: Service, specs: Iterable[ExperimentSpec]) -> None:
    """Raise `SpecError`, unless the nodes of an external Ray may have data that we can't see."""
    if service.settings.ray_address is None:
        suggested = [each.name for each in plugins.added(service) if each.kind == "dataset"]
        for name in dict.fromkeys(s.dataset.name for s in specs if not s.plugin("dataset")):
            check_exists(name, service.settings.data_dir, service.storage, suggested)
