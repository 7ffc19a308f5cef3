"""The ops whose lowerings would differentiate slowly, or otherwise than PyTorch at ties and edges.

Each function takes `usual`, which lowers the op in the usual way, and then the op's arguments.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tegula as tg
from tegula import Tensor, _core
from tegula.torch.lowering import adaptive_pooling, ctc, distances
from tegula.torch.lowering.convolution import col2im
from tegula.torch.lowering.operands import (
    Number,
    Size,
    aten,
    convert,
    is_float,
    lying_along,
    moved,
    widened,
)
from tegula.torch.lowering.pooling import avg_pool_backward
from tegula.torch.lowering.table import LOWERINGS, Op
from tegula.torch.lowering.windows import Slide, fold

Usual = Callable[..., Any]
_stopped = tg.stop_gradient

_MEAN = 1
# As PyTorch has it: 1e-12 in f32.
_LEAST_VARIANCE = 9.999999960041972e-13


def _ruled(
    forward: Usual, backward: Usual, inputs: Sequence[Tensor], results: int = 1
) -> list[Tensor]:
    """`backward` takes the cotangent of the first result, the inputs, and the results."""

    def run(tensors: list[Tensor]) -> list[Tensor]:
        return list(forward(*tensors)) if results > 1 else [forward(*tensors)]

    def pull(tensors: list[Tensor], given: list[Tensor], cotangents: list[Any]) -> list[Tensor]:
        gradients = list(backward(cotangents[0], *tensors, *given))
        return gradients + [None] * (len(tensors) - len(gradients))

    return _core.with_rule(run, pull, inputs, list(range(1, results)))


def _clamp(usual: Usual, x: Tensor, low: Number | None = None, high: Number | None = None) -> Any:
    y = usual(_stopped(x), low, high)
    is_inside = (True if low is None else x > low) & (True if high is None else x < high)
    return tg.where(is_inside, x, y)


def _flat_beyond_three(usual: Usual, x: Tensor) -> Any:
    y = usual(x)
    return tg.where((x <= -3) | (x >= 3), _stopped(y), y)


def _hardswish(usual: Usual, x: Tensor) -> Any:
    y = usual(x)
    return tg.where(x <= -3, _stopped(y), tg.where(x >= 3, x, y))


def _softplus(usual: Usual, x: Tensor, beta: Number = 1, threshold: Number = 20) -> Any:
    """The side that is not chosen must stay finite, or its gradient would be NaN. So in `_elu`."""
    is_linear = widened(x) * beta > threshold
    return tg.where(is_linear, x, usual(tg.where(is_linear, 0, x), beta, math.inf))


def _elu(usual: Usual, x: Tensor, alpha: Number = 1, scale: Number = 1, *rest: Number) -> Any:
    curve = usual(tg.where(x > 0, 0, x), alpha, scale, *rest)
    return tg.where(x > 0, convert(widened(x) * scale, x.dtype), curve)


def _xlog(logarithm: Usual, edge: int, usual: Usual, x: Tensor, y: Tensor) -> Any:
    """Where x is 0 the result is flat in y, but not in x."""
    result = usual(x, y)
    is_smooth = (x == 0) & (y > edge) & (y < math.inf)
    logs = logarithm(widened(convert(tg.where(is_smooth, y, 1), result.dtype)))
    return tg.where(is_smooth, convert(x * logs + 0.0, result.dtype), result)


def _erfinv(usual: Usual, x: Tensor) -> Any:
    def backward(g: Tensor, _: Tensor, y: Tensor) -> list[Tensor]:
        return [widened(g) * tg.exp(tg.square(widened(y))) * (math.sqrt(math.pi) / 2)]

    return _ruled(usual, backward, [x])[0]


def _safe_softmax(usual: Usual, x: Tensor, dim: int, dtype: Any = None) -> Any:
    is_hidden = tg.all(x == -math.inf, dim, True)
    return tg.where(is_hidden, 0, usual(tg.where(is_hidden, 0, x), dim, dtype))


def _vector_norm(
    usual: Usual, x: Tensor, order: Number = 2, dim: Any = None, keepdim: bool = False, **dtype: Any
) -> Any:
    """A norm of 0 has no gradient, and for an order below 2 nor has an element of 0."""
    is_flat = usual(_stopped(x), order, dim, True, **dtype) == 0
    if order < 2:
        is_flat = is_flat | (x == 0)
    return usual(tg.where(is_flat, _stopped(x), x), order, dim, keepdim, **dtype)


def _deviation(usual: Usual, x: Tensor, dim: Any = None, **options: Any) -> Any:
    """One of 0 has no gradient."""
    known = usual(_stopped(x), dim, **options | {"keepdim": True})
    return usual(tg.where(known == 0, _stopped(x), x), dim, **options)


def _deviation_and_mean(usual: Usual, x: Tensor, dim: Any = None, **options: Any) -> Any:
    deviation = _deviation(lambda *args, **named: usual(*args, **named)[0], x, dim, **options)
    return deviation, usual(x, dim, **options)[1]


def _binary_cross_entropy(
    usual: Usual, p: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Any:
    """Its gradient stays finite where `p` is 0 or 1."""

    def backward(g: Tensor, p: Tensor, target: Tensor, *rest: Tensor) -> list[Tensor]:
        g, p = widened(g) * (1 if weight is None else rest[0]), widened(p)
        g = g / p.numel() if reduction == _MEAN else g
        by_target = g * (tg.log1p(-p) - tg.log(p))
        return [g * (p - target) / tg.maximum((1 - p) * p, _LEAST_VARIANCE), by_target]

    def forward(p: Tensor, target: Tensor, weight: Tensor | None = None) -> Any:
        return usual(p, target, weight, reduction)

    return _ruled(forward, backward, [p, target, *([] if weight is None else [weight])])[0]


def _max_pool(count: int, usual: Usual, x: Tensor, *options: Any) -> Any:
    """Of equal elements, the one that the index names."""
    values, indices = usual(_stopped(x), *options)
    picked = tg.gather(tg.flatten(x, -count), -1, tg.flatten(indices, -count))
    return tg.reshape(picked, values.shape), indices


def _scatter_reduce(
    usual: Usual,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    include_self: bool = True,
) -> Any:
    """Equal extremes share the cotangent evenly."""
    if reduce not in ("amax", "amin") or x.ndim == 0 or index.numel() == 0:
        return usual(x, dim, index, source, reduce, include_self=include_self)
    y = usual(_stopped(x), dim, index, _stopped(source), reduce, include_self=include_self)
    if index.ndim < source.ndim:
        index = tg.expand(lying_along(index.reshape(-1), dim, source.ndim), source.shape)
    source = source[tuple(slice(size) for size in index.shape)]
    wins, stays = source == tg.gather(y, dim, index), x == y
    counts = tg.scatter(convert(stays, tg.int32), dim, index, convert(wins, tg.int32), reduce="add")
    if not include_self:
        stays = tg.scatter(stays, dim, index, False)

    def backward(g: Tensor, *given: Tensor) -> list[Tensor]:
        index, wins, stays, counts = given[3:7]
        share = widened(g) / counts
        return [tg.where(stays, share, 0), tg.where(wins, tg.gather(share, dim, index), 0)]

    return _ruled(lambda *given: given[2], backward, [x, source, y, index, wins, stays, counts])[0]


def _norm(usual: Usual, *arguments: Any, **options: Any) -> Any:
    y, *statistics = usual(*arguments, **options)
    return y, *map(_stopped, statistics)


def _grid_sample(backward: Op, usual: Usual, x: Tensor, grid: Tensor, *options: Any) -> Any:
    def pull(g: Tensor, x: Tensor, grid: Tensor, _: Tensor) -> Any:
        return LOWERINGS[backward].function(g, x, grid, *options, [True, True])

    return _ruled(lambda *tensors: usual(*tensors, *options), pull, [x, grid])[0]


def _linear_in(transpose: Usual, usual: Usual, x: Tensor, *options: Any) -> Any:
    """`transpose` takes the cotangent, `x` and the options."""
    return _ruled(lambda x: usual(x, *options), lambda g, x, _: [transpose(g, x, *options)], [x])[0]


def _averages_back(count: int, g: Tensor, x: Tensor, *options: Any) -> Tensor:
    defaults = (), 0, False, True, None
    return avg_pool_backward(count, g, x, *options, *defaults[len(options) - 1 :])


def _patches_back(g: Tensor, x: Tensor, *options: Sequence[int]) -> Tensor:
    return col2im(g, x.shape[-2:], *options)


def _bins_back(g: Tensor, x: Tensor, counts: Sequence[Size]) -> Tensor:
    return adaptive_pooling.avg_pool_backward(len(counts), g, x)


def _unfold(usual: Usual, x: Tensor, dim: int, size: int, step: int) -> Any:
    if x.ndim == 0:
        return usual(x, dim, size, step)
    place = dim % x.ndim

    def backward(g: Tensor, x: Tensor, _: Tensor) -> list[Tensor]:
        slide = Slide(int(size), int(step), 0, 1)
        sums = fold(moved(widened(g), place, -1), [slide], [x.shape[place]])
        return [moved(sums, -1, place)]

    return _ruled(lambda x: usual(x, dim, size, step), backward, [x])[0]


def _cdist(usual: Usual, x: Tensor, y: Tensor, p: float, mode: int | None) -> Any:
    def backward(g: Tensor, x: Tensor, y: Tensor, lengths: Tensor) -> list[Tensor]:
        slopes = distances.cdist_backward
        return [slopes(g, x, y, p, lengths), slopes(g.mT, y, x, p, lengths.mT)]

    return _ruled(lambda x, y: usual(x, y, p, mode), backward, [x, y])[0]


def _pdist(usual: Usual, x: Tensor, p: float = 2) -> Any:
    def backward(g: Tensor, x: Tensor, lengths: Tensor) -> list[Tensor]:
        return [distances.pdist_backward(g, x, p, lengths)]

    return _ruled(lambda x: usual(x, p), backward, [x])[0]


def _ctc_loss(
    usual: Usual,
    log_probs: Tensor,
    targets: Tensor,
    steps: Sequence[Size],
    lengths: Sequence[Size],
    blank: Size = 0,
    zero_infinity: bool = False,
) -> Any:
    def forward(log_probs: Tensor, targets: Tensor) -> Any:
        return usual(log_probs, targets, steps, lengths, blank, zero_infinity)

    def backward(g: Tensor, x: Tensor, targets: Tensor, losses: Tensor, paths: Tensor) -> Any:
        given = x, targets, steps, lengths, losses, paths, blank, zero_infinity
        return [ctc.ctc_loss_backward(g, *given)]

    return tuple(_ruled(forward, backward, [log_probs, targets], results=2))


_FORMS: dict[Op, Usual] = {
    aten.clamp.default: _clamp,
    aten.binary_cross_entropy.default: _binary_cross_entropy,
    aten.std.correction: _deviation,
    aten.std_mean.correction: _deviation_and_mean,
    aten.hardsigmoid.default: _flat_beyond_three,
    aten.hardswish.default: _hardswish,
    aten.softplus.default: _softplus,
    aten.elu.default: _elu,
    aten.xlogy.Tensor: partial(_xlog, tg.log, 0),
    aten.special_xlog1py.default: partial(_xlog, tg.log1p, -1),
    aten.erfinv.default: _erfinv,
    aten._safe_softmax.default: _safe_softmax,
    aten.linalg_vector_norm.default: _vector_norm,
    aten.max_pool2d_with_indices.default: partial(_max_pool, 2),
    aten.max_pool3d_with_indices.default: partial(_max_pool, 3),
    aten.adaptive_max_pool2d.default: partial(_max_pool, 2),
    aten.adaptive_max_pool3d.default: partial(_max_pool, 3),
    aten.scatter_reduce.two: _scatter_reduce,
    aten.index_reduce.default: _scatter_reduce,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _norm,
    aten.native_layer_norm.default: _norm,
    aten.native_batch_norm.default: _norm,
    aten._native_batch_norm_legit.default: _norm,
    aten._native_batch_norm_legit.no_stats: _norm,
    aten._batch_norm_with_update.default: _norm,
    aten.grid_sampler_2d.default: partial(_grid_sample, aten.grid_sampler_2d_backward.default),
    aten.grid_sampler_3d.default: partial(_grid_sample, aten.grid_sampler_3d_backward.default),
    aten.avg_pool2d.default: partial(_linear_in, partial(_averages_back, 2)),
    aten.avg_pool3d.default: partial(_linear_in, partial(_averages_back, 3)),
    aten._adaptive_avg_pool2d.default: partial(_linear_in, _bins_back),
    aten._adaptive_avg_pool3d.default: partial(_linear_in, _bins_back),
    aten.im2col.default: partial(_linear_in, _patches_back),
    aten.unfold.default: _unfold,
    aten._cdist_forward.default: _cdist,
    aten._pdist_forward.default: _pdist,
    aten._ctc_loss.default: _ctc_loss,
}


def differentiable_form(op: Op, first: object) -> Usual | None:
    is_needed = isinstance(first, Tensor) and is_float(first) and _core.is_differentiating()
    return _FORMS.get(op) if is_needed else None
