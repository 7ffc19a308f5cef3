"""The gradients of common activations, and the steps of optimisers."""

import math

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.composites.table import composite
from tegula.torch.lowering.elementwise import sub
from tegula.torch.lowering.operands import (
    Number,
    Operand,
    aten,
    convert,
    fitted,
    promoted,
    widened,
    wrapped,
)


def _common(*operands: Tensor) -> list[Tensor]:
    """In the dtype that they are computed in together."""
    dtype = promoted(*operands)
    return [widened(convert(each, dtype)) for each in operands]


@composite(aten.sigmoid_backward.default)
def sigmoid_backward(grad: Tensor, y: Tensor) -> Tensor:
    grad, y = _common(grad, y)
    return grad * (1 - y) * y


@composite(aten.tanh_backward.default)
def tanh_backward(grad: Tensor, y: Tensor) -> Tensor:
    grad, y = _common(grad, y)
    return grad * (1 - y * y)


@composite(aten.silu_backward.default)
def silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    grad, x = _common(grad, x)
    gate = tg.sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


@composite(aten.gelu_backward.default)
def gelu_backward(grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    grad, x = _common(grad, x)
    if approximate == "tanh":
        scale, cubic = math.sqrt(2 / math.pi), 0.044715
        tanh = tg.tanh(scale * (x + cubic * x * x * x))
        slope = scale * (1 + 3 * cubic * x * x)
        return grad * 0.5 * (1 + tanh + x * (1 - tanh * tanh) * slope)
    density = tg.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return grad * (0.5 * (1 + tg.erf(x * math.sqrt(0.5))) + x * density)


@composite(aten.log_sigmoid_forward.default)
def log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """The decomposition leaves the buffer empty, which the gradient's rehearsal refuses."""
    x = widened(x)
    buffer = tg.exp(-tg.abs(x))
    return tg.minimum(x, 0) - tg.log1p(buffer), buffer


@composite(aten.threshold_backward.default)
def threshold_backward(grad: Tensor, x: Tensor, threshold: Number) -> Tensor:
    grad, x = _common(grad, x)
    return tg.where(x <= fitted(threshold, x.dtype), 0, grad)


@composite(aten.native_dropout_backward.default)
def dropout_backward(grad: Tensor, mask: Tensor, scale: Number) -> Tensor:
    return widened(grad) * mask * scale


@composite(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return tg.where(mask, fitted(value, x.dtype), x)


@composite(aten.rsub.Tensor)
def rsub(x: Operand, y: Operand, alpha: Number = 1) -> Tensor:
    return sub(y, x, alpha)


@composite(aten.lerp.Scalar, aten.lerp.Tensor)
def lerp(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    start, end = _common(start, end)
    share = wrapped(weight, start.dtype)
    # From the nearer end, so that a weight of 0 or 1 gives that end exactly.
    return tg.where(
        abs(share) < 0.5, start + share * (end - start), end - (end - start) * (1 - share)
    )


@composite(aten.addcmul.default)
def addcmul(x: Tensor, a: Tensor, b: Tensor, value: Number = 1) -> Tensor:
    dtype = promoted(x, a, b)
    x, a, b = _common(x, a, b)
    return convert(x + fitted(value, x.dtype) * a * b, dtype)


@composite(aten.addcdiv.default)
def addcdiv(x: Tensor, a: Tensor, b: Tensor, value: Number = 1) -> Tensor:
    dtype = promoted(x, a, b)
    x, a, b = _common(x, a, b)
    return convert(x + fitted(value, x.dtype) * a / b, dtype)
