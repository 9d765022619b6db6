from contextlib import contextmanager
from unittest import mock

import pytest

from dropworks.nn import masks


@contextmanager
def recording_masks():
    drawn, draw = [], masks.random_mask

    def recording(*arguments):
        drawn.append(draw(*arguments))
        return drawn[-1]

    with mock.patch.object(masks, "random_mask", recording):
        yield drawn


@pytest.fixture
def drawn_masks():
    """Every mask that is drawn, in order, for a literal implementation to use again."""
    with recording_masks() as drawn:
        yield drawn
