"""The CPU's ways to memory for indices that repeat, divide or come from tensors."""

import ctypes
import itertools
import math
import mmap
import random

import ml_dtypes
import numpy as np
import pytest

import tegula as tg

DTYPES = [np.float32, ml_dtypes.bfloat16, np.int8, np.float64, np.float16]


def walled(array, at_end):
    """A copy of `array` that starts or ends at a page which may not be touched."""
    pages = array.nbytes // mmap.PAGESIZE + 3
    memory = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), np.uint8).reshape(pages, -1)
    for wall in memory[0], memory[-1]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(wall.ctypes.data), mmap.PAGESIZE, 0) == 0
    room = memory[1:-1].reshape(-1)
    start = room.size - array.nbytes if at_end else 0
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def small_numbers(shape, dtype=np.float32):
    """Sums of these are exact."""
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def random_move(rng, width):
    """A function of `tg` or `np` and a matrix of this width."""
    n, k, before = (
        rng.choice([2, 2, 3, 4, 5, 7, 8, 12, 16]),
        rng.randrange(width),
        rng.randrange(11),
    )
    group = rng.choice([size for size in range(1, 33) if width % size == 0])

    def join(m, parts, dim=-1):
        return (tg.cat if m is tg else np.concatenate)(parts, dim)

    def in_groups(x):
        return x.reshape(x.shape[0], width // group, group)

    def flat(x):
        return x.reshape(x.shape[0], math.prod(x.shape[1:]))

    return rng.choice([
        lambda m, x: x[:, k % n :: n],
        lambda m, x: tg.repeat_interleave(x, n, -1) if m is tg else np.repeat(x, n, -1),
        lambda m, x: m.flip(x, [1]),
        lambda m, x: flat(m.flip(in_groups(x), [2])),
        lambda m, x: flat(m.stack([x, -x, m.flip(x, [1])][: 2 + n % 2], -1)),
        lambda m, x: flat(m.stack([in_groups(x), -in_groups(x)], 2)),
        lambda m, x: flat(in_groups(x)[:, :, : k % group + 1]),
        lambda m, x: flat(in_groups(x) + x[:, None, :group]),
        lambda m, x: flat(in_groups(x) - in_groups(x)[:, :, :1]),
        lambda m, x: join(m, [x[:, k:], -x[:, :k], x[:, :before]]),
        lambda m, x: join(m, [-x, x], 0),
        lambda m, x: tg.pad(x, [before, n]) if m is tg else np.pad(x, [(0, 0), (before, n)]),
    ])  # fmt: skip


def check_random_moves(seed):
    rng, dtype = random.Random(seed), DTYPES[seed % len(DTYPES)]
    x = small_numbers((rng.choice([1, 3, 50]), rng.choice([6, 15, 24, 32, 70, 96, 333])), dtype)
    moves, expected = [], x
    for _ in range(rng.randint(1, 3)):
        moves.append(random_move(rng, expected.shape[1]))
        expected = moves[-1](np, expected)
    is_summed, is_shaped = rng.random() < 0.2, rng.random() < 0.5

    @tg.jit(dynamic=rng.choice([False, None, True]))
    def function(x):
        for move in moves:
            x = move(tg, x)
        return x.to(tg.float32).sum(1) if is_summed else x if is_shaped else x.reshape(-1)

    expected = expected.astype(np.float32)
    expected = expected.sum(1) if is_summed else expected if is_shaped else expected.ravel()
    for at_end in (False, True):
        np.testing.assert_array_equal(function(walled(x, at_end)).astype(np.float32), expected)


@pytest.mark.parametrize("seed", range(10))
def test_rearranged_rows_are_right_and_read_nothing_outside(isa, seed):
    check_random_moves(seed)


def hadamard(m, x):
    for stage in range(5):
        y = x.reshape(x.shape[0], -1, 2, 1 << stage)
        x = m.stack([y[:, :, 0] + y[:, :, 1], y[:, :, 0] - y[:, :, 1]], 2).reshape(x.shape)
    return x


def rotated_pairs(m, x):
    even, odd = x[:, ::2], x[:, 1::2]
    return m.stack([even - odd, odd + even], -1).reshape(x.shape)


@pytest.mark.parametrize(
    ("function", "shape"),
    [(hadamard, (9, 32)), (rotated_pairs, (9, 48)), (lambda m, x: x + x[0], (70, 3))],
)
def test_short_inner_dims_go_by_fixed_shuffles(isa, function, shape):
    x, compiled = small_numbers(shape), tg.jit(lambda x: function(tg, x))
    np.testing.assert_array_equal(compiled(walled(x, True)), function(np, x))
    (kernel,) = compiled.compile(x).kernels
    assert "load_runs" in kernel.source
    assert "pieces" not in kernel.source


def test_a_row_of_a_table_is_not_gathered_under_a_cat():
    @tg.jit
    def swapped(x, table, positions):
        first, second = (x * tg.index_select(table, 0, positions)[:, None]).chunk(2, -1)
        return tg.cat([second, -first], -1)

    x, table, positions = small_numbers((5, 3, 400)), small_numbers((7, 400)), np.arange(5)
    first, second = np.split(x * table[positions, None], 2, -1)
    np.testing.assert_array_equal(swapped(x, table, positions), np.dstack([second, -first]))
    assert all("gather" not in k.source for k in swapped.compile(x, table, positions).kernels)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_dims_that_do_not_merge_are_summed_as_one_row_is(isa, dtype):
    apart = tg.jit(lambda x: x.to(tg.float32).sum((0, 2)), dynamic=True)
    along = tg.jit(lambda x: x.to(tg.float32).sum(1), dynamic=True)
    for width in [2, 3, 7, 8, 9, 16, 17, 49, 700, 4099]:
        x = np.random.default_rng(width).standard_normal((13, 3, width)).astype(dtype)
        rows = x.transpose(1, 0, 2).reshape(3, -1).copy()
        for at_end in (False, True):
            np.testing.assert_array_equal(apart(walled(x, at_end)), along(rows))
        np.testing.assert_allclose(along(rows), rows.sum(1, np.float64), atol=1e-3)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.int8])
def test_gathered_rows_of_any_length_are_copied_exactly(isa, dtype):
    rows = tg.jit(lambda table, index: tg.index_select(table, 0, index), dynamic=True)
    index = np.array([4, 0, 0, 4, 2])
    for width in range(2, 140):
        table = small_numbers((5, width), dtype)
        for at_end in (False, True):
            np.testing.assert_array_equal(rows(walled(table, at_end), index), table[index])


@pytest.mark.parametrize("bad", [-1, 40, 1 << 40, -(1 << 63)])
def test_a_bad_index_in_any_lane_is_an_error(isa, bad):
    along = tg.jit(lambda x, index: tg.gather(x, 1, index))
    columns = tg.jit(lambda x, index: tg.index_select(x, 1, index[2]))
    x = walled(small_numbers((3, 40)), bad > 0)
    good = np.random.default_rng(0).integers(0, 40, (3, 35))
    np.testing.assert_array_equal(along(x, good), np.take_along_axis(x, good, 1))
    np.testing.assert_array_equal(columns(x, good), x[:, good[2]])
    for lane in range(35):
        index = good.copy()
        index[2, lane] = bad
        for function in along, columns:
            with pytest.raises(IndexError, match=f"index {bad} is out of range"):
                function(x, index)


def test_broadcast_indices_are_checked_unless_nothing_is_read():
    grid = tg.jit(lambda x, rows, columns: tg.index(x, [rows[:, None], columns]), dynamic=True)
    x, rows, columns = small_numbers((4, 30)), np.array([3, -1, 0]), np.arange(-9, 20)
    np.testing.assert_array_equal(grid(x, rows, columns), x[rows[:, None], columns])
    with pytest.raises(IndexError, match="index 4 is out of range for dim 0"):
        grid(x, rows + 1, columns)
    with pytest.raises(IndexError, match="index 30 is out of range for dim 1"):
        grid(x, rows, columns + 11)
    assert grid(x, rows + 1, columns[:0]).shape == (3, 0)


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.int8, np.int64])
def test_thin_transposes_touch_only_their_elements(isa, dtype):
    @tg.jit(dynamic=True)
    def assign(out, x):
        out[...] = x.T

    for lines, length, gap in itertools.product(range(2, 34), (2, 4, 8, 9, 17, 40, 75), (0, 1, 7)):
        for shape in (lines, length), (length, lines):
            x = walled(small_numbers((shape[0], shape[1] + gap), dtype), True)[:, gap:]
            frame = walled(np.full((shape[1], shape[0] + gap), 77, dtype), True)
            assign(frame[:, gap:], x)
            np.testing.assert_array_equal(frame[:, gap:], x.T)
            assert np.all(frame[:, :gap] == 77)
            assign(frame[:, gap:], x[::-1])
            np.testing.assert_array_equal(frame[:, gap:], x[::-1].T)


@pytest.mark.parametrize("dim", [0, 1])
def test_what_scattered_indices_pick_from_is_prefetched(dim):
    x = walled(small_numbers((130, 1500)), at_end=True)
    ids = np.random.default_rng(0).integers(x.shape[dim], size=x.shape)
    gather = tg.jit(lambda x, ids: tg.gather(x, dim, ids))
    np.testing.assert_array_equal(gather(x, ids), np.take_along_axis(x, ids, dim))
    assert "prefetch_run" in gather.compile(x, ids).kernels[-1].source


def test_a_table_is_not_prefetched_again_and_again():
    look_up = tg.jit(lambda table, ids: tg.index_select(table, 0, ids))
    for table in small_numbers(200_000), small_numbers((1000, 256)):
        for kernel in look_up.compile(table, np.zeros(5000, np.int64)).kernels:
            assert "prefetch_run" not in kernel.source


def test_rows_in_short_pieces_prefetch_their_neighbours():
    x = walled(small_numbers((64, 200, 7, 7)), at_end=True)
    totals = tg.jit(lambda x: tg.sum(x, (0, 2, 3)))
    np.testing.assert_array_equal(totals(x), x.sum((0, 2, 3)))
    assert "prefetch(" in totals.compile(x).kernels[0].source


@pytest.mark.parametrize("shape", [(2, 70000), (3000, 100)])
def test_a_lone_reduction_prefetches_for_itself(shape):
    x = walled(small_numbers(shape), at_end=True)
    totals = tg.jit(lambda x: tg.sum(x, 1))
    np.testing.assert_array_equal(totals(x), x.sum(1))
    assert "prefetch(" in totals.compile(x).kernels[0].source


def test_an_index_that_came_expanded_scatters_whole_runs():
    x, ids = small_numbers((2048, 1024)), np.random.default_rng(0).integers(2048, size=2048)
    expanded, expected = np.broadcast_to(ids[:, None], x.shape), np.zeros_like(x)
    np.add.at(expected, ids, x)
    summed = tg.jit(lambda x, ids: tg.scatter(tg.zeros_like(x), 0, ids, x, reduce="add"))
    np.testing.assert_array_equal(summed(x, expanded), expected)
    source = summed.compile(x, expanded).kernels[-1].source
    assert "atomic_scatter" not in source and "join_into" not in source


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("width", [3, 5, 19])
def test_short_rows_are_gathered_and_scattered_in_order(isa, width, dim):
    @tg.jit
    def moved(x, ids):
        zeros = tg.zeros_like(x)
        added = tg.scatter(zeros, dim, ids, x, reduce="add")
        return tg.gather(x, dim, ids), tg.scatter(zeros, dim, ids, x), added

    rng = np.random.default_rng(0)
    for rows in (3001, 2, 37):
        x = rng.standard_normal((rows, width), np.float32)
        ids = rng.integers(min(x.shape[dim], 9), size=x.shape)
        last, total = np.zeros_like(x), np.zeros_like(x)
        for (row, column), index in np.ndenumerate(ids):
            place = (row, index) if dim else (index, column)
            last[place] = x[row, column]
            total[place] += x[row, column]
        results = moved(walled(x, True), walled(ids, True))
        np.testing.assert_array_equal(results, [np.take_along_axis(x, ids, dim), last, total])


@pytest.mark.parametrize("reduce", [None, "add"])
def test_a_bad_index_of_a_scatter_in_short_rows_writes_nothing_outside(isa, reduce):
    scatter = tg.jit(lambda out, ids, x: tg.scatter_(out, 1, ids, x, reduce=reduce))
    x = small_numbers((3001, 3))
    good = np.random.default_rng(0).integers(3, size=x.shape)
    for place, bad in itertools.product(range(-40, 40), (-4, 3, 1 << 40)):
        ids = good.copy()
        ids.flat[place] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of range"):
            scatter(walled(x, place < 0), ids, x)
