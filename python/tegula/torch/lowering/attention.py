"""Attention as tile kernels that never store the scores. Tensors are [batch, heads, length, d]."""

import math
from typing import Any

import torch

import tegula as tg
from tegula.torch.lowering.table import UnsupportedError, lowers

aten = torch.ops.aten

_TILE = 64


class _Scores:
    """Tiles of `q @ k.mT * scale + mask`. Each head of k serves a group of q's."""

    def __init__(
        self, q: tg.Tensor, k: tg.Tensor, p: float, causal: bool, mask: Any, scale: float | None
    ) -> None:
        if p != 0:
            raise UnsupportedError("this attention has no dropout")
        self.causal, self.wide = causal, tg.float64 if q.dtype == tg.float64 else tg.float32
        self.scale = 1 / math.sqrt(max(int(q.shape[3]), 1)) if scale is None else scale
        self.group = int(q.shape[1] // k.shape[1])
        tg.check(self.group * k.shape[1] == q.shape[1], "the heads of k must divide those of q")
        self._mask = mask if mask is None or mask.ndim == 4 else mask[None, None]

    def tile(self, q: tg.Tensor, k: tg.Tensor, b: Any, h: Any, i: Any, j: Any) -> tg.Tensor:
        """Of the tile of q at row `i`, and that of k at row `j`."""
        s: tg.Tensor = tg.matmul(q, k, trans_b=True, out_dtype=self.wide) * self.scale
        if self._mask is not None:
            varies = [bool(size != 1) for size in self._mask.shape]
            b, h, row, column = (at if v else 0 for at, v in zip((b, h, i, j), varies, strict=True))
            s = s + tg.view(
                self._mask[b, h], [_TILE if v else 1 for v in varies[2:]], (row, column)
            )
        if self.causal:
            with tg.when(j == i):
                place = tg.arange(_TILE, dtype=tg.int32)
                s[...] = tg.where(place <= place[:, None], s, -math.inf)
        return s


def _rows(x: tg.Tensor, start: Any) -> tg.Tensor:
    return tg.view(x, (_TILE, x.shape[1]), (start, 0))


def _heads_inside(shape: Any, dtype: tg.DType, make: Any = tg.empty) -> tg.Tensor:
    """Laid out as PyTorch's results are, with each position's heads side by side."""
    made: tg.Tensor = make(shape, dtype=dtype)
    return tg.with_dim_order(made, (0, 2, 1, 3))


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(
    q: tg.Tensor,
    k: tg.Tensor,
    v: tg.Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: tg.Tensor | None = None,
    scale: float | None = None,
) -> tuple[tg.Tensor, tg.Tensor]:
    scores = _Scores(q, k, dropout_p, is_causal, attn_mask, scale)
    tg.check(k.shape[2] == v.shape[2], "k and v differ in length")
    wide = scores.wide
    out = _heads_inside((*q.shape[:3], v.shape[3]), q.dtype)
    log_totals = _heads_inside((*q.shape[:3], 1), wide)
    for b, h, i in tg.parallel(q.shape[:3], step=(1, 1, _TILE)):
        qt = _rows(q[b, h], i)
        # For each query: the largest score so far, the sum of the weights, and the weighted values.
        # Starting from a finite score keeps a row that is masked so far from giving inf - inf.
        each = (qt.valid_shape[0], 1)
        top = tg.full(
            (_TILE, 1), torch.finfo(getattr(torch, wide.name)).min, dtype=wide, valid_shape=each
        )
        total = tg.zeros((_TILE, 1), dtype=wide, valid_shape=each)
        acc = tg.zeros((_TILE, v.shape[3]), dtype=wide, valid_shape=(each[0], v.shape[3]))
        for j in tg.loop(0, i + _TILE if is_causal else k.shape[2], _TILE):
            kt, vt = _rows(k[b, h // scores.group], j), _rows(v[b, h // scores.group], j)
            s = scores.tile(qt, kt, b, h, i, j)
            new_top = tg.maximum(top, tg.amax(s, dim=-1, keepdim=True))
            p, decay = tg.exp(s - new_top), tg.exp(top - new_top)
            total[...] = total * decay + tg.sum(p, dim=-1, keepdim=True)
            acc[...] = tg.matmul(tg.cast(p, v.dtype), vt, acc=acc * decay, out_dtype=wide)
            top[...] = new_top
        # As in PyTorch, a row that is wholly masked gives zeros.
        is_masked = total == 0
        tg.assemble_(out[b, h], tg.cast(acc / tg.where(is_masked, 1.0, total), q.dtype), (i, 0))
        tg.assemble_(log_totals[b, h], tg.where(is_masked, 0.0, top + tg.log(total)), (i, 0))
    return out, log_totals[..., 0]


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def attention_backward(
    dout: tg.Tensor,
    q: tg.Tensor,
    k: tg.Tensor,
    v: tg.Tensor,
    out: tg.Tensor,
    log_totals: tg.Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: tg.Tensor | None = None,
    scale: float | None = None,
) -> tuple[tg.Tensor, tg.Tensor, tg.Tensor]:
    scores = _Scores(q, k, dropout_p, is_causal, attn_mask, scale)
    wide = scores.wide
    shared = tg.sum(dout.to(wide) * out.to(wide), -1, keepdim=True)
    dq = _heads_inside(q.shape, wide, tg.zeros)
    dk, dv = _heads_inside(k.shape, k.dtype), _heads_inside(v.shape, v.dtype)
    # An iteration has a head of k to itself, so dq is summed in a fixed order, with no atomics.
    for b, g in tg.parallel(k.shape[:2]):
        for j in tg.loop(0, k.shape[2], _TILE):
            kt, vt = _rows(k[b, g], j), _rows(v[b, g], j)
            dkt, dvt = tg.zeros_like(kt, dtype=wide), tg.zeros_like(vt, dtype=wide)
            for h in tg.loop(g * scores.group, (g + 1) * scores.group):
                for i in tg.loop(j if is_causal else 0, q.shape[2], _TILE):
                    qt, dot = _rows(q[b, h], i), _rows(dout[b, h], i)
                    s = scores.tile(qt, kt, b, h, i, j)
                    p = tg.exp(s - _rows(log_totals[b, h, :, None], i))
                    dp = tg.matmul(dot, vt, trans_b=True, out_dtype=wide)
                    ds = tg.cast(p * (dp - _rows(shared[b, h], i)) * scores.scale, q.dtype)
                    dvt[...] = tg.matmul(p.to(q.dtype), dot, trans_a=True, acc=dvt, out_dtype=wide)
                    dkt[...] = tg.matmul(ds, qt, trans_a=True, acc=dkt, out_dtype=wide)
                    dqt = _rows(dq[b, h], i)
                    dqt[...] = tg.matmul(ds, kt, acc=dqt, out_dtype=wide)
            tg.assemble_(dk[b, g], dkt.to(k.dtype), (j, 0))
            tg.assemble_(dv[b, g], dvt.to(v.dtype), (j, 0))
    return dq.to(q.dtype), dk, dv
