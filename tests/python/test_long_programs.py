"""Loops that feed a size or a scalar back into itself. Its expression must not grow with them."""

import numpy as np
import pytest

import tegula as tg


def library(x):
    return tg if isinstance(x, tg.Tensor) else np


def join(parts):
    return tg.cat(parts) if isinstance(parts[0], tg.Tensor) else np.concatenate(parts)


def trimming(x, k, rate):
    for _ in range(30):
        x = x[k:-k]
    return x * 2


def consuming(x, k, rate):
    total = 0
    for _ in range(30):
        total, x = total + x[:k].sum(0), x[k:]
    return total


def pooling(x, k, rate):
    for _ in range(5):
        x = library(x).amax(x[: x.shape[0] // k * k].reshape(-1, k, 2), 1)
    return x


def sliding(x, k, rate):
    window = x
    for _ in range(30):
        window = join([window, x[:k]])[-16:]
    return window


def decaying(x, k, rate):
    for _ in range(100):
        x, rate = x - rate * x, rate - rate * 0.1
    return x


@pytest.mark.parametrize("body", [trimming, consuming, pooling, sliding, decaying])
def test_a_recurrence_traces_once_and_follows_numpy(body):
    @tg.jit
    def function(x, k: tg.Size, rate):
        return body(x, k, rate)

    function.compile(np.ones((500, 2)), 2, 0.5)
    with tg.no_compile():
        for rows, k, rate in [(500, 2, 0.5), (777, 3, 0.25)]:
            x = np.arange(rows * 2.0).reshape(rows, 2)
            assert np.array_equal(function(x, k, rate), body(x, k, rate))


def test_hundreds_of_tensors_of_run_time_length_join():
    parts = [np.full((i % 4, 3), i) for i in range(500)]
    assert np.array_equal(tg.cat(parts), np.concatenate(parts))
