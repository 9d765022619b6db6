import pytest
import torch

from tests.core.nn.recording import drawn_masks  # noqa: F401


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
