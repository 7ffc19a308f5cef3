"""Writes to the places that tensors name."""

from collections.abc import Sequence
from typing import Any

import torch

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.accumulation import added_along, added_at
from tegula.torch.lowering.elementwise import div
from tegula.torch.lowering.indexing import Indices, Selection, as_index, checked, is_mask
from tegula.torch.lowering.operands import (
    Number,
    Operand,
    Size,
    at_least_1d,
    aten,
    convert,
    element_count,
    filled,
    fitted,
    is_constant,
    is_float,
    lying_along,
    moved,
    positions,
    resized,
    unpermuted,
    widened,
    wrapped,
)
from tegula.torch.lowering.table import Op, UnsupportedError, lowers

_ATOMIC = (
    aten.scatter.reduce,
    aten.scatter.value_reduce,
    aten.scatter_add.default,
    aten.scatter_reduce.two,
    aten.index_reduce.default,
    aten.scatter_.reduce,
    aten.scatter_.value_reduce,
    aten.scatter_add_.default,
    aten.scatter_reduce_.two,
    aten.index_reduce_.default,
)
UNREPEATABLE = "deterministic algorithms are on, and its atomics would come in any order"


def is_unrepeatable_on_gpu(op: Op, operands: Sequence[torch.Tensor]) -> bool:
    """Whether PyTorch wants the same bits on each run, which the lowering would not give.

    All other sums at indices go through `added_at`.
    """
    is_atomic = op in _ATOMIC and operands[0].is_floating_point()
    return is_atomic and torch.are_deterministic_algorithms_enabled()


def _put_where(x: Tensor, dim: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """`index_put` with one mask, which starts at `dim`."""
    later = x.ndim - dim - mask.ndim
    if values.ndim > later:
        selected = values.ndim - later - 1
        if values.shape[selected] != 1:
            raise UnsupportedError("the number of places that a mask selects depends on its data")
        values = tg.reshape(values, resized(values.shape, selected, *(1,) * mask.ndim))
    mask = convert(mask, tg.bool)[(..., *(None,) * later)]
    return tg.reshape(tg.where(mask, x + values if accumulate else values, x), x.shape)


@lowers(aten.index_put.default, aten._unsafe_index_put.default, aten._index_put_impl.default)
def index_put(
    x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor:
    values = convert(values, x.dtype)
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) == 1 and is_mask(given[0][1]):
        return _put_where(x, *given[0], values, accumulate)
    if accumulate:
        selection = Selection(x, indices)
        terms = as_selected(values, selection)
        sums = added_at(tg.permute(x, selection.order), selection.indices, terms)
        return unpermuted(sums, selection.order)
    result = tg.clone(x)
    put_at(result, indices, values)
    return result


def as_selected(values: Tensor, selection: Selection) -> Tensor:
    missing = len(selection.result_order) - values.ndim
    values = values[(None,) * missing] if missing >= 0 else values[(0,) * -missing]
    return unpermuted(values, selection.result_order)


def put_at(x: Tensor, indices: Indices, values: Tensor) -> None:
    """`x[indices] = values`, in place."""
    selection = Selection(x, indices)
    values = as_selected(convert(values, x.dtype), selection)
    tg.index_put_(tg.permute(x, selection.order), selection.indices, values)


@lowers(aten.put.default)
def put(x: Tensor, index: Tensor, values: Tensor, accumulate: bool = False) -> Tensor:
    flat = index_put(tg.flatten(x), [tg.flatten(index)], tg.flatten(values), accumulate)
    return tg.clone(tg.reshape(flat, x.shape))


def _from_start(index: Tensor, x: Tensor, dim: int) -> Tensor:
    """`index` as a vector. It refuses a negative one, which `index_put` would take."""
    return checked(at_least_1d(index), at_least_1d(x).shape[dim])


@lowers(aten.index_add.default)
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number = 1) -> Tensor:
    if not is_constant(alpha, 1):
        source = source * wrapped(alpha, x.dtype)
    sums = added_along(at_least_1d(x), dim, _from_start(index, x, dim), at_least_1d(source))
    return sums if x.ndim else sums[0]


@lowers(aten.index_copy.default)
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    result = tg.clone(x)
    copy_slices(result, dim, index, source)
    return result


def copy_slices(x: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    """`index_copy`, in place."""
    slices = moved(at_least_1d(source), dim, 0)
    tg.index_put_(moved(at_least_1d(x), dim, 0), [_from_start(index, x, dim)], slices)


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """The decomposition refuses negative indices, which eager takes."""
    target = at_least_1d(x)
    counts = filled([target.shape[dim]], 0, tg.int32)
    counts = tg.index_put(counts, [at_least_1d(index)], tg.ones((), dtype=tg.int32), True)
    is_named = lying_along(counts != 0, dim, target.ndim)
    return tg.reshape(tg.where(is_named, fitted(value, x.dtype), target), x.shape)


def _mark_each_row(x: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    """One place along `dim`, as in the gradient of a loss. Unlike a write, this fuses."""
    size = x.shape[dim]
    tg.check((index >= 0) & (index < size), "an index of scatter is out of range")
    return tg.where(positions(size, dim, x.ndim) == index, value, x)


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter(x: Tensor, dim: int, index: Tensor, source: Operand, reduce: Any = None) -> Tensor:
    target, index, values = at_least_1d(x), as_index(index), fitted(source, x.dtype)
    if index.ndim != target.ndim and index.numel() == 0:
        return tg.clone(x)
    if reduce is not None:
        # Halves round once, and Tegula does no arithmetic on bools.
        wide = tg.int64 if x.dtype == tg.bool else widened(x).dtype
        joined = tg.scatter(convert(target, wide), dim, index, convert(values, wide), reduce=reduce)
        result = convert(joined, x.dtype)
    elif values.ndim == 0 and list(index.shape) == resized(target.shape, dim, 1):
        result = _mark_each_row(target, dim, index, values)
    else:
        result = tg.scatter(target, dim, index, values)
    return result if x.ndim else result[0]


@lowers(aten.scatter_add.default)
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(x, dim, index, source, "add")


def _with_extremes(x: Tensor, dim: int, index: Tensor, source: Tensor, largest: bool) -> Tensor:
    """The last write to a place stays, so the sources are sorted to end in the winners, or NaNs."""
    index = as_index(index)
    if index.ndim != at_least_1d(x).ndim and index.numel() == 0:
        return tg.clone(x)
    source = at_least_1d(source)[tuple(slice(size) for size in index.shape)]
    order = tg.argsort(source if largest else -source if is_float(x) else ~source, dim)
    return scatter(x, dim, tg.gather(index, dim, order), tg.gather(source, dim, order))


@lowers(aten.scatter_reduce.two)
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if reduce in ("amax", "amin"):
        extremes = _with_extremes(x, dim, index, source, reduce == "amax")
        extreme = tg.maximum if reduce == "amax" else tg.minimum
        return extreme(x, extremes) if include_self else extremes
    join, identity = ("multiply", 1) if reduce == "prod" else ("add", 0)
    counts = scatter(filled(x.shape, int(include_self), tg.int64), dim, index, 1, "add")
    start = x if include_self else tg.where(counts > 0, wrapped(identity, x.dtype), x)
    result = scatter(widened(start), dim, index, widened(source), join)
    if reduce == "mean":
        result = div(result, tg.maximum(counts, 1), None if is_float(x) else "floor")
    return convert(result, x.dtype)


@lowers(aten.index_reduce.default)
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    source = at_least_1d(source)
    index = tg.expand(lying_along(at_least_1d(index), dim, source.ndim), source.shape)
    return scatter_reduce(x, dim, index, source, reduce, include_self)


@lowers(aten.max_unpool2d.default, aten.max_unpool3d.default)
def max_unpool(x: Tensor, index: Tensor, sizes: Sequence[Size], *options: Any) -> Tensor:
    """The decomposition lets a bad index reach the next image."""
    images = x.shape[: -len(sizes)]
    zeros = filled((*images, element_count(sizes)), 0, x.dtype)
    flat = tg.scatter(zeros, -1, tg.flatten(index, len(images)), tg.flatten(x, len(images)))
    return tg.reshape(flat, (*images, *sizes))
