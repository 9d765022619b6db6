from pathlib import Path

import pytest

from dropworks.spec import ExperimentSpec, documents
from dropworks.spec.sweep import SweepSpec, is_sweep

EXAMPLES = Path(__file__).parents[1] / "examples"
CONFIGURATIONS = {
    "table1": 3,
    "figure3": 7,
    "figure5": 12,
    "figure6": 3,
    "figure7": 7,
    "schedules": 12,
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_is_accepted_and_each_study_has_its_configurations(path):
    document = documents.read(path)
    spec = (SweepSpec if is_sweep(document) else ExperimentSpec).parse(document)
    if wanted := CONFIGURATIONS.get(path.stem.split("-")[0]):
        assert len(spec.plan()) == wanted
