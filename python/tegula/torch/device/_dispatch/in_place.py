"""Writes at indices, such as those to a cache of keys. A few cost only what they write."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.composites.table import composite
from tegula.torch.lowering.in_place import IN_PLACE
from tegula.torch.lowering.indexing import Indices, checked, is_mask
from tegula.torch.lowering.operands import Size, at_least_1d, aten, element_count
from tegula.torch.lowering.table import LOWERINGS, Op

# Writing in place sorts the indices of a sum. With more than this share, a new copy is faster.
_ONE_IN = 8


class _Places(NamedTuple):
    indices: list[tuple[Tensor, Size]]
    """Each with the size of its dim."""
    choices: Size
    """How many there are to choose from."""
    takes_negative: bool


def _slices(negative: bool, x: Tensor, dim: int, index: Tensor, *_: Any) -> _Places:
    size = at_least_1d(x).shape[dim]
    return _Places([(index, size)], size, negative)


def _elements(x: Tensor, dim: int, index: Tensor, *_: Any) -> _Places:
    return _Places([(index, at_least_1d(x).shape[dim])], x.numel(), False)


def _flat_elements(x: Tensor, index: Tensor, *_: Any) -> _Places:
    return _Places([(index, x.numel())], x.numel(), True)


def _selected(x: Tensor, indices: Indices, *_: Any) -> _Places:
    pairs = [(index, n) for index, n in zip(indices, x.shape, strict=False) if index is not None]
    pairs = [] if any(is_mask(index) for index, _ in pairs) else pairs
    return _Places(pairs, element_count([size for _, size in pairs]), True)


_PLACES: dict[Any, Callable[..., _Places]] = {
    **dict.fromkeys((aten.index_add, aten.index_copy, aten.index_reduce), partial(_slices, False)),
    **dict.fromkeys((aten.scatter, aten.scatter_add, aten.scatter_reduce), _elements),
    aten.index_fill: partial(_slices, True),
    aten.index_put: _selected,
    aten.put: _flat_elements,
}


def _write(functional: Op, x: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
    """Gives what `x` is to hold, or nothing if that has been written."""
    indices, count, takes_negative = _PLACES[functional.overloadpacket](x, *args)
    for index, size in indices:
        checked(tg.flatten(index).long(), size, takes_negative)
    # No write starts before all the indices are known to be good.
    tg.depend([x])
    is_plain = indices and x.ndim > 0
    if is_plain and all(0 < _ONE_IN * index.numel() <= count for index, _ in indices):
        LOWERINGS[IN_PLACE[functional]].function(x, *args, **kwargs)
        return None
    result: Tensor = LOWERINGS[functional].function(x, *args, **kwargs)
    return result


for _functional, _in_place in IN_PLACE.items():
    composite(_in_place)(partial(_write, _functional))


@composite(aten._index_put_impl_.default)
def _put(
    x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor | None:
    return _write(aten.index_put.default, x, indices, values, accumulate)
