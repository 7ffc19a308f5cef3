import functools
import math
import operator
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from .harness import Near, check, check_error, check_twins, twins
from .numbers import (
    FLOATS,
    INTEGERS,
    allowed_ulps,
    compute_dtype,
    finfo,
    limits,
    pairs,
    random,
    round_to,
    samples,
    width,
    wrap,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPARISONS = {
    "tg.eq(x, y)": operator.eq,
    "tg.ne(x, y)": operator.ne,
    "tg.lt(x, y)": operator.lt,
    "tg.le(x, y)": operator.le,
    "tg.gt(x, y)": operator.gt,
    "tg.ge(x, y)": operator.ge,
    "tg.logical_and(x, y)": lambda x, y: (x != 0) & (y != 0),
    "tg.logical_or(x, y)": lambda x, y: (x != 0) | (y != 0),
    "tg.logical_xor(x, y)": lambda x, y: (x != 0) ^ (y != 0),
}

EXACT_ON_FLOATS = {
    "tg.add(x, y)": np.add,
    "tg.sub(x, y)": np.subtract,
    "tg.mul(x, y)": np.multiply,
    "tg.div(x, y)": np.divide,
    "tg.floor_divide(x, y)": np.floor_divide,
    "tg.fmod(x, y)": np.fmod,
    "tg.remainder(x, y)": np.remainder,
    "tg.copysign(x, tg.where(y == y, y, 1))": lambda x, y: np.copysign(x, np.where(y == y, y, 1)),
    "tg.where(x < y, x, y)": lambda x, y: np.where(x < y, x, y),
}
EXTREMES = {
    "tg.maximum(x, y)": np.maximum,
    "tg.minimum(x, y)": np.minimum,
    "tg.clamp(x, y)": np.maximum,
    "tg.clamp(x, max=y)": np.minimum,
    "tg.clamp(x, y, 2)": lambda x, y: np.minimum(np.maximum(x, y), 2),
    "tg.clamp(x, 1, y)": lambda x, y: np.minimum(np.maximum(x, 1), y),
}
FUNCTIONS = {
    "tg.pow(x, y)": (np.power, mpmath.power),
    "tg.atan2(x, y)": (np.arctan2, mpmath.atan2),
    "tg.hypot(x, y)": (np.hypot, mpmath.hypot),
}


def power(x, y):
    if y >= 0:
        return pow(x, y, 2**64)
    return x ** (y % 2) if abs(x) == 1 else 0


def integer_table(bits):
    """`d` is `y` with its zeros replaced."""
    return {
        "tg.add(x, y)": lambda x, y, d: x + y,
        "tg.sub(x, y)": lambda x, y, d: x - y,
        "tg.mul(x, y)": lambda x, y, d: x * y,
        "tg.add(x, y, alpha=3)": lambda x, y, d: x + 3 * y,
        "tg.sub(x, y, alpha=3)": lambda x, y, d: x - 3 * y,
        "tg.floor_divide(x, d)": lambda x, y, d: x // d,
        "tg.ceil_div(x, d)": lambda x, y, d: -(-x // d),
        "tg.remainder(x, d)": lambda x, y, d: x % d,
        "tg.fmod(x, d)": lambda x, y, d: x - int(Fraction(x, d)) * d,
        "x // 7": lambda x, y, d: x // 7,
        "x % 8": lambda x, y, d: x % 8,
        "tg.pow(x, y)": lambda x, y, d: power(x, y),
        "x**3": lambda x, y, d: x**3,
        "tg.gcd(x, y)": lambda x, y, d: math.gcd(x, y),
        "tg.maximum(x, y)": lambda x, y, d: max(x, y),
        "tg.minimum(x, y)": lambda x, y, d: min(x, y),
        "tg.clamp(x, y, 5)": lambda x, y, d: min(max(x, y), 5),
        "tg.bitwise_and(x, y)": lambda x, y, d: x & y,
        "tg.bitwise_or(x, y)": lambda x, y, d: x | y,
        "tg.bitwise_xor(x, y)": lambda x, y, d: x ^ y,
        "tg.bitwise_left_shift(x, y)": lambda x, y, d: x << y if 0 <= y < bits else 0,
        "tg.bitwise_right_shift(x, y)": lambda x, y, d: x >> (y if 0 <= y < bits else bits),
        "tg.where(x < y, y, x)": lambda x, y, d: max(x, y),
    }


def function_value(rough, precise, dtype, *operands):
    """NumPy's float64 result, which follows C99, refined by mpmath where float64 is tested."""
    operands = np.broadcast_arrays(*(np.asarray(v).astype(np.float64) for v in operands))
    # C99 leaves signalling NaNs open: glibc's pow(sNaN, 0) is NaN, and NumPy's on AVX-512 is 1.
    true = rough(*(np.where(np.isnan(v), np.nan, v) for v in operands))
    is_plain = np.all([np.isfinite(v) & (v != 0) for v in [*operands, true]], axis=0)
    if dtype == "float64":
        with mpmath.workprec(120):
            for i in np.flatnonzero(is_plain):
                true[i] = float(mpmath.re(precise(*(mpmath.mpf(v[i]) for v in operands))))
    has_special = np.any([np.isinf(v) | (v == 0) for v in operands], axis=0)
    is_exact = has_special & np.isin(np.abs(true), [0, 1])
    return Near(true, dtype, np.where(is_exact, 0, allowed_ulps(dtype)))


@functools.cache
def float_cases(dtype):
    x, y = pairs(dtype)
    a, b = (v.astype(compute_dtype(dtype)) for v in (x, y))
    expected = {code: meaning(a, b) for code, meaning in COMPARISONS.items()}
    for code, meaning in EXACT_ON_FLOATS.items():
        expected[code] = round_to(meaning(a, b), dtype)
    # Each op rounds to its dtype, and nothing becomes a fused multiply-add.
    expected["x * y + x"] = round_to(round_to(a * b, dtype).astype(a.dtype) + a, dtype)
    for code, meaning in EXTREMES.items():
        expected[code] = Near(meaning(a, b), dtype, any_zero=True)
    for code, (rough, precise) in FUNCTIONS.items():
        expected[code] = function_value(rough, precise, dtype, a, b)
    expected["tg.exp_diff(x, y)"] = function_value(np.exp, mpmath.exp, dtype, a - b)
    return expected, {"x": x, "y": y}


@pytest.mark.every_isa
@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(target, dtype):
    check(target, *float_cases(dtype))


@pytest.mark.every_isa
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(target, dtype):
    x, y = pairs(dtype)
    d = np.where(y == 0, 5, y)
    rows = list(zip(x.tolist(), y.tolist(), d.tolist(), strict=True))
    expected = {code: meaning(x, y) for code, meaning in COMPARISONS.items()}
    for code, meaning in integer_table(width(dtype)).items():
        expected[code] = wrap([meaning(*row) for row in rows], dtype)
    expected["tg.div(x, y)"] = x.astype(np.float32) / y.astype(np.float32)
    check(target, expected, {"x": x, "y": y, "d": d})


@pytest.mark.every_isa
def test_bools(target):
    x, y = pairs("bool", 20)
    cases = ["x + y", "x * y", "x / y", "x & y", "x | y", "x ^ y", "tg.where(x, y, ~y)"]
    cases += ["tg.maximum(x, y)", "tg.minimum(x, y)", *COMPARISONS]
    check_twins(target, cases, {"x": x, "y": y})


@pytest.mark.parametrize("dtype", FLOATS)
def test_constant_exponents(target, dtype):
    x = samples(dtype)
    expected = {}
    for exponent in [0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 2.0, 2.5, -0.0]:
        # An array of exponents keeps NumPy from taking shortcuts of its own.
        y = np.full(x.shape, exponent)
        expected[f"x ** {exponent}"] = function_value(np.power, mpmath.power, dtype, x, y)
    expected["2 ** x"] = function_value(np.power, mpmath.power, dtype, np.full(x.shape, 2), x)
    check(target, expected, {"x": x})


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_negative_constants_on_integers(target, dtype):
    x = samples(dtype)
    low = limits(dtype)[0]
    table = {
        "x // -1": lambda x: -x,
        "x % -1": lambda x: 0,
        "x // -4": lambda x: x // -4,
        "x % -7": lambda x: x % -7,
        f"x // {low}": lambda x: x // low,
        "tg.ceil_div(x, -3)": lambda x: -(x // 3),
        "x ** -1": lambda x: power(x, -1),
        "x ** -2": lambda x: power(x, -2),
        "x ** 0": lambda x: 1,
        "x << -1": lambda x: 0,
        "x >> -1": lambda x: -(x < 0),
        "x >> 100": lambda x: -(x < 0),
        "tg.gcd(x, -6)": lambda x: math.gcd(x, 6),
    }
    expected = {code: wrap(list(map(f, x.tolist())), dtype) for code, f in table.items()}
    check(target, expected, {"x": x})


@pytest.mark.parametrize("dtype", FLOATS)
def test_alpha(target, dtype):
    x, y = random(dtype, 301, 1), random(dtype, 301, 2)
    x[:4], y[:4] = [np.inf, np.inf, np.nan, 1], [1, np.inf, 1, -np.inf]
    a, b = x.astype(np.float64), y.astype(np.float64)
    expected = {}
    for code, factor in {
        "tg.add(x, y, alpha=2.5)": 2.5,
        "tg.add(x, y, alpha=1.0)": 1,
        "tg.sub(x, y, alpha=3)": -3,
        "tg.sub(x, y, alpha=scale)": 0.375,
        "tg.add(x, y, alpha=0)": 0,
    }.items():
        larger = np.maximum(np.abs(a), np.abs(factor * b))
        ulp = 2.0 ** np.floor(np.log2(larger)) * float(finfo(dtype).eps)
        true = a + factor * b
        for i in np.flatnonzero(np.isfinite(true)):
            true[i] = Fraction(a[i]) + Fraction(factor) * Fraction(b[i])
        expected[code] = Near(true, dtype, 0, ulp)
    check(target, expected, {"x": x, "y": y, "scale": -0.375})


def test_prelu(target):
    arguments = {"x": random("float32", (2, 3, 5)), "w": random("float32", 3, 1)}
    arguments["x"][0, 0] = [np.nan, np.inf, -np.inf, 0.0, -0.0]
    cases = [
        (f"tg.prelu({operands})", f"F.prelu({operands})")
        for operands in ["x, w", "x, w[:1]", "x, w[0]", "x[..., 0], w", "x[0, 1], w[1:2]"]
    ]
    cases += [
        (f"tg.prelu(x.to(tg.{dtype}), 0.1)", f"F.leaky_relu(x.to(tg.{dtype}), 0.1)")
        for dtype in ["float16", "float64"]
    ]
    check_twins(target, cases, arguments)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32"])
def test_combine(target, dtype):
    x, y = pairs(dtype, 20)
    arguments = {"x": x, "y": y, "z": x[::-1].copy()}
    wide = [v.astype(np.float32) if dtype == "float16" else v for v in arguments.values()]
    expected = {"tg.combine([x])": x}
    for op, join in {
        "sum": np.add,
        "prod": np.multiply,
        "max": np.maximum,
        "min": np.minimum,
    }.items():
        value = functools.reduce(join, wide).astype(dtype)
        if dtype in FLOATS:
            value = Near(value, dtype, any_zero=op in ("max", "min"))
        expected[f"tg.combine([x, y, z], '{op}')"] = value
    check(target, expected, arguments)


@pytest.mark.parametrize("n", [0, 1, 8, 13, 200])
def test_packed_masks(target, n):
    x, y = random("float32", (3, n), 1).round(), random("float32", (3, n), 2).round()
    x[0, ::3] = np.nan
    bits = np.packbits(x < y, -1, bitorder="little")
    expected = {
        "tg.pack_mask(x < y)": bits,
        "tg.unpack_mask(bits, n)": x < y,
        "tg.where(bits, x, y, packed=True)": np.where(x < y, x, y),
        "tg.where(bits, 1, 0, packed=True)": np.unpackbits(bits, -1, bitorder="little").astype(int),
    }
    for name in ["eq", "ne", "lt", "le", "gt", "ge"]:
        mask = getattr(operator, name)(x, y)
        expected[f"tg.{name}(x, y, packed=True)"] = np.packbits(mask, -1, bitorder="little")
    check(target, expected, {"x": x, "y": y, "bits": bits, "n": n}, dynamic=True)


def test_selection(target):
    x, y = pairs("float32", 20)
    arguments = {"x": x, "y": y, "m": random("bool", x.shape), "k": random("int8", x.shape)}
    cases = [
        "tg.where(m, x, y)",
        "tg.where(m, x, 2)",
        "tg.where(m, -inf, y)",
        "tg.where(m, 1, 2)",
        "tg.where(m, 1, 2.5)",
        "tg.where(m, True, False)",
        "tg.where(m, k, 7)",
        "tg.where(m, k, 0.5)",
        "tg.where(m, k, x)",
        "tg.where(m[0], x, y[3])",
        "tg.masked_fill(x, m, -inf)",
        "tg.masked_fill(x, m[1], y[5])",
        "tg.masked_fill(k, m, 2.7)",
        "tg.masked_fill(m, k > 0, True)",
    ]
    check(target, twins(cases, arguments), arguments)


@pytest.mark.parametrize("op", ["floor_divide", "ceil_div", "remainder", "fmod"])
def test_integer_division_by_zero(target, op):
    x = np.arange(1, 38, dtype=np.int32)
    check_error(target, f"tg.{op}(x, 0)", ZeroDivisionError, op, {"x": x})
    for position in [0, 20, 36]:
        y = np.where(np.arange(37) == position, 0, x)
        check_error(target, f"tg.{op}(x, y)", ZeroDivisionError, op, {"x": x, "y": y})


def test_run_time_divisor_is_checked_on_every_call(target):
    x = np.arange(-5, 6, dtype=np.int16)
    check(target, {"x // n": x // 3}, {"x": x, "n": 3})
    check_error(target, "x // n", ZeroDivisionError, "floor_divide", {"x": x, "n": 0})
    check_error(target, "x // n", OverflowError, "floor_divide", {"x": x, "n": 2**15})
