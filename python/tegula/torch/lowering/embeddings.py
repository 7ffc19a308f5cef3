"""Embeddings, and bags of them. The bags' auxiliary results are those of PyTorch's CPU kernels."""

from functools import partial
from typing import Any

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.accumulation import added_at
from tegula.torch.lowering.distances import vector_norm
from tegula.torch.lowering.operands import Number, Size, aten, convert, filled, positions, widened
from tegula.torch.lowering.scatters import index_reduce
from tegula.torch.lowering.table import UnsupportedError, lowers

_SUM, _MEAN, _MAX = range(3)


@lowers(aten.embedding.default)
def embedding(weight: Tensor, indices: Tensor, *gradient_options: Any) -> Tensor:
    return tg.index_select(weight, 0, indices)


@lowers(aten.embedding_renorm_.default)
def embedding_renorm_(weight: Tensor, indices: Tensor, limit: Number, p: Number) -> Tensor:
    rows = widened(tg.index(weight, [tg.flatten(indices)]))
    norms = vector_norm(rows, float(p))[:, None]
    scaled = tg.where(norms > limit, rows * (limit / (norms + 1e-7)), rows)
    return tg.index_put_(weight, [tg.flatten(indices)], convert(scaled, weight.dtype))


@lowers(aten.embedding_renorm.default)
def embedding_renorm(weight: Tensor, *arguments: Any) -> Tensor:
    return embedding_renorm_(tg.clone(weight), *arguments)


def _bags_of(indices: Tensor, offsets: Tensor) -> Tensor:
    return tg.searchsorted(convert(offsets, tg.int64), positions(indices.shape[0]), right=True) - 1


def _is_used(indices: Tensor, bags: Tensor, count: Size, padding_index: int) -> Tensor:
    return (bags >= 0) & (bags < count) & ((indices != padding_index) | (padding_index < 0))


def _winners(rows: Tensor, bags: Tensor, is_used: Tensor, count: Size) -> Tensor:
    """For each bag and column, the first of its largest rows. A NaN wins only from the front."""
    length, shape = rows.shape[0], (count, rows.shape[1])

    def first_where(holds: Tensor) -> Tensor:
        places = tg.where(holds, positions(length, 0, 2), length)
        none = filled(shape, length, tg.int64)
        return index_reduce(none, 0, bags, tg.expand(places, rows.shape), "amin")

    numbers = tg.where(is_used & ~tg.isnan(rows), rows, -float("inf"))
    largest = index_reduce(filled(shape, -float("inf"), rows.dtype), 0, bags, numbers, "amax")
    is_front = tg.index_select(first_where(is_used), 0, bags) == positions(length, 0, 2)
    is_largest = rows == tg.index_select(largest, 0, bags)
    return first_where(is_used & (is_largest | (is_front & tg.isnan(rows))))


def embedding_bag(
    is_forward_only: bool,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_index: int = -1,
) -> tuple[Tensor, ...]:
    if indices.ndim != 1:
        raise UnsupportedError("the indices of bags must be a vector")
    count, length = offsets.shape[0] - include_last_offset, indices.shape[0]
    tg.check(offsets[:1] == 0, "offsets[0] must be 0")
    tg.check(tg.pad(offsets, (0, 1), length)[1:] >= offsets, "offsets must rise within the indices")
    # Indices that belong to no bag go to a spare one.
    owners = _bags_of(indices, offsets)
    is_used = _is_used(indices, owners, count, padding_index)
    bags = tg.where(is_used, owners, count)
    sizes = tg.bincount(bags, count + 1)[:count]
    rows = widened(tg.index_select(weight, 0, indices, mask=is_used))
    bag_sizes = tg.pad(sizes, (0, int(is_forward_only and include_last_offset and mode == _SUM)))
    if mode == _MAX:
        winners = _winners(rows, bags, is_used[:, None], count + 1)[:count]
        result = tg.gather(rows, 0, winners, mask=winners < length)
        chosen = tg.index_select(indices, 0, winners, mask=winners < length)
    else:
        terms = rows if sample_weights is None else rows * sample_weights[:, None]
        result = added_at(filled((count + 1, rows.shape[1]), 0, rows.dtype), [bags], terms)[:count]
        result = result / tg.maximum(sizes, 1)[:, None] if mode == _MEAN else result
        chosen = tg.zeros_like(bag_sizes)
    if mode == _SUM and weight.dtype != tg.float64 and padding_index < 0:
        owners = owners[:0]
    auxiliaries = (convert(x, offsets.dtype) for x in (owners, bag_sizes, chosen))
    return convert(result, weight.dtype), *auxiliaries


lowers(aten._embedding_bag.default)(partial(embedding_bag, False))
lowers(aten._embedding_bag_forward_only.default)(partial(embedding_bag, True))


def _by_index(
    values: Tensor, indices: Tensor, offsets: Tensor, count: Size, padding_index: int
) -> Tensor:
    """For each index the entry of its bag, or zeros if it is not used."""
    bags = _bags_of(indices, offsets)
    is_used = _is_used(indices, bags, count, padding_index)
    return widened(tg.index_select(values, 0, bags, mask=is_used))


@lowers(aten._embedding_bag_backward.default)
def embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    owners: Tensor,
    sizes: Tensor,
    chosen: Tensor,
    rows: Size,
    scale_by_frequency: bool,
    mode: int,
    sparse: bool,
    sample_weights: Tensor | None,
    padding_index: int = -1,
) -> Tensor:
    if sparse or scale_by_frequency:
        raise UnsupportedError("the gradient is sparse, or scaled by frequency")
    (count, width), shares = grad.shape, widened(grad)
    zeros, sizes = filled((rows, width), 0, shares.dtype), sizes[:count, None]
    if mode == _MAX:
        places = [convert(chosen, tg.int64), positions(width)]
        return convert(added_at(zeros, places, tg.where(sizes > 0, shares, 0)), grad.dtype)
    shares = shares / tg.maximum(sizes, 1) if mode == _MEAN else shares
    terms = _by_index(shares, indices, offsets, count, padding_index)
    terms = terms if sample_weights is None else terms * sample_weights[:, None]
    return convert(added_at(zeros, [indices], terms), grad.dtype)


@lowers(aten._embedding_bag_per_sample_weights_backward.default)
def sample_weights_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    owners: Tensor,
    mode: int,
    padding_index: int = -1,
) -> Tensor:
    shares = _by_index(grad, indices, offsets, grad.shape[0], padding_index)
    return convert(tg.sum(shares * embedding(weight, indices), 1), grad.dtype)
