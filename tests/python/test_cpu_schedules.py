"""The CPU's ways through transposed tiles, columns and short rows give the plain way's bits."""

import itertools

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
    for shape in [(2, 17), (31, 600), (33, 4097), (70, 2), (5, 150_000)]:
        x = random(shape) / 50
        np.testing.assert_array_equal(softmax(np.asfortranarray(x)), softmax(x))
    assert "load_strided" not in source_of(softmax, np.asfortranarray(x))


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
