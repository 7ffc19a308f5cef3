"""Pooling over sliding windows. The gradients gather, so they need no atomics."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.elementwise import div
from tegula.torch.lowering.operands import (
    Size,
    aten,
    convert,
    element_count,
    is_float,
    limits,
    positions,
    widened,
)
from tegula.torch.lowering.table import lowers
from tegula.torch.lowering.windows import fold, slides_of, unfold

Steps = int | Sequence[int]

_MOST_UNROLLED = 27


class _Pool:
    """Windows over the last `count` dims of `x`."""

    def __init__(
        self,
        count: int,
        x: Tensor,
        kernel: Steps,
        stride: Steps = (),
        padding: Steps = 0,
        dilation: Steps = 1,
        ceil_mode: bool = False,
    ) -> None:
        self.slides = slides_of(count, kernel, stride or kernel, padding, dilation)
        self.sizes = x.shape[-count:]
        self.places = [
            slide.places(size, ceil_mode)
            for slide, size in zip(self.slides, self.sizes, strict=True)
        ]
        self.tap_dims = list(range(-2 * count, -count))

    def windows(self, x: Tensor, fill: Any = 0) -> Tensor:
        return unfold(x, self.slides, self.places, fill)

    def for_each_tap(self, pooled: Tensor) -> Tensor:
        count = len(self.slides)
        taps = [slide.taps for slide in self.slides]
        spaced = pooled[(..., *(None,) * count, *(slice(None),) * count)]
        return tg.expand(spaced, (*pooled.shape[:-count], *taps, *self.places))

    def tap_indices(self) -> Tensor:
        """Where each tap lies in its flattened image, or -1 in the padding."""
        return self.windows(flat_indices(self.sizes), -1)

    def divisor(self, count_padding: bool, override: int | None) -> Any:
        if override is not None:
            return override
        count = len(self.slides)
        product: Any = 1
        for dim, (slide, size) in enumerate(zip(self.slides, self.sizes, strict=True)):
            start = positions(self.places[dim], dim, count) * slide.stride - slide.padding
            margin = slide.padding if count_padding else 0
            end = tg.minimum(start + slide.taps, size + margin)
            product = product * (end - tg.maximum(start, -margin))
        return product


def flat_indices(sizes: Sequence[Size]) -> Tensor:
    return tg.reshape(positions(element_count(sizes)), sizes)


def _over_taps(join: Any, reduction: Any, windows: Tensor, dims: Sequence[int]) -> Tensor:
    """Reduces `dims` to size 1. A few taps are unrolled, so that the places fill the vectors."""
    taps = [windows.shape[dim] for dim in dims]
    if any(isinstance(n, tg.Scalar) for n in taps) or not 0 < element_count(taps) <= _MOST_UNROLLED:
        reduced: Tensor = reduction(windows, dims, keepdim=True)
        return reduced
    for dim in dims:
        windows = reduce(join, tg.split(windows, 1, dim))
    return windows


def sum_of_taps(windows: Tensor, dims: Sequence[int]) -> Tensor:
    return tg.squeeze(_over_taps(tg.add, tg.sum, windows, dims), dims)


def largest_with_index(windows: Tensor, indices: Tensor, dims: Sequence[int]) -> tuple[Tensor, ...]:
    """The largest tap and its index: that of the last NaN, or else of the first largest.

    Taps of index -1 must hold the lowest value.
    """
    largest = _over_taps(tg.maximum, tg.amax, windows, dims)
    # Negative ranks favour low indices, and lose to those of NaNs, which are not negative.
    rank = tg.where((windows == largest) & (indices >= 0), ~indices, limits(tg.int64)[0])
    best = _over_taps(tg.maximum, tg.amax, tg.where(tg.isnan(windows), indices, rank), dims)
    return tg.squeeze(largest, dims), tg.squeeze(tg.where(best < 0, ~best, best), dims)


def max_pool(count: int, x: Tensor, *options: Any) -> tuple[Tensor, ...]:
    pool = _Pool(count, x, *options)
    return largest_with_index(
        pool.windows(x, limits(x.dtype)[0]), pool.tap_indices(), pool.tap_dims
    )


def max_pool_backward(count: int, grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    *options, indices = rest
    pool = _Pool(count, x, *options)
    has_won = pool.for_each_tap(indices) == pool.tap_indices()
    shares = tg.where(has_won, pool.for_each_tap(widened(grad)), 0)
    return convert(fold(shares, pool.slides, pool.sizes), x.dtype)


def avg_pool(
    count: int,
    x: Tensor,
    kernel: Steps,
    stride: Steps = (),
    padding: Steps = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    override: int | None = None,
) -> Tensor:
    pool = _Pool(count, x, kernel, stride, padding, 1, ceil_mode)
    total = sum_of_taps(pool.windows(widened(x)), pool.tap_dims)
    divisor = pool.divisor(count_padding, override)
    return convert(div(total, divisor, None if is_float(x) else "trunc"), x.dtype)


def avg_pool_backward(count: int, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    kernel, stride, padding, ceil_mode, count_padding, override = options
    pool = _Pool(count, x, kernel, stride, padding, 1, ceil_mode)
    shares = pool.for_each_tap(widened(grad) / pool.divisor(count_padding, override))
    return convert(fold(shares, pool.slides, pool.sizes), x.dtype)


for _count in (2, 3):
    _by_name: dict[str, Any] = {
        f"max_pool{_count}d_with_indices": max_pool,
        f"max_pool{_count}d_with_indices_backward": max_pool_backward,
        f"avg_pool{_count}d": avg_pool,
        f"avg_pool{_count}d_backward": avg_pool_backward,
    }
    for _name, _function in _by_name.items():
        lowers(getattr(aten, _name).default)(partial(_function, _count))
