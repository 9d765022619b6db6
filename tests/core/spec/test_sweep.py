import pytest

from dropworks.spec import ExperimentSpec, SpecError
from dropworks.spec.configuration import label
from dropworks.spec.sweep import SweepSpec
from dropworks.training import train

BASE = {"dataset": {"name": "digits"}, "model": {"name": "mlp"}}
SAMPLES = {"dropout.samples": {"values": [1, 8]}}
RANDOM = {"search": "random", "trials": 4}
ON_TEST = {"base": {"dataset": {"name": "digits", "validation": "test"}}}


def sweep(space=SAMPLES, **fields):
    return SweepSpec.parse({"base": BASE, "space": space, **fields})


def labels(spec):
    return [label(configuration.params) for _, configuration in spec.plan()]


def values(*listed, **more):
    return {"values": list(listed), **more}


def test_fields_vary_only_where_they_have_an_effect():
    space = {
        "dropout.method": values("standard", "none", "malicious"),
        "dropout.schedule.kind": values("static", "periodic"),
        "dropout.schedule.period": {"integers": [2, 3]},
    }
    assert labels(sweep(space)) == [
        "method=standard",
        "method=none",
        "method=malicious dropout.schedule.kind=static",
        "method=malicious dropout.schedule.kind=periodic period=2",
        "method=malicious dropout.schedule.kind=periodic period=3",
    ]


def test_a_field_can_wait_for_a_condition():
    space = {
        "optimizer.lr": values(0.1, 0.2, when={"optimizer.name": ["sgd", "adamw"]}),
        "optimizer.name": values("adam", "sgd"),
    }
    assert [each.spec.optimizer.lr for _, each in sweep(space).plan()] == [1e-3, 0.1, 0.2]


def test_configurations_that_train_alike_run_once():
    space = {
        "dropout.method": values("standard", "none"),
        "dropout.ratios": values(0.3, [0.3, 0.3], 0),
        "dropout.samples": values(1, 2),
    }
    assert labels(sweep(space)) == [
        "method=standard samples=1 ratios=0.3",
        "method=standard samples=2 ratios=0.3",
        "method=standard samples=1 ratios=0",
    ]


def test_the_ratio_of_a_site_that_is_always_malicious_makes_no_new_configuration():
    base = BASE | {"dropout": {"method": "malicious"}}
    assert len(sweep({"dropout.ratios": values([0.3, 0.1], [0.3, 0.5])}, base=base).plan()) == 1


def test_defaults_resolve_again_for_each_configuration():
    spec = sweep({"model.name": values("cnn8", "vgg16")}, base={"dataset": {"name": "cifar10"}})
    found = [(each.spec.optimizer.name, each.spec.dropout.ratios) for _, each in spec.plan()]
    assert found == [("adam", [0.4, 0.3]), ("sgd", [0.5, 0.5])]


def test_a_baseline_outside_the_space_sheds_what_the_base_sets_for_the_others():
    base = BASE | {"dropout": {"method": "malicious", "scope": "batch"}}
    space = {
        "dropout.schedule.rho": values("1%", 2),
        "dropout.schedule": values({"kind": "random"}),
    }
    assert labels(sweep(space, base=base, baseline={"dropout.method": "standard"})) == [
        "method=standard",
        "schedule={kind: random} rho=1%",
        "schedule={kind: random} rho=2",
    ]


def test_a_random_search_draws_different_configurations_in_range_and_repeats_itself():
    space = {
        "dropout.method": values("standard", "malicious"),
        "dropout.schedule.rho": {"log_uniform": ["0.1%", "10%"]},
    }
    spec = sweep(space, search="random", trials=30)
    percents = [float(each.spec.dropout.schedule.rho[:-1]) for _, each in spec.plan()[1:]]
    assert len(set(percents)) == 30
    assert 0.1 <= min(percents) < 0.5 < 2 < max(percents) <= 10
    assert labels(SweepSpec.model_validate_json(spec.model_dump_json())) == labels(spec)


def test_a_random_search_ends_when_the_space_runs_out():
    assert labels(sweep(search="random", trials=50)) == ["samples=1", "samples=8"]


def test_confirmation_takes_as_many_seeds_and_none_of_the_same():
    assert sweep(seeds=[0, 1000, 1002]).confirmation_seeds() == [1001, 1003, 1004]
    assert sweep().confirmation == sweep(seeds=[0, 1], **ON_TEST).confirmation == 0


def test_listed_configurations_and_candidates_for_the_baseline_need_no_space():
    baseline = [{"dropout.method": "none"}, {"dropout.ratios": 0.2}, {"dropout.ratios": 0}]
    listed = [{"dropout.samples": 8}, {"dropout.ratios": 0.2}]
    spec = sweep(None, baseline=baseline, configurations=listed, seeds=3)
    assert labels(spec) == ["method=none", "ratios=0.2", "samples=8"]
    assert (len(spec.baseline_configurations()), spec.seeds) == (2, [0, 1, 2])


@pytest.mark.parametrize(
    ("fields", "training"),
    [
        ({"seeds": "auto", "folds": 5, "budget": "10m"}, {"epochs": "auto", "keep": "best"}),
        ({"last_epochs": 3}, {"epochs": "auto"}),
        ({"stop_early": "asha"}, {"epochs": 10}),
        ({"baseline": {"training.epochs": 3}}, {"epochs": 10}),
        (ON_TEST, {"epochs": 10}),
    ],
)
def test_epochs_that_are_left_out_mean_auto_where_a_pilot_can_choose_them(fields, training):
    spec = sweep(**fields)
    assert spec.base["training"] == training
    assert SweepSpec.parse(spec.model_dump(mode="json")) == spec


def test_runs_take_the_sweeps_tags_and_priority_or_else_the_bases():
    spec = sweep(base=BASE | {"tags": ["a"], "training": {"seed": 7}}, priority=2, name="s" * 200)
    run = ExperimentSpec.parse(spec.experiment(spec.plan()[1][1], 3).model_dump())
    assert (spec.seeds, run.tags, run.priority, run.training.seed) == ([7], ["a"], 2, 3)


@pytest.mark.parametrize(
    ("fields", "field", "message"),
    [
        ({"space": {"dropout.sample": values(1)}}, "space.dropout.sample", "'dropout.samples'?"),
        ({"space": {"samples": values(1)}}, "space.samples", "'dropout.samples'?"),
        ({"space": {"dropout.samples": values(1, 0)}}, "space.dropout.samples", "(got 0)"),
        ({"space": {"dropout.samples": [1, 2]}}, "space.dropout.samples", "{values: [...]}"),
        ({"space": {"dropout.samples": {}}}, "space.dropout.samples", "exactly one of"),
        ({"space": {"training.seed": values(1)}}, "space.training.seed", "sweep's seeds"),
        ({"space": {"optimizer.lr": {"uniform": [0.1, 1]}}}, "space.optimizer.lr", "no grid"),
        ({"space": {"optimizer.lr": values(float("nan"))}}, "space.optimizer.lr", "finite"),
        ({"space": {"dropout.omega": values(1)}}, "space.dropout.omega", "method: malicious"),
        ({"space": {"training.epochs": {"integers": [1, 10**9]}}}, "space", "limit of 2,000"),
        (
            {"space": {"dropout.samples": {"uniform": [1, 9]}}, **RANDOM},
            "space.dropout.samples",
            "integer",
        ),
        (
            {"space": {"dropout.ratios": {"uniform": [0, 1]}}, **RANDOM},
            "space.dropout.ratios",
            "less than 1",
        ),
        (
            {"space": {"optimizer.lr": {"log_uniform": [0, 1]}}, **RANDOM},
            "space.optimizer.lr",
            "above 0",
        ),
        (
            {"space": {"optimizer.lr": values(1, when={"model.name": "x"})}},
            "space.optimizer.lr",
            "never holds",
        ),
        ({"base": BASE | {"trainig": {}}}, "base.trainig", "'training'?"),
        ({"base": BASE | {"dropout": {"scope": "batch"}}}, "base.dropout.scope", "malicious"),
        (
            {"base": {"dataset": {"name": "digits", "validation": 0}}},
            "base.dataset.validation",
            "ranks on",
        ),
        ({"baseline": {"dropout.samples": -1}}, "baseline.dropout.samples", "(got -1)"),
        ({"seeds": [1, 1]}, "seeds", "should all differ"),
        ({"seeds": "many"}, "seeds", '"auto", a count'),
        ({"seeds": [0, -1]}, "seeds.1", "(got -1)"),
        ({"seeds": "auto", "stop_early": "asha"}, "stop_early", "leave one out"),
        ({"space": None}, "space", "is required"),
        ({"baseline": []}, "baseline", "a list of 1 to"),
        ({"baseline": [{}, {"dropout.samples": 0}]}, "baseline.1.dropout.samples", "(got 0)"),
        ({"configurations": [{"samples": 2}]}, "configurations.0.samples", "'dropout.samples'?"),
        ({"configurations": [{"dropout.omega": 1}]}, "configurations.0.dropout", "malicious"),
        ({"folds": 3, "baseline": {"dataset.fold": 1}}, "folds", "leave that out"),
        (
            {"base": BASE | {"training": {"epochs": "auto"}}, "stop_early": "asha"},
            "base.training.epochs",
            "should be a number",
        ),
        ({**ON_TEST, "seeds": "auto"}, "seeds", "apart from the test split"),
        ({"search": "tpe"}, "trials", "is required"),
        ({"time_limit": "soon"}, "time_limit", '"12h"'),
        ({**ON_TEST, "search": "tpe", "trials": 2}, "search", "apart from the test split"),
        ({**ON_TEST, "stop_early": "asha"}, "stop_early", "apart from the test split"),
    ],
)
def test_a_bad_sweep_is_refused_with_its_place_and_cause(fields, field, message):
    with pytest.raises(SpecError) as refusal:
        sweep(**fields)
    assert refusal.value.problems[0].field.startswith(field)
    assert message in str(refusal.value)


@pytest.mark.parametrize("views", [{}, {"views": True}])
def test_the_row_without_dropout_is_one_plain_sample(views):
    base = {"dataset": {"name": "cifar10"}, "dropout": {"samples": 8, **views}}
    space = {"dropout.method": values("standard", "none")}
    standard, none = (each.spec.dropout for _, each in sweep(space, base=base).plan())
    assert (standard.samples, standard.views) == (8, True)
    assert (none.samples, none.views) == (1, False)


def test_the_row_without_dropout_has_none_in_its_backbone():
    base = BASE | {"model": {"name": "timm/resnet18"}, "dropout": {"backbone": 0.1}}
    space = {"dropout.method": values("standard", "none")}
    assert [each.spec.dropout.backbone for _, each in sweep(space, base=base).plan()] == [0.1, 0]


@pytest.mark.parametrize(
    "space",
    [
        {"dataset.train_limit": values(100, 1000)},
        {"dataset": values(*({"name": "digits", "train_limit": n} for n in (100, 1000)))},
    ],
)
def test_a_sweep_over_the_training_size_validates_on_one_set(space):
    short = BASE | {"training": {"epochs": 1}}
    runs = [train(each.spec) for _, each in sweep(space, base=short).plan()]
    assert len({run.environment.train_fingerprint for run in runs}) == 3
    assert len({run.environment.val_fingerprint for run in runs}) == 1
