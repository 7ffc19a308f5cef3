import numpy as np
import pytest

import tegula as tg

from . import definitions
from .fences import runs_of
from .harness import check, check_twins, jit_of
from .indexing import check_bad_index, check_loops, check_refused, indices_below, kernel_count
from .numbers import random, with_edges

WILD = 2**40


def whole(dtype, shape, seed=0):
    """Sums of these are exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


@pytest.mark.every_isa
def test_the_last_duplicate_wins_in_every_width(target):
    dtypes = ["bool", "int8", "bfloat16", "float32", "float64"]
    arguments = {dtype: with_edges(dtype, (21, 5)).T for dtype in dtypes}
    m = random("bool", (5, 21))
    i = np.where(m, indices_below(6, (5, 21)), WILD)
    cases = [f"tg.scatter({dtype}[:, ::-1], 1, i, {dtype}, mask=m)" for dtype in dtypes]
    check_loops(target, cases, {**arguments, "i": i, "m": m})


def test_many_duplicates_on_several_threads(target, threads):
    threads(2)
    cases = ["tg.index_put(x, [i - 50], rows)", "tg.index_add(x, 0, i, rows, alpha=-2)"]
    x, rows = whole("int32", (50, 40)), whole("int32", (1500, 40), 1)
    check_loops(target, cases, {"x": x, "rows": rows, "i": indices_below(45, 1500)}, dynamic=True)


def test_duplicates_are_told_apart_in_a_target_far_larger_than_the_writes(target):
    # A table has 65536 slots, so these differ only in their higher digits.
    rng = np.random.default_rng(0)
    size = 18 << 16
    i = rng.integers(0, 3, 200) + (rng.integers(0, 18, 200) << 16)
    keep = random("bool", 200)
    last, totals = np.zeros(size, np.uint8), np.zeros(size, np.float16)
    for position in np.flatnonzero(keep):
        last[i[position]] = position
        totals[i[position]] += 1

    def write(x, y, i, keep):
        tg.index_put_(x, [i], tg.arange(200).to(tg.uint8), mask=keep)
        tg.index_add_(y, 0, i, tg.ones(200, dtype=tg.float16), mask=keep)

    arguments = {"x": np.zeros_like(last), "y": np.zeros_like(totals), "i": i, "keep": keep}
    target.call(tg.jit(lambda a: write(a["x"], a["y"], a["i"], a["keep"])), arguments)
    np.testing.assert_array_equal(arguments["x"], last)
    np.testing.assert_array_equal(arguments["y"], totals)


def test_workspace_follows_the_writes_and_not_the_target(tmp_path):
    @tg.jit(dynamic=True)
    def add(x, i, terms):
        tg.index_add_(x, 0, i, terms)

    i, terms = np.arange(100) % 5, np.ones(100, np.float16)
    add(np.zeros(5, np.float16), i, terms)
    plan = add.compile(np.zeros(1000, np.float16), i, terms)
    # The file is all holes. Anything else of its size would not fit in memory.
    vast = np.asarray(np.memmap(tmp_path / "vast", np.float16, "w+", shape=1 << 38))
    for run in (add, plan):
        run(vast, i << 35, terms)
    assert vast[:: 1 << 35].tolist() == [40] * 5 + [0] * 3
    (tmp_path / "vast").unlink()


def test_a_loop_whose_state_is_never_used_costs_no_kernel():
    def unused(x):
        state = tg.clone(x)
        for _ in tg.loop(x.shape[0]):
            state += tg.sum(state)
        return x + 1

    assert kernel_count(unused, np.ones((3, 4))) == 1


def test_dims_joins_and_masks(target):
    cases = [
        "tg.scatter(x, 0, i, y)",
        "tg.scatter(x, 1, i, 2.5)",
        "tg.scatter(x, 1, i, y, reduce='add', mask=m)",
        "tg.scatter(x + 3, 0, i, y + 3, reduce='multiply')",
        "tg.scatter(x, 1, i[:0], y)",
        "tg.index_put(x, [i, i[:1] - 4], y[:3, :7], mask=m)",
        "tg.index_put(x, [i], y[0], True)",
        "tg.index_add(h, 1, i[0], h[:, :7], mask=m[0])",
        "tg.index_add(b, 1, i[0], b[:, :7] * 50)",
    ]
    arguments = {"x": whole("float32", (4, 9)), "y": whole("float32", (4, 9), 1)}
    arguments |= {"h": whole("float16", (4, 9)), "b": whole("int8", (4, 9))}
    arguments |= {"i": indices_below(4, (3, 7), dtype=np.int32), "m": random("bool", (3, 7))}
    check_loops(target, cases, arguments)


def test_writes_go_through_views_and_read_their_sources_first(target):
    cases = [
        (
            "y = tg.clone(x); old = y + 0; tg.scatter_(y.T[1:], 1, i[1:], y[1:]); old, y",
            "y = x.copy(); y.T[1:] = tg.scatter(x.T[1:], 1, i[1:], x[1:]); x, y",
        ),
        ("y = tg.clone(i); tg.index_add_(y, 0, y[0], y)", "tg.index_add(i, 0, i[0], i)"),
        ("y = tg.clone(i); tg.index_put_(y, [y[:, 0]], y)", "tg.index_put(i, [i[:, 0]], i)"),
    ]
    check_loops(target, cases, {"x": random("float32", (20, 20)), "i": indices_below(20, (20, 20))})


def test_tiles(target):
    tile = "tg.scatter(x, 1, i, x), tg.scatter(x, 1, i, x, reduce='add')"
    cases = [
        f"by_rows(lambda x, i: ({tile}), (x, i), [x, x])",
        # An index whose value is padding is not checked, and overwrites nothing.
        (
            "tg.index_put(x[0], [overhanging], tg.view(x[1], 5, 30))",
            "tg.index_put(x[0], [overhanging[:3]], x[1, 30:])",
        ),
    ]
    arguments = {"x": whole("float32", (9, 33)), "i": indices_below(9, (9, 17))}
    check_loops(target, cases, {**arguments, "overhanging": np.array([4, 0, 7, 4, 99])})


def add_from_parallel_tiles(totals, counts, i, rows):
    for start in tg.parallel(i.shape[0], step=8):
        places = tg.view(i, 8, start)
        tg.index_add_(totals, 0, places, tg.view(rows, (8, rows.shape[1]), (start, 0)))
        tg.index_put_(counts, [places], 1, accumulate=True)


def test_accumulation_is_atomic_across_iterations(target, threads):
    threads(2)
    i, rows = indices_below(3, 1001), whole("float32", (1001, 20))
    for run in runs_of(target, add_from_parallel_tiles):
        totals, counts = np.zeros((3, 20), np.float32), np.zeros(3, np.int32)
        run({"totals": totals, "counts": counts, "i": i, "rows": rows})
        np.testing.assert_array_equal(totals, definitions.index_add(totals * 0, 0, i, rows))
        np.testing.assert_array_equal(counts, np.bincount(i))


def test_scatter_update(target):
    cases = [
        "copy, p, src",
        "copy, p[:, :3], src[:, :, :5], dim=2, chunk=2, mask=p[:, 3:] > 0",
        "copy, slots, src[:2], paged=True",
        "copy[:, 0], slots[:, :2], src[:2, 0], dim=1, paged=True, chunk=3",
    ]
    cases = [f"copy = tg.clone(cache); tg.scatter_update_({case}); copy" for case in cases]
    arguments = {
        "cache": random("bfloat16", (3, 2, 8, 5)),
        "src": random("bfloat16", (3, 2, 6, 5), 1),
        "p": np.array([[0, 1, 2, 3, 4, 5], [6, -1, 6, 2, 7, 0], [-1, 3, 2, -1, 1, 1]], np.int32),
        "slots": np.array([[7, 21, -1, 8, 0, 23], [-1, 8, 15, 16, 3, 3]]),
    }
    check_loops(target, cases, arguments)


def test_bincount(target):
    cases = [
        ("tg.bincount(i, 9)", "i.bincount(minlength=9)"),
        ("tg.bincount(i, 9, weights=w)", "i.bincount(w, 9)"),
    ]
    check_twins(target, cases, {"i": indices_below(7, 100), "w": whole("float32", 100)})


@pytest.mark.parametrize(
    ("code", "size", "least"),
    [
        ("tg.scatter_(x, 1, i, 2.0)", 12, 0),
        ("tg.index_put_(x, [i], 2.0, unique=False)", 6, -6),
        ("tg.index_add_(x, 0, i[:, 18], x)", 6, 0),
        ("tg.scatter_update_(x, i[:, 15:], x[:, :4], dim=1)", 12, -1),
        ("tg.scatter_update_(x, i[:, 15:], x[:, :4], dim=1, paged=True)", 72, -1),
        ("tg.bincount(i[5], 4)", 4, 0),
        ("by_rows(lambda x, i: [tg.scatter_(x, 1, i, 2.0)], (x, i), [x])", 12, 0),
    ],
)
def test_a_bad_index_is_named_and_writes_nothing_outside(target, code, size, least):
    for bad in (size, least - 1, WILD, -(2**63), 2**63 - 1):
        i = np.zeros((6, 19), np.int64)
        i[5, 18] = bad
        check_bad_index(target, code, {"x": np.ones((6, 12), np.float32), "i": i}, bad, size)


def test_the_calculator_checks_the_promise_of_no_duplicates():
    function = jit_of(None, ("tg.index_put(x, [i], 1, unique=True)",), False)
    function.reference({"x": np.zeros(4), "i": np.array([2, 0, -1])})
    with pytest.raises(ValueError, match=r"\[index_put\].*unique"):
        function.reference({"x": np.zeros(4), "i": np.array([3, 0, -1])})


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("scatter(x, 1, i, i)", TypeError),
        ("scatter(x, 1, i, x[:1])", ValueError),
        ("scatter(x, 1, i, x, reduce='max')", ValueError),
        ("scatter_(x.reshape(3, 2), 1, i.T, 1)", ValueError),
        ("index_put(x, [i], x.T)", ValueError),
        ("index_add(x, 0, i[0], x)", ValueError),
        ("index_add(i, 1, i[0], i, alpha=0.5)", TypeError),
        ("scatter_update_(x, i, x, dim=0)", ValueError),
        ("scatter_update_(x, i, x, dim=1, chunk=2)", ValueError),
        ("bincount(i, 3)", ValueError),
    ],
)
def test_bad_arguments(target, code, error):
    check_refused(target, code, error)


def test_a_write_fuses_with_its_producers():
    def write_rows(cache, slots, rows):
        tg.index_put_(cache, [slots], tg.softmax(rows, -1), unique=True)

    assert kernel_count(write_rows, np.zeros((90, 64)), np.arange(50), np.ones((50, 64))) == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_that_meet_are_summed_in_float32(target, dtype):
    # In half precision the total would stop growing at 2048, or at 256.
    count = 2500
    i = (np.arange(count) % 250 == 0).astype(np.int64)
    terms = np.bincount(i).astype(np.float64)
    few, many = np.ones(2, dtype), np.ones(3 * count, dtype)
    arguments = {"few": few, "many": many, "i": i, "v": np.ones(count, dtype)}
    expected = {
        "tg.scatter(few, 0, i, v, reduce='add')": terms + 1,
        "tg.scatter(many, 0, i, v, reduce='add')[:2]": terms + 1,
        "tg.index_add(few, 0, i, v, alpha=3)": terms * 3 + 1,
        "tg.index_put(many.reshape(-1, 2), [i], v[:, None], True)[:2, 1]": terms + 1,
        "tg.bincount(i, 2, weights=v)": terms,
    }
    check(target, {code: total.astype(dtype) for code, total in expected.items()}, arguments)
