"""Ops that make a tensor from numbers."""

import math
from collections.abc import Callable, Sequence
from functools import partial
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
    is_float,
    larger,
    positions,
    prims,
    promoted,
    wrapped,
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
    kind = dtype_of(dtype, promoted(start, end, step))
    values: Tensor = tg.arange(start, end, step, dtype=kind)
    if kind.is_floating_point or not (is_float(start) or is_float(step)):
        return values
    # PyTorch counts with the fractions, but steps without them.
    first, stride = wrapped(start, tg.int64), wrapped(step, tg.int64)
    return convert(positions(values.shape[0]) * stride + first, kind)


@lowers(aten.arange.default)
def arange_from_zero(end: Number, **options: Any) -> Tensor:
    return arange(0, end, **options)


@lowers(prims.iota.default)
def iota(length: Size, start: Size, step: Size, dtype: DType, **placement: Any) -> Tensor:
    return convert(positions(length) * step + start, dtype)


@lowers(aten.eye.default, aten.eye.m)
def eye(n: Size, m: Size | None = None, dtype: DType | None = None, **placement: Any) -> Tensor:
    m = n if m is None else m
    tg.check(n >= 0, "n must be greater or equal to 0")
    tg.check(m >= 0, "m must be greater or equal to 0")
    return convert(positions(n)[:, None] == positions(m), dtype_of(dtype))


@lowers(aten.range.default, aten.range.step)
def closed_range(
    start: Number, end: Number, step: Number = 1, dtype: DType | None = None, **placement: Any
) -> Tensor:
    kind = dtype_of(dtype)
    tg.check(step != 0, "step must be nonzero")
    tg.check((end - start) * step >= 0, "upper bound and lower bound inconsistent with step sign")
    if not kind.is_floating_point:
        start, end, step = int(start), int(end), int(step)
    steps = convert(positions(int((end - start) / step) + 1), tg.float64)
    return convert(steps * step + start, kind)


def _spaced(start: Operand, end: Operand, steps: Size, kind: tg.DType) -> Tensor:
    """In float64. Each half counts from its own end, so both ends are exact."""
    tg.check(steps >= 0, "number of steps must be non-negative")
    read_as = tg.float64 if kind.is_floating_point else kind
    first, last = (convert(fitted(bound, read_as), tg.float64) for bound in (start, end))
    place, step = positions(steps), (last - first) / larger(steps - 1, 1)
    is_early = place < larger(steps // 2, 1)
    return tg.where(is_early, first + step * place, last - step * (steps - 1 - place))


def linspace(
    start: Operand, end: Operand, steps: Size, dtype: DType | None = None, **placement: Any
) -> Tensor:
    return convert(_spaced(start, end, steps, dtype_of(dtype)), dtype_of(dtype))


def logspace(
    start: Operand,
    end: Operand,
    steps: Size,
    base: Number = 10.0,
    dtype: DType | None = None,
    **placement: Any,
) -> Tensor:
    return convert(tg.pow(base, _spaced(start, end, steps, dtype_of(dtype))), dtype_of(dtype))


for _form in ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"):
    lowers(getattr(aten.linspace, _form))(linspace)
    lowers(getattr(aten.logspace, _form))(logspace)


def _window(
    shape_at: Callable[..., Tensor],
    length: Size,
    periodic: bool = True,
    *coefficients: Number,
    dtype: DType | None = None,
    **placement: Any,
) -> Tensor:
    """`shape_at` takes the fraction of the period."""
    kind = dtype_of(dtype)
    tg.check(kind.is_floating_point, "a window needs a floating point dtype")
    tg.check(length >= 0, "a window needs a non-negative length")
    place = convert(positions(length), tg.float64 if kind == tg.float64 else tg.float32)
    values = shape_at(place / (length - (not periodic)), *coefficients)
    return convert(tg.where(wrapped(length - 1, tg.bool), values, 1), kind)


def _hamming(fraction: Tensor, alpha: Number = 0.54, beta: Number = 0.46) -> Tensor:
    return alpha - beta * tg.cos(2 * math.pi * fraction)


for _name, _shape_at in {
    "bartlett": lambda t: 2 * tg.minimum(t, 1 - t),
    "blackman": lambda t: _hamming(t, 0.42, 0.5) + 0.08 * tg.cos(4 * math.pi * t),
    "hamming": _hamming,
    "hann": lambda t: _hamming(t, 0.5, 0.5),
}.items():
    _packet = getattr(aten, f"{_name}_window")
    _forms = [getattr(_packet, form) for form in _packet.overloads() if "out" not in form]
    lowers(*_forms)(partial(_window, _shape_at))
