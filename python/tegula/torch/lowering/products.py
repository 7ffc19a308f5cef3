"""Matrix products."""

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
from tegula.torch.lowering.table import lowers


def accumulated(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, before it is rounded to the operands' dtype."""
    if is_float(a):
        return tg.matmul(a, b, out_dtype=tg.float32 if a.dtype in HALVES else a.dtype)
    if a.dtype.itemsize == 1:
        return tg.matmul(a, b)
    return tg.sum(a[..., None] * b[..., None, :, :], -2)


@lowers(aten.mm.default, aten.bmm.default)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return tg.matmul(a, b) if is_float(a) else convert(accumulated(a, b), a.dtype)


@lowers(aten.addmm.default, aten.baddbmm.default)
def addmm(x: Tensor, a: Tensor, b: Tensor, beta: Number = 1, alpha: Number = 1) -> Tensor:
    result = accumulated(a, b)
    if not is_constant(alpha, 1):
        result = result * wrapped(alpha, result.dtype)
    term = convert(x, result.dtype)
    if not is_constant(beta, 1):
        factor = wrapped(beta, result.dtype)
        # A beta of 0 hides even a NaN.
        term = tg.where(factor == 0, 0, term * factor)
    return convert(result + term, a.dtype)


@lowers(aten.addbmm.default)
def addbmm(x: Tensor, a: Tensor, b: Tensor, **factors: Number) -> Tensor:
    return addmm(x, tg.flatten(tg.transpose(a, 0, 1), 1), tg.flatten(b, 0, 1), **factors)


@lowers(aten.addmv.default)
def addmv(x: Tensor, matrix: Tensor, vector: Tensor, **factors: Number) -> Tensor:
    return addmm(x[..., None], matrix, vector[:, None], **factors)[:, 0]
