import math

import pytest
import torch

from dropworks.nn.masks import random_mask

LIKE = torch.zeros(())


@pytest.mark.parametrize("p", [0.0005, 0.3, 0.4, 0.5, 0.998])
def test_the_rate_is_exact_between_the_levels_of_a_byte(p):
    count = 2**24
    dropped = count - random_mask((count,), p, LIKE).count_nonzero().item()
    assert abs(dropped - p * count) < 4 * math.sqrt(count * p * (1 - p))


def test_the_rate_is_exact_in_small_masks_too():
    kept = torch.stack([random_mask((3,), 0.003, LIKE) for _ in range(5000)])
    assert 20 < (kept == 0).sum() < 70


def test_units_samples_and_calls_are_independent():
    rows = 2**16
    mask = torch.cat([random_mask((2, rows, 16), 0.3, LIKE) for _ in range(2)])
    correlations = torch.corrcoef(mask.transpose(1, 2).reshape(64, rows)) - torch.eye(64)
    assert correlations.abs().max() < 5 / math.sqrt(rows)


def test_masks_follow_the_torch_seed_and_the_input_type():
    def draw(seed):
        torch.manual_seed(seed)
        return random_mask((7, 13), 0.4, LIKE.bfloat16())

    assert draw(1).dtype == torch.bfloat16
    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(1), draw(2))


def test_an_empty_batch_gets_an_empty_mask():
    assert random_mask((0, 5), 0.4, LIKE).shape == (0, 5)
