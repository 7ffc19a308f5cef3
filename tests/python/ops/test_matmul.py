"""matmul and head_matmul: sizes, dtypes, batches, layouts and options."""

import itertools
import re

import numpy as np
import pytest

import tegula as tg
from fuzz.arrays import in_layout, small

from .fences import Fenced
from .harness import check
from .numbers import is_float, round_to
from .products import PAIRS, bounded, exactly, long_sum, operand, product, wide

ONE_OF_EACH_WIDTH = [("float32", "float32"), ("bfloat16", "bfloat16"), ("uint8", "int8")]


def check_sizes(target, dtypes, sizes, transposed=False):
    """Small integers, so that one wrong term shows in a sum of any length."""
    left, right = dtypes
    wanted = "float32" if is_float(left) else "int32"
    code = f"tg.matmul(a, b, trans_b={transposed}, out_dtype=tg.{wanted})"
    for m, n, k in sizes:
        a, b = small(m, (m, k), left), small(n, (k, n), right)
        expected = {code: exactly(wide(a) @ wide(b), wanted)}
        given = {"a": a, "b": b.T.copy() if transposed else b, "m": m, "n": n, "k": k}
        check(Fenced(target, is_large=True), expected, given, dynamic=True)


def remainders(target):
    """Every size along each dim up to two register tiles, and every mix of the edges."""
    rows, columns, depths = range(71), range(131), range(71)
    if target.is_simulated:
        return [(size, 131 - size, size % 67) for size in range(132)]
    return [
        *((m, 70, 9) for m in rows),
        *((m, n, 5) for n in columns for m in (3, 37)),
        *((m, 19, k) for k in depths for m in (2, 37)),
        *itertools.product([1, 4, 5, 6, 7, 32, 33], [1, 16, 63, 64, 65], [0, 1, 2, 3, 4, 17]),
    ]


@pytest.mark.every_product_unit
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtypes", ONE_OF_EACH_WIDTH, ids="-".join)
def test_every_remainder_of_a_register_tile(target, dtypes, transposed):
    check_sizes(target, dtypes, remainders(target), transposed)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtypes", ONE_OF_EACH_WIDTH, ids="-".join)
def test_sizes_around_each_block(target, dtypes, transposed):
    edges = [edge + by for edge in (128, 192, 256, 384, 512, 768, 1024, 1536) for by in (-1, 0, 1)]
    if target.is_simulated:
        sizes = [(257, 9, 3), (3, 257, 40), (2, 9, 1537), (129, 129, 65)]
    else:
        sizes = [(m, n, 7) for m in edges for n in (9, 270)] + [(385, 1100, 7), (1537, 1100, 2)]
        sizes += [(m, n, 7) for n in [*edges, 4097, 8200] for m in (1, 9, 50)]
        sizes += [(m, 67, k) for k in [*edges, 3073, 8193, 32769] for m in (1, 9, 50)]
        sizes += [(385, 513, 1537)]
    check_sizes(target, dtypes, sizes, transposed)


@pytest.mark.every_product_unit
@pytest.mark.parametrize("dtypes", PAIRS, ids="-".join)
def test_every_dtype_within_the_bound(target, dtypes):
    for m, n, k in [(1, 70, 131), (5, 33, 67), (41, 67, 35), (3, 2, 0), (7, 3, long_sum(target))]:
        a, b = operand(dtypes[0], (m, k)), operand(dtypes[1], (k, n), 1)
        expected = dict.fromkeys(["a @ b", "tg.matmul(a, t, trans_b=True)"], product(a, b))
        check(Fenced(target), expected, {"a": a, "b": b, "t": b.T.copy()}, dynamic=True)


@pytest.mark.parametrize("dtypes", PAIRS[4:], ids="-".join)
def test_bytes_at_their_limits_never_saturate_and_the_sum_wraps(target, dtypes):
    for m, k in [(8, 100), (40, 9)] + [(2, 140_000)] * (not target.is_simulated):
        a, b = (
            np.resize(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), (k, count))
            for dtype, count in zip(dtypes, (m, 4), strict=True)
        )
        expected = dict.fromkeys(["a @ b", "tg.matmul(a, t, trans_b=True)"], product(a.T, b))
        given = {"a": a.T.copy(), "b": b, "t": b.T.copy()}
        check(Fenced(target), expected, given, dynamic=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_nan_and_infinity_reach_only_their_row_and_column(target, dtype):
    for m in [3, 9, 37]:
        a, b = small(0, (m, 19), dtype), small(1, (19, 21), dtype)
        a[0, 18], a[2, 0], b[18, 20], b[1, 3], b[7, 3] = np.inf, np.nan, -np.inf, np.inf, np.inf
        with np.errstate(invalid="ignore"):
            true = exactly((wide(a)[:, :, None] * wide(b)).sum(1), dtype)
        expected = dict.fromkeys(["a @ b", "tg.matmul(a, t, trans_b=True)"], true)
        check(Fenced(target), expected, {"a": a, "b": b, "t": b.T.copy()}, dynamic=True)


def test_float32_keeps_all_its_bits_unless_tf32_is_allowed(target):
    a, b = operand("float32", (40, 32)), np.eye(32, dtype=np.float32)
    loose = product(a, b)
    loose.slack += 2.0**-9 * abs(a)
    expected = {"a @ b": a, "tg.matmul(a, b, allow_tf32=True)": loose}
    check(target, expected, {"a": a, "b": b})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_summed_in_float32_and_rounded_once(target, dtype):
    a, b = np.ones((2, 4001), np.float32), np.ones((4001, 3), np.float32)
    a[1, 0], b[0], b[-1], a[1, -1] = 256, 256, -256, 256
    a, b = round_to(a, dtype), round_to(b, dtype)
    expected = dict.fromkeys(
        ["a @ b", "tg.matmul(a, t, trans_b=True)"], exactly(np.full((2, 3), 3999), dtype)
    )
    check(target, expected, {"a": a, "b": b, "t": b.T.copy()}, dynamic=True)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9,), (9,)),
        ((7, 9), (9,)),
        ((9,), (2, 9, 5)),
        ((2, 3, 7, 9), (9, 5)),
        ((7, 9), (3, 9, 5)),
        ((2, 1, 7, 9), (3, 9, 5)),
        ((3, 1, 1), (3, 1, 1)),
        ((0, 7, 9), (1, 9, 5)),
        ((2, 7, 0), (0,)),
    ],
    ids=str,
)
def test_vectors_batches_and_broadcasting(target, left, right):
    a, b = small(0, left, "float32"), small(1, right, "float32")
    acc = small(2, np.shape(a @ b), "float32")
    expected = {"tg.matmul(a, b, acc=acc)": exactly(acc + a @ b, "float32")}
    check(Fenced(target), expected, {"a": a, "b": b, "acc": acc})


@pytest.mark.parametrize(
    ("dtype", "left", "right"),
    [
        ("float32", "transposed", "stepped"),
        ("float32", "reversed", "broadcast"),
        ("bfloat16", "stepped", "reversed"),
        ("float16", "sliced", "sliced"),
        ("float64", "broadcast", "transposed"),
        ("int8", "reversed", "stepped"),
    ],
)
def test_operands_with_any_strides(target, dtype, left, right):
    for m in [3, 9, 45]:
        a, b = in_layout(operand(dtype, (m, 37)), left), in_layout(operand(dtype, (37, 70)), right)
        check(Fenced(target), {"a @ b": product(a, b)}, {"a": a, "b": b}, dynamic=True)


def test_misaligned_operands(target):
    a, b = (in_layout(operand("float32", (40, 40), seed), "misaligned") for seed in (0, 1))
    check(target, {"a @ b": product(a, b)}, {"a": a, "b": b}, dynamic=True)


def test_transposes_swap_the_last_two_dims(target):
    a, b = operand("bfloat16", (2, 19, 7)), operand("bfloat16", (2, 5, 19), 1)
    both = product(a.swapaxes(1, 2), b.swapaxes(1, 2))
    expected = {
        "tg.matmul(a, b, trans_a=True, trans_b=True)": both,
        "a.matmul(a[0], trans_a=True)": product(a.swapaxes(1, 2), a[0]),
    }
    check(Fenced(target), expected, {"a": a, "b": b})


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_acc_is_where_the_sum_starts(target, dtype):
    summed = "float32" if is_float(dtype) else "int32"
    for m, k in itertools.product([3, 37], [0, long_sum(target)]):
        a, b = operand(dtype, (m, k)), operand(dtype, (k, 19), 1)
        acc = (100 * operand("float32", (m, 19), 2)).astype(summed)
        true, magnitudes = wide(a) @ wide(b) + acc, abs(wide(a)) @ abs(wide(b)) + abs(acc)
        expected = {
            f"tg.matmul(a, b, acc=acc, out_dtype=tg.{summed})": bounded(
                true, magnitudes, k + 1, dtype, summed
            )
        }
        given = {"a": a, "b": b, "acc": acc}
        check(Fenced(target), expected, given, dynamic=True, afterwards={"acc": acc.copy()})


@pytest.mark.parametrize(
    ("code", "twin"),
    [
        ("out[...] = a @ b", "a @ b"),
        ("out[...] = tg.matmul(out, out, acc=out.T)", "out @ out + out.T"),
    ],
)
def test_the_result_may_go_to_a_strided_argument_that_is_an_operand(target, code, twin):
    def arguments():
        made = {name: small(ord(name), (70, 70), "float32") for name in "ab"}
        return {**made, "out": small(0, (70, 70), "float32", "sliced")}

    after = {"out": exactly(eval(twin, arguments()), "float32")}
    check(Fenced(target), {f"{code}; None": None}, arguments, dynamic=True, afterwards=after)


def test_only_the_valid_box_counts_and_the_shorter_k(target):
    code = (
        "x = tg.view(a, (2, 24, 40), (0, 0, 0), valid_shape=(batch, m, k1)); "
        "y = tg.view(b, (40, 70), (0, 0), valid_shape=(k2, n)); "
        "tg.fill_pad(tg.matmul(x, y), -1)"
    )
    for batch, m, n, k1, k2 in [
        (2, 24, 70, 40, 40), (2, 7, 65, 33, 17), (1, 23, 1, 3, 39),
        (2, 5, 9, 0, 9), (2, 0, 9, 4, 4),
    ]:  # fmt: skip
        a, b = np.full((2, 24, 40), np.nan, np.float16), np.full((40, 70), np.nan, np.float16)
        k, true = min(k1, k2), np.full((2, 24, 70), -1.0)
        a[:batch, :m, :k], b[:k, :n] = small(0, (batch, m, k), "int8"), small(1, (k, n), "int8")
        true[:batch, :m, :n] = wide(a[:batch, :m, :k]) @ wide(b[:k, :n])
        given = {"a": a, "b": b, "batch": batch, "m": m, "n": n, "k1": k1, "k2": k2}
        check(Fenced(target), {code: exactly(true, "float16")}, given)


def test_head_matmul(target):
    for m, heads, k, n in [(5, 3, 17, 9), (1, 4, 64, 70), (40, 1, 3, 2), (2, 2, 0, 3)]:
        a, b = operand("bfloat16", (m, heads, k)), operand("bfloat16", (heads, k, n), 1)
        true, magnitudes = (np.einsum("mbk,bkn->mbn", f(wide(a)), f(wide(b))) for f in (wide, abs))
        expected = {
            "tg.head_matmul(a, b)": bounded(true, magnitudes, k, "bfloat16"),
            "tg.head_matmul(a, b, out_dtype=tg.float32)": bounded(true, magnitudes, k, "float32"),
        }
        check(Fenced(target), expected, {"a": a, "b": b}, dynamic=True)


def test_on_real_arrays_outside_jit():
    a, b = small(0, (3, 4), "float32"), small(1, (4, 5), "float32")
    assert (tg.matmul(a, b, bias=b[0], relu=True) == np.maximum(a @ b + b[0], 0)).all()


@pytest.mark.parametrize("transposed", [False, True])
def test_the_same_bits_on_any_number_of_threads(threads, transposed):
    multiply = tg.jit(lambda a, b: tg.matmul(a, b, trans_b=transposed), dynamic=True)
    for m, n, k in [(1, 2100, 900), (20, 1100, 700), (500, 300, 900)]:
        a, b = operand("float32", (m, k)), operand("float32", (n, k) if transposed else (k, n), 1)
        results = set()
        for count in [1, 2, 3, 7]:
            threads(count)
            results.add(multiply(a, b).tobytes())
        assert len(results) == 1


@pytest.mark.parametrize(("rows", "columns"), [(3000, 80), (3000, 144), (1600, 200)])
def test_a_tall_product_leaves_no_block_of_a_few_columns(monkeypatch, rows, columns):
    monkeypatch.setenv("TEGULA_SCHEDULE_FOR", "zen4x2")
    a, b = small(0, (rows, 8), "float32"), small(1, (8, columns), "float32")
    plan = tg.jit(lambda a, b: a @ b).compile(a, b)
    width = int(re.search(r"product in blocks of \d+x(\d+)", plan.explain())[1])
    assert columns % width > 64
    np.testing.assert_allclose(plan(a, b), a.astype(np.float64) @ b, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 5])
def test_one_column_has_the_bits_of_a_sum_whether_or_not_sizes_are_constants(rows):
    numbers = np.random.default_rng(0).standard_normal((rows + 2, 1000), np.float32)
    a, b, two = numbers[:rows], numbers[-1][:, None], numbers[-2:].T.copy()
    expected = tg.jit(lambda a, b: (a * b.T).sum(1, keepdim=True))(a, b)
    np.testing.assert_allclose(expected, wide(a) @ wide(b), atol=1e-4)
    constant, varying = (tg.jit(lambda a, b: a @ b, dynamic=d) for d in (False, True))
    varying(a, two)
    with tg.no_compile():
        np.testing.assert_allclose(varying(a, b), expected, atol=1e-3)
    for f in (constant, varying):
        assert f(a, b).tobytes() == expected.tobytes()
    np.testing.assert_allclose(varying.compile(a, b)(a, two), wide(a) @ wide(two), atol=1e-3)
