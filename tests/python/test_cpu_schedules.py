"""The CPU's ways through transposed tiles, columns and short rows give the plain way's bits."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tegula as tg

SIDES = [1, 2, 15, 16, 17, 33, 64, 65, 130]


def random(shape, dtype=np.float32):
    return (np.random.default_rng(0).standard_normal(shape) * 50).astype(dtype)


def source_of(function, *arguments):
    (kernel,) = function.compile(*arguments).kernels
    return kernel.source


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_a_transposed_copy_moves_each_element_and_no_other(isa, dtype):
    @tg.jit(dynamic=True)
    def assign(out, x):
        out[...] = x.T

    for rows, columns in itertools.product(SIDES, SIDES):
        x, frame = random((rows, columns + 3), dtype)[:, 1:-2], np.ones((columns + 2, 140), dtype)
        expected = frame.copy()
        expected[1:-1, 3 : 3 + rows] = x.T
        assign(frame[1:-1, 3 : 3 + rows], x)
        np.testing.assert_array_equal(frame, expected)
    assert "copy_transposed" in source_of(assign, frame[1:-1, 3 : 3 + rows], x)


@pytest.mark.parametrize(("transposed", "copies"), [("a", 1), ("ab", 2), ("abc", 1), ("o", 1)])
def test_a_map_transposes_as_little_as_it_can(transposed, copies):
    @tg.jit
    def combine(o, a, b, c):
        o[...] = a * b - c

    arrays = {name: random((70, 131)) + number for number, name in enumerate("oabc")}
    arrays |= {name: np.asfortranarray(arrays[name]) for name in transposed}
    combine(**arrays)
    np.testing.assert_array_equal(arrays["o"], arrays["a"] * arrays["b"] - arrays["c"])
    assert source_of(combine, *arrays.values()).count("copy_transposed") == copies


def test_transposed_rows_are_turned_once_and_keep_their_bits():
    softmax = tg.jit(lambda x: tg.softmax(x, -1), dynamic=True)
    for shape in [(2, 17), (31, 600), (33, 4097), (70, 2), (2, 1_100_000)]:
        x = random(shape) / 50
        np.testing.assert_array_equal(softmax(np.asfortranarray(x)), softmax(x))
    for kernel in softmax.compile(np.asfortranarray(random((640, 600)))).kernels:
        assert "load_strided" not in kernel.source


@pytest.mark.parametrize("columns", [40, 4100])
def test_columns_are_summed_as_rows_are(columns):
    down, along = tg.jit(lambda x: x.sum(0)), tg.jit(lambda x: x.sum(1), dynamic=True)
    for rows in [*range(36), 64, 127, 128, 129, 161, 4095, 4096, 4099]:
        x = random((rows, columns))
        np.testing.assert_array_equal(down(x), along(x.T.copy()))
    np.testing.assert_allclose(down(x), x.sum(0, np.float64), atol=0.01)


def test_short_rows_of_a_run_time_width_share_a_tile():
    def gradient(x):
        centered = x - x.mean(-1, keepdim=True)
        return centered, (centered * x).sum(0)

    generic, exact = tg.jit(gradient, dynamic=True), tg.jit(gradient, dynamic=False)
    for shape in [(1000, 7), (4099, 33), (300, 200)]:
        for got, expected in zip(generic(random(shape)), exact(random(shape)), strict=True):
            np.testing.assert_array_equal(got, expected)
    for rows, width in itertools.product([1, 31, 257, 4130], [1, 32, 65, 512, 513]):
        x = random((rows, width))
        centered = x - x.mean(-1, np.float64, keepdims=True)
        np.testing.assert_allclose(generic(x)[0], centered, atol=1e-4)
        np.testing.assert_allclose(generic(x)[1], (centered * x).sum(0), rtol=1e-4, atol=0.1)


@pytest.mark.parametrize("shape", [(3000,), (3000, 5), (300, 1030), (40, 30, 70)])
def test_index_add_needs_no_atomics_and_adds_in_order(threads, shape):
    threads(3)
    add = tg.jit(lambda total, index, x: tg.index_add_(total, 0, index, x))
    x, index = random(shape), np.random.default_rng(1).integers(0, 9, shape[0])
    total = np.zeros((9, *shape[1:]), np.float32)
    expected = total.copy()
    np.add.at(expected, index, x)
    np.testing.assert_array_equal(add(total, index, x), expected)
    source = "".join(kernel.source for kernel in add.compile(total, index, x).kernels)
    assert "atomic_scatter<by_add, float>" not in source


def test_a_scatter_from_the_iterations_of_a_parallel_loop_stays_atomic(threads):
    @tg.jit
    def histogram(counts, x):
        for i in tg.parallel(x.shape[0]):
            tg.index_add_(counts, 0, x[i], tg.ones_like(x[i]))

    threads(3)
    x, counts = np.random.default_rng(1).integers(0, 3, (4000, 64)), np.zeros(3, np.int64)
    histogram(counts, x)
    np.testing.assert_array_equal(counts, np.bincount(x.ravel()))
    assert "atomic_scatter<by_add, int64_t>" in source_of(histogram, counts, x)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int8])
def test_a_few_rows_by_transposed_weights(isa, dtype):
    linear = tg.jit(lambda x, w: tg.matmul(x, w, trans_b=True, out_dtype=wide), dynamic=True)
    wide = {np.float64: tg.float64, np.int8: tg.int32}.get(dtype, tg.float32)
    for rows, depth, columns in [(1, 1024, 1), (1, 1091, 70), (4, 2048, 7), (5, 1024, 20)]:
        x, w = random((rows, 2 * depth), dtype)[:, ::2], random((columns, depth), dtype)
        expected = x.astype(np.float64) @ w.astype(np.float64).T
        error = 0 if dtype == np.int8 else 1e-13 if dtype == np.float64 else 1e-5
        np.testing.assert_allclose(linear(x, w), expected, atol=error * abs(expected).max(), rtol=0)
        np.testing.assert_array_equal(linear(x.copy(), w), linear(x, w))


def test_streamed_products_verify_when_their_operands_are_computed():
    x, w = random((600, 2)).T / 50, random((600, 24)).T / 50
    tg.jit(lambda x, w: (tg.exp(x) @ (tg.exp(w) * 2).T, tg.tanh(x) @ w.T)).verify(x, w)
    tg.jit(lambda x, w: tg.tanh(x) @ w.T).verify(x, w.copy())


def test_a_long_chain_goes_in_stages_with_the_bits_of_its_parts(isa):
    def step(x):
        return tg.sigmoid(x) * 0.7 + 1

    def chain(x):
        y = step(step(x))
        return y, (y * x).sum(1)

    whole, part = tg.jit(chain, dynamic=True), tg.jit(step, dynamic=True)
    total = tg.jit(lambda x, y: (y * x).sum(1), dynamic=True)
    for width in 1000, 1, 8, 127, 128, 129, 256, 273, 4100:
        x = (random((33, width)) / 10).astype(ml_dtypes.bfloat16)
        y = part(part(x))
        for result, expected in zip(whole(x), (y, total(x, y)), strict=True):
            np.testing.assert_array_equal(result, expected)
    assert "batch_end" in source_of(whole, x)


def test_no_nan_is_lost_in_rounding_to_bfloat16(isa):
    payloads = np.array([0x7FFFFFFF, 0xFFFF8000, 0x7F800001, 0x7FFF0000, 0xFF810000], np.uint32)
    wide = np.tile(payloads.view(np.float32), 8)
    narrow = np.tile((payloads[3:] >> 16).astype(np.uint16), 20).view(ml_dtypes.bfloat16)
    infinite = np.full(40, np.inf, ml_dtypes.bfloat16)

    @tg.jit
    def rounded(wide, narrow, infinite):
        mixed = (wide * infinite.to(tg.float32)).to(tg.bfloat16)
        return mixed, mixed * 3, tg.exp(narrow * 3) + 1, tg.erf(narrow), (infinite - infinite) * 3

    for result in rounded(wide, narrow, infinite):
        assert np.isnan(result.astype(np.float32)).all()


def test_no_nan_is_lost_from_a_float_argument(isa):
    x = np.ones(40, ml_dtypes.bfloat16)
    shifted = tg.jit(lambda x, by: (x.to(tg.float32) + by).to(tg.bfloat16))
    for bits in (0x7FFFFFFFFFFFFFFF, 0xFFFFFFFFFFFFFFFF, 0x7FF0000000000001):
        assert np.isnan(shifted(x, np.uint64(bits).view(np.float64).item()).astype(float)).all()
    assert shifted(x, 0.5).tolist() == [1.5] * 40
    assert "to_bfloat<false" not in shifted.compile(x, 0.5).kernels[0].source


def test_no_nan_is_lost_from_what_a_tile_keeps(isa):
    wide = np.full((4, 40), 0x7FFFFFFF, np.uint32).view(np.float32)
    narrow = np.ones((4, 40), ml_dtypes.bfloat16)

    def normalized(wide, narrow):
        e = tg.exp(narrow.to(tg.float32)) * wide.amax(-1, keepdim=True)
        return (e / e.sum(-1, keepdim=True)).to(tg.bfloat16)

    def carried(wide, narrow):
        out = tg.empty_like(narrow)
        for row in tg.parallel(4):
            state = narrow[row].to(tg.float32)
            for _ in tg.loop(2):
                out[row] = (state * 3).to(tg.bfloat16)
                state += wide[row]
        return out

    for function in (normalized, carried):
        assert np.isnan(tg.jit(function)(wide, narrow).astype(np.float32)).all()


def test_a_kernel_for_a_few_rows_sums_any_number_as_a_row_is_summed(isa):
    columns, rows = tg.jit(lambda x: x.sum(0)), tg.jit(lambda x: x.sum(1), dynamic=True)
    for count in (3, 0, 1, 2, 4, 5, 70):
        x = random((count, 21))
        x[:, 0] = -0.0
        result = columns(x)
        np.testing.assert_allclose(result, x.sum(0, np.float64), rtol=1e-5, atol=1e-5)
        assert result.tobytes() == rows(x.T.copy()).tobytes()


@pytest.mark.parametrize("rows", [7, 300])
def test_a_scatter_adds_in_order_beside_a_column_sum(isa, rows):
    x, ids = random((rows, 40)), np.arange(rows) % 3
    both = tg.jit(lambda x, ids: (tg.zeros((3, 40)).index_add(0, ids, x), x.sum(0)))
    expected = np.zeros((3, 40), np.float32)
    np.add.at(expected, ids, x)
    np.testing.assert_array_equal(both(x, ids)[0], expected)


def test_a_few_columns_of_indices_are_parted_exactly(isa):
    turned = tg.jit(lambda x: x.T + 1, dynamic=True)
    for rows, columns in itertools.product([5000, 7, 8, 16, 23], [3, *range(2, 10)]):
        x = random((rows, columns), np.int64)
        np.testing.assert_array_equal(turned(x), x.T + 1)
