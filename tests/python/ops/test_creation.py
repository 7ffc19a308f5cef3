from fractions import Fraction

import numpy as np
import pytest

import tegula as tg

from .harness import check, check_twins
from .numbers import DTYPES, FLOATS, limits, numpy_dtype, random, round_to


def test_constants(target):
    cases = [
        "tg.full((2, 3), 1.5)",
        "tg.full((2, 3), -7)",
        "tg.full((2, 3), True)",
        "tg.full((2, 3), real)",
        "tg.full((2, n), n)",
        "tg.full((2, 3), real, dtype=tg.float64)",
        "tg.full((2, 3), -2.7, dtype=tg.int8)",
        "tg.full((2, 3), -0.0)",
        "tg.full((2, 3), nan, dtype=tg.bfloat16)",
        "tg.full((), -inf)",
        "tg.zeros(2, 3)",
        "tg.zeros((2, 0))",
        "tg.ones((2, 3))",
        "tg.ones(n)",
        "tg.zeros_like(x)",
        "tg.ones_like(x, dtype=tg.float16)",
        "tg.full_like(x, 9)",
        "tg.full_like(x, real)",
        "tg.full_like(x, x[1, 1])",
    ]
    check_twins(target, cases, {"x": random("int16", (2, 3)), "n": 3, "real": 2.1})


def test_a_size_that_is_a_quotient_of_huge_integers(target):
    for a, b in [(6, 2), (3 * 2**60, 2**60), (3 * 2**52, 2**52)]:
        check_twins(target, ["tg.full((a // b,), 7)"], {"a": a, "b": b})


def test_constants_of_every_dtype(target):
    expected = {}
    for dtype in DTYPES:
        ends = (-np.inf, 0.5) if dtype in FLOATS else limits(dtype)
        calls = {"tg.zeros(5": 0, "tg.ones(5": 1, **{f"tg.full(5, {end}": end for end in ends}}
        for call, value in calls.items():
            expected[f"{call}, dtype=tg.{dtype})"] = np.full(5, value, numpy_dtype(dtype))
    check(target, expected, {})


def test_empty_holds_what_is_written(target):
    cases = [
        "y = tg.empty(2, 3); y[0] = 1; y[1] = x[0]; y",
        "y = tg.empty_like(x); y[...] = 4; y",
        "y = tg.empty_like(x, dtype=tg.float64); y[1] = 4; y[1] + 1",
    ]
    check_twins(target, cases, {"x": random("int16", (2, 3))})


@pytest.mark.parametrize("make", [lambda x: tg.empty(3), tg.empty_like])
def test_the_calculator_refuses_unwritten_elements(make):
    @tg.jit
    def partly_written(x):
        y = make(x)
        y[:2] = x[:2]
        return y + 1

    with pytest.raises(ValueError, match="never written") as caught:
        partly_written.reference(np.ones(3, np.float32))
    assert isinstance(caught.value, tg.Error)


INTEGER_RANGES = [
    (0, 5, 1),
    (3, 3, 1),
    (3, 3, -2),
    (-4, 37, 3),
    (10, -11, -7),
    (2**62, 2**62 + 3, 1),
    (0, 5, 2**63 - 1),
    (0, -5, -(2**62)),
    (2**63 - 3, 2**63 - 1, 1),
]


def test_integer_arange(target):
    constant = {
        f"tg.arange{bounds}": np.array(range(*bounds), np.int64) for bounds in INTEGER_RANGES
    }
    constant["tg.arange(5)"] = np.arange(5)
    constant["tg.arange(0)"] = np.arange(0)
    constant["tg.arange(250, 260, dtype=tg.uint8)"] = np.arange(250, 260).astype(np.uint8)
    constant["tg.arange(2040, 2060, dtype=tg.float16)"] = round_to(range(2040, 2060), "float16")
    check(target, constant, {})
    for a, b, c in INTEGER_RANGES:
        expected = np.array(range(a, b, c), np.int64)
        check(target, {"tg.arange(a, b, c)": expected}, {"a": a, "b": b, "c": c})
        tensors = {"a": np.array(a), "b": np.array(b), "c": np.array(c)}
        check(target, {"tg.sum(tg.arange(a, b, c) % 1009)": np.sum(expected % 1009)}, tensors)


@pytest.mark.parametrize("bounds", [(0.0, 1.0, 0.125), (1.0, -2.05, -0.1), (0.5, 0.5, 1.0)])
def test_float_arange(target, bounds):
    a, b, c = bounds
    count = -((Fraction(a) - Fraction(b)) // Fraction(c))
    values = np.array([a + i * c for i in range(count)])
    expected = {
        f"tg.arange{bounds}": round_to(values, "float32"),
        "tg.arange(a, b, c)": round_to(values, "float32"),
        "tg.arange(a, b, c, dtype=tg.float64)": values,
        "tg.arange(a, b, c, dtype=tg.bfloat16)": round_to(values, "bfloat16"),
        "tg.arange(a, b, c, dtype=tg.int32)": values.astype(np.int32),
    }
    check(target, expected, {"a": a, "b": b, "c": c})
