"""Result dtypes, weak scalars and run-time scalars."""

import itertools
import operator

import numpy as np
import pytest
import torch

from .harness import check, check_error, check_twins, run_code, twins
from .numbers import DTYPES, FLOATS, INTEGERS, WIDE_UNSIGNED, limits, random, round_to, samples

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def do_not_mix(a, b):
    return a != b and a in INTEGERS and b in INTEGERS and (a in WIDE_UNSIGNED or b in WIDE_UNSIGNED)


def promoted(a, b, shapes):
    """PyTorch's answer, with a signed stand-in for the unsigned dtypes that it does not promote."""
    wide = next((dtype for dtype in (a, b) if dtype in WIDE_UNSIGNED), None)
    names = ["int32" if dtype == wide else dtype for dtype in (a, b)]
    tensors = [torch.zeros(s, dtype=getattr(torch, n)) for n, s in zip(names, shapes, strict=True)]
    name = str(torch.result_type(*tensors)).removeprefix("torch.")
    return wide if wide and name == "int32" else name


@pytest.mark.parametrize("shapes", [((2,), (2,)), ((2,), ()), ((), (2,)), ((), ())])
def test_dtypes_of_every_pair(target, shapes):
    expected = {}
    for a, b in itertools.product(DTYPES, DTYPES):
        made = f"x = tg.ones({shapes[0]}, dtype=tg.{a}); y = tg.ones({shapes[1]}, dtype=tg.{b}); "
        if do_not_mix(a, b):
            check_error(target, made + "x * y", TypeError, "mul", {})
            continue
        name = promoted(a, b, shapes)
        results = "[r.dtype.name for r in (x * y, tg.where(True, x, y), x / y, x < y)]"
        expected[made + results] = [name, name, name if name in FLOATS else "float32", "bool"]
    check(target, expected, {})


def test_dtypes_with_scalars(target):
    expected = {}
    for dtype, shape in itertools.product(DTYPES, [(), (2,)]):
        with_int = "int64" if dtype == "bool" else dtype
        with_float = dtype if dtype in FLOATS else "float32"
        results = "[(x * s).dtype.name for s in (True, 2, n, x.numel(), 2.0, real, n / 2)]"
        code = f"x = tg.ones({shape}, dtype=tg.{dtype}); {results}"
        expected[code] = [dtype, *[with_int] * 3, *[with_float] * 3]
    check(target, expected, {"n": 3, "real": 0.5})


def test_values_of_mixed_dtypes(target):
    names = [dtype for dtype in DTYPES if dtype not in WIDE_UNSIGNED]
    arguments = {dtype: samples(dtype, 40)[:61] for dtype in names}
    cases = [f"{a} {op} {b}" for a, b in itertools.combinations(names, 2) for op in "+<"]
    check_twins(target, cases, arguments)


@pytest.mark.parametrize("dtype", FLOATS)
def test_scalars_convert_to_the_compute_type(target, dtype):
    x = samples(dtype)
    wide = x.astype(np.float64 if dtype == "float64" else np.float32)
    cases = ["x + 0.1", "2 - x", "x * 1e5", "x * real", "3 / x", "x / 3", "n * x", "x % 0.7"]
    cases += ["7 // x", "x + 0", "x * 0", "x - x", "x * 1", "x + 2**63"]
    arguments = {"x": x, "real": 1e-6, "n": 70001}
    values = twins(cases, arguments | {"x": wide}, np)
    expected = {code: round_to(value, dtype) for code, value in values.items()}
    # But in comparisons, to the tensor's dtype.
    tenth = round_to(0.1, dtype).astype(wide.dtype)
    expected |= {"x == 0.1": wide == tenth, "x > 0.1": wide > tenth, "tenth >= x": tenth >= wide}
    check(target, expected, arguments | {"tenth": 0.1})


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_scalars_must_fit(target, dtype):
    low, high = limits(dtype)
    x = samples(dtype, 20)
    cases = [f"x + {high}", f"{low} - x", f"x == {high}", f"x > {low}", f"tg.maximum(x, {high})"]
    check_twins(target, cases, {"x": x}, np)
    forms = {
        "x + {}": "add",
        "{} - x": "sub",
        "x < {}": "lt",
        "tg.where(x > 0, x, {})": "where",
        "tg.clamp(x, max={})": "clamp",
        "tg.full_like(x, {})": "full_like",
        "tg.pad(x, (1, 1), {})": "pad",
        "tg.copy_(x, {})": "copy_",
    }
    for (form, op), n in itertools.product(forms.items(), [low - 1, high + 1]):
        check_error(target, form.format(n), OverflowError, op, {"x": x})
        if -(2**63) <= n < 2**63:
            check_error(target, form.format("n"), OverflowError, op, {"x": x, "n": n})


def test_integers_with_float_scalars(target):
    cases = [
        "x * 0.5",
        "x < 2.5",
        "x // 2.5",
        "x / 256",
        "tg.clamp(x, -1.5, 3)",
        "m + 1",
        "m * 0.5",
    ]
    check_twins(target, cases, {"x": samples("int8", 20)[:41], "m": random("bool", 41)})


def test_arithmetic_on_run_time_scalars(target):
    cases = ["a + b", "a - b", "a * b", "a / b", "a // b", "a % b", "-a", "abs(a)", "a**2"]
    cases += ["a < b", "a <= b", "a == b", "a != b", "(a > 0) & (b > 0)", "(a > 0) | (b > 0)"]
    cases += ["2 - a", "7 // b", "a * 0.5"]
    for a, b in itertools.product([7, -7, 0, 2.5, -0.0], [2, -3, 7, -0.75]):
        arguments = {"a": a, "b": b}
        check(target, {code: run_code(code, arguments) for code in cases}, arguments)


def test_run_time_integers_at_their_limits(target):
    low, high = limits("int64")
    values = [low, low + 1, -3, 0, 2, high]
    tests = {"<": operator.lt, "<=": operator.le, "==": operator.eq, ">": operator.gt}
    for a, b in itertools.product(values, values):
        expected = {
            f"a {sign} {other}": holds(a, value)
            for sign, holds in tests.items()
            for other, value in {"b": b, low: low, high: high, 1: 1, -1: -1}.items()
        }
        check(target, expected, {"a": a, "b": b})
        if b != 0:
            quotient = low if (a, b) == (low, -1) else a // b
            check(target, {"a // b": quotient, "a % b": a % b}, {"a": a, "b": b})
            check(target, {f"a // {b}": quotient, f"{a} // b": quotient}, {"a": a, "b": b})
