"""Ops that make a tensor from numbers."""

from collections.abc import Sequence
from typing import Any

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import (
    DType,
    Number,
    Operand,
    Size,
    aten,
    convert,
    dtype_of,
    filled,
    fitted,
    positions,
    prims,
    promoted,
)
from tegula.torch.lowering.table import lowers


@lowers(aten.full.default)
def full(
    shape: Sequence[Size], value: Number, dtype: DType | None = None, **placement: Any
) -> Tensor:
    return tg.expand(fitted(value, dtype_of(dtype, promoted(value))), shape)


@lowers(aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)
def full_like(x: Tensor, value: Operand, dtype: DType | None = None, **placement: Any) -> Tensor:
    return tg.expand(fitted(value, dtype_of(dtype, x.dtype)), x.shape)


@lowers(aten.scalar_tensor.default)
def scalar_tensor(value: Number, dtype: DType | None = None, **placement: Any) -> Tensor:
    return fitted(value, dtype_of(dtype))


@lowers(aten._efficientzerotensor.default)
@lowers(aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)
def empty(
    shape: Sequence[Size], order: Any = None, dtype: DType | None = None, **placement: Any
) -> Tensor:
    """Zeros, which take no memory if they are overwritten."""
    return filled(shape, 0, dtype_of(dtype))


@lowers(aten.arange.start, aten.arange.start_step)
def arange(
    start: Number, end: Number, step: Number = 1, dtype: DType | None = None, **placement: Any
) -> Tensor:
    values: Tensor = tg.arange(start, end, step, dtype=dtype_of(dtype, promoted(start, end, step)))
    return values


@lowers(aten.arange.default)
def arange_from_zero(end: Number, **options: Any) -> Tensor:
    return arange(0, end, **options)


@lowers(prims.iota.default)
def iota(length: Size, start: Size, step: Size, dtype: DType, **placement: Any) -> Tensor:
    return convert(positions(length) * step + start, dtype)
