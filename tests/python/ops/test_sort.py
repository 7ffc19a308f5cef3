import re

import numpy as np
import pytest
import torch

import tegula as tg

from . import definitions
from .harness import jit_of
from .indexing import check_loops, check_refused, kernel_count
from .numbers import edges, random


def with_ties(dtype, shape, seed=0):
    """Draws from the edge values, so NaN, both zeros and the limits each come several times."""
    rng = np.random.default_rng(seed)
    x = rng.choice(edges(dtype), shape)
    return np.where(rng.random(shape) < 0.5, x, -x) if dtype == "float32" else x


@pytest.mark.parametrize("descending", [False, True])
def test_the_definition_is_pytorchs_stable_sort(descending):
    x = with_ties("float32", (4, 90))
    expected = torch.sort(torch.from_numpy(x), stable=True, descending=descending).indices
    np.testing.assert_array_equal(definitions.argsort(x, descending=descending), expected)


@pytest.mark.every_isa
def test_the_order_of_each_kind_of_number(target):
    arguments = {d: with_ties(d, (3, 70)) for d in ["float32", "float64", "int64", "uint32"]}
    arguments |= {d: with_ties(d, (3, 70)) for d in ["bool", "int8", "bfloat16"]}
    cases = ["tg.sort(float32)", "tg.sort(float32, descending=True)", "tg.sort(float64, 1, True)"]
    cases += ["tg.sort(int64)", "tg.topk(float32, 16)", "tg.topk(float32, 3, largest=False)"]
    cases += [f"tg.topk({dtype}, 2)" for dtype in ["uint32", "bool", "int8", "bfloat16"]]
    check_loops(target, cases, arguments)


def test_lengths(target, threads):
    threads(2)
    cases = ["tg.sort(x)", "tg.topk(x, min(x.shape[1], 1), index_offset=5)"]
    for shape in [(3, 0), (0, 5), (2, 1), (2, 2), (5, 33), (2, 256), (2, 1031), (1, 9000)]:
        x = np.round(random("float32", shape) * 30)
        check_loops(target, cases, {"x": x}, dynamic=True)


def test_dims_and_algorithms(target):
    cases = [
        "tg.argsort(x, 1, True)",
        "tg.topk(x, 4, 1, algorithm='select')",
        "tg.topk(x, 4, 1, algorithm='merge')",
        "tg.topk(x[::-1], 37, -2, False, index_offset=offset)",
        "tg.topk(x, 0, 0)",
        ("tg.sort(x[0, 0, 0])", "x[0, 0, 0], np.int64(0)"),
    ]
    check_loops(target, cases, {"x": with_ties("float32", (2, 37, 3)), "offset": 2**40})


def hard_rows(length):
    """Rows that a bound on the best does not thin out as it does a random one."""
    steps = np.arange(length)
    noise = random("float32", length)
    masked = np.where(steps % 997 == 3, noise, -np.inf)
    periodic = [steps % period * 8 + noise for period in (2, 16)]
    rows = [noise, steps, -steps, steps * 0, steps % 3, masked, *periodic]
    return np.stack([*rows, with_ties("float32", length)]).astype(np.float32)


@pytest.mark.every_isa
def test_the_best_of_rows_that_rise_fall_or_repeat(target):
    x = hard_rows(150 if target.is_simulated else 1501)
    cases = ["tg.topk(x, 20)", "tg.topk(-x, 70, largest=False)", "tg.topk(wide, 1)"]
    cases += ["tg.topk(wide, 20)", "tg.topk(whole, 9, largest=False)", "tg.topk(columns, 20, 0)"]
    whole = np.clip(np.nan_to_num(x), -1e9, 1e9).astype(np.int64)
    arguments = {"x": x, "wide": x.astype(np.float64), "whole": whole, "columns": x.T.copy()}
    check_loops(target, cases, arguments)


def test_a_long_row_is_cut_into_chunks(target, threads):
    threads(2)
    x = hard_rows(4099)[[1, 3, 8]] if target.is_simulated else hard_rows(70001)[[0, 1, 3, 8]]
    check_loops(target, ["tg.topk(x, 50)"], {"x": x})


def sorted_shapes(capfd, monkeypatch, function, x):
    monkeypatch.setenv("TEGULA_DEBUG", "3")
    tg.jit(function).compile(x)
    chosen = capfd.readouterr().err.split("after expand_selections:")[1].split("after ")[0]
    return re.findall(r"(\w+\[.*\]) = sort", chosen)


def test_how_the_best_are_found(capfd, monkeypatch):
    def shapes(length, k):
        x = np.zeros(length, np.float32)
        return sorted_shapes(capfd, monkeypatch, lambda x: tg.topk(x, k).indices, x)

    assert shapes(64, 4) == []
    assert shapes(1000, 50) == ["uint64[50]"]
    assert shapes(151936, 50) == ["uint64[8, 50]", "uint64[50]"]


def test_the_values_of_an_argument_keep_their_bits():
    bits = np.uint32([0x7FC00001, 0x80000000, 0xFFC12345, 0, 0x3F800000])
    f = tg.jit(lambda x: (tg.sort(x).values, tg.topk(x, 4).values))
    rising, best = (values.view(np.uint32) for values in f(bits.view(np.float32)))
    np.testing.assert_array_equal(rising, bits[[1, 3, 4, 0, 2]])
    np.testing.assert_array_equal(best, bits[[0, 2, 4, 1]])


def test_tiles_and_short_valid_extents(target):
    like = "[x, x.to(tg.int64), x[:, :3], x[:, :3].to(tg.int64)]"
    body = "lambda x: [*tg.sort(x), *tg.topk(x, 3)]"
    cases = [(f"by_rows({body}, [x], {like})", f"({body})(x)")]
    cases += [
        (
            f"[tg.compact(y) for y in tg.topk(tg.view(x, (4, 32), (7, 38)), {k})]",
            f"tg.topk(x[7:, 38:], {k})",
        )
        for k in (5, 20)
    ]
    check_loops(target, cases, {"x": with_ties("float32", (9, 41))})


def test_runs_and_merges(target):
    x = with_ties("float32", (2, 43))
    v, i = definitions.sort_runs(x, 5)
    # Ties go by the indices, wherever those stand.
    low = "tg.topk(x[:, :9], 9, largest=False), tg.topk(x[:, 9:], 4, largest=False, index_offset=9)"
    cases = [
        "tg.sort_runs(x)",
        "tg.sort_runs(x.T, 5, dim=0, descending=False, index_offset=100)",
        "tg.merge_runs(v, i, 5)",
        "tg.merge_runs(v, i, 5, ways=3, k=14)",
        f"tg.topk_merge([{low}][::-1], 99, largest=False)",
        "tg.topk_merge([(v[:, :5], i[:, :5])], 2)",
    ]
    check_loops(target, cases, {"x": x, "v": v, "i": i})


def best_of_tiles(x):
    values, indices = (tg.clone(part) for part in tg.topk(x[:, :16], 6))
    for j in tg.loop(16, x.shape[1], 16):
        tile = tg.topk(tg.view(x, (4, 16), (0, j)), 6, index_offset=j)
        values[...], indices[...] = tg.topk_merge([tile, (values, indices)], 6)
    return values, indices


def test_merging_the_best_of_tiles_gives_the_best_of_all(target):
    like = "[x[:, :6], x[:, :6].to(tg.int64)]"
    cases = [(f"by_rows(best_of_tiles, [x], {like})", "tg.topk(x, 6)")]
    check_loops(target, cases, {"x": with_ties("float32", (5, 67)), "best_of_tiles": best_of_tiles})


@pytest.mark.parametrize("code", ["merge_runs(x, i, 2)", "topk_merge([(x, i)], 1)"])
def test_the_calculator_refuses_to_merge_what_is_not_sorted(code):
    with pytest.raises(ValueError, match=rf"\[{code.partition('(')[0]}\].*not sorted"):
        jit_of(None, (f"tg.{code}",), False).reference({"x": np.arange(4.0), "i": np.arange(4)})


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("topk(x, 4)", ValueError),
        ("topk(x, -1)", ValueError),
        ("topk(x, 1.5)", TypeError),
        ("topk(x, 1, algorithm='heap')", ValueError),
        ("sort(x, 2)", IndexError),
        ("sort_runs(x, 0)", ValueError),
        ("merge_runs(x, i, 1, ways=5)", ValueError),
        ("merge_runs(x, i, 1, k=-1)", ValueError),
        ("merge_runs(x, x, 1)", TypeError),
        ("merge_runs(x, i.T, 1)", ValueError),
        ("topk_merge([], 1)", ValueError),
        ("topk_merge([(x, i)], -1)", ValueError),
    ],
)
def test_bad_arguments(target, code, error):
    check_refused(target, code, error)


def test_sorts_fuse_with_their_neighbours():
    def route(logits):
        weights, experts = tg.topk(tg.softmax(logits, -1), 4)
        return weights / tg.sum(weights, -1, keepdim=True), experts

    def median_size(x):
        return tg.sort(tg.abs(x)).values[:, 32]

    for function in (route, median_size):
        assert kernel_count(function, random("float32", (50, 64))) == 1


@pytest.mark.parametrize("k", [3, 20])
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_best_of_an_empty_batch_can_be_reshaped(k, dynamic):
    f = tg.jit(lambda x: tg.topk(x, k, 0).values.flatten(), dynamic=dynamic)
    assert f.reference(np.ones((30, 0))).shape == (0,)
    assert f.reference(np.arange(30.0)[:, None]).tolist() == list(range(29, 29 - k, -1))
