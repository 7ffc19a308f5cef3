"""Ops that reduce dims, and softmax."""

from collections.abc import Sequence

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import Number, aten, convert, prims, widened
from tegula.torch.lowering.table import lowers

Dims = int | Sequence[int] | None

lowers(aten.sum.default, aten.sum.dim_IntList)(tg.sum)
lowers(aten.prod.default, aten.prod.dim_int)(tg.prod)
lowers(aten.mean.default, aten.mean.dim)(tg.mean)
lowers(aten.amax.default, aten.max.default)(tg.amax)
lowers(aten.amin.default, aten.min.default)(tg.amin)
lowers(aten.argmax.default)(tg.argmax)
lowers(aten.argmin.default)(tg.argmin)
lowers(aten.max.dim)(tg.max_with_index)
lowers(aten.min.dim)(tg.min_with_index)
lowers(aten.logsumexp.default)(tg.logsumexp)


@lowers(aten.var.correction)
def var(
    x: Tensor, dim: Dims = None, correction: Number | None = None, keepdim: bool = False
) -> Tensor:
    return tg.var(x, dim, keepdim=keepdim, correction=1 if correction is None else correction)


@lowers(prims.var.default)
def var_of_dims(x: Tensor, dims: Dims, correction: Number | None = 1) -> Tensor:
    return var(x, dims, correction)


@lowers(aten.var_mean.correction)
def var_mean(
    x: Tensor, dim: Dims = None, correction: Number | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return var(x, dim, correction, keepdim), tg.mean(x, dim, keepdim)


@lowers(aten.any.default, aten.any.dim, aten.any.dims)
def any_of(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return convert(tg.any(x, dim, keepdim), tg.uint8 if x.dtype == tg.uint8 else tg.bool)


@lowers(aten._softmax.default)
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return tg.softmax(widened(x) if half_to_float else x, dim)


@lowers(aten._log_softmax.default)
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return tg.log_softmax(widened(x) if half_to_float else x, dim)
