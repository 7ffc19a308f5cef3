"""Reads and writes at the places that tensors name."""

from collections.abc import Sequence

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import (
    Operand,
    at_least_1d,
    aten,
    convert,
    fitted,
)
from tegula.torch.lowering.table import UnsupportedError, lowers

Indices = Sequence[Tensor | None]


@lowers(aten.embedding.default)
def embedding(weight: Tensor, indices: Tensor, *gradient_options: object) -> Tensor:
    return tg.index_select(weight, 0, indices)


@lowers(aten.index_select.default)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    chosen = tg.index_select(at_least_1d(x), dim, at_least_1d(index))
    return chosen if x.ndim else tg.reshape(chosen, ())


@lowers(aten.gather.default)
def gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    return tg.reshape(tg.gather(at_least_1d(x), dim, at_least_1d(index)), index.shape)


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (tg.bool, tg.uint8)


class _Selection:
    """NumPy's advanced indexing, seen with the indexed dims first."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        dims = [dim for dim, index in enumerate(indices) if index is not None]
        self.indices = [index for index in indices if index is not None]
        if any(_is_mask(index) for index in self.indices):
            raise UnsupportedError("the number of places that a mask selects depends on its data")
        self.order = [*dims, *(dim for dim in range(x.ndim) if dim not in dims)]
        # The indices' dims replace adjacent indexed dims where they stand, and else come first.
        first = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
        rank = max(index.ndim for index in self.indices)
        self.result_order = list(range(rank, rank + x.ndim - len(dims)))
        self.result_order[first:first] = range(rank)


def _unpermuted(x: Tensor, order: Sequence[int]) -> Tensor:
    return tg.permute(x, [order.index(dim) for dim in range(x.ndim)])


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(x: Tensor, indices: Indices) -> Tensor:
    selection = _Selection(x, indices)
    chosen = tg.index(tg.permute(x, selection.order), selection.indices)
    return tg.permute(chosen, selection.result_order)


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    values = convert(values, x.dtype)
    selection = _Selection(x, indices)
    missing = len(selection.result_order) - values.ndim
    values = values[(None,) * missing] if missing >= 0 else values[(0,) * -missing]
    values = _unpermuted(values, selection.result_order)
    result = tg.clone(x)
    tg.index_put_(tg.permute(result, selection.order), selection.indices, values, accumulate)
    return result


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter(
    x: Tensor, dim: int, index: Tensor, source: Operand, reduce: str | None = None
) -> Tensor:
    values = fitted(source, x.dtype)
    result = tg.scatter(at_least_1d(x), dim, at_least_1d(index), values, reduce=reduce)
    return tg.reshape(result, x.shape)


@lowers(aten.scatter_add.default)
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(x, dim, index, source, "add")
