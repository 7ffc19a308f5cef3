"""The fused operators that PyTorch's transformer modules call in inference, as steps."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional

from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.table import Op

_PADDING_MASK = 1


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    q, k, v = (
        functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2)
        for each in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    scores = q @ k.mT / math.sqrt(width // heads)
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _PADDING_MASK and mask.ndim == 2 else mask
        scores = scores.masked_fill(mask.bool(), -math.inf)
    weights = scores.softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return y, None
    return y, weights.mean(1) if average_weights else weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps) = rest[:4], rest[4:7]
    first_norm, second_norm, up, down = (rest[place : place + 2] for place in range(7, 15, 2))
    mask, mask_type, *_ = *rest[15:], None, None

    def attend(x: Tensor) -> Tensor:
        options: tuple[Any, ...] = (*projections, mask, False, False, mask_type)
        return _attention(x, x, x, width, heads, *options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, *up)
        return functional.linear(functional.gelu(hidden) if use_gelu else hidden.relu(), *down)

    for block, (weight, bias) in (attend, first_norm), (feed_forward, second_norm):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), weight, bias, eps)
    return x


def _can_nest(x: Tensor, mask: Tensor) -> bool:
    """The device has no nested tensors. Told so, `TransformerEncoder` keeps its padding."""
    return False


ENCODERS: dict[Op, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten._nested_tensor_from_mask_left_aligned.default: _can_nest,
}
