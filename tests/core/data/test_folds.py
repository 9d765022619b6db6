import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dropworks.data import loading, preparation
from dropworks.errors import DataError
from dropworks.spec import ExperimentSpec, SpecError
from dropworks.spec.configuration import configure
from tests.core.data.samples import PETS, assert_same, pixels, write
from tests.core.data.test_subsets import chosen, source


def identities(subset):
    splits, rows, _ = subset.origins()
    return list(zip(splits.tolist(), rows.tolist(), strict=True))


@settings(max_examples=60, derandomize=True)
@given(
    st.lists(st.integers(10, 40), min_size=2, max_size=8),
    st.sampled_from(["train", "train test", "test val train"]),
    st.integers(2, 6),
)
def test_folds_share_a_quarter_and_hold_out_each_other_example_once(counts, saved, folds):
    data = source(**dict.fromkeys(saved.split(), counts))
    everything = sorted((role, row) for role in saved.split() for row in range(sum(counts)))
    splits = [chosen(data, folds=folds, fold=fold) for fold in range(folds)]
    val = identities(splits[0]["val"])
    assert len(val) == round(len(everything) / 4)
    for each in splits:
        assert identities(each["val"]) == val
        assert sorted(one for subset in each.values() for one in identities(subset)) == everything
    assert sorted(val + [one for each in splits for one in identities(each["test"])]) == everything
    by_class = np.array([np.bincount(each["test"].labels) for each in splits])
    assert np.ptp(by_class, axis=0).max() <= 1
    assert np.ptp(by_class.sum(1)) <= 1
    quarters = np.array(counts) * len(saved.split()) / 4
    assert np.abs(np.bincount(splits[0]["val"].labels) - quarters).max() < 1.5
    final = chosen(data, folds=folds, fold="all")
    assert [sorted(identities(subset)) for subset in final.values()] == [everything, [], []]


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.integers(20, 200), min_size=1, max_size=7), st.integers(1, 5))
def test_a_rare_class_is_refused_with_remedies_that_work(others, rare):
    with pytest.raises(DataError, match=f"class 'a' of x has {rare} example") as refusal:
        chosen(source(train=[rare, *others]), folds=6)
    enough = int(re.search(r"give each class (\d+)", str(refusal.value))[1])
    assert 0 in chosen(source(train=[enough, *others]), folds=6, fold=5)["test"].labels
    if fewer := re.search(r"set dataset.folds to (\d+)", str(refusal.value)):
        assert 0 in chosen(source(train=[rare, *others]), folds=int(fewer[1]))["test"].labels


def test_a_train_limit_limits_the_pool_or_only_what_each_fold_trains_on():
    data = source(train=[150, 150], test=[50, 50])

    def sizes(**fields):
        return [len(subset.rows) for subset in chosen(data, folds=5, **fields).values()]

    assert sizes(train_limit=200) == [120, 50, 30]
    assert sizes(train_limit=200, fold="all") == [200, 0, 0]
    assert sizes(train_limit=200, validation_from="all") == [200, 100, 60]
    assert sizes(validation=0) == [320, 0, 80]


@pytest.mark.parametrize("lacking", [None, "memory", "disk"])
def test_a_fold_has_the_pixels_of_its_files(load, data_dir, shrink, lacking):
    write(data_dir / "pets", PETS | {"test/dog/empty.png": b""})
    whole = load("pets", folds=3, fold="all")
    if lacking:
        shrink(lacking)
    data = load("pets", folds=3, fold=1)
    assert (len(whole.train), len(whole.val), len(whole.test)) == (25, 0, 0)
    assert data.summary.pooled
    for role, split in {"val": data.val, "test": data.test}.items():
        files = data.origins[role].files
        assert [file.split("/")[0] for file in files] == data.origins[role].splits.tolist()
        assert [file.split("/")[1] for file in files] == [data.classes[n] for n in split.labels]
        saved = [preparation.to_square(PETS[file], SQUARE, file) for file in files]
        np.testing.assert_array_equal(pixels(split), saved)


SQUARE = preparation.Square(8, 3, "pad", None)


def test_all_folds_share_one_decoding_and_their_validation_split(load, data_dir, monkeypatch):
    write(data_dir / "pets", PETS)
    names, to_square = [], preparation.to_square
    monkeypatch.setattr(preparation, "to_square", lambda *a: names.append(a[-1]) or to_square(*a))
    folds = [load("pets", folds=3, fold=fold) for fold in range(3)]
    load("pets", folds=3, fold="all")
    loading.forget()
    assert_same(load("pets", folds=3, fold=2), folds[2])
    assert len(names) == len(PETS)
    distinct = {role: len({each.fingerprints[role] for each in folds}) for role in ("val", "test")}
    assert distinct == {"val": 1, "test": 3}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fold": 1}, "dataset.fold: applies only with dataset.folds"),
        ({"folds": 1}, "dataset.folds: should be greater than or equal to 2"),
        ({"folds": 3, "fold": 3}, 'dataset.fold: should be from 0 to 2, or "all"'),
        ({"folds": 3, "fold": True}, "dataset.fold: should be a fold's number"),
        ({"folds": 3, "validation": "test"}, "dataset.validation: should be a fraction"),
        ({"folds": 3, "test_limit": 9}, "dataset.test_limit: has no effect"),
    ],
)
def test_settings_that_contradict_folds_are_refused(fields, message):
    with pytest.raises(SpecError, match=message):
        ExperimentSpec.parse({"dataset": {"name": "digits", **fields}})


def test_a_sweep_drops_the_choice_of_epoch_from_the_final_fit():
    base = {"dataset": {"name": "digits"}, "training": {"keep": "best", "monitor": "val_loss"}}
    spec = configure(base, {"dataset.folds": 5, "dataset.fold": "all"}).spec
    assert (spec.training.keep, spec.training.monitor) == ("last", None)
    assert ExperimentSpec.parse(spec.model_dump(mode="json")) == spec
