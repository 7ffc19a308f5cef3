"""Common norms, losses and padding, and the gradients of some, of softmax and of an embedding."""

from collections.abc import Sequence
from typing import Any

import tegula as tg
from tegula import Tensor, _core
from tegula.torch.lowering.accumulation import added_at
from tegula.torch.lowering.composites.table import composite
from tegula.torch.lowering.operands import (
    Number,
    Size,
    aten,
    convert,
    element_count,
    filled,
    lying_along,
    positions,
    promoted,
    widened,
)
from tegula.torch.lowering.resampling import reflection_pad
from tegula.torch.lowering.table import UnsupportedError

_NO_REDUCTION, _MEAN = 0, 1
Results = tuple[Tensor | None, ...]

composite(*(getattr(aten, f"reflection_pad{count}d").default for count in (1, 2, 3)))(
    reflection_pad
)


def _total(x: Tensor, dims: Sequence[int]) -> Tensor:
    return tg.sum(x, tuple(dims)) if dims else x


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _require_sizes(x: Tensor, sizes: Sequence[Size]) -> None:
    tg.check(x.numel() == element_count(sizes), "a tensor has the wrong number of elements")


@composite(aten.native_layer_norm.default)
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: Number
) -> Results:
    for size, wanted in zip(x.shape[-len(shape) :], shape, strict=True):
        tg.check(size == wanted, "the input does not end with the normalized shape")
    normal, mean, scale = _core.normalize(widened(x), [list(range(x.ndim))[-len(shape) :]], eps)
    return _affine(normal, weight, bias), mean, scale


@composite(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> Results:
    outer = x.ndim - len(shape)
    mean, scale = (
        tg.reshape(each, (*x.shape[:outer], *(1 for _ in shape))) for each in (mean, scale)
    )
    grad, normal = widened(grad), (widened(x) - mean) * scale
    dx = _core.normalized_gradient(
        _affine(grad, weight, None), normal, scale, list(range(outer, x.ndim))
    )
    results = dx, _total(grad * normal, range(outer)), _total(grad, range(outer))
    return tuple(each if on else None for each, on in zip(results, wanted, strict=True))


def _by_channel(x: Tensor, *vectors: Tensor | None) -> list[Any]:
    for vector in filter(lambda each: each is not None, vectors):
        _require_sizes(vector, x.shape[1:2])  # type: ignore[arg-type]
    return [v if v is None else lying_along(widened(tg.flatten(v)), 1, x.ndim) for v in vectors]


@composite(aten.native_batch_norm.default, aten._native_batch_norm_legit.default)
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    momentum: Number,
    eps: Number,
) -> Results:
    """Its schema does not say so, but in training it updates the running statistics."""
    x = widened(x)
    weight, bias, mean, variance = _by_channel(x, weight, bias, running_mean, running_variance)
    if training:
        dims = (0, *range(2, x.ndim))
        mean, variance = tg.mean(x, dims, keepdim=True), tg.var(x, dims, keepdim=True, correction=0)
        count = tg.full((), element_count((x.shape[0], *x.shape[2:])), dtype=x.dtype)
        updates = (running_mean, mean), (running_variance, variance * count / (count - 1))
        for running, latest in updates:
            if running is not None:
                blend = momentum * tg.flatten(latest) + (1 - momentum) * widened(running)
                tg.copy_(tg.stop_gradient(running), convert(blend, running.dtype))
    scale = tg.rsqrt(variance + eps)
    if training:
        scale = tg.where(variance + eps == 0, 0, scale)
    saved = (tg.flatten(each) if training else filled([0], 0, x.dtype) for each in (mean, scale))
    return _affine((x - mean) * scale, weight, bias), *saved


@composite(aten.native_batch_norm_backward.default)
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    saved_mean: Tensor | None,
    saved_scale: Tensor | None,
    training: bool,
    eps: Number,
    wanted: Sequence[bool],
) -> Results:
    dims = (0, *range(2, x.ndim))
    if training:
        weight, mean, scale = _by_channel(x, weight, saved_mean, saved_scale)
    else:
        weight, mean, variance = _by_channel(x, weight, running_mean, running_variance)
        scale = tg.rsqrt(variance + eps)
    grad, normal = widened(grad), (widened(x) - mean) * scale
    scale = _affine(scale, weight, None)
    dx = _core.normalized_gradient(grad, normal, scale, dims) if training else grad * scale
    results = dx, _total(grad * normal, dims), _total(grad, dims)
    return tuple(each if on else None for each, on in zip(results, wanted, strict=True))


@composite(aten._softmax_backward_data.default)
def softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: Any) -> Tensor:
    grad, y = widened(grad), widened(y)
    return y * (grad - tg.sum(grad * y, dim, keepdim=True))


@composite(aten._log_softmax_backward_data.default)
def log_softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: Any) -> Tensor:
    grad = widened(grad)
    return grad - tg.exp(widened(y)) * tg.sum(grad, dim, keepdim=True)


def _class_weights(x: Tensor, target: Tensor, weight: Tensor | None, ignored: int) -> list[Tensor]:
    """The class of each sample, whether it counts, and its weight."""
    if x.ndim < 2:
        raise UnsupportedError("the input is a single sample")
    for size, wanted in zip(target.shape, (x.shape[0], *x.shape[2:]), strict=True):
        tg.check(size == wanted, "the target does not have the input's shape")
    classes = convert(target, tg.int64)
    counts = classes != ignored
    tg.check(~counts | ((classes >= 0) & (classes < x.shape[1])), "a target is out of bounds")
    if weight is None:
        return [classes, counts, convert(counts, widened(x).dtype)]
    _require_sizes(weight, x.shape[1:2])
    return [classes, counts, widened(tg.index_select(tg.flatten(weight), 0, classes, mask=counts))]


@composite(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> Results:
    classes, counts, weights = _class_weights(x, target, weight, ignored)
    chosen = tg.gather(x, 1, classes[:, None], mask=counts[:, None])[:, 0]
    losses = tg.where(counts, -widened(chosen) * weights, 0)
    if reduction == _NO_REDUCTION:
        return losses, filled((), 0, x.dtype)
    loss, total = tg.sum(losses), tg.sum(weights)
    return loss / total if reduction == _MEAN else loss, total


@composite(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    classes, counts, weights = _class_weights(x, target, weight, ignored)
    grad = widened(grad) / tg.reshape(total, ()) if reduction == _MEAN else widened(grad)
    is_chosen = positions(x.shape[1], 1, x.ndim) == tg.where(counts, classes, -1)[:, None]
    return tg.where(is_chosen, (-weights * grad)[:, None], 0)


def _difference(x: Tensor, target: Tensor) -> Tensor:
    dtype = promoted(x, target)
    return widened(convert(x, dtype)) - widened(convert(target, dtype))


@composite(aten.mse_loss.default)
def mse_loss(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    squares = tg.square(_difference(x, target))
    if reduction == _NO_REDUCTION:
        return squares
    return tg.mean(squares) if reduction == _MEAN else tg.sum(squares)


@composite(aten.mse_loss_backward.default)
def mse_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    slopes = 2 * _difference(x, target) * grad
    return slopes / x.numel() if reduction == _MEAN else slopes


@composite(aten.embedding_dense_backward.default)
def embedding_backward(
    grad: Tensor, indices: Tensor, count: Size, padding: int, by_frequency: bool
) -> Tensor:
    if by_frequency:
        raise UnsupportedError("the gradient is scaled by frequency")
    rows = tg.flatten(indices)
    terms = tg.reshape(grad, (rows.shape[0], grad.shape[-1]))
    terms = tg.where((rows == padding)[:, None], 0, terms) if padding >= 0 else terms
    return added_at(filled((count, grad.shape[-1]), 0, grad.dtype), [rows], terms)
