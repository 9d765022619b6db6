import pytest

from dropworks.data.catalog import BUILT_IN
from dropworks.nested import with_value
from dropworks.spec import ExperimentSpec, SpecError
from dropworks.spec.configuration import configure


def parse(dataset="cifar10", **changes):
    document = {"dataset": {"name": dataset}}
    for path, value in changes.items():
        document = with_value(document, path.replace("__", "."), value)
    return ExperimentSpec.parse(document)


def test_the_defaults_are_the_papers_recipe():
    spec = parse(dropout__samples=8)
    assert (spec.model.name, spec.dataset.image_size) == ("cnn8", 28)
    assert (spec.dropout.ratios, spec.dropout.views) == ([0.4, 0.3], True)
    assert (spec.optimizer.name, spec.optimizer.lr, spec.training.batch_size) == ("adam", 1e-3, 100)
    vgg = parse("imagenet", model__name="vgg16").optimizer
    assert (vgg.name, vgg.lr, vgg.weight_decay, vgg.lr_schedule.gamma) == ("sgd", 0.01, 5e-4, 0.95)


@pytest.mark.parametrize("dataset", ["digits", "mnist", "svhn", "my own"])
def test_what_may_show_digits_is_never_mirrored(dataset):
    spec = parse(dataset, dropout__samples=8)
    assert not spec.dataset.augment.flip
    assert not spec.dropout.views


def test_fine_tuning_is_gentle_with_the_backbone_and_not_with_its_new_layer():
    tuned = parse(model__name="timm/resnet18", model__pretrained=True).optimizer
    assert (tuned.lr, tuned.last_lr_factor) == (1e-4, 10)


def test_annealing_spans_the_run():
    changes = {"dropout__method": "malicious", "dropout__schedule__kind": "forward_annealing"}
    schedule = parse(training__epochs=21, **changes).dropout.schedule
    assert (schedule.offset, schedule.offset + 20 * schedule.rate) == (-4, 4)


@pytest.mark.parametrize("dataset", [*BUILT_IN, "own"])
@pytest.mark.parametrize("method", ["none", "standard", "dropconnect", "malicious"])
def test_a_stored_spec_reads_back_unchanged(dataset, method):
    spec = parse(dataset, dropout__method=method)
    assert ExperimentSpec.parse(spec.model_dump(mode="json")) == spec


MALICIOUS = {"dropout__method": "malicious"}


@pytest.mark.parametrize(
    ("changes", "field", "value", "advice"),
    [
        ({"dropout__sampels": 8}, "dropout.sampels", "8", "did you mean 'samples'"),
        ({"dropout__samples": 0}, "dropout.samples", "0", "greater than or equal to 1"),
        ({"dropout__samples": True}, "dropout.samples", "true", "a number"),
        ({"dropout__method": "evil"}, "dropout.method", '"evil"', "malicious, none"),
        ({"dropout__ratios": [0.1] * 3}, "dropout.ratios", "[0.1, 0.1, 0.1]", "2 dropout sites"),
        ({"dropout__omega": 1}, "dropout.omega", "1", "only with method: malicious"),
        ({"dropout__schedule__rho": 0.1, **MALICIOUS}, "dropout.schedule.rho", "0.1", '"10%"'),
        (
            {"model__name": "poster_cnn", "dropout__samples": 4, **MALICIOUS},
            "dropout.samples",
            "4",
            "identical",
        ),
        ({"model__name": "cnn9"}, "model.name", '"cnn9"', "did you mean 'cnn8'"),
        ({"model__name": "timm/hf-hub:a/b"}, "model.name", '"timm/hf-hub:a/b"', "timm model"),
        ({"model__pretrained": True}, "model.pretrained", "true", "no published weights"),
        ({"dataset__name": "../secrets"}, "dataset.name", '"../secrets"', "not a path"),
        ({"dataset__image_size": 4}, "dataset.image_size", "4", "at least 8"),
        ({"optimizer__lr": "NaN"}, "optimizer.lr", '"NaN"', "finite"),
        ({"name": 1.10}, "name", "1.1", "in quotes"),
        ({"name": "a\x1b[2J"}, "name", '"a\\u001b[2J"', "control characters"),
        (
            {"training__keep": "best", "dataset__validation": "test"},
            "training.keep",
            '"best"',
            "use last",
        ),
    ],
)
def test_an_error_names_the_field_the_value_and_what_would_work(changes, field, value, advice):
    with pytest.raises(SpecError) as refusal:
        parse(**changes)
    [problem] = refusal.value.problems
    assert (problem.field, problem.value) == (field, value)
    assert advice in problem.message


@pytest.mark.parametrize(
    ("model", "dropout", "repeats"),
    [
        ("cnn8", {"method": "dropconnect"}, 1),
        ("cnn8", {"method": "none"}, 1),
        ("cnn8", {"ratios": 0, "samples": 4, "views": True}, 1),
        ("poster_cnn", {"method": "malicious"}, 1),
        ("poster_cnn", {"method": "malicious", "schedule": {"kind": "periodic"}}, 4),
        ("cnn8", {"method": "malicious"}, 4),
        ("cnn8", {}, 4),
    ],
)
def test_identical_repeats_are_refused_and_a_sweep_drops_them(model, dropout, repeats):
    base = {"dataset": {"name": "cifar10"}, "model": {"name": model}, "dropout": dropout}
    assert configure(base, {"training.batch_repeats": 4}).spec.training.batch_repeats == repeats
    if repeats == 1:
        with pytest.raises(SpecError, match="batch_repeats: would give identical copies"):
            ExperimentSpec.parse(base | {"training": {"batch_repeats": 4}})
