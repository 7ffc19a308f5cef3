"""Pooling to a given size.

Output o of m covers input i of n if [o / m, (o + 1) / m) and [i / n, (i + 1) / n) overlap. That
reads the same from either side, so the gradients gather by the same rule.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import (
    Size,
    aten,
    convert,
    is_constant,
    larger,
    limits,
    lying_along,
    positions,
    resized,
    widened,
)
from tegula.torch.lowering.pooling import flat_indices, largest_with_index, sum_of_taps
from tegula.torch.lowering.table import lowers


def _bounds(size: Size, count: Size) -> tuple[Tensor, Tensor]:
    """Where each of `count` bins starts and ends."""
    place, divisor = positions(count), larger(count, 1)
    return place * size // divisor, tg.ceil_div((place + 1) * size, divisor)


def _binned(x: Tensor, dim: int, count: Size, fill: float) -> Tensor:
    """`dim` as [bins, taps]."""
    size = x.shape[dim]
    are_constant = not any(isinstance(n, tg.Scalar) or n == 0 for n in (size, count))
    if is_constant(count, 1) or (are_constant and size % count == 0):
        return tg.reshape(x, resized(x.shape, dim, count, size // count))
    if is_constant(size, 1) or (are_constant and count % size == 0):
        return tg.unsqueeze(tg.repeat_interleave(x, count // size, dim), dim + 1)
    start, end = _bounds(size, count)
    index = start[:, None] + positions((size - 1) // larger(count, 1) + 2)
    return tg.index_select(x, dim, index, mask=index < end[:, None], fill=fill)


def _windows(x: Tensor, counts: Sequence[Size], fill: float = 0) -> Tensor:
    """Each of the last dims as [bins, taps]."""
    first = x.ndim - len(counts)
    for done, count in enumerate(counts):
        x = _binned(x, first + 2 * done, count, fill)
    return x


def _tap_dims(count: int) -> list[int]:
    return list(range(1 - 2 * count, 0, 2))


def _areas(sizes: Sequence[Size], counts: Sequence[Size]) -> Any:
    lengths = []
    for dim, (size, count) in enumerate(zip(sizes, counts, strict=True)):
        start, end = _bounds(size, count)
        lengths.append(lying_along(end - start, dim, len(sizes)))
    return math.prod(lengths)


def _sums(x: Tensor, counts: Sequence[Size], dims: Iterable[int]) -> Tensor:
    """Over the bins of the last dims, one dim after another."""
    if all(is_constant(count, 1) for count in counts):
        return tg.sum(x, list(dims), keepdim=True)
    for dim in dims:
        x = sum_of_taps(_binned(x, x.ndim + dim, counts[dim], 0), [dim])
    return x


def avg_pool(count: int, x: Tensor, counts: Sequence[Size]) -> Tensor:
    # Along the last dim each lane gathers, so that is done where there are fewest rows.
    total = _sums(widened(x), counts, range(-count, 0))
    return convert(total / _areas(x.shape[-count:], counts), x.dtype)


def avg_pool_backward(count: int, grad: Tensor, x: Tensor) -> Tensor:
    sizes = x.shape[-count:]
    shares = widened(grad) / _areas(sizes, grad.shape[-count:])
    return convert(_sums(shares, sizes, range(-1, -count - 1, -1)), x.dtype)


def max_pool(count: int, x: Tensor, counts: Sequence[Size]) -> tuple[Tensor, ...]:
    indices = _windows(flat_indices(x.shape[-count:]), counts, -1)
    return largest_with_index(_windows(x, counts, limits(x.dtype)[0]), indices, _tap_dims(count))


def max_pool_backward(count: int, grad: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    sizes = x.shape[-count:]
    has_won = _windows(indices, sizes, -1) == flat_indices(sizes)[(slice(None), None) * count]
    shares = tg.where(has_won, _windows(widened(grad), sizes), 0)
    return convert(sum_of_taps(shares, _tap_dims(count)), x.dtype)


for _count in (2, 3):
    lowers(getattr(aten, f"_adaptive_avg_pool{_count}d").default)(partial(avg_pool, _count))
    _by_name: dict[str, Any] = {
        f"_adaptive_avg_pool{_count}d_backward": avg_pool_backward,
        f"adaptive_max_pool{_count}d": max_pool,
        f"adaptive_max_pool{_count}d_backward": max_pool_backward,
    }
    for _name, _function in _by_name.items():
        lowers(getattr(aten, _name).default)(partial(_function, _count))
