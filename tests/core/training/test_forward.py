"""The loop's loss against the paper's Figure 9 and the poster, under the same masks."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from dropworks.models.building import build_network
from dropworks.models.network import Blueprint
from dropworks.spec import ExperimentSpec
from dropworks.training.forward import Forward
from dropworks.training.workers import WorkerGroup
from tests.core.nn import literal

B, C = 3, 5


def prepared(model, size, dropout, **training):
    torch.manual_seed(0)
    document = {"dataset": {"name": "cifar10"}, "model": {"name": model}, "dropout": dropout}
    spec = ExperimentSpec.parse(document | {"training": training})
    network = build_network(Blueprint(model, 3, size, C)).double().train()
    for weight in network.parameters():
        if weight.ndim == 1:
            nn.init.normal_(weight, 0.3, 0.3)
    forward = Forward(spec, network, WorkerGroup(torch.device("cpu")))

    def objective(images, labels, *scheduled):
        """The summed loss, and the number of right answers."""
        with forward.attached():
            loss = forward.loss(images, labels, torch.tensor(scheduled))
        return loss, (forward.predictions.argmax(1) == labels).sum()

    return network, objective, torch.randn(B, 3, size, size).double(), torch.randint(C, (B,))


def figure_9(network, images, masks, views):
    """Each sample's logits, layer by layer as the paper's listing has them."""
    norms, convolutions, linears = (
        [layer for layer in network.modules() if isinstance(layer, kind)]
        for kind in (nn.BatchNorm2d, nn.Conv2d, nn.Linear)
    )

    def normalized(h, norm):
        h = (h - h.mean((0, 2, 3), True)) / (h.var((0, 2, 3), False, True) + 2e-5).sqrt()
        return h * norm.weight[:, None, None] + norm.bias[:, None, None]

    h = images
    for block in range(6):
        h = convolutions[block](normalized(h, norms[block])).relu()
        h = functional.max_pool2d(h, 2) if block in (1, 3) else h
    logits = []
    for m, (first, second) in enumerate(zip(*masks, strict=True)):
        pooled = functional.max_pool2d(h.flip(3) if views and m % 4 >= 2 else h, 2, ceil_mode=True)
        pooled = normalized(pooled, norms[6])
        pooled = pooled.flip(3) if views and m % 2 else pooled
        hidden = linears[0](pooled.flatten(1) * first / 0.6).relu()
        logits.append(linears[1](hidden * second / 0.7))
    return logits


@pytest.mark.parametrize(
    ("samples", "views"), [(1, False), (3, True), (6, True), (8, True), (4, False)]
)
def test_cnn8_equals_the_papers_listing(samples, views, drawn_masks):
    network, objective, images, labels = prepared("cnn8", 12, {"samples": samples, "views": views})
    loss, right = objective(images, labels)
    masks = [mask.view(-1, B, mask.shape[-1])[:samples] for mask in drawn_masks]
    logits = figure_9(network, images, masks, views)
    expected = sum(literal.cross_entropy(sample, labels) for sample in logits) / samples
    assert right == (sum(logits).argmax(1) == labels).sum()
    literal.assert_same_loss_and_gradients(loss / B, expected, network.parameters())


def test_samples_equal_a_repeated_batch_under_the_same_masks():
    network, sampled, images, labels = prepared("cnn8", 8, {"samples": 4, "views": False})
    twin, repeated, _, _ = prepared("cnn8", 8, {}, batch_repeats=4)
    results = []
    for objective, model in ((sampled, network), (repeated, twin)):
        torch.manual_seed(1)
        loss, right = objective(images, labels)
        results.append((loss, right, torch.autograd.grad(loss, list(model.parameters()))))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("scope", ["example", "batch"])
def test_malicious_dropout_takes_the_last_site_of_every_sample(scope, drawn_masks):
    dropout = {"method": "malicious", "samples": 2, "schedule": {"rho": 90}, "scope": scope}
    network, objective, images, labels = prepared("mlp", 4, dropout)
    loss, right = objective(images, labels, 60.0)
    (first, last), (masks,) = network.head[::2], drawn_masks
    hidden = torch.cat([first(network.trunk(images) * mask / 0.7).relu() for mask in masks])
    keep = literal.keep_mask(hidden, last.weight, labels.repeat(2), 60, 1 / (C - 1), scope)
    expected = literal.cross_entropy(last(hidden * keep), labels.repeat(2))
    assert right == (sum(last(hidden).split(B)).argmax(1) == labels).sum()
    literal.assert_same_loss_and_gradients(loss / B, expected, network.parameters())


def test_dropconnect_masks_the_weights_at_every_site(drawn_masks):
    network, objective, images, labels = prepared("mlp", 4, {"method": "dropconnect", "samples": 3})
    loss, _ = objective(images, labels)
    (first, last), losses = network.head[::2], []
    for one, two in zip(*drawn_masks, strict=True):
        hidden = (network.trunk(images) @ (first.weight * one / 0.7).T + first.bias).relu()
        losses.append(
            literal.cross_entropy(hidden @ (last.weight * two / 0.7).T + last.bias, labels)
        )
    literal.assert_same_loss_and_gradients(loss / B, sum(losses) / 3, network.parameters())
