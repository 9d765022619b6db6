"""The cropped Street View House Numbers, as MATLAB files."""

from io import BytesIO

from dropworks.data.examples import Arrays, Source, reading
from dropworks.data.formats.digits import DIGITS
from dropworks.data.trees import Tree


class Svhn:
    @property
    def files(self) -> list[str]:
        return ["train_32x32.mat", "test_32x32.mat"]

    def read(self, tree: Tree, paths: list[str]) -> Source:
        train, test = (_examples(tree, path) for path in paths)
        return Source(tree.origin, DIGITS, {"train": train, "test": test})


def _examples(tree: Tree, path: str) -> Arrays:
    from scipy.io import matlab

    with reading(tree.where(path), matlab.MatReadError, LookupError, TypeError):
        saved = matlab.loadmat(BytesIO(tree.read(path)))
        labels = saved["y"].ravel()
        labels[labels == 10] = 0
        return Arrays(tree.where(path), saved["X"].transpose(3, 0, 1, 2), labels)
