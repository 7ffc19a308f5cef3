"""The few ops that a graph never holds, or for which its lowering will not do.

A graph's views are values, and its gradients were written before it was lowered. Here a view must
alias, and the trace itself is differentiated. Each function may give `NotImplemented`, and the op
then goes the usual way.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

import tegula as tg
from tegula import Tensor, _core
from tegula.torch.functions.stand_ins import as_pytorchs, as_traced, mapped
from tegula.torch.lowering.attention import attention_options
from tegula.torch.lowering.embeddings import embedding
from tegula.torch.lowering.operands import (
    Size,
    aten,
    convert,
    element_count,
    floored,
    is_float,
)
from tegula.torch.lowering.products import addmm
from tegula.torch.lowering.table import LOWERINGS, Op, UnsupportedError


def _maybe_shared(value: Tensor, source: Tensor, as_view: str) -> Tensor:
    """For what PyTorch makes a view or a copy by the layout, which a stand-in does not know."""
    return _core.as_lookalike(tg.clone(value), source, as_view)


def _reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return _maybe_shared(tg.reshape(x, shape), x, "x.view(shape)")


def _flatten(x: Tensor, start: int = 0, end: int = -1) -> Tensor:
    flat = tg.flatten(x, start, end)
    return x if flat.ndim == x.ndim else _maybe_shared(flat, x, "x.view(shape)")


def _view(x: Tensor, shape: Sequence[Size]) -> Tensor:
    try:
        return tg.reshape(x, shape, alias=True)
    except tg.InvalidValueError:
        # In PyTorch a result lies as its operands do, and so may have a view that ours lacks.
        return _maybe_shared(tg.reshape(x, shape), x, "a view of x.clone()")


def _matmul(a: Tensor, b: Tensor) -> Any:
    """PyTorch's asks whether each batch has one row, and so would compile again for that."""
    is_plain = a.dtype == b.dtype and is_float(a) and a.dtype.itemsize > 1
    return tg.matmul(a, b) if is_plain and min(a.ndim, b.ndim) > 1 else NotImplemented


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if weight.ndim != 2:
        return NotImplemented
    if bias is None:
        return _matmul(x, weight.T)
    is_plain = x.dtype == weight.dtype == bias.dtype and is_float(x) and x.dtype.itemsize > 1
    if not is_plain or x.ndim < 2 or bias.shape != weight.shape[:1]:
        return NotImplemented
    return tg.clone(addmm(bias, x, weight.T))


def _embedding(
    weight: Tensor, indices: Tensor, padding: Size = -1, by_frequency: bool = False, *_: bool
) -> Any:
    if by_frequency:
        raise UnsupportedError("its gradient cannot be scaled by frequency")
    if padding < 0 or weight.ndim != 2:
        return NotImplemented
    rows = embedding(weight, indices)
    return tg.where((indices == padding)[..., None], tg.stop_gradient(rows), rows)


def _max_pool(
    count: int,
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Any:
    if ceil_mode or set(dilation) != {1} or x.ndim != count + 2 or not is_float(x):
        return NotImplemented
    options = (kernel, stride or kernel, padding)
    return tg.max_pool(x, *(list(each) * (count if len(each) == 1 else 1) for each in options))


def _fits_tiles(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_grouped: bool) -> bool:
    if not (q.ndim == k.ndim == v.ndim == 4 and q.dtype == k.dtype == v.dtype and is_float(q)):
        return False
    if mask is not None and (mask.ndim > 4 or mask.dtype not in (tg.bool, q.dtype, tg.float32)):
        return False
    has_heads = k.shape[:2] == v.shape[:2] and (is_grouped or q.shape[1] == k.shape[1])
    return bool(has_heads and q.shape[0] == k.shape[0] and element_count(k.shape[1:]) > 0)


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """PyTorch would choose among its kernels by the device and the strides."""
    if not dropout_p and not (is_causal and mask is not None):
        missing = (None,) * (4 - q.ndim)
        parts = q[missing], k[missing], v[missing]
        if (
            q.ndim > 1
            and (mask is None or mask.ndim <= q.ndim)
            and _fits_tiles(*parts, mask, enable_gqa)
        ):
            options = attention_options(*parts, mask, is_causal, scale)
            return tg.clone(_core.attend(*parts, **options)[0][(0,) * len(missing)])
    if mask is not None and mask.dtype == tg.bool:
        mask = convert(tg.where(mask, 0.0, -math.inf), q.dtype)
    args = mapped(as_pytorchs, (q, k, v, mask, dropout_p, is_causal))
    y = aten._scaled_dot_product_attention_math(*args, scale=scale, enable_gqa=enable_gqa)[0]
    return as_traced(y)


def _upsample(op: Op, x: Tensor, sizes: Sequence[Size] | None, *options: Any) -> Any:
    """The form with a list of scales, whose C++ would fix the batch size."""
    *flags, scales = options
    if (sizes is None) == (scales is None) or len(scales or sizes or ()) != x.ndim - 2:
        return NotImplemented
    if scales is not None:
        sizes = [floored(size * scale) for size, scale in zip(x.shape[2:], scales, strict=True)]
    return as_traced(op(*mapped(as_pytorchs, (x, sizes, *flags, *(scales or ())))))


def _contiguous(x: Tensor, memory_format: torch.memory_format | None = None) -> Tensor:
    return _core.as_itself_or_copy(x)


WHOLE_OPS: dict[Op, Callable[..., Any]] = {
    aten.view.default: _view,
    aten.reshape.default: _reshape,
    aten.flatten.using_ints: _flatten,
    aten.ravel.default: lambda x: _reshape(x, [x.numel()]),
    aten.contiguous.default: _contiguous,
    aten.detach.default: tg.stop_gradient,
    # Only on the new tensor of `torch.tensor`, which `call` detaches.
    aten.detach_.default: lambda x: x,
    aten.linear.default: _linear,
    aten.matmul.default: _matmul,
    aten.embedding.default: _embedding,
    aten.max_pool1d.default: partial(_max_pool, 1),
    aten.max_pool2d.default: partial(_max_pool, 2),
    aten.max_pool3d.default: partial(_max_pool, 3),
    aten.scaled_dot_product_attention.default: _attention,
}
for _op in LOWERINGS:
    if "upsample" in _op.name() and "vec" in _op.overloadpacket.overloads():
        WHOLE_OPS[_op.overloadpacket.vec] = partial(_upsample, _op)
