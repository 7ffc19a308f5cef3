"""The gradients of upsampling and of replication padding. PyTorch decomposes the ops themselves."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.accumulation import added_along
from tegula.torch.lowering.operands import (
    Size,
    aten,
    convert,
    filled,
    larger,
    lying_along,
    positions,
    resized,
    widened,
    wrapped,
)
from tegula.torch.lowering.table import lowers


def _returned(grad: Tensor, dim: int, size: Size, sources: Tensor) -> Tensor:
    """Sums each slice of `grad` at the source that it was read from, or at the nearest edge."""
    zeros = filled(resized(grad.shape, dim, size), 0, grad.dtype)
    return added_along(zeros, dim, tg.clamp(sources, 0, size - 1), grad)


def _step(size: Size, count: Size, scale: float | None, dtype: tg.DType) -> Tensor:
    """How far the source moves for each output."""
    if scale is not None and scale > 0:
        return wrapped(1 / scale, dtype)
    return wrapped(size, dtype) / wrapped(count, dtype)


def nearest_backward(
    offset: float, grad: Tensor, counts: Sequence[Size], shape: Sequence[Size], *scales: Any
) -> Tensor:
    total = widened(grad)
    for dim, count in enumerate(counts, 2):
        scale = scales[dim - 2] if dim - 2 < len(scales) else None
        step = _step(shape[dim], count, scale, tg.float32)
        sources = (convert(positions(count), tg.float32) + offset) * step
        total = _returned(total, dim, shape[dim], convert(sources, tg.int64))
    return convert(total, grad.dtype)


def _linear_weights(fraction: Tensor) -> list[Tensor]:
    return [1 - fraction, fraction]


def _cubic_weights(fraction: Tensor) -> list[Tensor]:
    """Keys' cubic convolution, with a = -0.75."""
    a = -0.75
    near = [((a + 2) * t - (a + 3)) * t * t + 1 for t in (fraction, 1 - fraction)]
    far = [((a * t - 5 * a) * t + 8 * a) * t - 4 * a for t in (fraction + 1, 2 - fraction)]
    return [far[0], *near, far[1]]


def interpolation_backward(
    weights_at: Any,
    grad: Tensor,
    counts: Sequence[Size],
    shape: Sequence[Size],
    align_corners: bool,
    *scales: Any,
) -> Tensor:
    total = widened(grad)
    for dim, count in enumerate(counts, 2):
        size, place = shape[dim], convert(positions(count), total.dtype)
        if align_corners:
            centres = place * _step(size - 1, larger(count - 1, 1), None, total.dtype)
        else:
            scale = scales[dim - 2] if dim - 2 < len(scales) else None
            centres = (place + 0.5) * _step(size, count, scale, total.dtype) - 0.5
        below = tg.floor(centres)
        weights = weights_at(centres - below)
        first = convert(below, tg.int64) + 1 - len(weights) // 2
        shares = tg.cat([total * lying_along(weight, dim, grad.ndim) for weight in weights], dim)
        total = _returned(shares, dim, size, tg.cat([first + n for n in range(len(weights))]))
    return convert(total, grad.dtype)


def replication_pad_backward(grad: Tensor, x: Tensor, amounts: Sequence[Size]) -> Tensor:
    total = widened(grad)
    for pair, before in enumerate(amounts[::2]):
        dim = -1 - pair
        total = _returned(total, dim, x.shape[dim], positions(grad.shape[dim]) - before)
    return convert(total, grad.dtype)


for _count, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    for _name, _function in {
        f"upsample_nearest{_count}d": partial(nearest_backward, 0.0),
        f"_upsample_nearest_exact{_count}d": partial(nearest_backward, 0.5),
        f"upsample_{_linear}{_count}d": partial(interpolation_backward, _linear_weights),
        f"replication_pad{_count}d": partial(replication_pad_backward),
    }.items():
        lowers(getattr(aten, f"{_name}_backward").default)(_function)
lowers(aten.upsample_bicubic2d_backward.default)(partial(interpolation_backward, _cubic_weights))
