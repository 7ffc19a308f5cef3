"""Sums at indices that give the same bits on every run, as float atomics would not."""

from collections.abc import Sequence

import tegula as tg
from tegula import Tensor, _core
from tegula.torch.lowering.indexing import checked
from tegula.torch.lowering.operands import convert, element_count, is_float, moved


def _adds_in_order(x: Tensor) -> bool:
    """A CPU's scatters do. Those of halves would take more passes than sorting does."""
    return _core.is_tracing_for_cpu() and x.dtype in (tg.float32, tg.float64)


def flat_places(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """The numbers of the slices of `x` that the indices of its first dims name."""
    places: Tensor = tg.full((), 0)
    for index, size in zip(indices, x.shape, strict=False):
        places = places * size + checked(index, size, takes_negative=True)
    return places


def added_at(x: Tensor, indices: Sequence[Tensor], values: Tensor) -> Tensor:
    """A copy of `x` with `values` added at `x[tuple(indices)]`, in row-major order."""
    if x.dtype == tg.bool:
        return added_at(convert(x, tg.int64), indices, convert(values, tg.int64)) != 0
    if not is_float(x) or _adds_in_order(x):
        return tg.index_put(x, indices, values, accumulate=True)
    indexed, sliced = x.shape[: len(indices)], x.shape[len(indices) :]
    rows = flat_places(x, indices)
    width = element_count(sliced)
    terms = tg.reshape(tg.expand(values, (*rows.shape, *sliced)), (rows.numel(), width))
    start = tg.reshape(x, (element_count(indexed), width))
    result = _core.added_to_rows(start, tg.flatten(rows), terms)
    return tg.clone(tg.reshape(result, x.shape))


def added_along(x: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    """A copy of `x` with the slices of `values` added to those of `dim` at the 1-D `index`."""
    if _adds_in_order(x):
        return tg.index_add(x, dim, index, values)
    return moved(added_at(moved(x, dim, 0), [index], moved(values, dim, 0)), 0, dim)
