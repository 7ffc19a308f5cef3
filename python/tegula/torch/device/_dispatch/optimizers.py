"""The fused steps of Adam and of `GradScaler`, as steps over each tensor in turn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.table import Op


def _adam(
    decouples: bool,
    parameters: list[Tensor],
    grads: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    peaks: list[Tensor],
    steps: list[Tensor],
    *,
    lr: float | Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> tuple[()]:
    if not parameters or (found_inf is not None and found_inf.item() == 1):
        return ()
    rate = float(lr)
    counts = torch.stack(steps).flatten().tolist()
    for place, (parameter, grad, mean, square, count) in enumerate(
        zip(parameters, grads, means, squares, counts, strict=True)
    ):
        if grad_scale is not None:
            grad.div_(grad_scale.reshape(()))
        change = -grad if maximize else grad
        if weight_decay and decouples:
            parameter.mul_(1 - rate * weight_decay)
        elif weight_decay:
            change = change.add(parameter, alpha=weight_decay)
        mean.lerp_(change, 1 - beta1)
        square.mul_(beta2).addcmul_(change, change, value=1 - beta2)
        spread = torch.maximum(peaks[place], square, out=peaks[place]) if amsgrad else square
        spread = spread.sqrt().div_((1 - beta2**count) ** 0.5).add_(eps)
        parameter.addcdiv_(mean, spread, value=-rate / (1 - beta1**count))
    return ()


def _unscale(grads: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> tuple[()]:
    for grad in grads:
        found_inf.masked_fill_(grad.isfinite().all().logical_not(), 1)
        grad.mul_(inverse_scale.reshape(()))
    return ()


def _update_scale(
    scale: Tensor, streak: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    has_failed, longer = found_inf.reshape(()) != 0, streak + 1
    is_due = longer == interval
    grown = scale * growth
    kept = torch.where(is_due & grown.isfinite(), grown, scale)
    streak.copy_(longer.masked_fill(has_failed | is_due, 0))
    return scale.copy_(torch.where(has_failed, scale * backoff, kept))


OPTIMIZERS: dict[Op, Callable[..., Any]] = {
    aten._fused_adam_.default: partial(_adam, False),
    aten._fused_adam_.tensor_lr: partial(_adam, False),
    aten._fused_adamw_.default: partial(_adam, True),
    aten._fused_adamw_.tensor_lr: partial(_adam, True),
    aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
    aten._amp_update_scale_.default: _update_scale,
}
