"""requantize, alone and as the epilogue of matmul, against its formula in NumPy."""

import numpy as np
import pytest

import tegula as tg
from fuzz.arrays import small

from .fences import Fenced
from .harness import Near, check
from .numbers import edges, is_float, limits, random, round_to
from .products import long_sum, operand, wide


@np.errstate(all="ignore")
def requantized(acc, dtype, bias=None, scale=None, post_bias=None, relu=False):
    real = np.float64 if acc.dtype == np.float64 else np.float32
    if bias is not None:
        acc = acc + np.asarray(bias).astype(acc.dtype)
    if scale is not None:
        acc = acc.astype(real) * np.asarray(scale).astype(real)
    if post_bias is not None:
        acc = acc + np.asarray(post_bias).astype(acc.dtype)
    if relu:
        acc = np.maximum(acc, 0)
    if is_float(dtype):
        return Near(round_to(acc, dtype), dtype, any_zero=True)
    return np.clip(np.rint(np.nan_to_num(wide(acc))), *limits(dtype)).astype(dtype)


def expected_of(call, sums, cases, arguments):
    return {
        call.format(f"tg.{dtype}", options): eval(
            f"requantized(sums, {dtype!r}, {options})", {**globals(), **arguments, "sums": sums}
        )
        for dtype, options in cases
    }


def options_for(dtype, m, n):
    return {
        "bias": (100 * operand("float32", n, 1)).astype(dtype),
        "row_bias": (100 * operand("float32", (m, 1), 2)).astype(dtype),
        "columns": operand("float32", n, 3) / 100,
        "rows": operand("float32", (m, 1), 4) / 100,
        "real": 0.3,
    }


EPILOGUES = [
    ("float32", "bias=bias"),
    ("float16", "bias=row_bias, relu=True"),
    ("float32", "scale=real"),
    ("bfloat16", "scale=rows, post_bias=columns"),
    ("int8", "bias=bias, scale=columns, post_bias=real, relu=True"),
    ("uint8", "bias=3, scale=0.5"),
    ("int8", ""),
    ("int32", "relu=True"),
]


@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_requantize_rounds_each_step_in_order(target, dtype):
    acc = (300 * random("float32", (5, 37))).astype(dtype)
    acc[0, : len(edges(dtype))] = edges(dtype)
    acc[1] = np.arange(-18, 19)  # ties, once halved
    arguments = {"acc": acc, **options_for(dtype, 5, 37)}
    check(target, expected_of("tg.requantize(acc, {}, {})", acc, EPILOGUES, arguments), arguments)


@pytest.mark.parametrize(("dtype", "summed"), [("int8", "int32"), ("bfloat16", "float32")])
def test_matmul_passes_its_sums_through_requantize(target, dtype, summed):
    for m, n, k in [(37, 70, 50), (2, 9, 0), (3, 67, long_sum(target))]:
        a, b = small(0, (m, k), dtype) * 8, small(1, (k, n), dtype)
        arguments = {"a": a.astype(dtype), "b": b, **options_for(summed, m, n)}
        sums = (wide(a) @ wide(b)).astype(summed)
        expected = expected_of("tg.matmul(a, b, out_dtype={}, {})", sums, EPILOGUES[1:5], arguments)
        check(Fenced(target), expected, arguments, dynamic=True)


def test_integer_sums_are_int32_or_with_a_scale_float32(target):
    a, b = operand("uint8", (3, 9)), operand("int8", (9, 5))
    sums = a.astype(np.int32) @ b
    expected = {
        "tg.matmul(a, b, bias=1)": sums + 1,
        "tg.matmul(a, b, scale=2)": (sums * 2).astype(np.float32),
    }
    check(target, expected, {"a": a, "b": b})


def test_a_column_sum_of_a_product_is_no_epilogue():
    @tg.jit
    def function(a, b):
        product = tg.relu(a @ b)
        return product, product.sum(0)

    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float32) for shape in [(70, 9), (9, 40)])
    product, total = function(a, b)
    assert np.array_equal(product, np.maximum(a @ b, 0))
    assert np.array_equal(total, product.sum(0))
