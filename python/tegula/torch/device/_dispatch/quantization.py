"""PyTorch's quantised tensors. The device computes their integers, and the host holds them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.table import Op, UnsupportedError

_STORED_AS = {torch.qint8: torch.int8, torch.quint8: torch.uint8}


def _integers(steps: Tensor, zero_points: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype not in _STORED_AS or steps.dtype != torch.float32:
        raise UnsupportedError(f"the device does not quantise {steps.dtype} to {dtype}")
    low, high = torch.iinfo(_STORED_AS[dtype]).min, torch.iinfo(_STORED_AS[dtype]).max
    if not zero_points.is_floating_point() and (zero_points.clamp(low, high) != zero_points).any():
        raise RuntimeError(f"a zero point is outside the range of {dtype}")
    return steps.clamp(low, high).to(_STORED_AS[dtype]).cpu()


def _inverse(scale: Tensor, x: Tensor) -> Tensor:
    """The CPU multiplies by this, which rounds otherwise than dividing."""
    return scale.float().reciprocal().to(x.device)


def _per_tensor(
    x: Tensor, scale: float | Tensor, zero_point: int | Tensor, dtype: torch.dtype
) -> Tensor:
    scale, zero_point = float(scale), int(zero_point)
    steps = (x * _inverse(torch.tensor(scale), x)).round() + zero_point
    # What NaN becomes, here and below, is the CPU's choice.
    integers = _integers(steps.nan_to_num(math.inf), torch.tensor(zero_point), dtype)
    return torch._make_per_tensor_quantized_tensor(integers, scale, zero_point)


def _per_channel(
    x: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: torch.dtype
) -> Tensor:
    shape = [size if dim == axis else 1 for dim, size in enumerate(x.shape)]
    steps, offsets = x * _inverse(scales, x).view(shape), zero_points.reshape(shape)
    steps = (steps + offsets).round() if offsets.is_floating_point() else steps.round() + offsets
    zero_points = zero_points.cpu()
    integers = _integers(steps.nan_to_num(0), zero_points, dtype)
    return torch._make_per_channel_quantized_tensor(integers, scales.cpu(), zero_points, axis)


QUANTIZATION: dict[Op, Callable[..., Any]] = {
    aten.quantize_per_channel.default: _per_channel,
    aten.quantize_per_tensor.default: _per_tensor,
    aten.quantize_per_tensor.tensor_qparams: _per_tensor,
}
