import functools
import itertools
import math
from statistics import pvariance

import numpy as np
import pytest
import torch

from fuzz.arrays import in_layout

from .harness import Near, check, check_twins
from .numbers import (
    FLOATS,
    INTEGERS,
    compute_dtype,
    edges,
    finfo,
    random,
    random_bits,
    round_to,
    wrap,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def eps_of(dtype):
    return float(finfo(compute_dtype(dtype)).eps)


def total(x, dim, dtype, divisor=1):
    """A sum, within (n + 4) * eps * sum(|term|) plus 1 ULP."""
    wide = x.astype(np.float64)
    n = x.size if dim is None else x.shape[dim]
    slack = (n + 4) * eps_of(dtype) * np.abs(wide).sum(dim)
    return Near(wide.sum(dim) / divisor, dtype, 1, slack / divisor)


def extremes(x, dim):
    """NumPy also lets the first NaN win, and else the first extreme."""
    dtype = x.dtype.name
    wide = x.astype(np.float64) if dtype in FLOATS else x
    top, bottom = wide.max(dim), wide.min(dim)
    if dtype in FLOATS:
        top, bottom = (Near(value, dtype, any_zero=True) for value in (top, bottom))
    return {
        f"tg.amax(x, {dim})": top,
        f"tg.amin(x, {dim})": bottom,
        f"tg.argmax(x, {dim})": wide.argmax(dim),
        f"tg.argmin(x, {dim})": wide.argmin(dim),
        f"tg.any(x, {dim})": (wide != 0).any(dim),
        f"tg.all(x, {dim})": (wide != 0).all(dim),
    }


def float_rows(dtype, n):
    """Plain rows, then rows with ties and special values at the start, middle and end."""
    x = random(dtype, (16, n), n)
    x[2] = x[2].astype(float).round()
    x[3], x[4], x[5], x[6] = 0.0, -np.inf, np.inf, finfo(dtype).smallest_subnormal
    x[7, 0] = x[8, -1] = x[9, n // 2] = x[9, -1] = np.nan
    x[10, -1] = x[11, 0] = x[12, 0] = np.inf
    x[12, -1] = x[13, n // 2] = -np.inf
    x[14] = -abs(x[14])
    x[3, ::2] = -0.0
    return x


@pytest.mark.every_isa
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_rows(target, dtype):
    for n in [2, 7, 32, 45, 300, 4096 + 37]:
        x = float_rows(dtype, n)
        factors = round_to(1 + random("float64", x.shape) / 100, dtype)
        factors[3:] = np.where(np.isfinite(x[3:]) & (x[3:] != 0), factors[3:], x[3:])
        product = factors.astype(np.float64).prod(1)
        expected = {
            "tg.sum(x, 1)": total(x, 1, dtype),
            "tg.mean(x, 1)": total(x, 1, dtype, n),
            "tg.prod(factors, 1)": Near(product, dtype, 0, n * eps_of(dtype) * np.abs(product)),
            **extremes(x, 1),
        }
        check(target, expected, {"x": x, "factors": factors}, dynamic=True)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
def test_integer_rows(target, dtype):
    result = "uint64" if dtype == "uint64" else "int64"
    for n in [2, 45, 300]:
        x = random_bits(dtype, 8 * n).reshape(8, n)
        x[0], x[1], x[2] = edges(dtype)[0], edges(dtype)[-1], random(dtype, n)
        x[3] |= True
        rows = [list(map(int, row)) for row in x.tolist()]
        expected = {
            "tg.sum(x, 1)": wrap(list(map(sum, rows)), result),
            "tg.prod(x, 1)": wrap(list(map(math.prod, rows)), result),
            **extremes(x, 1),
        }
        check(target, expected, {"x": x}, dynamic=True)


@pytest.mark.parametrize("dim", [0, None])
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float64"])
def test_columns_and_whole_tensors(target, dtype, dim):
    for shape in [(2, 3), (45, 37), (4200, 5)]:
        x = random("int8", shape).astype(random(dtype, 0).dtype)
        exact = x.astype(np.int64).sum(dim)
        expected = {f"tg.sum(x, {dim})": round_to(exact, dtype) if dtype in FLOATS else exact}
        check(target, expected | extremes(x, dim), {"x": x}, dynamic=True)


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "stepped"])
def test_dims_keepdim_and_expand(target, layout):
    x = in_layout(random("int32", (3, 4, 5)), layout)
    cases = [
        *(f"tg.sum(x, {dim})" for dim in [0, -2, 2, (0, 2), (-1, 1), [0, 1, 2], None]),
        "tg.sum(x, axis=1, keepdims=True)",
        "tg.amax(x, (0, 2), True)",
        "tg.argmin(x, 1, True)",
        "tg.argmax(x, None, True)",
        "tg.argmax(x.mT)",
        "tg.max(x)",
        "tg.min(x)",
        "tg.max(x, 1)",
        "tg.min(x, -1, True)",
        "tg.max(x, 0).indices",
        "tg.max(x, x[0])",
        "tg.min(x, x[0])",
        ("tg.sum(x, 1, expand=True)", "x.sum(1, True).expand_as(x)"),
        ("tg.amin(x, expand=True)", "x.amin().expand_as(x)"),
        ("tg.argmax(x, 0, True, expand=True)", "x.argmax(0, True).expand_as(x)"),
        ("tg.max_with_index(x, 2)", "x.max(2)"),
        ("tg.max_with_index(x)", "x.max(), x.argmax()"),
        ("tg.min_with_index(x, 0, index_offset=n)", "x.amin(0), x.argmin(0) + n"),
    ]
    check_twins(target, cases, {"x": x, "n": 2**40})


def test_result_dtype_argument(target):
    x = (random("float32", (4, 37)) * 4).round() / 4
    cases = [
        "tg.sum(x, 1, dtype=tg.float64)",
        "tg.sum(x, 1, dtype=tg.int32)",
        "tg.sum(x, 1, dtype=tg.float16)",
        "tg.sum(k, 1, dtype=tg.int8)",
        "tg.sum(k, 1, dtype=tg.float32)",
        "tg.sum(k, 1, dtype=tg.bool)",
        "tg.prod(k | 1, 1, dtype=tg.int16)",
        "tg.mean(k[:, :32], 1, dtype=tg.float64)",
    ]
    check_twins(target, cases, {"x": x, "k": random_bits("int8", 4 * 37).reshape(4, 37)})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_accumulate_in_float32(target, dtype):
    x = round_to(np.ones(70001), dtype)
    expected = {"tg.mean(x)": round_to(1, dtype), "tg.sum(x[:5000])": round_to(5000, dtype)}
    check(target, expected, {"x": x})


@pytest.mark.parametrize("dynamic", [False, True])
def test_empty(target, dynamic):
    cases = [f"tg.{op}(x, 1)" for op in ["sum", "prod", "mean", "any", "all", "logsumexp"]]
    cases += ["tg.sum(x)", "tg.amax(x, 0)", "tg.argmin(x, 0)", "tg.softmax(x, 1)"]
    cases += [("tg.var(x, 1)", "tg.full((3,), nan)")]
    check_twins(target, cases, {"x": np.zeros((3, 0), np.float32)}, dynamic=dynamic)


def test_zero_dims(target):
    ops = ["sum", "prod", "mean", "amax", "amin", "argmax", "any", "logsumexp", "softmax", "max"]
    cases = [f"tg.{op}(x, {dim})" for op in ops for dim in (0, -1)]
    cases += ["tg.sum(x)", "tg.amax(x, 0, True)", "tg.var(x, correction=0)"]
    check_twins(target, cases, {"x": np.array(2.5, np.float32)})


@pytest.mark.parametrize("dtype", FLOATS)
def test_var_and_softmax(target, dtype):
    eps = eps_of(dtype)
    for n in [2, 45, 300]:
        x = float_rows(dtype, n)
        x[15] = x[15].astype(float) + 1000
        wide = torch.tensor(x.astype(np.float64))
        # Exact, since PyTorch's own float64 variance is outside the bound.
        rows = wide.tolist()
        squares = n * np.array([pvariance(r) if np.isfinite(r).all() else np.nan for r in rows])
        expected = {}
        for correction in [1, 0, 0.5]:
            true = squares / (n - correction)
            # The error of the mean adds its square.
            drift = 2 * ((n + 4) * eps * wide.abs().mean(1).numpy()) ** 2
            slack = (n + 4) * eps * true + drift
            expected[f"tg.var(x, 1, correction={correction})"] = Near(true, dtype, 1, slack)
        # The sum's bound, 4 ULP for each exp, and the rounding of x - max(x), which exp magnifies.
        spread = (wide - wide.amax(1, True)).abs().nan_to_num(0, 0).numpy()
        relative = (n + 12 + spread) * eps
        true = wide.softmax(1).numpy()
        expected["tg.softmax(x, 1)"] = Near(true, dtype, 1, relative * true)
        expected["tg.log_softmax(x, -1)"] = Near(wide.log_softmax(1).numpy(), dtype, 1, relative)
        expected["tg.logsumexp(x, 1)"] = Near(wide.logsumexp(1).numpy(), dtype, 1, (n + 12) * eps)
        check(target, expected, {"x": x}, dynamic=True)


def test_softmax_options(target):
    x = random("float16", (37, 5))
    wide = torch.tensor(x.astype(np.float64))
    slack = (37 + 12 + 20) * eps_of("float32")
    true = wide.softmax(0).numpy()
    expected = {
        "tg.softmax(x, 0, dtype=tg.float32)": Near(true, "float32", 1, slack * true),
        "tg.log_softmax(x, 0, dtype=tg.float32)": Near(np.log(true), "float32", 1, slack),
        "tg.logsumexp(x > 0, 0)": Near(
            (wide > 0).double().logsumexp(0).numpy(), "float32", 1, slack
        ),
    }
    check(target, expected, {"x": x})


def test_var_does_not_cancel(target):
    x = (1e3 + np.random.default_rng(0).standard_normal((3, 100_000))).astype(np.float32)
    true = x.astype(np.float64).var(1, ddof=1)
    check(target, {"tg.var(x, 1)": Near(true, "float32", 0, 1e-3 * true)}, {"x": x})


def test_var_without_degrees_of_freedom(target):
    x = np.array([[1, 2], [3, 3]], np.float32)
    expected = {f"tg.var(x, 1, correction={c})": np.float32([np.inf, np.nan]) for c in (2, 5)}
    check(target, expected, {"x": x})


def test_merges_follow_their_order_of_rules(target):
    entries = list(itertools.product([np.nan, -np.inf, -1.0, 2.0, np.inf], [-1, 0, 3, 2**40]))
    rows = [(a, b) for a in entries for b in entries if a[1] != b[1]]

    def columns(chosen):
        values, indices = zip(*chosen, strict=True)
        return np.array(values, np.float32), np.array(indices)

    def rank(entry, sign):
        value, index = entry
        return index == -1, not math.isnan(value), 0 if math.isnan(value) else -sign * value, index

    expected = {
        code: columns(min(row, key=functools.partial(rank, sign=sign)) for row in rows)
        for code, sign in {
            "tg.merge_argmax(v, i, w, j)": 1,
            "tg.merge_argmin(v, i, w, j)": -1,
        }.items()
    }
    (v, i), (w, j) = (columns(side) for side in zip(*rows, strict=True))
    check(target, expected, {"v": v, "i": i, "w": w, "j": j})


@pytest.mark.parametrize("name", ["max", "min"])
def test_merged_tiles_equal_the_whole(target, name):
    x = float_rows("float32", 21)
    tile = f"tg.{name}_with_index(tg.view(x, (16, 8), (0, k)), 1, index_offset=k)"
    merge = f"tg.merge_arg{name}"
    whole = extremes(x, 1)
    expected = {
        f"a, b, c, d = [{tile} for k in {order}]; {merge}(*{merge}(*{merge}(*a, *b), *c), *d)": (
            whole[f"tg.a{name}(x, 1)"],
            whole[f"tg.arg{name}(x, 1)"],
        )
        for order in [(0, 8, 16, 24), (24, 16, 0, 8)]
    }
    check(target, expected, {"x": x})
