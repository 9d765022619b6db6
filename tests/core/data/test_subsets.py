import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dropworks.data.examples import Arrays, Source
from dropworks.data.subsets import choose
from dropworks.errors import DataError
from dropworks.spec.experiment import DatasetSpec


def source(**counts):
    """Each split with so many examples of each class."""
    labels = {role: np.repeat(np.arange(len(each)), each) for role, each in counts.items()}
    splits = {role: Arrays(role, np.zeros((len(y), 1, 1, 1)), y) for role, y in labels.items()}
    return Source("x", list("abcdefgh"), splits)


def chosen(source, **fields):
    return choose(source, DatasetSpec(name="x", **fields))


@settings(max_examples=100)
@given(
    st.lists(st.integers(1, 60), min_size=2, max_size=8), st.integers(1, 300), st.floats(0, 0.99)
)
def test_validation_comes_out_of_the_subset_and_leaves_every_class(counts, limit, share):
    data = source(train=counts, test=counts)
    subset = chosen(data, train_limit=limit, validation=0)["train"]
    train, val, _ = chosen(data, train_limit=limit, validation=share).values()
    assert len(subset.rows) == min(limit, sum(counts))
    assert sorted([*train.rows, *val.rows]) == subset.rows.tolist()
    assert len(set(train.labels)) == min(limit, len(counts))
    assert set(subset.rows) <= set(chosen(data, train_limit=limit + 9, validation=0)["train"].rows)


def test_subsets_keep_the_classes_proportions():
    data = source(train=[600, 300, 100], test=[60, 30, 10])
    splits = chosen(data, train_limit=100, test_limit=20, validation=0.1)
    counts = [np.bincount(subset.labels).tolist() for subset in splits.values()]
    assert counts == [[54, 27, 9], [6, 3, 1], [12, 6, 2]]


@pytest.mark.parametrize(
    ("saved", "validation", "expected"),
    [
        ("train val test", "auto", "train:100 val:100 test:100"),
        ("train val test", 0.3, "train:70 train:30 test:100"),
        ("train val test", "test", "train:100 test:100 test:100"),
        ("train test", "auto", "train:90 train:10 test:100"),
        ("train test", 0, "train:100 train:0 test:100"),
        ("train val", "auto", "train:90 train:10 val:100"),
        ("train", "auto", "train:72 train:8 train:20"),
    ],
)
def test_what_stands_in_for_each_split(saved, validation, expected):
    splits = chosen(source(**{role: [50, 50] for role in saved.split()}), validation=validation)
    assert " ".join(f"{s.examples.origin}:{len(s.rows)}" for s in splits.values()) == expected


def test_a_held_out_test_split_is_never_trained_on_and_ignores_the_train_limit():
    data = source(train=[50, 50])
    whole, small = chosen(data), chosen(data, train_limit=10)
    assert whole["test"].rows.tolist() == small["test"].rows.tolist()
    assert not set(whole["test"].rows) & {*whole["train"].rows, *whole["val"].rows}


def test_one_image_a_class_and_no_test_split_is_refused():
    with pytest.raises(DataError, match="no test split"):
        chosen(source(train=[1, 1, 1]))


def test_validation_from_all_is_the_same_for_every_train_limit():
    data = source(train=[600, 300, 100], test=[6, 3, 1])
    whole = chosen(data)
    for limit in (10, 100, 900):
        splits = chosen(data, train_limit=limit, validation_from="all")
        assert splits["val"].rows.tolist() == whole["val"].rows.tolist()
        assert len(splits["train"].rows) == limit
        assert set(splits["train"].rows) <= set(whole["train"].rows)
