"""The metrics of classification that are no mean over examples, as scikit-learn defines them.

Each takes (examples, resamples) weights or None, and gives a score for each resample.
"""

from collections.abc import Iterator

import numpy as np

from dropworks.tasks.base import Array, Columns, Floats

CALIBRATION_BINS = 15
_BLOCK_CLASSES = 64


def balanced_error(columns: Columns, weights: Floats | None) -> Floats:
    """One minus the mean recall of the classes that occur."""
    right, actual, _ = class_counts(columns, weights)
    return 1 - _mean_where_defined(right / actual)


def f1(columns: Columns, weights: Floats | None) -> Floats:
    """The mean over the classes that occur or are predicted."""
    right, actual, predicted = class_counts(columns, weights)
    return _mean_where_defined(2 * right / (actual + predicted))


def mcc(columns: Columns, weights: Floats | None) -> Floats:
    """Matthews' correlation, which is 0 where the labels or the predictions never vary."""
    right, actual, predicted = class_counts(columns, weights)
    total = actual.sum(0)
    covariance = right.sum(0) * total - (actual * predicted).sum(0)
    variances = (total**2 - (actual**2).sum(0)) * (total**2 - (predicted**2).sum(0))
    return np.where(variances > 0, covariance / np.sqrt(variances), 0)


def ece(columns: Columns, weights: Floats | None) -> Floats:
    """The mean gap between confidence and accuracy, over equally wide bins of the confidence."""
    confidence = columns["confidence"].astype(np.float64)
    bins = (np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS).searchsorted(confidence)
    gaps = confidence - (columns["predicted"] == columns["label"])
    total = len(gaps) if weights is None else weights.sum(0)
    return np.asarray(np.abs(_sums(bins, CALIBRATION_BINS, weights, gaps)).sum(0) / total)


def auc(columns: Columns, weights: Floats | None) -> Floats:
    """The mean over the classes that occur of each one's area against all the others."""
    labels = columns["label"]
    total = None if weights is None else weights.sum(0)
    areas = [
        _area(scores, labels == label)
        if weights is None or total is None
        else _weighted_area(scores, labels == label, weights, total)
        for label, scores in _by_class(columns["probabilities"])
    ]
    return _mean_where_defined(np.stack(areas))


def class_counts(columns: Columns, weights: Floats | None) -> tuple[Floats, Floats, Floats]:
    """(classes, resamples) each: the right answers, the examples, and the predictions."""
    labels, predicted = columns["label"], columns["predicted"]
    classes = int(max(labels.max(), predicted.max())) + 1
    return (
        _sums(labels, classes, weights, labels == predicted),
        _sums(labels, classes, weights),
        _sums(predicted, classes, weights),
    )


def _by_class(probabilities: Array) -> Iterator[tuple[int, Array]]:
    """Each class with its column. Of two classes, the second says all there is."""
    classes = probabilities.shape[1]
    for start in range(int(classes == 2), classes, _BLOCK_CLASSES):
        # Columns are copied a block at a time, since reading one alone strides through all memory.
        block = probabilities[:, start : start + _BLOCK_CLASSES].astype(np.float32)
        yield from enumerate(np.ascontiguousarray(block.T), start)


def _area(scores: Array, positive: Array) -> Floats:
    """The chance that a positive example scores above a negative one. A tie counts half."""
    positives, negatives = scores[positive], np.sort(scores[~positive])
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return np.asarray(below.sum(keepdims=True) / (2 * len(positives) * len(negatives)))


def _weighted_area(scores: Array, positive: Array, weights: Floats, total: Floats) -> Floats:
    levels, level_of = np.unique(scores[positive], return_inverse=True)
    at_level = _sums(level_of, len(levels), weights[positive])
    # A negative example's place is 2i if it lies just below level i, and 2i + 1 if it ties with it.
    places = levels.searchsorted(scores, "left") + levels.searchsorted(scores, "right")
    # Most negatives lie below every positive, and need not be summed one by one.
    at_place = _sums(places, 2 * len(levels) + 1, weights, ~positive & (places > 0))
    negatives = total - at_level.sum(0)
    above = at_place.sum(0) - at_place.cumsum(0)[1::2] + at_place[1::2] / 2
    return np.asarray(1 - (at_level * above).sum(0) / (at_level.sum(0) * negatives))


def _sums(keys: Array, size: int, weights: Floats | None, values: Array | None = None) -> Floats:
    """(size, resamples): for each key, the weighted sum of its examples' values, by default 1."""
    keys = keys.astype(np.intp)
    values = np.ones(len(keys)) if values is None else values.astype(np.float64)
    if weights is None or weights.shape[1] == 1:
        values = values if weights is None else values * weights[:, 0]
        return np.bincount(keys, values, size).astype(np.float64)[:, None]
    from scipy.sparse import coo_array  # slow to import, and only resampling needs it

    counted = np.flatnonzero(values)
    members = coo_array((values[counted], (keys[counted], counted)), (size, len(keys)))
    return np.asarray(members @ weights)


def _mean_where_defined(by_class: Floats) -> Floats:
    return np.asarray(np.nansum(by_class, 0) / (~np.isnan(by_class)).sum(0))
