"""A plan that keeps being called on the same memory is run from a record, by one team."""

import numpy as np
import pytest

import tegula as tg


@tg.jit
def step(x, y, divisor, amount: int):
    for _ in tg.loop(6):
        y[...] = x // divisor + amount
        x[...] = y.T


def expected(x, divisor, amount):
    for _ in range(6):
        x = (x // divisor + amount).T
    return x


@pytest.fixture
def threads():
    before = tg.get_num_threads()
    yield
    tg.set_num_threads(before)


@pytest.mark.parametrize("side", [9, 700])
def test_no_other_call_is_taken_for_the_recorded_one(threads, side):
    random = np.random.default_rng(0)
    x, y, other = random.integers(0, 1 << 30, (3, side, side), np.int32)
    divisor = np.full(1, 2, np.int32)
    half = [each.ravel()[: (side // 2) ** 2].reshape(side // 2, -1) for each in (x, y)]
    calls = [(x, y, 1, 3), (x, y, 5, 3), (other, y, 1, 3), (*half, 1, 3), (x, y, 1, 1)]
    for first, second, amount, count in [calls[0]] * 4 + calls * 4:
        first[...] = random.integers(0, 1 << 30, first.shape)
        wanted = expected(first, 2, amount)
        tg.set_num_threads(count)
        step(first, second, divisor, amount)
        np.testing.assert_array_equal(first, wanted)


@pytest.mark.parametrize("side", [9, 700])
def test_a_fault_stops_a_replay_and_is_then_forgotten(side):
    x, y = np.zeros((2, side, side), np.int32)
    divisor = np.ones(1, np.int32)
    for _ in range(4):
        step(x, y, divisor, 1)
    divisor[0] = 0
    with pytest.raises(ZeroDivisionError):
        step(x, y, divisor, 1)
    assert (x == 24).all()
    divisor[0] = 1
    step(x, y, divisor, 1)
    assert (x == 30).all()
