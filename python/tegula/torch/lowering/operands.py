"""PyTorch's rules for dtypes, numbers and dims, where they differ from Tegula's."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import Any, TypeAlias

import torch
from torch.utils._python_dispatch import _disable_current_modes

import tegula as tg
from tegula import Tensor, _core
from tegula.torch._dtypes import storage_dtype
from tegula.torch.lowering.table import UnsupportedError

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

Size: TypeAlias = int | tg.Scalar
Number: TypeAlias = float | tg.Scalar
Operand: TypeAlias = Number | Tensor
DType: TypeAlias = tg.DType | torch.dtype

HALVES = (tg.float16, tg.bfloat16)

# Beyond its range, older versions of PyTorch give NaN, and newer ones the largest value. The import
# may come in the middle of a trace.
with _disable_current_modes():
    _SATURATES_E4M3 = math.isfinite(torch.tensor(1e4, device="cpu").to(torch.float8_e4m3fn).item())


def dtype_of(dtype: DType | None, default: tg.DType | None = None) -> tg.DType:
    """Tegula's name for `dtype`. None stands for `default`, or else for PyTorch's default."""
    if dtype is None:
        dtype = default or torch.get_default_dtype()
    if isinstance(dtype, tg.DType):
        return dtype
    found = getattr(tg, str(dtype).removeprefix("torch."), None)
    if not isinstance(found, tg.DType) or found in (tg.int4, tg.uint4):
        raise UnsupportedError(f"Tegula has no {dtype}")
    return found


def is_float(x: Operand) -> bool:
    return x.dtype.is_floating_point if isinstance(x, Tensor) else isinstance(x, float)


def is_constant(number: Operand, value: float) -> bool:
    """Whether `number` is always `value`. Unlike `==`, this never specialises."""
    return not isinstance(number, tg.Scalar | Tensor) and number == value


def _torch_dtype(x: Operand) -> torch.dtype:
    if isinstance(x, Tensor):
        return storage_dtype(x.dtype)
    if isinstance(x, bool):
        return torch.bool
    return torch.get_default_dtype() if is_float(x) else torch.int64


def _kind(dtype: torch.dtype) -> tuple[bool, bool]:
    return dtype.is_floating_point, dtype != torch.bool


def promoted(*operands: Operand) -> tg.DType:
    """The dtype that the operands promote to."""
    tiers: dict[int, torch.dtype] = {}
    for x in operands:
        tier = min(x.ndim, 1) if isinstance(x, Tensor) else -1
        dtype = _torch_dtype(x)
        tiers[tier] = torch.promote_types(tiers.get(tier, dtype), dtype)
    # Those with dims come first, then 0-d tensors, then numbers. Only a higher kind overrules.
    return dtype_of(max((tiers[tier] for tier in sorted(tiers, reverse=True)), key=_kind))


def convert(x: Tensor, dtype: DType) -> Tensor:
    """PyTorch's cast, which reaches the narrow floats by way of float32."""
    target = dtype_of(dtype)
    if x.dtype == target:
        return x
    if target.is_floating_point and target.itemsize < 4:
        x = tg.cast(x, tg.float32)
    return tg.cast(x, target, saturate=_SATURATES_E4M3 and target == tg.float8_e4m3fn)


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


def _fits(x: Any, dtype: tg.DType) -> Any:
    if dtype.is_floating_point:
        size = abs(x * 1.0)
        return (size <= torch.finfo(storage_dtype(dtype)).max) | (size == math.inf) | (x != x)
    lowest, highest = limits(dtype)
    if is_float(x):
        return (x >= float(lowest)) & (x <= float(highest))
    # A negative integer may stand for its two's complement.
    return dtype.itemsize == 8 or (x >= (lowest or -highest)) & (x <= highest)


def fitted(x: Operand, dtype: tg.DType) -> Tensor:
    """`x` as a tensor of `dtype`, for the ops that refuse a number which does not fit."""
    if not isinstance(x, Tensor) and dtype not in (tg.bool, tg.float64):
        tg.check(_fits(x, dtype), f"value cannot be converted to {dtype.name} without overflow")
    return wrapped(x, dtype)


def filled(shape: Sequence[Size], value: Operand, dtype: tg.DType) -> Tensor:
    return tg.expand(wrapped(value, dtype), shape)


def limits(dtype: tg.DType) -> tuple[float, float]:
    """The lowest and the highest value, which for floats are infinite."""
    if dtype.is_floating_point:
        return -math.inf, math.inf
    if dtype == tg.bool:
        return 0, 1
    info = torch.iinfo(getattr(torch, dtype.name))
    return info.min, info.max


def element_count(shape: Sequence[Size]) -> Size:
    return reduce(mul, shape, 1)


def lying_along(vector: Tensor, dim: int, rank: int) -> Tensor:
    """`vector`, to broadcast along `dim` of a tensor of `rank` dims."""
    return vector[(slice(None), *(None,) * (rank - 1 - dim % rank))]


def positions(size: Size, dim: int = 0, rank: int = 1) -> Tensor:
    """0 to `size - 1`, lying along `dim`."""
    return lying_along(tg.arange(size), dim, rank)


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


def unpermuted(x: Tensor, order: Sequence[int]) -> Tensor:
    """Undoes `permute`."""
    return tg.permute(x, [order.index(dim) for dim in range(x.ndim)])


def at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else x[None]


def smaller(a: Size, b: Size) -> Size:
    """`min`, without specialising."""
    return b + (a - b) * (a < b)


def larger(a: Size, b: Size) -> Size:
    """`max`, without specialising."""
    return b + (a - b) * (a > b)


def floored(x: Any) -> Any:
    """`math.floor`, without specialising. So are the next two."""
    return _core.floor_to_integer(x) if type(x) is _core.Scalar else math.floor(x)


def ceiled(x: Any) -> Any:
    return -floored(-x)


def truncated(x: Any) -> Any:
    return floored(abs(x)) * (1 - 2 * (x < 0))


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
