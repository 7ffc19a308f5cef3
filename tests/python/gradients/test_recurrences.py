"""Gradients of scans and reductions by a combiner, against loops that autograd differentiates."""

import math

import pytest
import torch

import tegula as tg

from .compare import (
    assert_all_close,
    assert_same_gradients,
    gradients_by_autograd,
    leaves,
    loop_of,
    randn,
)


def linear(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def weighted_mean(left, right):
    """The first is the logarithm of a weight."""
    share = (left[0] - right[0]).sigmoid()
    return torch.logaddexp(left[0], right[0]), left[1] * share + right[1] * (1 - share)


def welford(left, right):
    count, gap = left[0] + right[0], right[1] - left[1]
    share = right[0] / count
    return count, left[1] + gap * share, left[2] + right[2] + gap * gap * left[0] * share


@pytest.mark.parametrize("combine", [linear, weighted_mean])
@pytest.mark.parametrize("dim, reverse", [(0, False), (1, True), (2, False)])
def test_a_scan_has_two_derivatives(combine, dim, reverse):
    def by(scan):
        return lambda a, b: torch.cat(list(scan(combine, (a, b), dim, reverse=reverse)))

    # The ties put `sigmoid` at 0.
    arguments = randn(5, 7, 1).round(), randn(5, 7, 1, seed=1)
    assert_same_gradients(by(tg.associative_scan), by(loop_of), arguments, order=2)


def test_compiled_for_any_length():
    def by(scan):
        return lambda a, b: scan(linear, (a.sigmoid(), b), 0)[1]

    ours = tg.jit(by(tg.associative_scan))
    for length in (40, 1, 16500):
        arguments = randn(length, 2), randn(length, 2, seed=1)
        assert_all_close(
            gradients_by_autograd(ours, leaves(arguments)),
            gradients_by_autograd(by(loop_of), leaves(arguments)),
        )


def test_a_total_that_is_not_used_may_overflow():
    a, b = torch.full((400,), 10.0).double(), torch.zeros(400).double()
    gradient = tg.grad(lambda a, b: tg.associative_scan(linear, (a, b), 0)[1][:5].sum())
    assert gradient.reference(a, b).isfinite().all()


def test_a_combiner_may_use_other_tensors_and_stop_gradients():
    def by(scan):
        def function(x, rate):
            def combine(left, right):
                kept = (-rate * right[0].detach()).exp()
                return left[0] + right[0], left[1] * kept + right[1]

            return scan(combine, (x * x, x), 1)[1]

        return function

    assert_same_gradients(by(tg.associative_scan), by(loop_of), (randn(3, 9), randn()), order=2)


@pytest.mark.parametrize("length", [1, 33, 1500])
def test_a_reduction_has_two_derivatives(length):
    def ours(x):
        _, mean, squares = tg.reduce(welford, (tg.ones_like(x), x, x * 0), 1, (0, 0, 0))
        return mean * squares

    def theirs(x):
        return x.mean(1) * x.var(1, correction=0) * length

    assert_same_gradients(ours, theirs, [randn(2, length)], order=2, rtol=1e-9, atol=1e-9)


def test_the_gradient_of_a_long_row_does_not_drift():
    def by_reduction(x):
        return tg.reduce(welford, (tg.ones_like(x), x, x * 0), 0, (0, 0, 0))[1]

    def by_scan(x):
        return tg.associative_scan(welford, (tg.ones_like(x), x, x * 0), 0)[1][-1]

    x = randn(10**6).float()
    for mean in (by_reduction, by_scan):
        torch.testing.assert_close(tg.grad(mean)(x) * len(x), torch.ones_like(x), rtol=1e-4, atol=0)


def test_a_long_rows_combiner_may_mix_dtypes_and_use_bits():
    def combine(left, right):
        is_reset = (tg.bitcast(right[0], tg.int32) < 0) | (right[2] > 3)
        total = tg.where(is_reset, 0, left[1]) + right[1].double().float()
        return tg.minimum(left[0], right[0]), total, tg.maximum(left[2], right[2])

    def total(x, flags):
        return tg.associative_scan(combine, (flags, x, tg.zeros_like(x, dtype=tg.int8)), 0)[1].sum()

    places = torch.arange(17000.0)
    flags = torch.where(places % 1000 == 0, -1.0, 1.0)
    assert torch.equal(tg.grad(total)(places, flags), 1000 - places % 1000)


@pytest.mark.parametrize("length", [64, 45])
def test_a_reduction_is_differentiated_in_the_order_that_it_is_computed(length):
    def softmax_sums(left, right):
        """NaN for a pair of -inf."""
        top = tg.maximum(left[0], right[0])
        return top, left[1] * (left[0] - top).exp() + right[1] * (right[0] - top).exp()

    def log_sum(x):
        top, total = tg.reduce(softmax_sums, (x, tg.ones_like(x)), 0, (-math.inf, 0))
        return top + total.log()

    x = randn(length)
    x[0] = -math.inf
    torch.testing.assert_close(tg.grad(log_sum).reference(x), x.softmax(0))


def test_the_padding_of_a_reduction_reaches_no_gradient():
    def in_parallel(x):
        return tg.reduce(lambda a, b: 1 / (1 / a + 1 / b), x, 0, 9)

    assert_same_gradients(in_parallel, lambda x: 1 / (1 / 9 + (1 / x).sum()), [randn(45).exp()])


def test_an_initial_value_has_a_gradient():
    def ours(x, start):
        return tg.reduce(lambda a, b: a * b, x, 1, start)

    for length in (4, 0):
        arguments = randn(3, length).round(), randn()
        assert_same_gradients(ours, lambda x, start: x.prod(1) * start, arguments)


def test_logcumsumexp_passes_over_minus_infinity():
    x = torch.tensor([-math.inf, -math.inf, 1, -math.inf, 1, 800]).double()
    gradient = tg.grad(lambda x: tg.logcumsumexp(x, 0)[2:].sum()).reference(x)
    assert gradient.tolist() == pytest.approx([0, 0, 2.5, 0, 0.5, 1])


def test_a_rule_of_the_users_inside_a_combiner_is_refused():
    add = tg.custom_vjp(lambda a, b: a + b, lambda dy: (dy, dy))
    with pytest.raises(tg.DerivativeError, match="combine cannot use a function with a rule"):
        tg.grad(lambda x: tg.associative_scan(add, x, 0).sum())(randn(4))
