import math

import pytest
import torch
from torch import nn

from dropworks.nn import MaliciousDropout, MultiSampleDropout, Schedule
from dropworks.nn.functional import malicious_mask, malicious_scores
from tests.core.nn import literal

B, N, C = 7, 20, 4


@pytest.fixture
def linear():
    return nn.Linear(N, C).double()


@pytest.fixture
def features():
    return torch.randn(B, N, dtype=torch.float64, requires_grad=True)


@pytest.fixture
def labels():
    return torch.randint(C, (B,))


@pytest.mark.parametrize("rescale", [False, True])
@pytest.mark.parametrize("scope", ["example", "batch"])
@pytest.mark.parametrize("omega", [None, 0.0, 2.5])
def test_it_equals_the_posters_formula(linear, features, labels, omega, scope, rescale):
    logits = MaliciousDropout(linear, 3, omega, scope=scope, rescale=rescale)(features, labels)
    omega = 1 / (C - 1) if omega is None else omega
    keep = literal.keep_mask(features, linear.weight, labels, 3, omega, scope)
    assert torch.equal(malicious_mask(features, linear.weight, labels, 3, omega, scope=scope), keep)
    expected = linear(features * keep * (N / (N - 3) if rescale else 1))
    literal.assert_same_loss_and_gradients(
        literal.cross_entropy(logits, labels),
        literal.cross_entropy(expected, labels),
        [features, *linear.parameters()],
    )


@pytest.mark.parametrize("rho", [0, 1, 7, N])
def test_exactly_rho_units_are_dropped_also_with_ties(linear, labels, rho):
    for given in (rho, torch.tensor(rho)):
        keep = malicious_mask(torch.zeros(B, N), linear.weight, labels, given)
        assert (~keep).sum(1).tolist() == [rho] * B


def test_soft_labels_give_the_expected_score(linear, features):
    target = torch.randn(B, C, dtype=torch.float64).softmax(1)
    expected = [
        sum(share * literal.score(h, linear.weight, c, 0.2) for c, share in enumerate(shares))
        for h, shares in zip(features, target, strict=True)
    ]
    scores = malicious_scores(features, linear.weight, target, 0.2)
    torch.testing.assert_close(scores, torch.stack(expected))


@pytest.mark.parametrize("scope", ["example", "batch"])
def test_ignored_tokens_keep_every_unit_and_sway_no_other(linear, scope):
    tokens, target = (
        torch.randn(2, 3, N, dtype=torch.float64),
        torch.tensor([[0, -100, 2], [3, 1, -100]]),
    )
    keep, counted = malicious_mask(tokens, linear.weight, target, 4, 0.3, scope=scope), target >= 0
    assert keep[~counted].all()
    expected = literal.keep_mask(tokens[counted], linear.weight, target[counted], 4, 0.3, scope)
    assert torch.equal(keep[counted], expected)


def test_it_combines_with_samples(linear, features, labels):
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.dropout, self.last = nn.Dropout(), MaliciousDropout(linear, 2)

        def forward(self, features, target=None):
            self.seen = self.dropout(features)
            return self.last(self.seen, target)

    head = Head()
    logits = MultiSampleDropout(head, 3)(features, labels)
    for sample, hidden in zip(logits, head.seen.split(B), strict=True):
        keep = literal.keep_mask(hidden, linear.weight, labels, 2, 1 / (C - 1))
        torch.testing.assert_close(sample, linear(hidden * keep))


def test_evaluation_needs_no_target_and_takes_no_step(linear, features):
    last = MaliciousDropout(linear, 5).eval()
    assert torch.equal(last(features), linear(features))
    assert last.step == 0


@pytest.mark.parametrize("otherwise", ["standard", "none"])
def test_periodic_falls_back_between_its_steps(linear, features, labels, otherwise, drawn_masks):
    schedule = {"kind": "periodic", "rho": 3, "period": 2, "otherwise": otherwise}
    last = MaliciousDropout(linear, schedule, p=0.2)
    keep = literal.keep_mask(features, linear.weight, labels, 3, 1 / (C - 1))
    torch.testing.assert_close(last(features, labels), linear(features * keep))
    between = last(features, labels)
    mask = drawn_masks[-1][0] / 0.8 if otherwise == "standard" else 1
    torch.testing.assert_close(between, linear(features * mask))


def test_the_schedules_position_is_in_the_state_dict(linear, features, labels):
    first, second = (MaliciousDropout(linear, Schedule("random", "100%")) for _ in range(2))
    for _ in range(3):
        first(features, labels)
    assert first.rho != second.rho
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(features, labels), second(features, labels))


def rhos(schedule, steps, units=1000):
    return schedule.at(torch.arange(steps), units).tolist()


def test_annealing_follows_the_posters_sigmoids():
    shape = {"offset": -3, "rate": 1, "steps_per_epoch": 2}
    share = [1 / (1 + math.exp(-(-3 + step // 2))) for step in range(16)]
    assert rhos(Schedule("forward_annealing", 500, **shape), 16) == [round(500 * s) for s in share]
    assert rhos(Schedule("reverse_annealing", 500, **shape), 16) == [
        round(500 * (1 - s)) for s in share
    ]


def test_annealing_spans_the_run_by_default_and_never_overflows():
    assert rhos(Schedule("forward_annealing", "100%", epochs=3, steps_per_epoch=1), 3) == [
        18,
        500,
        982,
    ]
    assert rhos(Schedule("reverse_annealing", 9, rate=1e6, steps_per_epoch=1), 3) == [9, 0, 0]


def test_static_and_periodic_counts():
    assert rhos(Schedule(), 2) == [5, 5]
    assert rhos(Schedule(), 1, units=10) == [1]
    assert rhos(Schedule("periodic", "1%"), 6) == [10, 0, 0, 0, 10, 0]


def test_random_is_uniform_from_zero_to_rho_and_follows_its_seed():
    drawn = torch.tensor(rhos(Schedule("random", 4), 25_000))
    pairs = torch.bincount(5 * drawn[:-1] + drawn[1:])
    assert len(pairs) == 25
    assert (pairs - 1000).abs().max() < 130
    assert rhos(Schedule("random", 4, seed=1), 50) != drawn[:50].tolist()


@pytest.mark.parametrize(
    ("misuse", "why"),
    [
        (lambda last, x: MaliciousDropout(last, 0.1), 'write "10%"'),
        (lambda last, x: MaliciousDropout(last, 21), "at most the layer's 20 units, got 21"),
        (lambda last, x: MaliciousDropout(nn.Conv2d(1, 1, 1)), "takes an nn.Linear, got Conv2d"),
        (lambda last, x: MaliciousDropout(last)(x), "needs the target in training"),
        (lambda last, x: MaliciousDropout(last)(x, torch.rand(B)), "class indices of shape"),
        (lambda last, x: MaliciousDropout(nn.Linear(N, 1))(x, torch.rand(B, 1)), "two logits"),
        (lambda last, x: Schedule("forward_annealing"), "give steps_per_epoch"),
    ],
)
def test_what_it_cannot_take_is_explained(linear, features, misuse, why):
    with pytest.raises((TypeError, ValueError), match=why):
        misuse(linear, features)
