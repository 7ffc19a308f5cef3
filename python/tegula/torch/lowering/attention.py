"""Attention, by the tile programs of `tg.nn.attention`. Tensors are [batch, heads, length, d]."""

import math
from typing import Any

import tegula as tg
from tegula import Tensor, _core
from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.table import UnsupportedError, lowers


def attention_options(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None
) -> dict[str, Any]:
    """Checks the call, and gives what `_core.attend` takes beside its tensors."""
    tg.check(q.shape[1] % k.shape[1] == 0, "the heads of k must divide those of q")
    tg.check(k.shape[2] == v.shape[2], "k and v differ in length")
    mask = None if mask is None else mask[(None,) * (4 - mask.ndim)]
    return {"mask": mask, "causal": causal, "scale": scale}


def _refuse_dropout(dropout_p: float) -> None:
    if dropout_p != 0:
        raise UnsupportedError("this attention has no dropout")


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    _refuse_dropout(dropout_p)
    y, lse = _core.attend(q, k, v, **attention_options(q, k, v, attn_mask, is_causal, scale))
    return y, tg.where(lse == -math.inf, 0.0, lse)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def attention_backward(
    dy: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    y: Tensor,
    lse: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    _refuse_dropout(dropout_p)
    options = attention_options(q, k, v, attn_mask, is_causal, scale)
    return _core.attention_gradients(dy, q, k, v, y, lse, **options)
