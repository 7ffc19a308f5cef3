"""Views, copies, and ops that join, cut or surround tensors."""

import math
from collections.abc import Sequence
from typing import Any

import torch

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import (
    DType,
    Number,
    Size,
    along,
    aten,
    convert,
    dtype_of,
    filled,
    fitted,
    is_constant,
    larger,
    padded,
    positions,
    prims,
    promoted,
    resized,
    smaller,
    unpermuted,
)
from tegula.torch.lowering.table import UnsupportedError, lowers

_NO_END = 2**63 - 1

lowers(aten.view.default, aten._unsafe_view.default, aten.reshape.default)(tg.reshape)
lowers(aten.permute.default, prims.transpose.default)(tg.permute)
lowers(aten.transpose.int)(tg.transpose)
lowers(aten.unsqueeze.default)(tg.unsqueeze)
lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)(tg.squeeze)
lowers(aten.flip.default, prims.rev.default)(tg.flip)
lowers(aten.tril.default)(tg.tril)
lowers(aten.triu.default)(tg.triu)
lowers(prims.convert_element_type.default)(convert)


@lowers(aten.alias.default, aten.detach.default, aten.lift_fresh.default, prims.view_of.default)
def alias(x: Tensor) -> Tensor:
    return x


@lowers(aten.clone.default, aten.lift_fresh_copy.default, prims.clone.default)
def clone(x: Tensor, **placement: Any) -> Tensor:
    return tg.clone(x)


@lowers(aten._to_copy.default)
def to_copy(x: Tensor, dtype: DType | None = None, layout: Any = None, **placement: Any) -> Tensor:
    if layout not in (None, torch.strided):
        raise UnsupportedError(f"Tegula has no tensors of layout {layout}")
    return tg.clone(convert(x, dtype_of(dtype, x.dtype)))


@lowers(aten.copy.default)
def copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return tg.expand(convert(source, x.dtype), x.shape)


@lowers(aten.copy_.default)
def copy_(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return tg.copy_(x, convert(source, x.dtype))


@lowers(aten.view.dtype)
def view_dtype(x: Tensor, dtype: DType) -> Tensor:
    return tg.bitcast(x, dtype_of(dtype))


@lowers(aten.expand.default)
def expand(x: Tensor, shape: Sequence[Size], implicit: bool = False) -> Tensor:
    return tg.expand(x, shape)


@lowers(prims.broadcast_in_dim.default)
def broadcast_in_dim(x: Tensor, shape: Sequence[Size], dims: Sequence[int]) -> Tensor:
    return tg.expand(x[tuple(slice(None) if d in dims else None for d in range(len(shape)))], shape)


@lowers(aten.repeat.default)
def repeat(x: Tensor, repeats: Sequence[Size]) -> Tensor:
    x = x[(None,) * (len(repeats) - x.ndim)]
    for dim, count in enumerate(repeats):
        size = x.shape[dim]
        copies = tg.expand(tg.unsqueeze(x, dim), resized(x.shape, dim, count, size))
        x = tg.reshape(copies, resized(x.shape, dim, count * size))
    return tg.clone(x)


def _span(start: Size | None, end: Size | None, step: Size) -> slice:
    return slice(start, None if end is None or is_constant(end, _NO_END) else end, step)


@lowers(aten.slice.Tensor)
def slice_of(
    x: Tensor, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Tensor:
    return along(x, dim, _span(start, end, step))


lowers(aten.select.int)(along)


@lowers(aten.split_with_sizes.default)
def split_with_sizes(x: Tensor, sizes: Sequence[Size], dim: int = 0) -> list[Tensor]:
    return list(tg.split(x, list(sizes), dim))


def _diagonal_span(x: Tensor, offset: int) -> slice:
    """Where a diagonal lies, once the last two dims are flattened."""
    rows, columns = x.shape[-2:]
    length = larger(smaller(rows + min(offset, 0), columns - max(offset, 0)), 0)
    first = offset if offset >= 0 else -offset * columns
    return slice(first, first + length * (columns + 1), columns + 1)


def _matrices_last(rank: int, dim1: int, dim2: int) -> list[int]:
    pair = [dim1 % rank, dim2 % rank]
    return [*(dim for dim in range(rank) if dim not in pair), *pair]


@lowers(aten.diagonal.default)
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = tg.permute(x, _matrices_last(x.ndim, dim1, dim2))
    return tg.flatten(matrices, -2)[..., _diagonal_span(matrices, offset)]


@lowers(aten.diagonal_scatter.default)
def diagonal_scatter(
    x: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    order = _matrices_last(x.ndim, dim1, dim2)
    matrices = tg.permute(x, order)
    flat = tg.clone(tg.flatten(matrices, -2))
    flat[..., _diagonal_span(matrices, offset)] = convert(source, x.dtype)
    return tg.clone(unpermuted(tg.reshape(flat, matrices.shape), order))


@lowers(aten.slice_scatter.default)
def slice_scatter(
    x: Tensor,
    source: Tensor,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Tensor:
    span = _span(start, end, step)
    source = tg.expand(convert(source, x.dtype), along(x, dim, span).shape)
    if not is_constant(step, 1):
        result = tg.clone(x)
        tg.copy_(along(result, dim, span), source)
        return result
    # A selection fuses with its neighbours, where a write would not.
    first = along(x, dim, slice(0 if start is None else start)).shape[dim]
    size, count = x.shape[dim], source.shape[dim]
    place = positions(size, dim, x.ndim)
    amounts = [*(0, 0) * (x.ndim - 1 - dim % x.ndim), first, size - first - count]
    return tg.where((place >= first) & (place < first + count), tg.pad(source, amounts), x)


@lowers(aten.select_scatter.default)
def select_scatter(x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    source = tg.expand(convert(source, x.dtype), along(x, dim, index).shape)
    is_chosen = positions(x.shape[dim], dim, x.ndim) == index + x.shape[dim] * (index < 0)
    return tg.where(is_chosen, tg.unsqueeze(source, dim), x)


@lowers(aten.cat.default, prims.cat.default)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    dtype = promoted(*tensors)
    # A tensor of shape [0] joins any others, whatever their rank.
    rank = max(x.ndim for x in tensors)
    parts = [x for x in tensors if x.ndim == rank or x.shape != (0,)]
    joined: Tensor = tg.cat([convert(x, dtype) for x in parts], dim if rank > 1 else 0)
    return joined


@lowers(aten.constant_pad_nd.default)
def constant_pad(x: Tensor, amounts: Sequence[Size], value: Number = 0) -> Tensor:
    inside = filled(x.shape, True, tg.bool)
    for pair in range(len(amounts) // 2):
        before, after = amounts[2 * pair : 2 * pair + 2]
        x, inside = (padded(part, -1 - pair, before, after) for part in (x, inside))
    if is_constant(value, 0) and math.copysign(1, value) > 0:
        return tg.clone(x)
    return tg.where(inside, x, fitted(value, x.dtype))
