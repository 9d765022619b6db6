"""The UCI digits, from the table that scikit-learn ships."""

import gzip
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from dropworks.data.examples import Arrays, Source
from dropworks.data.files.trees import Folder, Tree
from dropworks.errors import DataError

DIGITS = [str(digit) for digit in range(10)]
_FILE = "digits.csv.gz"


def find_digits() -> Folder:
    # Locate scikit-learn without importing it, since the import takes about a second.
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise DataError("digits comes with scikit-learn, which is not installed")
    return Folder.of(Path(package.origin).parent / "datasets/data", [_FILE])


def read_digits(tree: Tree) -> Source:
    table = np.loadtxt(gzip.decompress(tree.read(_FILE)).splitlines(), np.uint8, delimiter=",")
    examples = Arrays("digits", table[:, :-1].reshape(-1, 8, 8, 1), table[:, -1], (0, 16))
    return Source("digits", DIGITS, {"train": examples}, channels=1)
