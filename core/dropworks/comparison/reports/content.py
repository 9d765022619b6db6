"""What a report says, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass

from dropworks.comparison.results import Comparison
from dropworks.comparison.verdict import advice
from dropworks.records import DataSummary, Environment
from dropworks.schemas import Confusion, Sweep
from dropworks.spec import documents
from dropworks.spec.sweep import SweepSpec


@dataclass(frozen=True)
class Report:
    sweep: Sweep
    comparison: Comparison
    """With its curves."""
    dataset: str | None = None
    """The name of the baseline's data set. None, like `data`, until one of its runs has read it."""
    data: DataSummary | None = None
    environments: Sequence[Environment] = ()
    """Of the runs that succeeded."""
    confusion: Confusion | None = None
    """On the test split, of the recommended configuration's best run in the search."""
    earlier_sweeps: int = 0
    """How many other sweeps confirmed a challenger on the same test split before this one."""

    @property
    def headline(self) -> str:
        outcome, use = self.comparison.verdict.outcome, self.comparison.recommended
        if use is None:
            return "No verdict yet" if outcome == "pending" else "No verdict"
        return f"{use.label} ranks first" if outcome == "descriptive" else advice(use, outcome)

    @property
    def spec(self) -> str:
        """As YAML that `dropworks run` takes."""
        spec = SweepSpec.model_validate(self.sweep.spec)
        return documents.dump(spec.model_dump(mode="json", exclude_none=True))

    @property
    def environment(self) -> dict[str, str]:
        """What the runs ran on, by name. Where they differ, it lists each value."""
        values: dict[str, dict[str, None]] = {}
        for each in self.environments:
            facts = {
                "device": each.device,
                "threads": str(each.threads),
                "precision": each.precision,
                "training recipe": each.recipe,
            }
            for name, value in (facts | dict(sorted(each.versions.items()))).items():
                values.setdefault(name, {})[value] = None
        return {name: ", ".join(distinct) for name, distinct in values.items()}
