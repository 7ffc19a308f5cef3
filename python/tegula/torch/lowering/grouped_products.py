"""The products of a mixture of experts, where `ends` says where each expert's part ends."""

from typing import Any

import tegula as tg
from tegula import Tensor, _core
from tegula.torch.lowering.operands import aten, convert
from tegula.torch.lowering.products import matmul
from tegula.torch.lowering.table import UnsupportedError, lowers


def _tile_shape() -> tuple[int, int]:
    """Rows and columns. On the CPU, many rows share each packing of an expert's weights."""
    return (512, 128) if _core.is_tracing_for_cpu() else (64, 128)


def _starts(ends: Tensor, length: Any) -> Tensor:
    starts: Tensor = tg.pad(ends, (1, 0))[:-1]
    tg.check((starts <= ends) & (ends <= length), "the offsets must rise, and end within the rows")
    return starts


def by_rows(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """[rows, k] by [experts, k, n]. Rows that belong to no expert give zeros."""
    (experts, depth, width), (rows, columns) = weights.shape, _tile_shape()
    starts = _starts(ends, x.shape[0])
    products: Tensor = tg.zeros((x.shape[0], width), dtype=x.dtype)
    for e, j in tg.parallel((experts, width), step=(1, columns)):
        # Slicing first makes the last tile end where the expert's rows do.
        own = slice(starts[e], ends[e])
        part = tg.view(weights[e], (depth, columns), (0, j))
        for i in tg.loop(0, ends[e] - starts[e], rows):
            tg.assemble_(products[own], tg.view(x[own], (rows, depth), (i, 0)) @ part, (i, j))
    return products


def by_depth(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """[m, rows] by [rows, n], summed over each expert's rows: the gradient of its weights."""
    shape, side = (ends.shape[0], a.shape[0], b.shape[1]), _tile_shape()[1]
    starts = _starts(ends, b.shape[0])
    products: Tensor = tg.empty(shape, dtype=a.dtype)
    for e, i, j in tg.parallel(shape, step=(1, side, side)):
        own = slice(starts[e], ends[e])
        product = a[i : i + side, own] @ b[own, j : j + side]
        tg.assemble_(products[e], product, (i, j))
    return products


def rows_backward(x: Tensor, weights: Tensor, ends: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    return by_rows(dy, weights.mT, ends), by_depth(x.T, dy, ends)


@lowers(aten._grouped_mm.default)
def grouped_mm(
    a: Tensor, b: Tensor, ends: Any = None, bias: Tensor | None = None, out_dtype: Any = None
) -> Tensor:
    if bias is not None or convert(a, out_dtype or a.dtype).dtype != a.dtype:
        raise UnsupportedError("it has a bias, or a result of another dtype")
    if a.ndim == 3:
        return matmul(a, b) if b.ndim == 3 else by_rows(b.T, a.mT, ends).T
    return by_rows(a, b, ends) if b.ndim == 3 else by_depth(a, b, ends)
