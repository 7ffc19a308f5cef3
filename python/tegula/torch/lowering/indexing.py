"""Reads from the places that tensors name."""

from collections.abc import Sequence

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import (
    Size,
    at_least_1d,
    aten,
    convert,
    element_count,
    filled,
    larger,
    positions,
)
from tegula.torch.lowering.table import UnsupportedError, lowers

Indices = Sequence[Tensor | None]


def is_mask(index: Tensor) -> bool:
    return index.dtype in (tg.bool, tg.uint8)


def as_index(index: Tensor) -> Tensor:
    """For `gather` and `scatter`, whose index may have any dtype if it is empty."""
    return at_least_1d(convert(index, tg.int64))


def checked(index: Tensor, size: Size, takes_negative: bool = False) -> Tensor:
    """As int64, counted from the start. One that is outside raises an IndexError."""
    # A look-up is checked even if nothing uses it.
    nothing = filled([size], 0, tg.bool)
    tg.index(nothing, [index]) if takes_negative else tg.index_select(nothing, 0, index)
    places = convert(index, tg.int64)
    return tg.where(places < 0, places + size, places) if takes_negative else places


class Selection:
    """NumPy's advanced indexing, seen with the indexed dims first."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        dims = [dim for dim, index in enumerate(indices) if index is not None]
        self.indices = [index for index in indices if index is not None]
        if any(is_mask(index) for index in self.indices):
            raise UnsupportedError("the number of places that a mask selects depends on its data")
        self.order = [*dims, *(dim for dim in range(x.ndim) if dim not in dims)]
        # The indices' dims replace adjacent indexed dims where they stand, and else come first.
        first = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
        rank = max(index.ndim for index in self.indices)
        self.result_order = list(range(rank, rank + x.ndim - len(dims)))
        self.result_order[first:first] = range(rank)


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(x: Tensor, indices: Indices) -> Tensor:
    selection = Selection(x, indices)
    chosen = tg.index(tg.permute(x, selection.order), selection.indices)
    return tg.permute(chosen, selection.result_order)


@lowers(aten.index_select.default)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    chosen = tg.index_select(at_least_1d(x), dim, at_least_1d(index))
    return chosen if x.ndim else tg.reshape(chosen, ())


@lowers(aten.gather.default)
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if at_least_1d(x).ndim != at_least_1d(index).ndim and index.numel() == 0:
        return filled(index.shape, 0, x.dtype)
    return tg.reshape(tg.gather(at_least_1d(x), dim, as_index(index)), index.shape)


def _ranks(mask: Tensor) -> Tensor:
    """At each true place, how many come before it."""
    return tg.reshape(tg.cumsum(tg.flatten(mask), 0) - 1, mask.shape)


@lowers(aten.masked_scatter.default)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = tg.expand(mask, tg.where(mask, x, x).shape)
    return tg.where(mask, tg.index_select(tg.flatten(source), 0, _ranks(mask), mask=mask), x)


@lowers(aten.masked_scatter_backward.default)
def masked_scatter_backward(grad: Tensor, mask: Tensor, shape: Sequence[Size]) -> Tensor:
    mask = tg.expand(mask, grad.shape)
    zeros = filled([element_count(shape)], 0, grad.dtype)
    return tg.reshape(tg.index_put(zeros, [_ranks(mask)], grad, mask=mask, unique=True), shape)


@lowers(aten.repeat_interleave.Tensor)
def repeat_interleave(repeats: Tensor, output_size: Size | None = None) -> Tensor:
    if output_size is None:
        raise UnsupportedError("without output_size, the result's size depends on the data")
    tg.check(repeats >= 0, "repeats cannot be negative")
    tg.check(tg.sum(repeats) == output_size, "output_size must be the sum of the repeats")
    ends = tg.cumsum(repeats, 0)
    return convert(tg.searchsorted(ends, positions(output_size), right=True), repeats.dtype)


@lowers(aten.nonzero_static.default)
def nonzero_static(x: Tensor, size: Size, fill_value: Size = -1) -> Tensor:
    if x.ndim == 0:
        return filled((size, 0), 0, tg.int64)
    counts = tg.cumsum(tg.flatten(convert(x, tg.bool)), 0)
    places = tg.searchsorted(counts, positions(size), right=True)
    columns = [
        places // larger(element_count(x.shape[dim + 1 :]), 1) % larger(x.shape[dim], 1)
        for dim in range(x.ndim)
    ]
    return tg.where((places < x.numel())[:, None], tg.stack(columns, 1), fill_value)
