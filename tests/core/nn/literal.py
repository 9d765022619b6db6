"""The papers' formulas written out one unit and one sample at a time, sharing no code with ours."""

import torch


def score(h, weight, label, omega):
    """The poster: a unit's contribution to the true class, less omega times that to the others."""
    others = sum(h * weight[c] for c in range(len(weight)) if c != label)
    return h * weight[label] - omega * others


def keep_mask(features, weight, labels, rho, omega, scope="example"):
    scores = [score(h, weight, int(y), omega) for h, y in zip(features, labels, strict=True)]
    if scope == "batch":
        scores = [sum(scores)] * len(scores)
    keep = torch.ones_like(features, dtype=torch.bool)
    for row, example in zip(keep, scores, strict=True):
        values = example.tolist()
        row[sorted(range(len(values)), key=lambda unit: -values[unit])[:rho]] = False
    return keep


def cross_entropy(logits, labels):
    return (logits.logsumexp(1) - logits[range(len(labels)), labels]).mean()


def assert_same_loss_and_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs)
    inputs = list(inputs)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs)
    )
