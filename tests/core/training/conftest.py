import pytest

from tests.core.nn.recording import drawn_masks  # noqa: F401


@pytest.fixture
def storage(tmp_path):
    from dropworks.storage import Storage

    return Storage(tmp_path / "storage")
