"""Programs in which the fuzzer found faults, reduced, with their right results."""

import numpy as np
import pytest

import tegula as tg
from gpu_calls import on_gpu

X = np.arange(35.0).reshape(7, 5)


def test_a_slice_from_a_remainder_of_tensor_data_has_a_bound():
    @tg.jit
    def function(x, n):
        out = tg.zeros((2, 5), dtype=x.dtype)
        for i in tg.parallel(2):
            for j in tg.loop(n[1], 19, 6):
                out[i] += x[j % 3 :].sum(0)
        return out

    assert np.array_equal(function(X, np.array([0, 5]))[1], 3 * X[2:].sum(0))


def test_a_slice_in_a_loop_of_one_turn_has_a_bound_whatever_its_step():
    @tg.jit(dynamic=False)
    def function(x, n):
        out = tg.zeros((1, 5), dtype=x.dtype)
        for i in tg.parallel(1):
            for j in tg.loop(i, 1, n[0] + 1):
                out[i] += tg.abs(x)[j : i + 3].sum()
        return out

    assert np.array_equal(function(X, np.array([4]))[0], [X[:3].sum()] * 5)


def test_a_slice_from_a_remainder_to_tensor_data_has_a_bound():
    @tg.jit(dynamic=True)
    def function(x, n):
        out = tg.zeros((2,), dtype=x.dtype)
        for i in tg.parallel(2):
            for j in tg.loop(0, x.shape[0] % 17, n[0] + 4):
                out[i] += tg.abs(x)[j % 3 : n[1]].sum()
        return out

    assert list(function(X, np.array([0, 6]))) == [X[:6].sum() + X[1:6].sum()] * 2


@pytest.mark.cuda
@pytest.mark.parametrize("length", [34, 100_000])
def test_a_long_integer_formula_builds_for_a_gpu(length):
    @tg.jit(dynamic=False)
    def function(edges, x):
        out = tg.empty(x.shape, dtype=tg.int32)
        for _ in tg.parallel(1):
            is_high = tg.searchsorted(edges, x) > length // 2
            out[...] = tg.cast(is_high, tg.int32) % 70 % 3
        return out

    edges, x = np.arange(float(length)), np.linspace(0, length, 70)
    assert np.array_equal(on_gpu(function, edges, x), np.searchsorted(edges, x) > length // 2)


def test_a_loop_reads_the_copy_of_a_product_that_is_also_returned():
    @tg.jit
    def function(x, w):
        product = x @ w
        copy, out = tg.clone(product), tg.empty(product.shape, dtype=x.dtype)
        for i in tg.parallel(x.shape[0]):
            out[i] = copy[i] + 1
        return product, out

    assert np.array_equal(function(X, X.T), [X @ X.T, X @ X.T + 1])
