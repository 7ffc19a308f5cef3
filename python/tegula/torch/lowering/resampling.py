"""Upsampling and replication padding, and their gradients."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.accumulation import added_along
from tegula.torch.lowering.operands import (
    Size,
    aten,
    convert,
    filled,
    is_float,
    larger,
    lying_along,
    positions,
    resized,
    widened,
    wrapped,
)
from tegula.torch.lowering.table import UnsupportedError, lowers

Weights = Callable[[Tensor], list[Tensor]]
Taps = list[tuple[Tensor, Tensor]]

# The parameter of Keys' cubic convolution.
_A = -0.75
# Up to this sum of height and width, the CPU's 2-D nearest kernel is the one that has shortcuts.
_SMALL_IMAGE = 128
# That kernel also takes channels-last images with more channels than this.
_FEW_CHANNELS = 3


def _within(sources: Tensor, size: Size) -> Tensor:
    """`sources`, or the nearest edge."""
    return tg.clamp(sources, 0, size - 1)


def _read(x: Tensor, first: int, sources: Sequence[Tensor]) -> Tensor:
    """The slices at `sources`, which has a vector for each dim from `first` on. One read for all
    dims stores nothing on the way, so it is as fast in any layout."""
    count = len(sources)
    order = [*range(first, first + count), *range(first), *range(first + count, x.ndim)]
    grid = [lying_along(at, dim, count) for dim, at in enumerate(sources)]
    return tg.permute(tg.index(tg.permute(x, order), grid), [*map(order.index, range(x.ndim))])


def _returned(grad: Tensor, dim: int, size: Size, sources: Tensor) -> Tensor:
    """The transpose of `_read` along one dim."""
    zeros = filled(resized(grad.shape, dim, size), 0, grad.dtype)
    return added_along(zeros, dim, _within(sources, size), grad)


def _step(size: Size, count: Size, scale: Sequence[float | None], dtype: tg.DType) -> Tensor:
    """How far the source moves for each output. `scale` is empty if it was left out."""
    if scale and scale[0] is not None and scale[0] > 0:
        return wrapped(1 / scale[0], dtype)
    return wrapped(size, dtype) / wrapped(count, dtype)


def _nearest_sources(
    offset: float, size: Size, count: Size, scale: Sequence[Any], has_shortcuts: Any
) -> Tensor:
    """With shortcuts, a size that is kept or doubled ignores the scale."""
    step = _step(size, count, scale, tg.float32)
    if offset == 0:
        is_short = wrapped(((count == size) | (count == 2 * size)) & has_shortcuts, tg.bool)
        step = tg.where(is_short, _step(size, count, (), tg.float32), step)
    return convert((convert(positions(count), tg.float32) + offset) * step, tg.int64)


def nearest(
    offset: float, x: Tensor, counts: Sequence[Size], *scales: Any, is_channels_last: bool = False
) -> Tensor:
    has_shortcuts: Any = len(counts) == 2 and counts[0] + counts[1] <= _SMALL_IMAGE
    if is_channels_last:
        has_shortcuts = has_shortcuts | (x.shape[1] > _FEW_CHANNELS)
    sources = [
        _within(_nearest_sources(offset, size, count, scales[dim:], has_shortcuts), size)
        for dim, (size, count) in enumerate(zip(x.shape[2:], counts, strict=True))
    ]
    tg.depend(sources)
    return _read(x, 2, sources)


def nearest_backward(
    offset: float, grad: Tensor, counts: Sequence[Size], shape: Sequence[Size], *scales: Any
) -> Tensor:
    total = widened(grad)
    for dim, count in enumerate(counts, 2):
        sources = _nearest_sources(offset, shape[dim], count, scales[dim - 2 :], True)
        total = _returned(total, dim, shape[dim], sources)
    return convert(total, grad.dtype)


def _linear_weights(fraction: Tensor) -> list[Tensor]:
    return [1 - fraction, fraction]


def cubic_weights(fraction: Tensor) -> list[Tensor]:
    near = [((_A + 2) * t - (_A + 3)) * t * t + 1 for t in (fraction, 1 - fraction)]
    far = [((_A * t - 5 * _A) * t + 8 * _A) * t - 4 * _A for t in (fraction + 1, 2 - fraction)]
    return [far[0], *near, far[1]]


def cubic_slopes(fraction: Tensor) -> list[Tensor]:
    """The derivatives of `cubic_weights`."""
    near = [(3 * (_A + 2) * t - 2 * (_A + 3)) * t for t in (fraction, 1 - fraction)]
    far = [(3 * _A * t - 10 * _A) * t + 8 * _A for t in (fraction + 1, 2 - fraction)]
    return [far[0], near[0], -near[1], -far[1]]


def _taps(
    weights_at: Weights,
    size: Size,
    count: Size,
    align_corners: bool,
    scale: Sequence[Any],
    dtype: tg.DType,
) -> Taps:
    """The sources of the outputs along one dim, each with its weight."""
    place = convert(positions(count), dtype)
    if align_corners:
        centres = place * _step(size - 1, larger(count - 1, 1), (), dtype)
    else:
        centres = (place + 0.5) * _step(size, count, scale, dtype) - 0.5
    spacing = wrapped(1, tg.int64)
    if weights_at is _linear_weights:
        # A dim that keeps its size is copied, whatever the scale, and no neighbour is read.
        is_resized = wrapped(size - count, tg.bool)
        centres = tg.where(is_resized, tg.maximum(centres, 0), place)
        spacing = convert(is_resized, tg.int64)
    below = tg.floor(centres)
    weights = weights_at(centres - below)
    first = convert(below, tg.int64) + 1 - len(weights) // 2
    return [(first + step * spacing, weight) for step, weight in enumerate(weights)]


def _blended(x: Tensor, dim: int, taps: Taps) -> Tensor:
    terms = [widened(_read(x, dim, [at])) * lying_along(weight, dim, x.ndim) for at, weight in taps]
    return reduce(add, terms)


def interpolation(
    weights_at: Weights, x: Tensor, counts: Sequence[Size], align_corners: bool, *scales: Any
) -> Tensor:
    if not is_float(x):
        raise UnsupportedError("PyTorch interpolates bytes in a fixed-point format of its own")
    taps = []
    for dim, (size, count) in enumerate(zip(x.shape[2:], counts, strict=True)):
        along = _taps(weights_at, size, count, align_corners, scales[dim:], widened(x).dtype)
        taps.append([(_within(at, size), weight) for at, weight in along])
    tg.depend([table for along in taps for tap in along for table in tap])
    # The last dim goes first: it is the costly one, and is then read for the fewest rows. The
    # compiler joins the steps where that is faster.
    total = x
    for dim in reversed(range(len(taps))):
        total = _blended(total, 2 + dim, taps[dim])
    return convert(total, x.dtype)


def interpolation_backward(
    weights_at: Weights,
    grad: Tensor,
    counts: Sequence[Size],
    shape: Sequence[Size],
    align_corners: bool,
    *scales: Any,
) -> Tensor:
    total = widened(grad)
    for dim, count in enumerate(counts, 2):
        taps = _taps(weights_at, shape[dim], count, align_corners, scales[dim - 2 :], total.dtype)
        shares = tg.cat([total * lying_along(weight, dim, grad.ndim) for _, weight in taps], dim)
        total = _returned(shares, dim, shape[dim], tg.cat([sources for sources, _ in taps]))
    return convert(total, grad.dtype)


def replication_pad(x: Tensor, amounts: Sequence[Size]) -> Tensor:
    first = x.ndim - len(amounts) // 2
    sides = zip(x.shape[first:], amounts[-2::-2], amounts[::-2], strict=True)
    sources = [_within(positions(n + before + after) - before, n) for n, before, after in sides]
    return _read(x, first, sources)


def reflection_pad(x: Tensor, amounts: Sequence[Size]) -> Tensor:
    first, sources = x.ndim - len(amounts) // 2, []
    for size, before, after in zip(x.shape[first:], amounts[-2::-2], amounts[::-2], strict=True):
        tg.check((before < size) & (after < size), "padding must be less than the input's size")
        tg.check(size + before + after > 0, "the padded size is too small")
        sources.append(size - 1 - abs(size - 1 - abs(positions(size + before + after) - before)))
    return _read(x, first, sources)


def replication_pad_backward(grad: Tensor, x: Tensor, amounts: Sequence[Size]) -> Tensor:
    total = widened(grad)
    for pair, before in enumerate(amounts[::2]):
        dim = -1 - pair
        total = _returned(total, dim, x.shape[dim], positions(grad.shape[dim]) - before)
    return convert(total, grad.dtype)


def _register(name: str, forward: Any, backward: Any, *kind: Any) -> None:
    lowers(getattr(aten, name).default)(partial(forward, *kind))
    lowers(getattr(aten, f"{name}_backward").default)(partial(backward, *kind))


for _count, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register(f"upsample_nearest{_count}d", nearest, nearest_backward, 0.0)
    _register(f"_upsample_nearest_exact{_count}d", nearest, nearest_backward, 0.5)
    _register(
        f"upsample_{_linear}{_count}d", interpolation, interpolation_backward, _linear_weights
    )
    _register(f"replication_pad{_count}d", replication_pad, replication_pad_backward)
_register("upsample_bicubic2d", interpolation, interpolation_backward, cubic_weights)
