"""Integers from tensor data stay on the GPU, unless the host needs them."""

import numpy as np
import pytest

import tegula as tg
from gpu_calls import on_gpu

pytestmark = pytest.mark.cuda

X = np.arange(5000 * 3, dtype=np.float32).reshape(5000, 3) % 7


def reads_back(function, *arguments):
    return "\nread s" in on_gpu(function.compile, *arguments).explain()


def test_a_grid_of_any_size():
    @tg.jit
    def double_first(x, count):
        out = tg.zeros(x.shape)
        for i, j in tg.parallel((count[0], 3), step=(1, 2)):
            tg.assemble_(out[i], tg.view(x[i], (2,), (j,)) * 2, (j,))
        return out

    assert not reads_back(double_first, X, np.array([0], np.int32))
    for count in (-1, 0, 7, 2100):
        expected = np.where(np.arange(5000)[:, None] < count, X * 2, 0)
        np.testing.assert_array_equal(
            on_gpu(double_first, X, np.array([count], np.int32)), expected
        )
    on_gpu(double_first.verify, X[:20], np.array([7], np.int32))
    with pytest.raises(IndexError):
        on_gpu(double_first, X[:20], np.array([21], np.int32))


def test_a_position_that_the_call_itself_advances():
    @tg.jit
    def append(cache, row, position):
        at = tg.cast(position, tg.int64)
        position += 1
        cache[at] = row
        return tg.sum(tg.exp2(cache[:position]), dim=0)

    cache, position = np.zeros((3, 3), np.float32), np.array(0)
    assert not reads_back(append, cache, X[0], position)
    for step in range(3):
        total = on_gpu(append, cache, X[step], position)
        np.testing.assert_array_equal(total, np.exp2(X[: step + 1]).sum(0))
    with pytest.raises(IndexError):
        on_gpu(append, cache, X[0], position)


def test_a_kernel_that_only_a_check_keeps_in_bounds():
    @tg.jit
    def add(x, y, count):
        y += x[:count]

    with pytest.raises(ValueError, match="add"):
        on_gpu(add, X[:2].copy(), np.zeros((5000, 3), np.float32), np.array(2))


def test_a_returned_size_is_read_back():
    function = tg.jit(lambda x, count: (x[:count].sum(), x[:count].shape[0]))
    assert reads_back(function, X, np.array(4))
    assert on_gpu(function, X, np.array(4)) == (X[:4].sum(), 4)
