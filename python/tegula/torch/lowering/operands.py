"""PyTorch's rules for dtypes, numbers and dims, where they differ from Tegula's."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.table import UnsupportedError

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

Size: TypeAlias = int | tg.Scalar
Number: TypeAlias = float | tg.Scalar
Operand: TypeAlias = Number | Tensor
DType: TypeAlias = tg.DType | torch.dtype

HALVES = (tg.float16, tg.bfloat16)


def dtype_of(dtype: DType | None, default: tg.DType | None = None) -> tg.DType:
    """Tegula's name for `dtype`. None stands for `default`, or else for PyTorch's default."""
    if dtype is None:
        dtype = default or torch.get_default_dtype()
    if isinstance(dtype, tg.DType):
        return dtype
    found = getattr(tg, str(dtype).removeprefix("torch."), None)
    if not isinstance(found, tg.DType) or dtype in (torch.int4, torch.uint4):
        raise UnsupportedError(f"Tegula has no {dtype}")
    return found


def is_float(x: Operand) -> bool:
    return x.dtype.is_floating_point if isinstance(x, Tensor) else isinstance(x, float)


def is_constant(number: Operand, value: float) -> bool:
    """Whether `number` is always `value`. Unlike `==`, this never specialises."""
    return not isinstance(number, tg.Scalar | Tensor) and number == value


def promoted(*operands: Operand) -> tg.DType:
    """The dtype that the operands promote to."""
    with_dims, without_dims, numbers = [], [], []
    for x in operands:
        if isinstance(x, Tensor):
            (with_dims if x.ndim else without_dims).append(tg.zeros((1,) * x.ndim, dtype=x.dtype))
        else:
            numbers.append(False if isinstance(x, bool) else 0.0 if is_float(x) else 0)
    result: Any = False
    for x in (*with_dims, *without_dims, *numbers):
        result = tg.where(tg.full((), True), result, x)
    dtype: tg.DType = result.dtype
    has_floats = any(isinstance(x, Tensor) and is_float(x) for x in operands)
    return dtype_of(None) if dtype.is_floating_point and not has_floats else dtype


def convert(x: Tensor, dtype: DType) -> Tensor:
    """PyTorch's cast, which reaches the narrow floats by way of float32."""
    target = dtype_of(dtype)
    if x.dtype == target:
        return x
    if target.is_floating_point and target.itemsize < 4:
        x = tg.cast(x, tg.float32)
    return tg.cast(x, target)


def widened(x: Tensor) -> Tensor:
    """`x` in the dtype that it is computed in."""
    return tg.cast(x, tg.float32) if x.dtype in HALVES else x


def as_float(x: Tensor) -> Tensor:
    return x if is_float(x) else tg.cast(x, dtype_of(None))


def wrapped(x: Operand, dtype: tg.DType) -> Tensor:
    """`x` as a tensor of `dtype`. An integer that does not fit keeps its low bits."""
    if isinstance(x, Tensor):
        return convert(x, dtype)
    return convert(tg.full((), x, dtype=tg.float64 if is_float(x) else tg.int64), dtype)


def fitted(x: Operand, dtype: tg.DType) -> Tensor:
    """`x` as a tensor of `dtype`, for the ops that refuse a number which does not fit."""
    if not isinstance(x, Tensor | bool) and dtype != tg.bool:
        kind = getattr(torch, dtype.name)
        fits: Any = True
        if not dtype.is_floating_point:
            limits = torch.iinfo(kind)
            # PyTorch lets a negative integer stand for its two's complement.
            lowest = limits.min or (0 if is_float(x) else -limits.max)
            if dtype.itemsize < 8 or is_float(x):
                fits = (x >= float(lowest)) & (x <= float(limits.max))
        elif dtype != tg.float64:
            fits = (abs(x * 1.0) <= torch.finfo(kind).max) | (abs(x * 1.0) == torch.inf) | (x != x)
        tg.check(fits, f"value cannot be converted to type {dtype.name} without overflow")
    return wrapped(x, dtype)


def filled(shape: Sequence[Size], value: Operand, dtype: tg.DType) -> Tensor:
    return tg.expand(wrapped(value, dtype), shape)


def positions(size: Size, dim: int = 0, rank: int = 1) -> Tensor:
    """0 to `size - 1` along `dim`, to broadcast against a tensor of `rank` dims."""
    counted: Tensor = tg.arange(size)
    return counted[(slice(None), *(None,) * (rank - 1 - dim % rank))]


def along(x: Tensor, dim: int, entry: Size | slice) -> Tensor:
    """The view of `x` that `entry` picks from `dim`."""
    return x[(*(slice(None),) * (dim % x.ndim), entry)]


def resized(shape: Sequence[Size], dim: int, *sizes: Size) -> list[Size]:
    """`shape` with `sizes` in place of `dim`."""
    dim %= len(shape)
    return [*shape[:dim], *sizes, *shape[dim + 1 :]]


def moved(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return tg.permute(x, order)


def at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else x[None]


def smaller(a: Size, b: Size) -> Size:
    """`min`, without specialising."""
    return b + (a - b) * (a < b)


def larger(a: Size, b: Size) -> Size:
    """`max`, without specialising."""
    return b + (a - b) * (a > b)


def padded(x: Tensor, dim: int, before: Size, after: Size, value: Number = 0) -> Tensor:
    """`x` with `value` before and after `dim`. A negative amount crops."""
    size = x.shape[dim]
    if not all(type(amount) is int and amount >= 0 for amount in (before, after)):
        cut_before, cut_after = larger(-before, 0), larger(-after, 0)
        x = along(x, dim, slice(cut_before, size - cut_after))
        total = size + before + after
        x = tg.pad(x, _amounts(x, dim, before + cut_before, after + cut_after), value)
        return tg.reshape(x, resized(x.shape, dim, total))
    return tg.pad(x, _amounts(x, dim, before, after), value)


def _amounts(x: Tensor, dim: int, before: Size, after: Size) -> list[Size]:
    return [*(0, 0) * (x.ndim - 1 - dim % x.ndim), before, after]
