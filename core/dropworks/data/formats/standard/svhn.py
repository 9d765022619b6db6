"""The cropped Street View House Numbers, as MATLAB files."""

import numpy as np

from dropworks.data.examples import Arrays, Source
from dropworks.data.files.errors import reading
from dropworks.data.files.trees import Tree
from dropworks.data.formats.standard.digits import DIGITS
from dropworks.data.formats.standard.mat import read_mat


class Svhn:
    @property
    def files(self) -> list[str]:
        return ["train_32x32.mat", "test_32x32.mat"]

    def read(self, tree: Tree, paths: list[str]) -> Source:
        train, test = (_examples(tree, path) for path in paths)
        return Source(tree.origin, DIGITS, {"train": train, "test": test})


def _examples(tree: Tree, path: str) -> Arrays:
    with reading(tree.where(path)):
        saved = read_mat(tree.read(path))
        if not {"X", "y"} <= saved.keys() or saved["X"].shape[:-1] != (32, 32, 3):
            raise ValueError("it should hold images X of the shape (32, 32, 3, N), and labels y")
        labels = saved["y"].ravel()
        if not np.isin(labels, range(11)).all():
            raise ValueError("its labels should be from 1 to 10")
        return Arrays(tree.where(path), saved["X"].transpose(3, 0, 1, 2), labels % 10)
