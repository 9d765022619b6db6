import pytest
import torch
from torch import nn
from torch.nn import functional

from dropworks.nn import DropConnect, MultiSampleDropout, multi_sample_loss
from tests.core.nn import literal

M, B, N, C = 4, 5, 6, 3


@pytest.fixture
def features():
    return torch.randn(B, N, dtype=torch.float64, requires_grad=True)


@pytest.fixture
def labels():
    return torch.randint(C, (B,))


def test_the_loss_is_the_mean_of_the_samples_losses(features, labels, drawn_masks):
    linear = nn.Linear(N, C).double()
    logits = MultiSampleDropout(nn.Sequential(nn.Dropout(0.4), linear), M)(features)
    losses = [
        literal.cross_entropy(linear(features * mask / 0.6), labels) for mask in drawn_masks[0]
    ]
    assert len(losses) == M
    literal.assert_same_loss_and_gradients(
        multi_sample_loss(logits, labels), sum(losses) / M, [features, *linear.parameters()]
    )


def test_any_head_equals_ordinary_dropout_on_a_repeated_batch(features, labels):
    head = nn.Sequential(
        nn.Linear(N, 8), nn.BatchNorm1d(8), nn.Dropout(0.5, inplace=True), nn.Linear(8, C)
    ).double()
    torch.manual_seed(1)
    ours = multi_sample_loss(MultiSampleDropout(head, M)(features), labels)
    torch.manual_seed(1)
    repeated = literal.cross_entropy(head(torch.cat([features] * M)), torch.cat([labels] * M))
    literal.assert_same_loss_and_gradients(ours, repeated, [features, *head.parameters()])


def test_dropconnect_has_one_weight_mask_for_each_sample(features, labels, drawn_masks):
    linear = nn.Linear(N, C).double()
    logits = MultiSampleDropout(DropConnect(linear, 0.25), M)(features)
    assert drawn_masks[0].shape == (M, C, N)
    losses = [
        literal.cross_entropy(features @ (linear.weight * mask / 0.75).T + linear.bias, labels)
        for mask in drawn_masks[0]
    ]
    literal.assert_same_loss_and_gradients(
        multi_sample_loss(logits, labels), sum(losses) / M, [features, *linear.parameters()]
    )


@pytest.mark.parametrize("wrap", [DropConnect, lambda last: nn.Sequential(nn.Dropout(), last)])
def test_evaluation_is_one_sample_without_dropout(features, labels, wrap):
    linear = nn.Linear(N, C).double()
    logits = MultiSampleDropout(wrap(linear), M).eval()(features)
    assert torch.equal(logits, linear(features))
    torch.testing.assert_close(
        multi_sample_loss(logits, labels), literal.cross_entropy(logits, labels)
    )


def test_a_head_may_take_more_arguments_and_have_several_exits():
    class Head(nn.Module):
        def forward(self, tokens, padding, *, gain):
            hidden = functional.dropout(tokens) * padding[..., None] * gain
            return {"tokens": hidden, "pooled": (hidden.sum(1), None)}

    padding = torch.tensor([[1.0, 1, 0], [1, 0, 0]])
    outputs = MultiSampleDropout(Head(), M)(torch.ones(2, 3, 50), padding, gain=torch.tensor(2.0))
    assert outputs["pooled"][0].shape == (M, 2, 50)
    assert torch.equal(outputs["tokens"].amax(-1), 4 * padding.expand(M, 2, 3))
    assert not torch.equal(outputs["tokens"][0], outputs["tokens"][1])


def test_a_head_that_reduces_the_batch_is_told_why_it_cannot(features):
    class Total(nn.Module):
        def forward(self, features):
            return features.sum()

    with pytest.raises(ValueError, match="keep the batch as their first axis"):
        MultiSampleDropout(Total(), M)(features)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"label_smoothing": 0.1},
        {"weight": torch.tensor([1.0, 2, 3])},
        {"reduction": "sum"},
        {"reduction": "none"},
    ],
)
@pytest.mark.parametrize("soft", [False, True])
def test_token_level_targets_give_the_mean_of_cross_entropies(options, soft):
    logits = torch.randn(C, C, C, C)  # equal sizes, so that no mix-up of axes can raise
    target = torch.randn(C, C, C).softmax(-1) if soft else torch.randint(C, (C, C))
    if not soft:
        target[0, 1] = -100
    classes_second = target.movedim(-1, 1) if soft else target
    losses = [
        functional.cross_entropy(one.movedim(-1, 1), classes_second, **options) for one in logits
    ]
    torch.testing.assert_close(multi_sample_loss(logits, target, **options), sum(losses) / C)


@pytest.mark.parametrize("shape", [(M,), (M, 2)])
def test_another_loss_sees_one_sample_at_a_time(shape):
    def worst(outputs, target):
        return (outputs - target).abs().max()

    outputs, target = torch.randn(M, *shape), torch.randn(shape)
    expected = sum(worst(sample, target) for sample in outputs) / M
    torch.testing.assert_close(multi_sample_loss(outputs, target, worst), expected)
    assert multi_sample_loss(outputs[0], target, worst) == worst(outputs[0], target)


def test_a_target_that_does_not_fit_is_named():
    with pytest.raises(ValueError, match=r"\(4, 5, 3\) don't fit .* \(6,\)"):
        multi_sample_loss(torch.randn(M, B, C), torch.zeros(6, dtype=torch.long))


@pytest.mark.parametrize("batch", [1, C, 8, 32])
@pytest.mark.parametrize(
    ("loss", "width", "draw"),
    [
        (lambda out, target: functional.mse_loss(out.squeeze(1), target), 1, torch.randn),
        (functional.mse_loss, C, lambda batch: torch.randn(batch, C)),
        (functional.multi_margin_loss, C, lambda batch: torch.randint(C, (batch,))),
        (functional.multilabel_margin_loss, C, lambda batch: torch.randint(C, (batch, C))),
    ],
)
def test_another_loss_finds_the_sample_axis_at_any_batch_size(batch, loss, width, draw):
    outputs, target = torch.randn(8, batch, width), draw(batch)
    losses = [loss(sample, target) for sample in outputs]
    torch.testing.assert_close(multi_sample_loss(outputs, target, loss), sum(losses) / 8)
    assert multi_sample_loss(outputs[0], target, loss) == losses[0]


def test_shapes_that_could_mean_either_need_to_be_told():
    outputs, target = torch.randn(8, 8, 8), torch.randint(8, (8, 8))
    loss = functional.multilabel_margin_loss
    with pytest.raises(ValueError, match="pass sampled="):
        multi_sample_loss(outputs, target, loss)
    expected = sum(loss(sample, target) for sample in outputs) / 8
    torch.testing.assert_close(multi_sample_loss(outputs, target, loss, sampled=True), expected)


class Weighted(nn.Module):
    def forward(self, features, weights, scale=None):
        return features * weights * (1 if scale is None else scale)


@pytest.mark.parametrize("batch", [N, N + 1], ids=["as long as the batch", "another length"])
def test_a_shared_argument_is_never_repeated(batch):
    features, weights = torch.randn(batch, N), torch.randn(N)
    layer = MultiSampleDropout(Weighted(), M, shared=["weights"])
    expected = (features * weights).expand(M, -1, -1)
    assert torch.equal(layer(features, weights), expected)
    assert torch.equal(layer(features, weights=weights, scale=torch.tensor(2.0)), 2 * expected)


def test_an_argument_of_another_length_is_refused_unless_it_is_shared():
    with pytest.raises(ValueError, match=r"'weights' has shape \(6,\).*shared=\['weights'\]"):
        MultiSampleDropout(Weighted(), M)(torch.randn(B, N), torch.randn(N))
    with pytest.raises(ValueError, match="shared names 'weight', but"):
        MultiSampleDropout(Weighted(), M, shared="weight")
