"""The calls on which PyTorch's libraries are expected to beat Tegula's kernels."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tegula import _core

aten = torch.ops.aten

_PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten._int_mm, aten._scaled_mm)
_GPU_ATTENTION = [
    getattr(aten, f"_scaled_dot_product_{kind}_attention{direction}")
    for kind in ("flash", "efficient", "cudnn")
    for direction in ("", "_backward")
]
_CPU_ATTENTION = (
    aten._scaled_dot_product_flash_attention_for_cpu,
    aten._scaled_dot_product_flash_attention_for_cpu_backward,
)
_CONVOLUTIONS = (aten.convolution, aten.convolution_backward)
_OPAQUE_PRODUCTS = (
    aten._weight_int4pack_mm,
    aten._weight_int4pack_mm_for_cpu,
    aten._dyn_quant_matmul_4bit,
)
_SCANS = (aten.cummax, aten.cummin, aten.logcumsumexp)
_LIBRARY_OPS = {
    *_PRODUCTS,
    *_CONVOLUTIONS,
    *_CPU_ATTENTION,
    *_GPU_ATTENTION,
    *_OPAQUE_PRODUCTS,
    *_SCANS,
    aten._grouped_mm,
}
_COLLECTIVES = ("_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "_dtensor")

# Up to here a product is a stream of weights, whatever unit multiplies them.
_MOST_STREAMED_ROWS = 4
# Up to here, reading the weights in place saves more than oneDNN's blocking gains.
_MOST_ROWS_ON_AMX = 512
_LEAST_STENCIL_WIDTH = 14


def _pytorch_has_amx(dtype: torch.dtype) -> bool:
    if dtype == torch.float16:
        return torch.cpu._is_amx_fp16_supported()
    return dtype in (torch.bfloat16, torch.int8) and torch.cpu._is_amx_tile_supported()


def _product_reason(dtype: torch.dtype, rows: int) -> str:
    if dtype.is_floating_point and dtype.itemsize == 1:
        dtype = torch.bfloat16
    if rows <= _MOST_STREAMED_ROWS or not _pytorch_has_amx(dtype):
        return ""
    if not _core.uses_amx_for(dtype):
        return "PyTorch has AMX for this product, and Tegula does not"
    return "oneDNN is faster on AMX for so many rows" if rows > _MOST_ROWS_ON_AMX else ""


def _suits_a_stencil(x: Any, weight: Any, _: Any, stride: Sequence[int], *options: Any) -> bool:
    """Of a convolution's arguments: whether it is depthwise, and its rows fill the vectors."""
    (outputs, inputs, *window), (*_, transposed, _, groups) = weight.shape, options
    most_taps = 49 if max(stride) == 1 else 9
    return (
        not transposed
        and inputs == 1
        and outputs == groups
        and math.prod(window) <= most_taps
        and x.shape[-1] >= _LEAST_STENCIL_WIDTH
    )


def _scan_reason(kind: Any, on_cpu: bool, x: Any, dim: int) -> str:
    if not on_cpu:
        return "PyTorch shares each row of this scan among threads"
    is_along_rows = math.prod(x.shape[dim:][1:]) == 1
    if kind is not aten.logcumsumexp and is_along_rows:
        return "along the last dim, PyTorch's loop is faster"
    return ""


def is_library_op(op: torch._ops.OpOverload) -> bool:
    return op.overloadpacket in _LIBRARY_OPS or op.namespace in _COLLECTIVES


def library_reason(op: torch._ops.OpOverload, device: torch.device, args: Sequence[Any]) -> str:
    """Of a library op; empty unless it wins. Tensors have only a dtype and a shape."""
    kind, on_cpu = op.overloadpacket, device.type == "cpu"
    if op.namespace in _COLLECTIVES:
        return "torch.distributed runs the collectives"
    if kind in _OPAQUE_PRODUCTS:
        return "its weights are packed for the library's own kernel"
    if device.type == "tegula":
        # Its eager calls are Tegula's kernels too.
        return ""
    if kind is aten._grouped_mm:
        return "" if on_cpu else "PyTorch's grouped product is tuned for each GPU"
    if kind in _SCANS:
        return _scan_reason(kind, on_cpu, *args)
    if kind in _CPU_ATTENTION:
        return ""
    if kind in _GPU_ATTENTION:
        return "PyTorch's attention is tuned for each GPU"
    if kind in _PRODUCTS:
        a = args[1 if kind in (aten.addmm, aten.baddbmm) else 0]
        return _product_reason(a.dtype, a.shape[-2]) if on_cpu else ""
    if kind is aten.convolution and on_cpu and _suits_a_stencil(*args):
        return ""
    return "PyTorch's convolution is faster"
