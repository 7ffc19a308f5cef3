"""The entries that PyTorch has for particular kinds of convolution, as steps to the general one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.table import Op

Sizes = Sequence[int]

_LIBRARY = torch.library.Library("aten", "IMPL")
_DEPTHWISE = (aten._conv_depthwise2d.default, aten.conv_depthwise3d.default)


def _convolve(
    x: Tensor, weight: Tensor, kernel_size: Sizes, bias: Tensor | None, *options: Any
) -> Tensor:
    if weight.shape[2:] != tuple(kernel_size):
        raise RuntimeError(f"kernel_size is {kernel_size}, but weight is {list(weight.shape)}")
    is_batched = x.ndim == weight.ndim
    y: Tensor = aten.convolution(x if is_batched else x[None], weight, bias, *options)
    return y if is_batched else y[0]


def _dilated(
    x: Tensor,
    weight: Tensor,
    kernel_size: Sizes,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    *,
    is_depthwise: bool = False,
) -> Tensor:
    groups = x.shape[1 - weight.ndim] if is_depthwise else 1
    return _convolve(x, weight, kernel_size, bias, stride, padding, dilation, False, [0], groups)


def _transposed(
    x: Tensor,
    weight: Tensor,
    kernel_size: Sizes,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Sizes = (0,),
    extra: Sizes = (0,),
    dilation: Sizes = (1,),
) -> Tensor:
    y = _convolve(x, weight, kernel_size, bias, stride, padding, dilation, True, extra, 1)
    # The CPU gives a lone image back as a batch, though not a lone volume.
    return y[None] if y.ndim == 3 else y


CONVOLUTIONS: dict[Op, Callable[..., Any]] = {
    **dict.fromkeys(_DEPTHWISE, partial(_dilated, is_depthwise=True)),
    aten.convolution_overrideable.default: aten.convolution.default,
    aten.slow_conv_dilated2d.default: _dilated,
    aten.slow_conv_dilated3d.default: _dilated,
    aten.slow_conv_transpose2d.default: _transposed,
    aten.slow_conv_transpose3d.default: _transposed,
}


def register() -> None:
    # PyTorch's own gradients for these forget the groups, and so autograd must see the steps.
    for op in _DEPTHWISE:
        _LIBRARY.impl(op, CONVOLUTIONS[op], "AutogradPrivateUse1")
