import numpy as np
import pytest

import tegula as tg

from .fences import Fenced
from .harness import Near, check, check_error, check_twins, runners
from .indexing import by_rows, kernel_count
from .numbers import compute_dtype, finfo, random, random_bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.every_isa
def test_floats_are_within_the_bounds_of_sums_and_products(target):
    expected, arguments = {}, {}
    for dtype in ["bfloat16", "float32", "float64"]:
        x = arguments[dtype] = (1 + random("float64", (5, 101)) / 30).astype(random(dtype, 0).dtype)
        x[1] *= np.resize(np.int8([1, -1, -1]), 101)
        x[2, [40, 70]], x[3, 33], x[4, 64] = [np.inf, -np.inf], np.nan, 0
        wide, eps = x.astype(np.longdouble), float(finfo(compute_dtype(dtype)).eps)
        terms = np.arange(1, 102)
        bound = (terms + 4) * eps * np.cumsum(np.abs(wide), 1)
        expected[f"tg.cumsum({dtype}, 1)"] = Near(np.cumsum(wide, 1), dtype, 1, bound)
        products = np.cumprod(wide, 1)
        expected[f"tg.cumprod({dtype}, 1)"] = Near(products, dtype, 0, terms * eps * abs(products))
    check(Fenced(target), expected, arguments)


def test_integers_dtypes_and_dims(target):
    cases = [
        "tg.cumsum(bits, 1)",
        "tg.cumprod(bits | 1, -1)",
        "tg.cumsum(bits > 0, 1)",
        "tg.cumsum(bits, 1, dtype=tg.int8)",
        "tg.cumsum(small, 0)",
        "tg.cumsum(small, 1, dtype=tg.float16)",
        "tg.cumsum(small[:, :0], 1)",
        "tg.cumprod(small[0, 0, 0], 0)",
    ]
    arguments = {"bits": random_bits("int64", 3 * 70).reshape(3, 70)}
    check_twins(target, cases, {**arguments, "small": random("int8", (2, 40, 3))}, dynamic=True)


def test_a_rows_bits_depend_on_nothing_else(target, threads):
    threads(2)
    x = random("float32", (6, 2100))
    codes = [
        "tg.cumsum(x, 1)",
        "tg.cumsum(columns, 0).T",
        "by_rows(lambda x: [tg.cumsum(x, 1)], [x], [x])[0]",
        "tg.cumsum(x[:1], 1)",
    ]
    arguments = {"x": x, "columns": x.T.copy(), "by_rows": by_rows}
    results = [y for _, run in runners(target, codes, False) for y in run(arguments).values()]
    for y in results:
        np.testing.assert_array_equal(y, results[0][: len(y)])


def in_scan_order(x):
    """The sums of each row, rounded in the order of docs/numerics.md."""
    sums = np.empty_like(x)
    carry = -0.0
    for start in range(0, x.shape[-1], 32):
        chunk = np.cumsum(x[..., start : start + 32], -1).astype(np.float64) + carry
        sums[..., start : start + 32], carry = chunk, chunk[..., -1:]
    return sums


@pytest.mark.every_isa
def test_the_order_holds_in_every_layout(target):
    codes = [
        "tg.cumsum(x, 2)",
        "tg.cumsum(columns, 1).permute(0, 2, 1)",
        "tg.cumsum(-wide, 2)",
        "y = tg.clone(columns); y[...] = tg.cumsum(y, 1); y",
        "tg.cumsum(columns, 1)",
    ]
    shapes = [(2, 19, 77)]
    if not target.is_simulated:
        shapes += [(3, 5, 3), (2, 9, 32), (1, 2, 1125), (1, 1100, 33)]
    for shape in shapes:
        x = random("float32", shape)
        x[0, 0] = -0.0
        wide = random("float64", shape)
        sums = in_scan_order(x)
        turned = sums.transpose(0, 2, 1)
        expected = dict(zip(codes, [sums, sums, in_scan_order(-wide), turned, turned], strict=True))
        arguments = {"x": x, "wide": wide, "columns": x.transpose(0, 2, 1).copy()}
        check(Fenced(target), expected, arguments, dynamic=True)


def test_a_scan_of_arguments_that_lie_across_each_other(target):
    x, y = random("float32", (2, 70, 90))
    arguments = {"x": np.asfortranarray(x), "y": y}
    sums = in_scan_order((x - y).T).T
    check(target, {"tg.cumsum(x - y, 0)": sums, "tg.cumsum((x - y).T, 1)": sums.T}, arguments)


def test_a_long_sum_does_not_drift(target):
    x = np.full((3, 20_001), 0.1, np.float32)
    sums = np.cumsum(x, 1, dtype=np.float64)
    near = Near(sums, "float32", 1, 4 * float(finfo("float32").eps) * sums)
    expected = {"tg.cumsum(x, 1)": near, "tg.cumsum(columns, 0).T": near}
    check(target, expected, {"x": x, "columns": x.T.copy()})


def test_a_ragged_tile_and_a_scan_in_place(target):
    x = random("int64", (9, 50))
    expected = {
        "tg.compact(tg.cumsum(tg.view(x, (4, 64), (7, 3)), 1))": x[7:, 3:].cumsum(1),
        "y = tg.clone(x); y[:, ::-1] = tg.cumsum(y, 1); y": x.cumsum(1)[:, ::-1],
    }
    check(Fenced(target), expected, {"x": x})


def test_a_bad_dim(target):
    check_error(target, "tg.cumsum(x, 1)", IndexError, "cumsum", {"x": np.ones(3)})


def test_a_scan_fuses_with_its_neighbours():
    def count_below_half(logits):
        return tg.sum(tg.cumsum(tg.softmax(logits, -1), -1) < 0.5, -1)

    assert kernel_count(count_below_half, random("float32", (50, 100))) == 1
