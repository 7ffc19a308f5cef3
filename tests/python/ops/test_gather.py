import numpy as np
import pytest

import tegula as tg

from .harness import check_twins
from .indexing import check_bad_index, check_loops, check_refused, indices_below, kernel_count
from .numbers import random, with_edges

WILD = 2**40


@pytest.mark.every_isa
def test_elements_of_every_width_keep_their_bits(target):
    dtypes = ["bool", "int8", "bfloat16", "float32", "float64"]
    arguments = {dtype: with_edges(dtype, (37, 6)).T for dtype in dtypes}
    i, m = indices_below(37, (6, 21), dtype=np.int32), random("bool", (6, 21))
    cases = [f"tg.gather({dtype}, 1, i)" for dtype in dtypes]
    cases += [f"tg.gather({dtype}, -1, wild, mask=m, fill=1)" for dtype in dtypes]
    check_loops(
        target, cases, {**arguments, "i": i, "m": m, "wild": np.where(m, i, np.int64(WILD))}
    )


def test_dims_ranks_and_masks(target):
    cases = [
        "tg.gather(x, 0, i[None])",
        "tg.index_select(x, 1, i)",
        "tg.index_select(x[::-1], -1, i[0], mask=m[0], fill=-7)",
        "tg.index_select(x, 0, i[0, 0])",
        "tg.index(x, [i - 4, i[:1]])",
        "tg.index(x, [i, -i, i[:, :1]], mask=m[0], fill=nan)",
        "tg.index(x, [tg.gather(i, 1, i)])",
        "tg.index_select(x, 1, i[:0])",
        "tg.index_select(x[:0], 0, i[0], mask=i[0] < 0, fill=3)",
    ]
    x = random("float32", (4, 5, 19))
    arguments = {"x": x, "i": indices_below(4, (3, 7)), "m": random("bool", (3, 7))}
    check_loops(target, cases, arguments, dynamic=True)


def test_tiles_see_only_valid_indices(target):
    tile = (
        "tg.gather(x * 2, 1, i), tg.index_select(table, 0, i[:, 0]), tg.gather(x, 1, i, mask=i > 9)"
    )
    cases = [
        f"by_rows(lambda x, i: ({tile}), (x, i), [x[:, :5], x, x[:, :5]])",
        # The valid extent bounds an index, and a negative one counts from it.
        ("tg.compact(tg.index(tg.view(x[0], (8,), (30,)), [i[0] % 3 - 3]))", "x[0, 30:][i[0] % 3]"),
        (
            "tg.compact(tg.gather(tg.view(x, (4, 33), (7, 0)), 1, tg.view(i, (4, 8), (6, 0))))",
            "tg.gather(x[7:], 1, i[6:8])",
        ),
    ]
    x, table = random("float32", (9, 33)), random("float32", (33, 33), 1)
    check_loops(target, cases, {"x": x, "table": table, "i": indices_below(33, (9, 5))})


def test_a_gather_reads_what_was_there_at_the_time(target):
    cases = [
        "y = tg.clone(x); before = tg.gather(y, 1, i); y += 1; before, tg.gather(y, 1, i)",
        "y = tg.clone(x); y[...] = tg.gather(y, 1, i); y[...] = tg.gather(y, 0, i); y",
    ]
    check_loops(target, cases, {"x": random("int32", (40, 40)), "i": indices_below(40, (40, 40))})


def test_paged_gather(target):
    cases = [
        "tg.paged_gather(pool, p[0], table[0], 3)",
        "tg.paged_gather(pool, p, table, 3, width=5, transpose=True)",
        "tg.paged_gather(pool.T, p + 3, table, 3, dim=1, mask=p < 6)",
        "tg.paged_gather(cache, p, table, 3, dim=-2, paged=True)",
        "tg.paged_gather(cache, p[1], table[1], 3, dim=2, paged=True, mask=p[1] > 2)",
        "by_rows(lambda p, t: [tg.paged_gather(pool[:, 0], p, t, 3)], (p, table), [pool[:2, :7]])",
    ]
    arguments = {
        "pool": random("float16", (15, 8)),
        "cache": random("float32", (5, 2, 3, 4)),
        # The last entry of each row is never looked up.
        "table": np.array([[4, 0, 2, -1], [1, 1, 3, 99]], np.int32),
        "p": indices_below(9, (2, 7)),
    }
    check_loops(target, cases, arguments)


def test_against_pytorch(target):
    cases = [
        ("tg.one_hot(i, 5)", "F.one_hot(i, 5)"),
        ("tg.one_hot(i[0, 0], 9, dtype=tg.float16)", "F.one_hot(i[0, 0], 9).half()"),
        ("tg.gather_pattern(x, 3, 2)", "x[..., 2::3].clone()"),
        ("tg.gather_pattern(x, 50, 49)", "x[..., :0].clone()"),
        "tg.searchsorted(rising, x)",
        "tg.searchsorted(rising[0], x, right=True)",
        "tg.searchsorted(rising[0, :0], x)",
    ]
    x = np.round(random("float32", (3, 11)))
    x[0, :4] = [np.nan, np.inf, -np.inf, -0.0]
    rising = np.sort(np.round(random("float32", (3, 16), 1)))
    check_twins(target, cases, {"x": x, "rising": rising, "i": indices_below(5, (3, 11))})


@pytest.mark.parametrize(
    ("code", "size", "least"),
    [
        ("tg.gather(x, 1, i)", 12, 0),
        ("tg.index_select(x, 0, i)", 6, 0),
        ("tg.index(x, [i % 2, i])", 12, -12),
        ("tg.one_hot(i, 4)", 4, 0),
        ("tg.paged_gather(x, i[5], i[0, :3], 2)", 6, 0),
        ("tg.paged_gather(x, i[0] + 36, i[5], 2)", 3, 0),
        ("by_rows(lambda x, i: [tg.gather(x, 1, i)], (x, i), [x])", 12, 0),
    ],
)
def test_a_bad_index_is_named(target, code, size, least):
    for bad in (size, least - 1, WILD, -(2**63), 2**63 - 1):
        i = np.zeros((6, 19), np.int64)
        i[5, 18] = bad
        check_bad_index(target, code, {"x": np.ones((6, 12), np.float32), "i": i}, bad, size)


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("gather(x, 1, x)", TypeError),
        ("gather(x, 1, i[0])", ValueError),
        ("gather(x[:1], 1, i)", ValueError),
        ("gather(x, 2, i)", IndexError),
        ("gather(x, 1, i, mask=i)", TypeError),
        ("index_select(x, 0, i[0], mask=i > 0)", ValueError),
        ("index(x, [i, i, i])", IndexError),
        ("index(x, [i > 0])", TypeError),
        ("gather_pattern(x, 2, 2)", ValueError),
        ("paged_gather(x, i, i[0], 2)", ValueError),
        ("paged_gather(x, i, i, 0)", ValueError),
        ("paged_gather(x, i, i, 1, width=9)", ValueError),
        ("one_hot(x, 3)", TypeError),
        ("searchsorted(x, x[:1])", ValueError),
    ],
)
def test_bad_arguments(target, code, error):
    check_refused(target, code, error)


def test_gathers_fuse_into_their_consumers():
    def embed_and_normalize(table, tokens):
        rows = tg.index_select(table, 0, tokens)
        return rows * tg.rsqrt(tg.mean(rows * rows, -1, keepdim=True))

    def cross_entropy(logits, labels):
        return -tg.gather(tg.log_softmax(logits, -1), 1, labels[:, None])

    for function in (embed_and_normalize, cross_entropy):
        assert kernel_count(function, random("float32", (50, 64)), indices_below(50, 50)) == 1


def test_a_gather_of_a_computed_tensor_sees_it_as_it_was_made(target):
    def picked(x, bias, i, m):
        probabilities, shifted, stale = tg.softmax(x, 1), tg.exp(x.T + bias[:, None]), x + 1
        results = tg.gather(probabilities, 1, i), tg.index_select(shifted, 0, i[:, 0], mask=m)
        x *= 2
        return *results, tg.gather(stale, 1, i)

    x, bias = random("float32", (20, 300)) / 8, random("float32", (300,)) / 8
    i, m = indices_below(300, (20, 2)), np.arange(20) % 3 > 0
    powers = np.exp(x.astype(np.float64))
    expected = (
        np.take_along_axis(powers / powers.sum(1, keepdims=True), i, 1),
        (powers * np.exp(bias.astype(np.float64))).T[i[:, 0]] * m[:, None],
        np.take_along_axis(x + 1, i, 1),
    )
    function = tg.jit(lambda given: picked(*(given[name] for name in "xbim")))
    results = target.call(function, {"x": x, "b": bias, "i": i, "m": m})
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5)


def test_gathers_of_a_blend_of_gathers(target):
    def resampled(x, i, j, m):
        blend = tg.index_select(x, 1, i, mask=m) * 2 + tg.index_select(x, 1, j) + 1
        return tg.index_select(blend, 0, j, mask=m) - tg.index_select(blend, 0, i)

    x, m = random("float32", (30, 30, 16)), np.arange(7) % 3 > 0
    i, j = indices_below(30, (2, 7))
    blend = x[:, i] * m[:, None] * np.float32(2) + x[:, j] + np.float32(1)
    function = tg.jit(lambda given: resampled(*(given[name] for name in "xijm")))
    result = target.call(function, {"x": x, "i": i, "j": j, "m": m})
    np.testing.assert_array_equal(result, blend[j] * m[:, None, None] - blend[i])
