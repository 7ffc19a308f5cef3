"""Sizes, `tg.Size` arguments and loop bounds are Python's integers, or the call is refused."""

import itertools

import numpy as np
import pytest

import tegula as tg

EDGES = [0, 1, -1, 3, 3_000_000, 2**31, -(2**32) - 1, 2**56 + 1, 2**62, 2**63 - 1, -(2**63)]


@pytest.mark.filterwarnings("ignore::tegula.RecompileWarning")
@pytest.mark.parametrize(
    "expression",
    ["a + b", "a - b", "a * b", "a // b", "a % b", "-a", "abs(a)", "a**3", "a * (a * a - b)"],
)
def test_arithmetic_is_exact(expression):
    @tg.jit
    def f(a: tg.Size, b: tg.Size):
        return eval(f"({expression}) % 1009", {"a": a, "b": b})

    for a, b in itertools.product(EDGES, [edge for edge in EDGES if edge != 0]):
        assert f(a, b) == eval(expression) % 1009, (a, b)


def test_a_size_beyond_int64_reaches_a_tensor_as_a_float():
    def f(x):
        n = x.shape[0]
        return x[:1] / (n * (n * n - 1))

    compiled = tg.jit(f)
    for rows in (5, 3_000_000, 7):
        x = np.broadcast_to(np.float64(1e19), (rows, 1))
        np.testing.assert_allclose(compiled(x), f(x))


def test_arithmetic_on_a_loop_variable_is_checked_where_it_runs():
    @tg.jit
    def last_square(bounds):
        out = tg.zeros((), dtype=tg.int64)
        for i in tg.loop(bounds[0], bounds[1]):
            out[...] = i * i
        return out

    for run in (last_square, last_square.reference):
        assert run(np.array([2**31, 2**31 + 2])) == (2**31 + 1) ** 2
        with pytest.raises(OverflowError, match=r"does not fit int64(?s:.*)test_big_integers"):
            run(np.array([2**32, 2**32 + 2]))


def visit(bounds):
    seen = tg.zeros((2,), dtype=tg.int64)
    for i in tg.loop(*bounds):
        seen[0, ...] += 1
        seen[1] = i
    return seen


@tg.jit
def in_a_kernel(bounds):
    out = tg.empty((2,), dtype=tg.int64)
    for _ in tg.parallel(1):
        out[...] = visit([bounds[0], bounds[1], bounds[2]])
    return out


@tg.jit
def on_the_host(start: tg.Size, stop: tg.Size, step: tg.Size):
    return visit([start, stop, step])


@pytest.mark.parametrize("start", [2**56 - 1, 1_700_000_000 * 10**9, -(2**62), 2**63 - 8, -(2**63)])
def test_a_loop_visits_what_range_does(start):
    inward = -1 if start > 0 else 1
    for distance, step in [(7, 1), (7, 3), (0, 1), (7, -1), (inward * 2**60, inward * 2**58 + 1)]:
        bounds = (start, start + distance, step)
        steps = range(*bounds)
        expected = [len(steps), steps[-1] if steps else 0]
        assert in_a_kernel(np.array(bounds)).tolist() == expected
        assert in_a_kernel.reference(np.array(bounds)).tolist() == expected
        assert on_the_host.reference(*bounds).tolist() == expected
        assert tg.jit(visit).reference(bounds).tolist() == expected


def test_bounds_too_far_apart_to_count_are_refused():
    with pytest.raises(OverflowError, match="Loop over a count"):
        in_a_kernel(np.array([-(2**62), 2**62, 2**61]))
