import functools
import math
from fractions import Fraction

import numpy as np
import pytest

from .harness import check, check_twins, jit_of
from .numbers import (
    DTYPES,
    FLOATS,
    INTEGERS,
    edges,
    every_code,
    finfo,
    is_float,
    limits,
    numpy_dtype,
    odd_length,
    random,
    random_bits,
    round_to,
    width,
    with_edges,
    wrap,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MODES = ["nearest_even", "nearest_away", "floor", "ceil", "trunc", "odd"]


def round_magnitude(size, negative):
    """A non-negative Fraction as a whole number, by each mode."""
    below, rest = divmod(size.numerator, size.denominator)
    if rest == 0:
        return dict.fromkeys(MODES, below)
    past_half = 2 * rest - size.denominator
    return {
        "nearest_even": below + (past_half > 0 or (past_half == 0 and below % 2 == 1)),
        "nearest_away": below + (past_half >= 0),
        "floor": below + negative,
        "ceil": below + (not negative),
        "trunc": below,
        "odd": below | 1,
    }


@functools.cache
def float_format(dtype):
    info = finfo(dtype)
    return info.nmant, info.minexp, float(info.max)


def to_float(value, dtype):
    """{(mode, saturate): result} for a Python int or float."""
    fraction_bits, least_exponent, largest = float_format(dtype)
    sign = math.copysign(1, value)
    if value == 0 or not math.isfinite(value):
        held = sign * largest if math.isinf(value) else value
        return {(mode, s): held if s else value for mode in MODES for s in (False, True)}
    size = abs(Fraction(value))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    step = max(exponent, least_exponent) - fraction_bits
    results = {}
    for mode, count in round_magnitude(size / Fraction(2) ** step, value < 0).items():
        rounded = count * 2.0**step
        stops = mode in ("trunc", "odd", "ceil" if value < 0 else "floor")
        results[mode, False] = sign * (
            rounded if rounded <= largest else largest if stops else math.inf
        )
        results[mode, True] = sign * min(rounded, largest)
    return results


def to_integer(value, dtype):
    """As `to_float`, before the low bits are taken."""
    low, high = limits(dtype)
    if math.isfinite(value):
        sizes = round_magnitude(abs(Fraction(value)), value < 0)
        whole = {mode: -size if value < 0 else size for mode, size in sizes.items()}
    else:
        whole = dict.fromkeys(MODES, 0 if math.isnan(value) else value)
    outer = (low, high) if width(dtype) >= 32 else (-(2**31), 2**31 - 1)
    if isinstance(value, int):
        outer = (-math.inf, math.inf)
    results = {}
    for mode, n in whole.items():
        results[mode, False] = min(max(n, outer[0]), outer[1])
        results[mode, True] = min(max(n, low), high)
    return results


def code_of(dtype, mode, saturate):
    return f"tg.cast(x, tg.{dtype}, rounding={mode!r}, saturate={saturate})"


def exact_casts(x):
    values = x.astype(np.float64).tolist() if is_float(x.dtype.name) else list(map(int, x.tolist()))
    expected = {}
    for dtype in DTYPES:
        if dtype == "bool":
            rows = [{(m, s): v != 0 for m in MODES for s in (False, True)} for v in values]
        else:
            rows = [(to_float if is_float(dtype) else to_integer)(v, dtype) for v in values]
        for key in rows[0]:
            column = [row[key] for row in rows]
            expected[code_of(dtype, *key)] = (round_to if is_float(dtype) else wrap)(column, dtype)
    return expected


def landmarks():
    """The ties, limits and overflow thresholds of every format."""
    marks = [Fraction(n, 2) for n in range(8)] + [300]
    for dtype in INTEGERS:
        high = limits(dtype)[1]
        marks += [high + Fraction(n, 2) for n in range(-1, 5)]
    for dtype in FLOATS:
        bits, least, largest = float_format(dtype)
        top = finfo(dtype).maxexp - 1
        for exponent in {least, 0, bits + 1, 15, 30, 31, 62, 63, top}:
            step = Fraction(2) ** (exponent - bits)
            marks += [step * (2**bits + Fraction(n, 2)) for n in (-1, 0, 1, 3)]
        marks += [Fraction(2) ** (least - bits) * Fraction(n, 2) for n in (1, 2, 3)]
        marks += [
            Fraction(largest) + Fraction(2) ** (top - bits) * Fraction(n, 2) for n in (0, 1, 2)
        ]
    return [mark for mark in marks if mark <= float_format("float64")[2]]


def boundaries(dtype):
    """The values of `dtype` on and next to each landmark, where rounding twice would show."""
    if is_float(dtype):
        bits = round_to([float(mark) for mark in landmarks()], dtype).view(f"uint{width(dtype)}")
        near = np.unique([bits - 1, bits, bits + 1]).view(numpy_dtype(dtype))
        found = np.concatenate([near, -near])
    else:
        low, high = limits(dtype)
        near = {
            sign * int(mark) + n for mark in landmarks() for sign in (1, -1) for n in (-1, 0, 1)
        }
        found = np.array(sorted(n for n in near if low <= n <= high), dtype)
    others = [edges(dtype), random(dtype, 40), random_bits(dtype, 60)]
    return odd_length(np.concatenate([found, *others]))


@functools.cache
def sampled(source):
    x = boundaries(source) if width(source) > 8 else np.resize(every_code(source), 257)
    return exact_casts(x), {"x": x}


@functools.lru_cache(maxsize=4)
def calculated(source):
    arguments = {"x": every_code(source)}
    return jit_of(None, tuple(sampled(source)[0]), True).reference(arguments), arguments


@pytest.mark.every_isa
@pytest.mark.parametrize("source", DTYPES)
def test_every_pair_and_mode(target, source):
    check(target, *sampled(source), dynamic=True)


@pytest.mark.every_isa
@pytest.mark.parametrize("source", [dtype for dtype in DTYPES if width(dtype) == 16])
def test_every_code_matches_the_calculator(target, source):
    check(target, *calculated(source), dynamic=True)


def test_the_reference_has_the_documented_values():
    documented = {
        "nearest_even": [2, -2, 4],
        "nearest_away": [3, -3, 4],
        "floor": [2, -3, 3],
        "ceil": [3, -2, 4],
        "trunc": [2, -2, 3],
        "odd": [3, -3, 3],
    }
    casts = exact_casts(np.array([2.5, -2.5, 3.5, 300, np.inf, 65519.9, 65520]))
    for mode, values in documented.items():
        assert casts[code_of("int8", mode, False)][:5].tolist() == [*values, 44, -1]
    assert casts[code_of("float16", "nearest_even", False)][5:].tolist() == [65504, np.inf]


@pytest.mark.parametrize("source", ["int64", "float32", "float64"])
def test_default_rounding(target, source):
    exact, arguments = sampled(source)
    expected = {"x.float()": exact[code_of("float32", "nearest_even", False)]}
    for dtype in DTYPES:
        mode = "nearest_even" if is_float(dtype) else "trunc"
        expected[f"x.to(tg.{dtype})"] = exact[code_of(dtype, mode, False)]
    check(target, expected, arguments)


def test_chains_of_casts_keep_each_rounding(target):
    exact, arguments = sampled("float32")
    expected = {}
    for middle in ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float64"]:
        mode = "nearest_even" if is_float(middle) else "trunc"
        value = exact[code_of(middle, mode, False)]
        expected[f"x.to(tg.{middle}).to(tg.float64)"] = value.astype(np.float64)
        expected[f"x.to(tg.{middle}).float()"] = value.astype(np.float32)
    check(target, expected, arguments)


def test_scalars_are_cast_from_their_full_precision(target):
    expected = {
        "tg.cast(0.1, tg.float64)": np.float64(0.1),
        "tg.cast(real, tg.float16)": np.float16(1 + 2**-10),
        "tg.cast(real, tg.int8, rounding='ceil')": np.int8(2),
        "tg.cast(whole, tg.int8)": np.int8(44),
        "tg.cast(whole, tg.int8, saturate=True)": np.int8(127),
        "tg.cast(2**64 - 1, tg.uint64)": np.uint64(2**64 - 1),
        "tg.cast(True, tg.float32)": np.float32(1),
    }
    check(target, expected, {"real": 1 + 2**-11 + 2**-40, "whole": 300})


@pytest.mark.parametrize("source", ["bool", "int8", "bfloat16", "float32", "uint64"])
def test_bitcast(target, source):
    x = with_edges(source, (3, 24))
    # The payload of a NaN is unspecified.
    x[x != x] = 1
    expected = {f"tg.bitcast(x, tg.{dtype})": x.view(numpy_dtype(dtype)) for dtype in DTYPES[1:]}
    expected["tg.bitcast(x, tg.bool)"] = x.view(np.uint8) != 0
    check(target, expected, {"x": x})


def test_bitcast_of_odd_shapes(target):
    cases = [
        ("tg.bitcast(x[1, 2], tg.float32)", "x[1, 2].view(np.float32)"),
        ("tg.bitcast(x.T, tg.int64)", "x.T.copy().view(np.int64)"),
        ("tg.bitcast(x[:, ::2], tg.uint8)", "x[:, ::2].copy().view(np.uint8)"),
        ("tg.bitcast(x[:0], tg.int16)", "x[:0].view(np.int16)"),
    ]
    check_twins(target, cases, {"x": with_edges("int32", (4, 5))}, np)
