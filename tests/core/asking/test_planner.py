"""The planner, from made-up summaries of data sets."""

import re
from collections import Counter

import pytest

from dropworks import methods
from dropworks.asking import briefing
from dropworks.asking.costs import Cluster
from dropworks.asking.planner import plan
from dropworks.asking.request import Request
from dropworks.errors import DataError
from dropworks.plugins.description import Plugin
from dropworks.records import DataSummary
from dropworks.schemas import Dataset
from dropworks.spec import SpecError, documents
from dropworks.spec.versions import parse_sweep

TWO_CORES = Cluster(2)
UNEVEN = [140, 100, 60, 40, 20]


def dataset(sizes, side=8, splits=("train",), source="upload", test_share=0.2):
    test = [round(test_share * size) for size in sizes]
    rest = [size - held for size, held in zip(sizes, test, strict=True)]
    val = [size // 10 for size in rest]
    val[0] += round(sum(rest) / 10) - sum(val)
    train = [size - held for size, held in zip(rest, val, strict=True)]
    counts = {"train": train, "val": val, "test": test}
    data = DataSummary(
        classes=[f"c{number}" for number in range(len(sizes))],
        left_out=[],
        **{split: sum(each) for split, each in counts.items()},
        **{f"{split}_counts": each for split, each in counts.items()},
    )
    described = {"data": data, "image_side": side, "saved_splits": splits}
    return Dataset(name="mine", source=source, description="", **described)


def planned(data, cluster=TWO_CORES, plugins=(), **request):
    return plan(data, Request.parse(request), cluster, plugins)


def said(found):
    return "\n".join(briefing.of_plan(found, TWO_CORES, 600))


def test_every_method_gets_as_many_settings_as_the_tuned_baseline():
    sweep = planned(dataset([500] * 10)).sweep
    challengers = Counter(each["dropout.method"] for each in sweep["configurations"])
    baselines = Counter(each["dropout.method"] for each in sweep["baseline"])
    assert baselines == {"none": 1, "standard": 4}
    assert challengers == dict.fromkeys(methods.built_in().keys() - {"none"}, 4)
    first_turn = sweep["configurations"][: len(challengers)]
    assert {each["dropout.method"] for each in first_turn} == challengers.keys()
    parsed = parse_sweep(documents.parse(documents.dump(sweep).encode()), [])
    assert len(parsed.plan()) == 5 + challengers.total()
    assert parsed.races
    assert parsed.needs_pilot


def test_a_plugins_method_joins_unless_it_needs_a_value_that_nobody_gave():
    plugins = [
        Plugin(kind="method", name="jitter", settings={"width": {"type": "number", "default": 1}}),
        Plugin(kind="method", name="picky", settings={"depth": {"type": "integer"}}),
    ]
    found = planned(dataset([500] * 10), plugins=plugins)
    assert len(found.contest.challengers["jitter"]) == found.contest.settings
    assert "Left out: picky (dropout.depth: is required)" in said(found)
    assert [each["name"] for each in parse_sweep(found.sweep, plugins).base["plugins"]] == [
        "jitter"
    ]
    given = planned(dataset([500] * 10), plugins=plugins, changes={"dropout.depth": 2})
    assert "picky" in given.contest.challengers


def test_chosen_methods_still_meet_both_baselines():
    contest = planned(dataset([500] * 10), methods="multi-sample, malicious").contest
    assert set(contest.challengers) == {"multi-sample", "malicious"}
    assert set(contest.baselines) == {"no dropout", "ordinary dropout"}


def test_a_few_hundred_uneven_photos_get_a_frozen_backbone_folds_and_a_balanced_metric():
    found = planned(dataset(UNEVEN, side=640))
    spec = found.shared
    assert (spec.model.name, spec.model.freeze) == ("timm/resnet18.a1_in1k", True)
    assert dict(spec.dataset.augment) == {"crop": False, "flip": False}
    assert (found.sweep["folds"], found.sweep["objective"]) == (5, "val_balanced_error")
    assert spec.training.class_weights == "balanced"
    assert found.detectable > planned(dataset([72] * 5, side=640)).detectable


def test_a_backbone_that_the_user_unfreezes_gets_the_rate_for_fine_tuning():
    frozen, tuned = (
        planned(dataset(UNEVEN, side=640), budget="7d", changes=changes)
        for changes in ({}, {"model.freeze": False})
    )
    assert tuned.shared.model.pretrained
    assert tuned.shared.optimizer.lr < frozen.shared.optimizer.lr / 10
    assert tuned.seconds > 10 * frozen.seconds


def test_classes_are_not_weighted_for_a_metric_that_counts_examples():
    found = planned(dataset(UNEVEN), objective="loss")
    assert (found.sweep["objective"], found.shared.training.class_weights) == ("val_loss", None)


@pytest.mark.parametrize(
    ("data", "cluster", "model", "image_size"),
    [
        (dataset([180] * 10), TWO_CORES, "mlp", 8),
        (dataset([180] * 10, side=28), TWO_CORES, "poster_cnn", 28),
        (dataset([5000] * 10, side=32), Cluster(8, gpus=1), "cnn8", 32),
        (dataset(UNEVEN, side=32), TWO_CORES, "timm/resnet18.a1_in1k", 128),
        (dataset([180] * 10, side=None, source="plugin"), TWO_CORES, "mlp", None),
    ],
)
def test_the_model_suits_the_images_and_the_hardware(data, cluster, model, image_size):
    spec = planned(
        data, cluster, [Plugin(kind="dataset", name="mine")][: image_size is None]
    ).shared
    assert (spec.model.name, spec.dataset.image_size) == (model, image_size)


def test_folds_are_not_chosen_where_they_would_mix_a_users_splits_or_lack_a_class():
    own_splits = planned(dataset([100] * 4, splits=["train", "test"]))
    assert "folds" not in own_splits.sweep
    assert "--set folds=5" in said(own_splits)
    rare_class = planned(dataset([100, 100, 100, 4]))
    assert "folds" not in rare_class.sweep
    assert "'c3' has too few examples" in said(rare_class)


def test_a_large_data_set_is_limited_to_what_the_budget_allows_and_the_plan_says_so():
    data = dataset([6000] * 10, side=28)
    short, longer, ample = (planned(data, budget=budget) for budget in ("10m", "30m", "7d"))
    assert short.shared.dataset.train_limit < longer.shared.dataset.train_limit
    assert ample.shared.dataset.train_limit is None
    assert f"It takes {short.shared.dataset.train_limit:,} of the 48,000" in said(short)
    assert short.seconds <= 10 * 60


def test_the_time_already_spent_comes_out_of_the_sweeps_budget():
    data, request = dataset([180] * 10), Request.parse({"budget": "5m"})
    at_once, later = (plan(data, request, TWO_CORES, spent=s).sweep["budget"] for s in (0, 60))
    assert later + 60 == at_once < 300


def test_the_users_changes_win_and_enter_the_estimate():
    short, long = (
        planned(dataset([500] * 10), budget="1d", changes={"training.epochs": epochs, "folds": 3})
        for epochs in (5, 50)
    )
    assert (short.sweep["base"]["training"]["epochs"], short.sweep["folds"]) == (5, 3)
    assert short.seconds < long.seconds


def test_a_budget_too_short_for_a_round_is_refused_with_budgets_that_work():
    data = dataset(UNEVEN, side=640)
    with pytest.raises(SpecError, match=r"budget: is too short .*\(got 30 s\)") as refusal:
        planned(data, budget="30s")
    one_round, whole = re.findall(r"\d+m\b", str(refusal.value))
    assert not planned(data, budget=one_round).fits
    assert planned(data, budget=whole).fits


@pytest.mark.parametrize(
    ("data", "changes", "message"),
    [
        (dataset([20, 20]), {}, "40 usable examples, too few .* at least 100"),
        (dataset([595, 5]), {}, "too uniform .* all but 5 of its 600 examples are 'c0'"),
        (dataset([3] * 50), {}, "3 examples in a typical class"),
        (dataset([100, 100, 4]), {"folds": 5}, "too few examples of 'c2' for 5 folds"),
        (dataset([200] * 2, splits=["train", "test"], test_share=0.02), {}, "8 test examples"),
    ],
)
def test_data_that_allows_no_answer_is_refused(data, changes, message):
    with pytest.raises(DataError, match=message):
        planned(data, changes=changes)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"model": "mpl"}, "model.name: .*did you mean 'mlp'"),
        ({"methods": "malicous"}, "methods: .*did you mean 'malicious'"),
        ({"methods": "none"}, "methods: is no challenger"),
        ({"objective": "accuracy"}, "objective: should be 'val_loss'"),
        ({"budget": "soon"}, "budget: should be a number of seconds"),
        ({"margin": -1}, "margin: should be greater than 0"),
        ({"changes": {"training.epoch": 3}}, "did you mean 'epochs'"),
        ({"changes": {"model.name": "cnn8"}}, "can't set model.name.* give it as --model"),
        ({"changes": {"folds": "many"}}, "folds: should be a valid integer"),
    ],
)
def test_a_mistake_in_the_request_is_named(request_, message):
    with pytest.raises(SpecError, match=message):
        planned(dataset([180] * 10), **request_)
