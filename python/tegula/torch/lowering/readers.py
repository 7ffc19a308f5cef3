"""Ops that must read their operands before their results can be made, as for a size.

Each is written in PyTorch, on real tensors. It reads a number or two, and leaves all other work to
ops that the table lowers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.table import Function, Op

READERS: dict[Op, Callable[..., Any]] = {}

Indices = Sequence[Tensor | None]


def _reads(*ops: Op) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        READERS.update(dict.fromkeys(ops, function))
        return function

    return register


@_reads(aten.nonzero.default)
def nonzero(x: Tensor) -> Tensor:
    return torch.nonzero_static(x, size=int(torch.count_nonzero(x)))


@_reads(aten.equal.default)
def equal(x: Tensor, y: Tensor) -> bool:
    return x.shape == y.shape and bool(torch.all(x == y))


@_reads(aten.masked_select.default)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    x, mask = (each.reshape(-1) for each in torch.broadcast_tensors(x, mask))
    return x.index_select(0, nonzero(mask)[:, 0].to(x.device))


def _without_masks(x: Tensor, indices: Indices) -> list[Tensor | None]:
    plain: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            plain.append(index)
            continue
        if index.shape != x.shape[len(plain) : len(plain) + index.dim()]:
            raise IndexError(
                f"The shape of the mask {list(index.shape)} does not match the shape of the "
                f"indexed tensor {list(x.shape)} at index {len(plain)}"
            )
        plain.extend(nonzero(index).unbind(1))
    return plain


def _by_places(op: Op) -> Callable[..., Any]:
    def call(x: Tensor, indices: Indices, *rest: Any) -> Any:
        return op(x, _without_masks(x, indices), *rest)

    return call


for _op in (aten.index.Tensor, aten.index_put.default, aten._index_put_impl.default):
    _reads(_op)(_by_places(_op))


@_reads(aten.repeat_interleave.Tensor)
def repeat_interleave(repeats: Tensor, output_size: int | None = None) -> Tensor:
    if torch.any(repeats < 0):
        raise RuntimeError("repeats can not be negative")
    result: Tensor = aten.repeat_interleave.Tensor(repeats, output_size=int(repeats.sum()))
    return result


@_reads(aten.bincount.default)
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if x.dim() != 1 or x.is_floating_point() or x.dtype == torch.bool or torch.any(x < 0):
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs.")
    if minlength < 0:
        raise RuntimeError("minlength should be >= 0")
    if weights is not None and weights.shape != x.shape:
        raise RuntimeError("weights should be 1-d and have the same length as input")
    if len(x) == 0:
        return x.new_zeros(minlength, dtype=torch.int64)
    if weights is None:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(max(int(x.max()) + 1, minlength)).index_add(0, x.long(), weights)


@_reads(aten._ctc_loss.Tensor)
def ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, *rest: Any
) -> Any:
    lengths = input_lengths.tolist(), target_lengths.tolist()
    return aten._ctc_loss.default(log_probs, targets, *lengths, *rest)


def _lexical_order(rows: Tensor) -> Tensor:
    order = torch.arange(len(rows), device=rows.device)
    for column in reversed(rows.unbind(1)):
        order = order.index_select(0, column.index_select(0, order).argsort(stable=True))
    return order


def _unique(
    x: Tensor, dim: int | None, sorts: bool, return_inverse: bool, return_counts: bool
) -> tuple[Tensor, ...]:
    """The first of each run of equal elements, or of equal slices of `dim`."""
    source, along = (x.reshape(-1), 0) if dim is None else (x, dim)
    count, nothing = source.size(along), x.new_empty(0, dtype=torch.int64)
    if source.numel() == 0:
        if count or source.shape.count(0) > 1:
            raise RuntimeError("unique cannot be applied with a zero-sized dim that is not chosen")
        is_shaped = dim is None and return_inverse
        return source.clone(), nothing.new_empty(x.shape if is_shaped else 0), nothing
    rows = source.movedim(along, 0).reshape(count, -1)
    order = _lexical_order(rows) if sorts else torch.arange(count, device=x.device)
    rows = rows.index_select(0, order)
    is_first = torch.constant_pad_nd((rows[1:] != rows[:-1]).any(1), (1, 0), True)
    starts = nonzero(is_first)[:, 0]
    inverse = counts = nothing
    # Along a dim, PyTorch gives all three whether they are wanted or not.
    if return_inverse or dim is not None:
        inverse = order.index_copy(0, order, is_first.cumsum(0) - 1)
        inverse = inverse.view(x.shape) if dim is None else inverse
    if return_counts or dim is not None:
        counts = torch.constant_pad_nd(starts, (-1, 1), count) - starts
    return source.index_select(along, order.index_select(0, starts)), inverse, counts


@_reads(aten._unique2.default)
def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, ...]:
    return _unique(x, None, True, return_inverse, return_counts)


@_reads(aten._unique.default)
def unique_uncounted(x: Tensor, *options: bool) -> tuple[Tensor, ...]:
    return unique(x, *options)[:2]


@_reads(aten.unique_dim.default)
def unique_slices(x: Tensor, dim: int, *options: bool) -> tuple[Tensor, ...]:
    return _unique(x, dim, True, True, True)


@_reads(aten.unique_consecutive.default)
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, ...]:
    is_flat = dim is None or (dim == 0 and x.dim() == 1)
    return _unique(x, None if is_flat else dim, False, return_inverse, return_counts)
