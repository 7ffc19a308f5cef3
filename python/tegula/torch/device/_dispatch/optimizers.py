"""The fused steps of optimisers and of `GradScaler`.

An optimiser has one plan for a parameter and its state. As on the CPU, that computes halves in
float32 and rounds each only where it is stored.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import tegula as tg
from tegula.torch.lowering.composites.elementwise import lerp
from tegula.torch.lowering.composites.table import composite
from tegula.torch.lowering.operands import Number, aten, convert, widened, wrapped
from tegula.torch.lowering.table import Op

_LIBRARY = torch.library.Library("_tegula_device", "FRAGMENT")


def _one_parameter(own: str) -> Callable[[Callable[..., None]], Any]:
    """Makes an operator of a function that takes an `_Update`, and then those arguments."""

    def define(function: Callable[..., None]) -> Any:
        name = function.__name__.lstrip("_")
        _LIBRARY.define(
            f"{name}(Tensor(a!) parameter, Tensor(b!) grad, Tensor? scale, Tensor? found_inf, "
            f"bool maximize, {own}) -> ()"
        )

        def lowering(*arguments: Any) -> tuple[()]:
            function(_Update(*arguments[:5]), *arguments[5:])
            return ()

        op = getattr(torch.ops._tegula_device, name).default
        composite(op)(lowering)
        return op

    return define


class _Update:
    """Nothing is written if `GradScaler` has found an infinity."""

    def __init__(
        self,
        parameter: tg.Tensor,
        grad: tg.Tensor,
        scale: tg.Tensor | None,
        found_inf: tg.Tensor | None,
        maximize: bool,
    ) -> None:
        self._parameter, self._found_inf = parameter, found_inf
        self.value, self.grad = self.read(parameter), self.read(grad)
        if scale is not None:
            self.grad = self.grad / self.number(scale)
            self.write(grad, self.grad)
        if maximize:
            self.grad = -self.grad

    def number(self, x: Number | tg.Tensor) -> tg.Tensor:
        return wrapped(x, self.value.dtype)

    def read(self, state: tg.Tensor) -> tg.Tensor:
        for size, wanted in zip(state.shape, self._parameter.shape, strict=True):
            tg.check(size == wanted, "a gradient or a state does not have its parameter's shape")
        return tg.clone(widened(state))

    def write(self, state: tg.Tensor, value: tg.Tensor) -> None:
        value = convert(value, state.dtype)
        if self._found_inf is not None:
            value = tg.where(self._found_inf == 1, state, value)
        tg.copy_(state, value)

    def add_decay(self, decay: Number | None) -> None:
        if decay is not None:
            self.grad = self.grad + self.value * self.number(decay)

    def descend(self, change: tg.Tensor) -> None:
        self.write(self._parameter, self.value - change)


def _exact(x: Number | tg.Tensor) -> tg.Tensor:
    return wrapped(x, tg.float64)


@_one_parameter(
    "Tensor(c!) mean, Tensor(d!) square, Tensor(e!)? peak, Tensor step, Tensor rate, float beta1, "
    "float beta2, float? decay, float eps, bool decouples"
)
def _adam_step(
    update: _Update,
    mean: tg.Tensor,
    square: tg.Tensor,
    peak: tg.Tensor | None,
    step: tg.Tensor,
    rate: tg.Tensor,
    beta1: Number,
    beta2: Number,
    decay: Number | None,
    eps: Number,
    decouples: bool,
) -> None:
    number, rate = update.number, _exact(rate)
    if decouples and decay is not None:
        update.value = update.value * number(1 - rate * decay)
    else:
        update.add_decay(decay)
    grad = update.grad
    new_mean = lerp(update.read(mean), grad, 1 - beta1)
    spread = update.read(square) * number(beta2) + number(1 - beta2) * grad * grad
    update.write(mean, new_mean)
    update.write(square, spread)
    if peak is not None:
        spread = tg.maximum(update.read(peak), spread)
        update.write(peak, spread)
    first, second = (1 - _exact(beta) ** _exact(step) for beta in (beta1, beta2))
    divisor = tg.sqrt(spread) / number(tg.sqrt(second)) + number(eps)
    update.descend(number(rate / first) * new_mean / divisor)


@_one_parameter(
    "Tensor(c!)? velocity, Tensor rate, float momentum, float dampening, float? decay, "
    "bool nesterov, bool is_first"
)
def _sgd_step(
    update: _Update,
    velocity: tg.Tensor | None,
    rate: tg.Tensor,
    momentum: Number,
    dampening: Number,
    decay: Number | None,
    nesterov: bool,
    is_first: bool,
) -> None:
    update.add_decay(decay)
    number, grad = update.number, update.grad
    if velocity is not None:
        blended = update.read(velocity) * number(momentum) + grad * number(1 - dampening)
        speed = grad if is_first else blended
        update.write(velocity, speed)
        grad = grad + number(momentum) * speed if nesterov else speed
    update.descend(grad * number(rate))


@_one_parameter(
    "Tensor(c!) total, Tensor step, Tensor rate, float rate_decay, float? decay, float eps"
)
def _adagrad_step(
    update: _Update,
    total: tg.Tensor,
    step: tg.Tensor,
    rate: tg.Tensor,
    rate_decay: Number,
    decay: Number | None,
    eps: Number,
) -> None:
    update.add_decay(decay)
    number, grad = update.number, update.grad
    squares = update.read(total) + grad * grad
    update.write(total, squares)
    rate = _exact(rate) / (1 + (_exact(step) - 1) * rate_decay)
    update.descend(number(rate) * grad / (tg.sqrt(squares) + number(eps)))


def _single(x: float | Tensor | None) -> Tensor | None:
    """A tensor of no dims. One on the host is passed as a number."""
    if x is None or isinstance(x, Tensor):
        return x if x is None or x.ndim == 0 else x.reshape(())
    return torch.tensor(x, dtype=torch.float64, device="cpu")


def _for_each(
    op: Op, lists: Sequence[Sequence[Tensor | None]], given: dict[str, Any], *options: Any
) -> tuple[()]:
    """`lists` are the parameters, their gradients and the states. A state may be left out."""
    scaling = _single(given.get("grad_scale")), _single(given.get("found_inf"))
    rate, count = _single(given["lr"]), len(lists[0])
    for parameter, grad, *states in list(zip(*(x or [None] * count for x in lists), strict=True)):
        op(parameter, grad, *scaling, given["maximize"], *states, rate, *options)
    return ()


def _adam(decouples: bool, *lists: list[Tensor], **given: Any) -> tuple[()]:
    *tensors, peaks, steps = lists
    options = given["beta1"], given["beta2"], given["weight_decay"] or None, given["eps"]
    states = peaks if given["amsgrad"] else [], list(map(_single, steps))
    return _for_each(_adam_step, [*tensors, *states], given, *options, decouples)


def _sgd(*lists: list[Tensor], **given: Any) -> tuple[()]:
    options = given["momentum"], given["dampening"], given["weight_decay"] or None
    return _for_each(_sgd_step, lists, given, *options, given["nesterov"], given["is_first_step"])


def _adagrad(*lists: list[Tensor], **given: Any) -> tuple[()]:
    *tensors, steps = lists
    options = given["lr_decay"], given["weight_decay"] or None, given["eps"]
    return _for_each(_adagrad_step, [*tensors, list(map(_single, steps))], given, *options)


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


_FUSED: dict[Any, Callable[..., Any]] = {
    aten._fused_adam_: partial(_adam, False),
    aten._fused_adamw_: partial(_adam, True),
    aten._fused_sgd_: _sgd,
    aten._fused_adagrad_: _adagrad,
}
OPTIMIZERS: dict[Op, Callable[..., Any]] = {
    **{getattr(packet, name): _FUSED[packet] for packet in _FUSED for name in packet.overloads()},
    aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
    aten._amp_update_scale_.default: _update_scale,
}
