"""Writes to a few places of a large tensor, such as a cache of keys, that touch only those.

Where writes to one place are combined, the op's functional form does that on a copy of just the
places that are written, so it rounds as it always does.
"""

from functools import partial
from typing import Any

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering import scatters
from tegula.torch.lowering.accumulation import added_at, flat_places
from tegula.torch.lowering.indexing import Indices, Selection, as_index, checked
from tegula.torch.lowering.operands import Operand, at_least_1d, aten, convert, fitted, moved
from tegula.torch.lowering.table import Op, lowers


def _first_equal(index: Tensor, dim: int) -> Tensor:
    """For each element, the first position along `dim` that holds the same."""
    rows = moved(index, dim, -1)
    ordered, positions = tg.sort(rows)
    return moved(tg.gather(positions, -1, tg.searchsorted(ordered, rows)), -1, dim)


@lowers(aten.index_put_.default)
def index_put_(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    if not accumulate:
        scatters.put_at(x, indices, values)
        return x
    selection = Selection(x, indices)
    target = tg.permute(x, selection.order)
    places = flat_places(target, selection.indices)
    old = tg.index(target, selection.indices)
    terms = tg.expand(scatters.as_selected(convert(values, x.dtype), selection), old.shape)
    rows = (places.numel(), *old.shape[places.ndim :])
    firsts = _first_equal(tg.flatten(places), 0)
    sums = added_at(tg.reshape(old, rows), [firsts], tg.reshape(terms, rows))
    tg.index_put_(target, selection.indices, tg.reshape(tg.index(sums, [firsts]), old.shape))
    return x


@lowers(aten.index_copy_.default)
def index_copy_(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    scatters.copy_slices(x, dim, index, source)
    return x


@lowers(aten.index_fill_.int_Scalar, aten.index_fill_.int_Tensor)
def index_fill_(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    tg.index_put_(moved(x, dim, 0), [at_least_1d(index)], fitted(value, x.dtype))
    return x


def _combine_slices(
    combine: Any, x: Tensor, dim: int, index: Tensor, *rest: Any, **options: Any
) -> Tensor:
    index = at_least_1d(index)
    firsts = _first_equal(index, 0)
    combined = combine(tg.index_select(x, dim, index), dim, firsts, *rest, **options)
    return index_copy_(x, dim, index, tg.index_select(combined, dim, firsts))


@lowers(aten.scatter_.src, aten.scatter_.value)
def scatter_(x: Tensor, dim: int, index: Tensor, source: Operand) -> Tensor:
    return tg.scatter_(x, dim, as_index(index), fitted(source, x.dtype))


def _combine_elements(
    combine: Any, x: Tensor, dim: int, index: Tensor, *rest: Any, **options: Any
) -> Tensor:
    index = as_index(index)
    firsts = _first_equal(index, dim)
    combined = combine(tg.gather(x, dim, index), dim, firsts, *rest, **options)
    return scatter_(x, dim, index, tg.gather(combined, dim, firsts))


@lowers(aten.put_.default)
def put_(x: Tensor, index: Tensor, values: Tensor, accumulate: bool = False) -> Tensor:
    rest = checked(tg.flatten(index), x.numel(), takes_negative=True)
    coordinates: list[Tensor] = []
    for size in reversed(x.shape):
        rest, coordinates = rest // size, [rest % size, *coordinates]
    return index_put_(x, coordinates, tg.flatten(values), accumulate)


lowers(aten.index_add_.default)(partial(_combine_slices, scatters.index_add))
lowers(aten.index_reduce_.default)(partial(_combine_slices, scatters.index_reduce))
lowers(aten.scatter_add_.default)(partial(_combine_elements, scatters.scatter_add))
lowers(aten.scatter_reduce_.two)(partial(_combine_elements, scatters.scatter_reduce))
lowers(aten.scatter_.reduce, aten.scatter_.value_reduce)(
    partial(_combine_elements, scatters.scatter)
)

IN_PLACE: dict[Op, Op] = {
    getattr(getattr(aten, name), overload): getattr(getattr(aten, name + "_"), overload)
    for name, overload in (
        each.split(".")
        for each in """index_add.default index_copy.default index_fill.int_Scalar
        index_fill.int_Tensor index_put.default index_reduce.default put.default scatter.reduce
        scatter.src scatter.value scatter.value_reduce scatter_add.default
        scatter_reduce.two""".split()
    )
}
"""By the functional op, the one that writes."""
