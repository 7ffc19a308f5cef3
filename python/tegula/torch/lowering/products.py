"""Matrix products."""

from typing import Any

import torch

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import (
    HALVES,
    Number,
    aten,
    convert,
    is_constant,
    is_float,
    wrapped,
)
from tegula.torch.lowering.table import UnsupportedError, lowers

TF32_OPS = (
    aten.mm.default,
    aten.bmm.default,
    aten.addmm.default,
    aten.baddbmm.default,
    aten.addbmm.default,
)
"""Their lowerings also take `allow_tf32`."""


def accumulated(a: Tensor, b: Tensor, allow_tf32: bool = False) -> Tensor:
    """`a @ b`, before it is rounded to the operands' dtype."""
    if is_float(a):
        wide = tg.float32 if a.dtype in HALVES else a.dtype
        return tg.matmul(a, b, out_dtype=wide, allow_tf32=allow_tf32)
    if a.dtype.itemsize == 1:
        return tg.matmul(a, b)
    return tg.sum(a[..., None] * b[..., None, :, :], -2)


@lowers(aten.mm.default, aten.bmm.default)
def matmul(a: Tensor, b: Tensor, allow_tf32: bool = False) -> Tensor:
    if is_float(a):
        return tg.matmul(a, b, allow_tf32=allow_tf32)
    return convert(accumulated(a, b), a.dtype)


@lowers(aten._int_mm.default)
def int_mm(a: Tensor, b: Tensor) -> Tensor:
    return tg.matmul(a, b, out_dtype=tg.int32)


def _scale_along(scale: Tensor, depth_dim: int) -> Tensor:
    """Of a whole operand, or of each of its rows or columns."""
    if all(size == 1 for size in scale.shape) and scale.dtype == tg.float32:
        return tg.reshape(scale, ())
    if scale.ndim != 2 or scale.shape[depth_dim] != 1 or scale.dtype != tg.float32:
        raise UnsupportedError("its scales are for blocks")
    return scale


@lowers(aten._scaled_mm.default)
def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """`use_fast_accum` only allows less accurate sums."""
    if scale_result is not None or out_dtype is None or out_dtype.itemsize == 1:
        raise UnsupportedError("its result is quantised")
    scale = _scale_along(scale_a, 1) * _scale_along(scale_b, 0)
    # Eager uses the fp8 tensor cores too.
    return tg.matmul(a, b, scale=scale, post_bias=bias, out_dtype=out_dtype, allow_tf32=True)


@lowers(aten.addmm.default, aten.baddbmm.default)
def addmm(
    x: Tensor, a: Tensor, b: Tensor, beta: Number = 1, alpha: Number = 1, allow_tf32: bool = False
) -> Tensor:
    result = accumulated(a, b, allow_tf32)
    if not is_constant(alpha, 1):
        result = result * wrapped(alpha, result.dtype)
    term = convert(x, result.dtype)
    if not is_constant(beta, 1):
        factor = wrapped(beta, result.dtype)
        # A beta of 0 hides even a NaN.
        term = tg.where(factor == 0, 0, term * factor)
    return convert(result + term, a.dtype)


@lowers(aten.addbmm.default)
def addbmm(x: Tensor, a: Tensor, b: Tensor, **options: Any) -> Tensor:
    return addmm(x, tg.flatten(tg.transpose(a, 0, 1), 1), tg.flatten(b, 0, 1), **options)


@lowers(aten.addmv.default)
def addmv(x: Tensor, matrix: Tensor, vector: Tensor, **options: Any) -> Tensor:
    return addmm(x[..., None], matrix, vector[:, None], **options)[:, 0]
