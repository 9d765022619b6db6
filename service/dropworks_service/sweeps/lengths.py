"""The trials of a sweep at another length of training."""

from collections.abc import Sequence
from typing import Any

from dropworks.spec.sweep import SweepSpec
from dropworks_service.database.tables import TrialRow
from dropworks_service.sweeps import trials


def replanned(found: Sequence[TrialRow], old: SweepSpec, new: SweepSpec) -> list[dict[str, Any]]:
    """Each trial's values under `new`. They are resolved again, as schedules follow the length."""
    before, after = old.listed_configurations(), new.listed_configurations()
    listed = {before[origin].key: after[origin] for origin in reversed(before)}
    return [
        trials.planned(row.point, new.configuration(row.point) if row.point else listed[row.key])
        for row in found
    ]
