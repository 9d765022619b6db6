import numpy as np
import pytest

from dropworks import checksums, predictions
from dropworks.errors import ExperimentError
from dropworks.predictions import Predictions

COLUMNS = {"example": np.arange(300), "label": np.arange(300) % 3, "loss": np.full(300, 0.3125)}


def encoded():
    trivial = {"test": {"error": 0.5}}
    return predictions.encode(
        {"test": COLUMNS}, trivial, task="classification", classes=[*"abc"], train_examples=9
    )


def test_a_file_reads_back_in_small_types(tmp_path):
    (tmp_path / "file").write_bytes(encoded())
    checksums.check([encoded()], "file")
    file = Predictions.from_path(tmp_path / "file")
    np.testing.assert_equal(file.read("test"), COLUMNS)
    assert file.read("test", ["label"])["label"].itemsize == 1
    assert file.header.splits["test"].trivial == {"error": 0.5}
    with pytest.raises(ExperimentError, match="no split 'val': it has test"):
        file.read("val")


def test_a_damaged_column_is_refused_and_the_others_still_read():
    file = Predictions.from_bytes(encoded().replace(np.float32(0.3125).tobytes(), b"abcd", 1))
    assert len(file.read("test", ["label"])["label"]) == 300
    with pytest.raises(checksums.DamagedFile, match="test/loss doesn't match"):
        file.read("test", ["loss"])


@pytest.mark.parametrize(
    "content",
    [b"", b"no such file", encoded()[:50], encoded()[:-1], encoded().replace(b"0.5", b"0.6")],
    ids=range(5),
)
def test_a_damaged_file_is_refused(content):
    with pytest.raises(checksums.DamagedFile):
        Predictions.from_bytes(content).read("test")


def test_a_newer_file_asks_for_an_upgrade():
    with pytest.raises(ExperimentError, match="newer release"):
        Predictions.from_bytes(encoded().replace(b'"version":"1"', b'"version":"9"')).read("test")
