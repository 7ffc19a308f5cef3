"""Samples images and volumes at the points of a grid."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.accumulation import added_at
from tegula.torch.lowering.operands import (
    Size,
    aten,
    convert,
    element_count,
    filled,
    positions,
    widened,
    wrapped,
)
from tegula.torch.lowering.resampling import cubic_slopes, cubic_weights
from tegula.torch.lowering.table import lowers

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


class _Tap(NamedTuple):
    """One neighbour of each point, along one dim."""

    place: Tensor
    weight: Any
    slope: Any
    """The derivative of the weight by the grid's coordinate."""


def _padded(place: Tensor, last: Tensor, padding: int, align_corners: bool) -> tuple[Tensor, Any]:
    """Where the padding leads `place`, and the derivative of that."""
    if padding == _ZEROS:
        return place, 1
    slope: Any = 1
    if padding == _REFLECTION:
        low, span = (0, last) if align_corners else (-0.5, last + 1)
        phase = tg.fmod(tg.abs(place - low), 2 * span)
        slope = tg.where((place < low) == (phase > span), 1, -1)
        place = tg.minimum(phase, 2 * span - phase) + low
    # This takes NaN to 0, as that of reflecting in a span of 0.
    clipped = tg.minimum(tg.where(place > 0, place, 0), last)
    return clipped, slope * ((place > 0) & (place < last))


def _taps(
    coordinate: Tensor, size: Size, mode: int, padding: int, align_corners: bool
) -> list[_Tap]:
    last = wrapped(size - 1, coordinate.dtype)
    scale = (last if align_corners else last + 1) / 2
    place = (coordinate + 1) * scale - (0 if align_corners else 0.5)
    if mode == _CUBIC:
        below = tg.floor(place)
        shares = zip(cubic_weights(place - below), cubic_slopes(place - below), strict=True)
        return [
            _Tap(_padded(below + step, last, padding, align_corners)[0], weight, slope * scale)
            for step, (weight, slope) in enumerate(shares, -1)
        ]
    place, slope = _padded(place, last, padding, align_corners)
    if mode == _NEAREST:
        return [_Tap(tg.round(place), 1, 0)]
    below, slope = tg.floor(place), slope * scale
    return [_Tap(below, 1 - (place - below), -slope), _Tap(below + 1, place - below, slope)]


class _Corner(NamedTuple):
    """One neighbour of each point. Tensors are [batch, 1 or channels, points]."""

    taps: Sequence[_Tap]
    places: Tensor
    is_inside: Tensor
    values: Tensor

    def weight(self, without: int | None = None) -> Any:
        return math.prod(tap.weight for dim, tap in enumerate(self.taps) if dim != without)


def _as_rows(x: Tensor) -> Tensor:
    return tg.reshape(x, (*x.shape[:2], element_count(x.shape[2:])))


def _corners(x: Tensor, grid: Tensor, *options: Any) -> Iterator[_Corner]:
    sizes, rows = x.shape[2:], _as_rows(x)
    count = element_count(grid.shape[1:-1])
    points = tg.reshape(widened(grid), (grid.shape[0], 1, count, len(sizes)))
    # A grid lists the last dim first.
    by_dim = [_taps(points[..., -1 - dim], size, *options) for dim, size in enumerate(sizes)]
    for taps in itertools.product(*by_dim):
        index, is_inside = tg.full((), 0), tg.full((), True)
        for tap, size in zip(taps, sizes, strict=True):
            fits = (tap.place >= 0) & (tap.place < size)
            index = index * size + convert(tg.where(fits, tap.place, 0), tg.int64)
            is_inside = is_inside & fits
        values = tg.gather(rows, 2, tg.expand(index, (*x.shape[:2], count)), mask=is_inside)
        yield _Corner(taps, index, is_inside, widened(values))


@lowers(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    total: Any = sum(corner.values * corner.weight() for corner in _corners(x, grid, *options))
    return tg.reshape(convert(total, x.dtype), (*x.shape[:2], *grid.shape[1:-1]))


@lowers(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default)
def grid_sample_backward(
    grad: Tensor, x: Tensor, grid: Tensor, *rest: Any
) -> tuple[Tensor | None, Tensor]:
    *options, wanted = rest
    corners, grad = list(_corners(x, grid, *options)), _as_rows(widened(grad))
    slopes = [
        sum(corner.values * corner.weight(dim) * corner.taps[dim].slope for corner in corners)
        for dim in reversed(range(x.ndim - 2))
    ]
    of_grid = tg.stack([tg.sum(grad * slope, 1) for slope in slopes], -1)
    of_grid = tg.reshape(convert(of_grid, grid.dtype), grid.shape)
    if not wanted[0]:
        return None, of_grid
    shares = tg.cat([tg.where(each.is_inside, grad * each.weight(), 0) for each in corners], 2)
    index = tg.cat([corner.places[:, 0] for corner in corners], 1)
    zeros = filled(_as_rows(x).mT.shape, 0, grad.dtype)
    of_x = added_at(zeros, [positions(x.shape[0], 0, 2), index], shares.mT).mT
    return tg.reshape(convert(of_x, x.dtype), x.shape), of_grid
