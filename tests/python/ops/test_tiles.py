"""Tile programs, against the same source run with Python's own loops on NumPy."""

import functools
import inspect
import math
import textwrap

import numpy as np
import pytest

import tegula as tg
from fuzz import model
from fuzz.arrays import small

from .fences import Fenced, runs_of
from .harness import check, difference
from .numbers import edges, is_float, random, round_to
from .products import exactly, wide


def check_program(target, body, make_arguments, fenced=True):
    """Compares the results, and the arguments afterwards."""
    after = make_arguments()
    expected = model.run(textwrap.dedent(inspect.getsource(body)), after)
    for run in runs_of(target, body, fenced):
        given = make_arguments()
        results = run(given) or []
        pairs = [*zip(results, expected, strict=True), *((given[k], after[k]) for k in after)]
        for actual, wanted in pairs:
            np.testing.assert_array_equal(wide(actual), wide(wanted), strict=True)


def visit_in_order(n):
    seen = tg.full((2, 12), -1, dtype=tg.int64)
    count = tg.zeros((), dtype=tg.int64)
    for i in tg.loop(n[0], n[1], n[2]):
        seen[0, count] = i
        count += 1
    for _ in tg.parallel(1):
        own_count = tg.zeros((), dtype=tg.int64)
        for i in tg.loop(n[0], n[1], n[2]):
            seen[1, own_count] = i
            own_count += 1
    return [seen, count]


def test_a_loop_visits_what_range_does(target):
    bounds = [(0, 5, 1), (3, 20, 4), (3, 19, 4), (-7, 2, 3), (5, 5, 1), (9, 2, 1), (0, 3, 100)]
    bounds += [(5, -1, -1), (20, 3, -4), (2, 9, -1), (-2, -9, -7), (2**40, 2**40 + 9, 5)]
    bounds += [(0, 2**52, 2**50), (5, 9, 2**63 - 1), (5, -9, -(2**63)), (0, -(2**63), 1)]
    for given in bounds:
        check_program(target, visit_in_order, lambda given=given: {"n": np.array(given)})


def mark_grid(x, rows, step):
    for i, j, k in tg.parallel((rows[0], x.shape[1], 3), (1, step, 2)):
        x[i, j, k] += 100 * i + 10 * j + k + 1


def test_parallel_visits_each_point_of_its_grid_once(target):
    for rows, columns, step in [(4, 7, 1), (3, 7, 3), (1, 2, 9), (0, 7, 1), (-2, 7, 1), (2, 0, 1)]:
        given = {"x": np.zeros((4, columns, 3), np.int32), "rows": np.array([rows])}
        check_program(target, mark_grid, functools.partial(copies, given, step=step))


def copies(arrays, **numbers):
    return {name: array.copy() for name, array in arrays.items()} | numbers


def packed_sequences(x, starts):
    """Subtracts from each row the column sums of its sequence."""
    out = tg.full(x.shape, -1, dtype=x.dtype)
    for b in tg.parallel(starts.shape[0] - 1):
        sequence = x[starts[b] : starts[b + 1]]
        total = tg.zeros((1, 37), dtype=x.dtype)
        for i in tg.loop(0, sequence.shape[0], 7):
            total += tg.sum(tg.view(sequence, (7, 37), (i, 0)), 0, True)
        for i in tg.loop(0, starts[b + 1] - starts[b], 5):
            tile = tg.view(sequence, (5, 37), (i, 0)) - total
            tg.assemble_(out[starts[b] : starts[b + 1]], tile, (i, 0))
    return [out]


def test_bounds_and_offsets_from_tensors(target):
    for columns, starts in [
        (37, [0, 3, 3, 24, 25, 40]),
        (20, [2, 39]),
        (50, [0, 40, 99]),
        (3, [0]),
    ]:
        given = {"x": small(0, (40, columns), "float32"), "starts": np.array(starts, np.int32)}
        check_program(target, packed_sequences, functools.partial(copies, given))


def nest_in_every_order(x, n):
    y = x * 2
    for step in tg.loop(n[0]):
        with tg.when(step != 1):
            for i in tg.parallel(x.shape[0]):
                with tg.when(n[i % 3] > 0):
                    for j in tg.parallel(x.shape[1], 5):
                        for k in tg.loop(i % 3, -1, -1):
                            tile = tg.view(y[i], (5,), (j,))
                            tile[...] = (tile * 2 + k + step) % 11
        y -= tg.amax(y, 0, True)
    with tg.when(n[1] > n[2]):
        x += y
    return [tg.sum(y, 1)]


def grids_within_grids(x, n):
    for i in tg.parallel(x.shape[0]):
        shift = n[i % 3] + i
        for j in tg.parallel(x.shape[1], 4):
            for k in tg.parallel(n[0]):
                with tg.when((k < 4) & (j + k < x.shape[1])):
                    x[i, j + k] += shift
    for i in tg.parallel(x.shape[0]):
        x[i, 0] += 1
        for j in tg.parallel(x.shape[1] - 1):
            x[i, j + 1] += x[i, 0]


def carry_state(x, n):
    """Fibonacci by copies, a running maximum with its place, and a shift register."""
    out = tg.zeros((x.shape[0], 5, 3), dtype=x.dtype)
    for i in tg.parallel(x.shape[0]):
        a, b = tg.zeros((3,), dtype=x.dtype), tg.full((3,), 1, dtype=x.dtype)
        best, place = tg.full((3,), -9, dtype=x.dtype), tg.full((3,), -1, dtype=x.dtype)
        register = tg.zeros((3,), dtype=x.dtype)
        for j in tg.loop(0, x.shape[1] - n[i % 3], 3):
            tile = tg.fill_pad(tg.view(x[i], (3,), (j,)), -9)
            old = a + 0
            a[...] = b
            b += old
            place[...] = tg.where(tile > best, j, place)
            best[...] = tg.maximum(best, tile)
            register[1:] = register[:-1]
            register[0] = tile[0]
        for k, state in enumerate([a, b, best, place, register]):
            out[i, k] = state
    return [out]


def read_before_a_write(x, n):
    before = x + 1
    for i in tg.parallel(x.shape[0]):
        row = x[i] * 2
        for j in tg.loop(n[0]):
            x[i] += row + j
        row += x[i]
        x[i] -= row[::-1]
    after = x + 1
    tg.depend(after)
    for i in tg.loop(1, x.shape[0]):
        x[i] += x[i - 1]
    return [before, after]


def branch_on_tiles(x, n):
    counts = tg.zeros((2,), dtype=tg.int64)
    one = tg.full((1,), 1, dtype=tg.int64)
    for i, j in tg.parallel((x.shape[0], x.shape[1]), (2, 9)):
        tile = tg.view(x, (2, 9), (i, j))
        total = tg.sum(tile)
        with tg.when(total > 0):
            tile -= tg.amax(tile)
            tg.atomic_(counts, one, (0,))
        with tg.when(total):
            for _ in tg.loop(tg.sum(tile < -5) % 3):
                tg.atomic_(counts, one, (1,))
    return [counts]


@pytest.mark.parametrize(
    "body",
    [nest_in_every_order, grids_within_grids, carry_state, read_before_a_write, branch_on_tiles],
)
def test_control_flow(target, body):
    for shape, n in [((7, 23), [3, 2, 0]), ((2, 70), [5, 0, 1]), ((3, 2), [0, 1, 0])]:
        given = {"x": small(0, shape, "int32"), "n": np.array(n, np.int32)}
        check_program(target, body, functools.partial(copies, given))


def multiply_in_odd_tiles(a, b):
    out = tg.zeros((a.shape[0], b.shape[1]), dtype=tg.float32)
    for i, j in tg.parallel((a.shape[0], b.shape[1]), (13, 37)):
        acc = tg.zeros((13, 37), dtype=tg.float32)
        for k in tg.loop(0, a.shape[1], 11):
            left, right = tg.view(a, (13, 11), (i, k)), tg.view(b, (11, 37), (k, j))
            acc[...] = tg.matmul(left, right, acc=acc, out_dtype=tg.float32)
        tg.assemble_(out, acc, (i, j))
    return [out]


def multiply_in_huge_tiles(a, b):
    out = tg.zeros((a.shape[0], b.shape[1]), dtype=tg.float32)
    for k in tg.parallel(a.shape[1], 2000):
        left, right = tg.view(a, (1000, 2000), (0, k)), tg.view(b, (2000, 900), (k, 0))
        part = tg.matmul(left + 1, right, out_dtype=tg.float32)
        tg.atomic_(out, part - tg.amax(part, 1, True), (0, 0), "min")
    return [out]


def test_a_loop_outside_parallel_over_tiles_larger_than_the_tensor(target):
    def body(a, b, out):
        for k in tg.loop(0, 17, 8):
            left = tg.view(tg.view(a, (12, 17), (0, 0)), (12, 32), (0, k))
            out += tg.matmul(left, tg.view(b, (32, 7), (k, 0)))

    shapes = {"a": (12, 17), "b": (17, 7), "out": (12, 7)}
    given = {name: small(0, shape, "float32") for name, shape in shapes.items()}
    check_program(target, body, functools.partial(copies, given))


@pytest.mark.parametrize(
    ("body", "dtype"), [(multiply_in_odd_tiles, "bfloat16"), (multiply_in_huge_tiles, "float32")]
)
def test_any_tile_size(target, body, dtype):
    for m, n, k in [(27, 75, 23), (13, 37, 11), (2, 3, 4100), (5, 2, 0), (3, 600, 9)]:
        given = {"a": small(0, (m, k), dtype), "b": small(1, (k, n), dtype)}
        check_program(target, body, functools.partial(copies, given))


def test_a_private_tile_far_larger_than_a_stack(target):
    def body(x):
        for i in tg.parallel(2):
            tile = tg.zeros((1100, 1100), dtype=tg.int64)
            for j in tg.loop(3):
                tile[1099 - j, -4:] = x[i] + j
            x[i] = tg.sum(tile[-8:, -4:], 0)

    check_program(target, body, lambda: {"x": np.arange(8).reshape(2, 4)})


@pytest.mark.parametrize("shift", [0, 1, -2])
def test_arguments_that_overlap_give_the_sequential_result(target, shift):
    def body(x, y):
        for _ in tg.parallel(1):
            for i in tg.loop(0, x.shape[0], 19):
                tg.assemble_(x, tg.view(y, (19,), (i,)) * 2, (i,))
                tg.atomic_(y, tg.view(x, (19,), (i,)), (i,))

    def arguments():
        memory = np.arange(100)
        return {"x": memory[10:60], "y": memory[10 + shift : 60 + shift]}

    check_program(target, body, arguments, fenced=False)


def test_float_arithmetic_on_a_loop_variable_is_float64(target):
    def body(x, rate):
        for i in tg.parallel(x.shape[0]):
            for j in tg.loop(-2, 1):
                x[i, j] = (i + 0.1) * rate / (j + 7) - abs(j * 0.3) + (i / 3 < 1.5) + (i - 5) // 2

    check_program(target, body, lambda: {"x": np.zeros((9, 3)), "rate": math.pi})


def test_a_jit_function_with_loops_is_inlined(target):
    inner = tg.jit(mark_grid)

    def twice(arguments):
        for i in tg.parallel(2):
            inner(arguments["x"][i], arguments["rows"], 1)

    x = np.zeros((2, 2, 2, 3), np.int32)
    target.call(tg.jit(twice), {"x": x, "rows": np.array([2])})
    assert x.tolist() == [[[[1, 0, 3], [11, 0, 13]], [[101, 0, 103], [111, 0, 113]]]] * 2


def test_assemble_clips_and_later_pieces_win(target):
    code = (
        "tg.assemble_(x, tg.view(y, (9, 9), (2, 1), valid_shape=(9, 3)), (i, j)); "
        "tg.assemble_(z, [(y, (0, 0)), (y * 2, (i, j)), (z[:2, :3], (0, 1))]); "
        "tg.assemble_(z, [(y[:1], (6, 0)), (y[1:2], (6, 5)), (y[:0], (6, 1))], parallel=True); None"
    )
    for i, j in [(0, 0), (1, 2), (6, 18), (7, 0), (2**62, 2**63 - 1)]:
        arrays = {"x": small(0, (7, 19), "float16"), "y": small(1, (5, 5), "float16")}
        arrays["z"] = small(2, (7, 19), "float16")
        x, y, z = copies(arrays).values()
        pieces = [(x, y[2:, 1:4], i, j), (z, y, 0, 0), (z, y * 2, i, j)]
        pieces += [(z, z[:2, :3].copy(), 0, 1), (z, y[:1], 6, 0), (z, y[1:2], 6, 5)]
        for dst, src, row, column in pieces:
            for (r, c), value in np.ndenumerate(src):
                if row + r < 7 and column + c < 19:
                    dst[row + r, column + c] = value
        given = functools.partial(copies, arrays, i=i, j=j)
        check(Fenced(target), {code: None}, given, afterwards={"x": x, "z": z})


def combine_rows(x, totals):
    for i in tg.parallel(x.shape[0]):
        for k, op in enumerate(["add", "max", "min"]):
            tg.atomic_(totals[k], x[i], (1,), op)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64", "bfloat16", "float32"])
def test_atomics_from_many_iterations(target, threads, dtype):
    threads(4)
    rows = 40 if target.is_simulated else 4000
    x = random(dtype, (rows, 37))
    if is_float(dtype):
        # Partial sums stay exact in any order.
        counts = np.arange(rows) % (rows // 40 if dtype == "bfloat16" else 1) == 0
        x = round_to(np.sign(wide(x)) * counts[:, None], dtype)
        x[3, 0], x[5, 1], x[7, 2], x[9, 2] = np.nan, np.inf, np.inf, -np.inf
    else:
        x[: len(edges(dtype)), :5] = edges(dtype)[:, None]
    true = np.ones((3, 36), x.dtype)
    with np.errstate(invalid="ignore"):
        true[:, 1:] = [f.reduce(x[:, :35], 0, initial=1) for f in (np.add, np.maximum, np.minimum)]
    for run in runs_of(target, combine_rows):
        totals = np.ones_like(true)
        run({"x": x, "totals": totals})
        assert difference(totals, exactly(true, dtype) if is_float(dtype) else true, {}) is None


def test_each_atomic_update_rounds(target):
    def body(x):
        for _ in tg.parallel(300):
            tg.atomic_(x, tg.full((3,), 1, dtype=x.dtype), (0,))

    for run in runs_of(target, body):
        x = round_to([0, 250, -100], "bfloat16")
        run({"x": x})
        assert wide(x).tolist() == [256, 256, 200]


def test_an_extent_from_data_may_be_a_remainder_or_a_factor_of_a_flat_size(target):
    def body(x, y, n):
        for _ in tg.parallel(1):
            for i in tg.loop(n[0] % 3, 16, n[1] + 2):
                tg.view(x[0], (6,), (0,), valid_shape=(i % 7,))[...] += 1
                x[1, 0] += tg.sum(tg.view(y[2, :1], (2,), (i,)) * 2)
            part = tg.view(y, (33, 40), (0, n[1]), valid_shape=(33, n[0]))
            x[2, 0] = tg.sum(tg.clone(tg.maximum(tg.view(x, (33, 40), (0, 0)), part)) > 0)

    given = {"x": small(0, (33, 40), "int64"), "y": small(1, (5, 19), "int64")}
    check_program(target, body, functools.partial(copies, {**given, "n": np.array([6, 1])}))
