"""The blocked layout, and products that read or write it."""

import numpy as np
import pytest

from fuzz.arrays import in_layout, small

from .fences import Fenced
from .harness import check
from .numbers import with_edges
from .products import exactly, long_sum, operand, product, wide


def blocked(x, rows=16, columns=None):
    columns = columns or (32 if x.itemsize == 1 else 16)
    *batch, m, n = x.shape
    down, across = -(-m // rows), -(-n // columns)
    padded = np.zeros((*batch, down * rows, across * columns), x.dtype)
    padded[..., :m, :n] = x
    return np.moveaxis(padded.reshape(*batch, down, rows, across, columns), -2, -4).copy()


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float64"])
def test_to_and_from_blocked(target, dtype):
    for shape in [(2, 37, 70), (1, 16, 32), (3, 1, 1), (2, 0, 5)]:
        x = with_edges(dtype, shape)
        expected = {
            "tg.to_blocked(x)": blocked(x),
            "tg.to_blocked(x, (3, 5))": blocked(x, 3, 5),
            "tg.from_blocked(y, x.shape[1:])": x,
        }
        check(Fenced(target), expected, {"x": x, "y": blocked(x, 7, 4)}, dynamic=True)


def test_padding_becomes_zero_whatever_lies_there(target):
    x = in_layout(operand("float32", (20, 20)), "transposed")
    box = np.zeros_like(x)
    box[:17, :3] = x[:17, :3]
    code = "tg.to_blocked(tg.view(x, (20, 20), (0, 0), valid_shape=(17, 3)))"
    check(Fenced(target), {code: blocked(box)}, {"x": x})


@pytest.mark.parametrize(
    ("dtype", "block"),
    [("float32", ()), ("bfloat16", ()), ("int8", ()), ("float16", (8, 64)), ("float32", (3, 5))],
)
def test_matmul_by_weights_that_were_packed_once(target, dtype, block):
    code = "a @ tg.from_blocked(packed, (a.shape[1], n))"
    sizes = [(1, 70, 35), (7, 129, 64), (37, 16, 17), (2, 600, 5), (3, 5, 0)]
    for m, n, k in [*sizes, (3, 35, long_sum(target))]:
        a, b = operand(dtype, (m, k)), operand(dtype, (k, n), 1)
        packed = blocked(b, *block)
        packed[blocked(np.ones_like(b), *block) == 0] = 85 if dtype == "int8" else np.nan
        check(
            Fenced(target), {code: product(a, b)}, {"a": a, "packed": packed, "n": n}, dynamic=True
        )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_a_linear_layer_whose_weights_are_blocked_along_the_sum(target, dtype):
    code = "a @ tg.from_blocked(packed, (n, a.shape[1])).T"
    for m, n, k in (1, 70, 300), (3, 17, 35), (37, 129, 130), (3, 5, 0):
        a, b = operand(dtype, (m, k)), operand(dtype, (n, k), 1)
        packed = blocked(b)
        packed[blocked(np.ones_like(b)) == 0] = 85 if dtype == "int8" else np.nan
        arrays = {"a": a, "packed": packed, "n": n}
        check(Fenced(target), {code: product(a, b.T)}, arrays, dynamic=True)


def test_matmul_takes_and_gives_blocks_on_every_side(target):
    a, b = small(0, (2, 19, 35), "float16"), small(1, (21, 35), "float16")
    true = wide(a) @ wide(b).T
    left, right = "tg.from_blocked(a, (19, 35))", "tg.from_blocked(b, (21, 35))"
    expected = {
        f"tg.matmul({left}, {right}, trans_b=True, bias=1, out_layout='nz')": exactly(
            blocked(true + 1), "float16"
        )
    }
    check(Fenced(target), expected, {"a": blocked(a), "b": blocked(b)})
