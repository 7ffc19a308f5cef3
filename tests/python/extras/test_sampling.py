"""The random subsets: what they may hold, how often, and what decides them."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch

import tegula as tg
from gpu_calls import on_gpu

from .calls import function_of, ops, sample

random = np.random.default_rng(0)


@pytest.fixture(params=["calculator", "cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def draw(request):
    def run(name, *arguments, key=5):
        function = function_of(name, "keyed")
        method = function.reference if request.param == "calculator" else function

        def call(*given):
            return method(*given[:-1], key=given[-1])

        call = functools.partial(on_gpu, call) if request.param == "cuda" else call
        return call(*arguments, np.array(key))

    return run


def test_sub_sample_keeps_its_quotas(draw):
    for size, count, fraction in itertools.product([90, 0, 1, 9], [0, 10, 200], [0.0, 0.35, 1.0]):
        labels = random.integers(-2, 3, size, np.int32)
        kept = draw("sub_sample", labels, count, fraction)
        positives = min((labels == 1).sum(), math.floor(count * fraction))
        assert (kept.dtype, kept.shape) == (np.int32, (size,))
        assert (kept == 1).sum() == positives
        assert (kept == 0).sum() == min((labels == 0).sum(), count - positives)
        assert ((kept == labels) & (abs(kept) < 2) | (kept == -1)).all()


def test_random_choice_draws_true_elements_once_each(draw):
    shapes = [(5, 7), (0, 3), (3, 0), (1, 1)]
    for shape, count, share in itertools.product(shapes, [9, 50, 0], [0.0, 0.5, 1.0]):
        x = random.random(shape) < share
        index, valid = draw("random_choice_with_mask", x, count)
        rows = count or x.sum()
        filled = min(rows, x.sum())
        assert (index.dtype, index.shape) == (np.int32, (rows, 2))
        assert valid.tolist() == [True] * filled + [False] * (rows - filled)
        assert len({*map(tuple, index[:filled])} & {*map(tuple, np.argwhere(x))}) == filled
        assert not index[filled:].any()


@pytest.mark.parametrize("shape", [(11,), (2, 3, 4, 5)])
def test_random_choice_in_other_ranks(shape):
    x = random.random(shape) < 0.5
    index, _ = function_of("random_choice_with_mask", "keyed").reference(x, 0, key=np.array(1))
    assert sorted(index.tolist()) == np.argwhere(x).tolist() != index.tolist()


def is_uniform(outcomes, kinds):
    """By a chi-squared test that a fair draw fails less than once in 10,000 times."""
    _, counts = np.unique(outcomes, axis=0, return_counts=True)
    mean = len(outcomes) / kinds
    return len(counts) == kinds and ((counts - mean) ** 2 / mean).sum() < kinds + 7 * kinds**0.5


def test_every_outcome_is_as_likely():
    generator = torch.Generator().manual_seed(0)
    labels = torch.tensor([1, 0, 1, -1, 0, 0, 1, 0], dtype=torch.int32)
    x = torch.tensor([[True, False, True], [True, True, False]])
    subsets = [ops.sub_sample(labels, 3, 0.5, generator).tolist() for _ in range(1500)]
    orders = [ops.random_choice_with_mask(x, 3, generator)[0].tolist() for _ in range(1500)]
    assert is_uniform(subsets, 3 * 6)
    assert is_uniform(orders, 4 * 3 * 2)


@pytest.mark.parametrize("name", ["sub_sample", "random_choice_with_mask"])
def test_the_generator_decides_the_draw(name, device):
    def drawn(**options):
        results = getattr(ops, name)(*sample(name, device), **options)
        return (results[0] if isinstance(results, tuple) else results).tolist()

    torch.manual_seed(3)
    first, second = drawn(), drawn()
    assert first != second
    generator = torch.Generator(device).manual_seed(3)
    torch.manual_seed(3)
    with tg.no_compile():
        assert [drawn(generator=generator), drawn(generator=generator)] == [first, second]
    # The default generator has not moved.
    assert drawn() == first
