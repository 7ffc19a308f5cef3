"""The CPU's ways through short rows, short columns and rows in pieces follow the one tree."""

import itertools

import numpy as np
import pytest

import tegula as tg


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32) * 50


def by_the_tree(rows):
    """The sums of rows, in the order that the manual gives."""
    if rows.shape[-1] <= 4096:
        return by_lanes(rows)
    chunks = np.split(rows, range(4096, rows.shape[-1], 4096), -1)
    return by_lanes(np.stack([by_lanes(chunk) for chunk in chunks], -1))


def by_lanes(rows):
    lanes = np.zeros((*rows.shape[:-1], 32), rows.dtype)
    for place in range(rows.shape[-1]):
        lanes[..., place % 32] += rows[..., place]
    while (half := lanes.shape[-1] // 2) > 0:
        lanes = lanes[..., half:] + lanes[..., :half]
    return lanes[..., 0]


@pytest.mark.parametrize("width", [16, 46])
def test_short_rows_are_folded_in_batches(isa, width):
    totals = tg.jit(lambda x, n: (x.sum(1), x.amax(1), n.amin(1)))
    for rows in (4000, 1, 7, 16, 17, 259):
        x = random(rows, width)
        x[0], x[-1, 3] = -0.0, np.nan
        whole = np.nan_to_num(x).astype(np.int32)
        sums, largest, least = totals(x, whole)
        assert sums[:-1].tobytes() == by_the_tree(x[:-1]).tobytes() and np.isnan(sums[-1])
        np.testing.assert_array_equal(largest, x.max(1))
        np.testing.assert_array_equal(least, whole.min(1))


@pytest.mark.parametrize(("first", "columns"), [(12, 1030), (40, 18), (40, 300), (40, 256)])
def test_columns_of_any_length_pass_through_a_kernel_for_short_ones(isa, first, columns):
    totals = tg.jit(lambda x: (x.sum(1), (x > 100).any(1)))
    for length in (first, *range(67)):
        x = random(200, length, columns)
        x[..., 0] = -0.0
        sums, found = totals(x)
        assert sums.tobytes() == by_the_tree(x.transpose(0, 2, 1)).tobytes()
        np.testing.assert_array_equal(found, (x > 100).any(1))


@pytest.mark.parametrize(("columns", "dtype"), [(3, np.float32), (21, np.float64)])
def test_a_few_dense_columns_are_summed_as_one_run(isa, columns, dtype):
    totals = tg.jit(lambda x: (x.sum(1), x.amin(1)))
    for length in (5000, *range(1, 70), 127, 128, 129, 4096, 4097, 8300):
        x = random(40 if length == 5000 else 2, length, columns).astype(dtype)
        x[..., 0] = -0.0
        sums, least = totals(x)
        assert sums.tobytes() == by_the_tree(x.transpose(0, 2, 1)).tobytes()
        np.testing.assert_array_equal(least, x.min(1))
    assert "side_by_side" in totals.compile(random(40, 5000, columns)).kernels[0].source


def test_columns_are_dense_only_in_some_calls_and_chunks():
    total = tg.jit(lambda x: x.sum((0, 2)), dynamic=True)
    for outer, inner, columns in (3, 9000, 5), (2, 4100, 1), (300, 7, 5), (2, 5000, 300), (2, 9, 0):
        x = random(outer, 4, inner, columns)
        rows = x.transpose(1, 3, 0, 2).reshape(4, columns, outer * inner)
        np.testing.assert_array_equal(total(x), by_the_tree(rows))


@pytest.mark.parametrize("first", [(2, 2), (3, 4), (20, 9)])
def test_columns_that_span_two_dims_of_run_time_sizes(first):
    total = tg.jit(lambda x: x.sum((0, 2)), dynamic=True)
    for outer, inner in (first, (1, 3), (5, 3), (7, 11), (2, 0)):
        x = random(outer, 3, inner, 700)
        rows = x.transpose(1, 3, 0, 2).reshape(3, 700, outer * inner)
        np.testing.assert_array_equal(total(x), by_the_tree(rows))


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("piece", [6, 25, 80])
def test_rows_in_short_pieces(piece, dynamic):
    total = tg.jit(lambda x, scale: (x * scale).sum((0, 2)), dynamic=dynamic)
    for batch, channels in ((150, 300), (1, 5), (31, 2)):
        x, scale = random(batch, channels, piece + 3)[..., :piece], random(batch, channels, 1)
        rows = (x * scale).transpose(1, 0, 2).reshape(channels, -1)
        np.testing.assert_array_equal(total(x, scale), by_the_tree(rows))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_reductions_whose_order_is_free_take_several_dims_in_any_layout(order):
    @tg.jit
    def totals(x, n):
        return x.amax((0, 2)), x.amin((0, 2)), n.sum((0, 2)), (x > 190).any((0, 2))

    for shape in (2000, 9, 13), (1, 7, 13), (35, 8, 13):
        x = random(*shape).transpose(order).copy().transpose(np.argsort(order))
        n = (x * 1e7).clip(-2e9, 2e9).astype(np.int32)
        x[-1, 0, 5], x[0, 1, 0], x[-1, 2, -1], x[0, 3, 7] = np.nan, -np.nan, np.inf, -np.inf
        x[:, 4], x[:, 5], x[:, 6] = -np.inf, np.inf, -abs(x[:, 6]) * 1e-42
        expected = x.max((0, 2)), x.min((0, 2)), n.sum((0, 2)), (x > 190).any((0, 2))
        for got, wanted in zip(totals(x, n), expected, strict=True):
            np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_same_zero_wins_over_several_dims_in_any_layout(dtype):
    extremes = tg.jit(lambda x: (x.amax((0, 2)), x.amin((0, 2))))
    x = np.copysign(0, random(300, 9, 13)).astype(dtype)
    x[:, 0], x[:, 1] = 0.0, -0.0
    for layout in x, np.asfortranarray(x):
        largest, least = extremes(layout)
        np.testing.assert_array_equal([largest, least], 0)
        np.testing.assert_array_equal(np.signbit(largest), np.signbit(x).all((0, 2)))
        np.testing.assert_array_equal(np.signbit(least), np.signbit(x).any((0, 2)))
