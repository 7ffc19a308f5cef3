"""The random ops have PyTorch's distributions. Seeds are fixed, so nothing here is flaky."""

import math

import pytest
import torch

import tegula as tg
from lowering.lowered import calculate, lower

COUNT = 4000
aten = torch.ops.aten
WEIGHTS = torch.tensor([0.5, 0.0, 3.0, 1.5, 1.0])

# Each is given zeros.
DRAWS = {
    "rand": lambda x: torch.rand(x.shape),
    "rand float64": lambda x: torch.rand(x.shape, dtype=torch.float64),
    "rand_like bfloat16": lambda x: torch.rand_like(x, dtype=torch.bfloat16),
    "randn": lambda x: torch.randn(x.shape),
    "randn_like": torch.randn_like,
    "randint": lambda x: torch.randint(-3, 9, x.shape),
    "randint wide": lambda x: torch.randint(-(2**62), 2**62, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 5),
    "randint_like low": lambda x: torch.randint_like(x, -2, 3, dtype=torch.int8),
    "random_": lambda x: x.to(torch.int16).random_(),
    "random_ to": lambda x: x.clone().random_(7),
    "random_ bool": lambda x: x.bool().random_(),
    "uniform_": lambda x: x.clone().uniform_(-2, 5),
    "normal_": lambda x: x.clone().normal_(3, 0.5),
    "normal of tensors": lambda x: torch.normal(x + 1, x + 2),
    "normal of numbers": lambda x: torch.normal(1.0, 3.0, x.shape),
    "log_normal_": lambda x: x.clone().log_normal_(0.5, 0.7),
    "exponential_": lambda x: x.clone().exponential_(2.5),
    "geometric_": lambda x: x.clone().geometric_(0.3),
    "cauchy_": lambda x: x.clone().cauchy_(1, 2),
    "bernoulli": lambda x: torch.bernoulli(x + 0.2),
    "bernoulli_": lambda x: x.clone().bernoulli_(0.7),
    "dropout": lambda x: aten.native_dropout(x + 3, 0.25, True)[0],
    "rrelu": lambda x: torch.rrelu(x - 1, 0.1, 0.4, True),
    "multinomial": lambda x: torch.multinomial(WEIGHTS, len(x), True),
    "multinomial, second of two": lambda x: torch.multinomial(x[:, None] + WEIGHTS, 2)[:, 1],
}


def distance(first, second):
    """Kolmogorov and Smirnov's: the most by which the distribution functions differ."""
    samples = [x.double().sort().values for x in (first, second)]
    below = [torch.searchsorted(x, torch.cat(samples), right=True) / len(x) for x in samples]
    return (below[0] - below[1]).abs().max().item()


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_is_distributed_as_pytorchs(name):
    torch.manual_seed(0)
    (ours,) = calculate(DRAWS[name], torch.zeros(COUNT))
    theirs = DRAWS[name](torch.zeros(20 * COUNT))
    assert (ours.dtype, ours.shape) == (theirs.dtype, (COUNT,))
    # Equal distributions pass this 9,999 times in 10,000.
    assert distance(ours, theirs) < 2.3 / math.sqrt(COUNT)


def test_draws_are_independent_and_follow_the_key():
    def twice(x):
        return torch.randn_like(x), torch.randn_like(x)

    x = torch.zeros(COUNT)
    first, second = lower(twice, x, seed=1)(x)
    assert torch.allclose(calculate(twice, x, seed=1)[0], first, atol=1e-5)
    draws = torch.stack([first, second, first.roll(1), calculate(twice, x, seed=2)[0]])
    assert (torch.corrcoef(draws) - torch.eye(4)).abs().max() < 4 / math.sqrt(COUNT)


def test_randperm_is_a_shuffle():
    (order,) = calculate(lambda x: torch.randperm(len(x)), torch.zeros(COUNT))
    assert order.sort().values.tolist() == list(range(COUNT))
    assert distance(order[: COUNT // 2], order[COUNT // 2 :]) < 2.3 * math.sqrt(4 / COUNT)


def test_multinomial_without_replacement_repeats_nothing():
    (drawn,) = calculate(lambda x: torch.multinomial(x, 4), WEIGHTS.expand(50, 5))
    assert drawn.sort().values.tolist() == [[0, 2, 3, 4]] * 50


@pytest.mark.parametrize("p", [0.0, 0.5, 1.0])
def test_dropout_scales_what_its_mask_keeps(p):
    x = torch.arange(1.0, 201.0)
    y, mask = calculate(lambda x: aten.native_dropout(x, p, True), x)
    assert torch.equal(y, torch.where(mask, x / (1 - p), 0))
    assert mask.float().mean().item() == pytest.approx(1 - p, abs=0.15 if 0 < p < 1 else 0)


@pytest.mark.parametrize(
    ("draw", "bad"),
    [
        (torch.bernoulli, [0.5, 1.5]),
        (lambda x: torch.normal(x, x), [1.0, -1.0]),
        (lambda x: torch.multinomial(x, 1), [1.0, -1.0]),
        (lambda x: torch.multinomial(x, 1), [1.0, math.nan]),
        (lambda x: torch.multinomial(x, 3, True), [0.0, 0.0]),
    ],
)
def test_a_bad_parameter_raises_as_in_eager(draw, bad):
    with pytest.raises(RuntimeError):
        draw(torch.tensor(bad))
    with pytest.raises(tg.InvalidValueError):
        lower(draw, torch.tensor([0.5, 0.5])).reference(torch.tensor(bad))
