import functools

import mpmath
import numpy as np
import pytest
import torch

from .harness import Near, check, twins
from .numbers import (
    FLOATS,
    INTEGERS,
    allowed_ulps,
    compute_dtype,
    every_code,
    finfo,
    odd_length,
    round_to,
    samples,
    width,
    wrap,
)

pytestmark = [pytest.mark.every_isa, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

FUNCTIONS = {
    "tg.exp(x)": mpmath.exp,
    "tg.exp2(x)": lambda x: 2**x,
    "tg.expm1(x)": mpmath.expm1,
    "tg.log(x)": mpmath.log,
    "tg.log2(x)": lambda x: mpmath.log(x, 2),
    "tg.log10(x)": mpmath.log10,
    "tg.log1p(x)": mpmath.log1p,
    "tg.rsqrt(x)": lambda x: 1 / mpmath.sqrt(x),
    "tg.erf(x)": mpmath.erf,
    "tg.erfc(x)": mpmath.erfc,
    "tg.sigmoid(x)": mpmath.sigmoid,
    "tg.sin(x)": mpmath.sin,
    "tg.cos(x)": mpmath.cos,
    "tg.tan(x)": mpmath.tan,
    "tg.asin(x)": mpmath.asin,
    "tg.acos(x)": mpmath.acos,
    "tg.atan(x)": mpmath.atan,
    "tg.sinh(x)": mpmath.sinh,
    "tg.cosh(x)": mpmath.cosh,
    "tg.tanh(x)": mpmath.tanh,
    "tg.asinh(x)": mpmath.asinh,
    "tg.acosh(x)": mpmath.acosh,
    "tg.atanh(x)": mpmath.atanh,
}
CORRECTLY_ROUNDED = ["tg.sqrt(x)", "tg.reciprocal(x)"]

EXACT_ON_FLOATS = [
    "tg.abs(x)",
    "tg.neg(x)",
    "tg.ceil(x)",
    "tg.floor(x)",
    "tg.trunc(x)",
    "tg.round(x)",
    "tg.square(x)",
    "tg.isfinite(x)",
    "tg.isnan(x)",
    "tg.isinf(x)",
    "tg.logical_not(x)",
    ("tg.sign(x)", "(x > 0).to(x.dtype) - (x < 0).to(x.dtype)"),
    ("tg.signbit(x) & ~tg.isnan(x)", "x.signbit() & ~x.isnan()"),
    ("tg.leaky_relu(x)", "F.leaky_relu(x)"),
    ("tg.leaky_relu(x, slope)", "F.leaky_relu(x, slope)"),
    ("tg.round(x, 2)", "(x * 100).round() / x.new_full(x.shape, 100)"),
    ("tg.round(x, decimals=-1)", "(x / x.new_full(x.shape, 10)).round() * 10"),
]

ON_INTEGERS = {
    "tg.abs(x)": abs,
    "tg.neg(x)": lambda x: -x,
    "tg.sign(x)": lambda x: (x > 0) - (x < 0),
    "tg.ceil(x)": int,
    "tg.floor(x)": int,
    "tg.trunc(x)": int,
    "tg.round(x)": int,
    "tg.square(x)": lambda x: x * x,
    "tg.relu(x)": lambda x: max(x, 0),
    "tg.bitwise_not(x)": lambda x: ~x,
}
TESTS_OF_INTEGERS = {
    "tg.signbit(x)": lambda x: x < 0,
    "tg.isfinite(x)": lambda x: True,
    "tg.isnan(x)": lambda x: False,
    "tg.isinf(x)": lambda x: False,
    "tg.logical_not(x)": lambda x: x == 0,
}


def inputs(dtype):
    if width(dtype) == 16:
        return odd_length(every_code(dtype))
    rng = np.random.default_rng(0)
    count = 2000 if dtype == "float32" else 60
    info = finfo(dtype)
    overflow, underflow = np.log(float(info.max)), np.log(float(info.smallest_subnormal))
    tiny = 2.0 ** rng.uniform(-info.nmant, 0, count)
    hard = [
        tiny,
        1 + tiny,
        1 - tiny,
        rng.integers(1, 1000, count) * (np.pi / 2),
        rng.integers(0, 100, count) + 0.5,
        rng.uniform(overflow - 2, overflow + 1, count),
        rng.uniform(overflow, 1 - underflow, count),
        rng.uniform(0, np.sqrt(-underflow), count),
        rng.uniform(info.maxexp - 2, info.maxexp + info.nmant, count),
        2.0**info.nmant + rng.integers(-8, 8, count) / 2,
    ]
    signed = np.concatenate(hard) * rng.choice([-1, 1], len(hard) * count)
    return np.concatenate([samples(dtype, 2 * count), round_to(signed, dtype)])


def refine(function, x, rough):
    """mpmath's value, except at the special cases and the far overflows that it does not model."""
    is_special = x == 0 or not np.isfinite(x) or np.isnan(rough)
    if is_special or (abs(x) > 1e4 and (rough == 0 or np.isinf(rough))):
        return rough
    with mpmath.workprec(120):
        return float(function(mpmath.mpf(x)))


def function_values(x, dtype):
    wide = x.astype(np.float64)
    expected = {}
    for code, true in twins(FUNCTIONS, {"x": wide}).items():
        true = true.numpy()
        if dtype == "float64":
            true = np.array(
                [refine(FUNCTIONS[code], *both) for both in zip(wide, true, strict=True)]
            )
        is_special = np.isin(np.abs(wide), [0, 1, np.inf]) & np.isin(np.abs(true), [0, 1])
        expected[code] = Near(true, dtype, np.where(is_special, 0, allowed_ulps(dtype)))
    for code, true in twins(CORRECTLY_ROUNDED, {"x": wide}, np).items():
        expected[code] = round_to(true, dtype)
    return expected


@functools.cache
def float_cases(dtype):
    x = inputs(dtype)
    expected = function_values(x, dtype)
    wide = x.astype(compute_dtype(dtype))
    for code, value in twins(EXACT_ON_FLOATS, {"x": wide, "slope": -0.3}).items():
        expected[code] = value if value.dtype == torch.bool else round_to(value.numpy(), dtype)
    expected["tg.relu(x)"] = Near(np.maximum(wide, 0), dtype, any_zero=True)
    return expected, {"x": x, "slope": -0.3}


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(target, dtype):
    check(target, *float_cases(dtype))


def test_fast_precision(target):
    x = inputs("float32")
    x = x[(np.abs(x) >= finfo("float32").smallest_normal) | ~np.isfinite(x)]
    expected = {}
    for code, true in twins([*FUNCTIONS, *CORRECTLY_ROUNDED], {"x": x.astype(float)}).items():
        size = true.abs().numpy()
        least = float(finfo("float32").smallest_normal)
        slack = np.where(size < least, least, 1e-5 * size)
        expected[code.replace("x)", "x, precision='fast')")] = Near(
            true.numpy(), "float32", 0, slack
        )
    check(target, expected, {"x": x})


def test_integers(target):
    arguments = {dtype: samples(dtype, 100)[:201] for dtype in INTEGERS}
    expected = {}
    for dtype, x in arguments.items():
        for table, result in ((ON_INTEGERS, dtype), (TESTS_OF_INTEGERS, "bool")):
            for code, meaning in table.items():
                expected[f"x = {dtype}; {code}"] = wrap(
                    [int(meaning(n)) for n in x.tolist()], result
                )
    check(target, expected, arguments)


def test_bools(target):
    x = samples("bool", 20)
    cases = [*TESTS_OF_INTEGERS, "tg.bitwise_not(x)", "tg.sign(x)", "tg.square(x)"]
    check(target, twins(cases, {"x": x}), {"x": x})


def test_any_nonzero_byte_is_true(target):
    raw = np.arange(256, dtype=np.uint8)
    cases = ["~x", "x.to(tg.int32)", "x == True", "x ^ True", "tg.clone(x)", "tg.where(x, 1, 2)"]
    check(target, twins(cases, {"x": raw != 0}), {"x": raw.view(bool)})


def test_functions_of_integers_give_float32(target):
    arguments = {dtype: samples(dtype, 20)[:41] for dtype in ["bool", "int8", "uint64"]}
    expected = {}
    for dtype, x in arguments.items():
        values = function_values(x.astype(np.float32), "float32")
        for code in ["tg.exp(x)", "tg.log(x)", "tg.sigmoid(x)", "tg.rsqrt(x)", *CORRECTLY_ROUNDED]:
            expected[f"x = {dtype}; {code}"] = values[code]
    check(target, expected, arguments)


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations(target, dtype):
    x = np.concatenate([samples(dtype), round_to(np.linspace(-12, 12, 500), dtype)])
    wide = x.astype(np.float64)
    step = float(finfo(compute_dtype(dtype)).eps) * np.abs(wide)
    inner = np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3)
    true = {
        "tg.silu(x)": wide * torch.tensor(wide).sigmoid().numpy(),
        "tg.gelu(x)": wide * torch.special.ndtr(torch.tensor(wide)).numpy(),
        "tg.gelu(x, 'tanh')": wide * ((1 + np.tanh(inner)) / 2),
    }
    # Each is x times a factor in [0, 1] that comes from a function good to 4 ULP.
    check(target, {code: Near(value, dtype, 1, 4 * step) for code, value in true.items()}, {"x": x})
