import pytest

from dropworks.plugins import registry
from tests.core.training.conftest import storage  # noqa: F401


@pytest.fixture(autouse=True)
def _forget_definitions():
    """What a test defines with the decorators is unknown to the next one."""
    before = dict(registry._imported)
    yield
    registry._imported.clear()
    registry._imported.update(before)
