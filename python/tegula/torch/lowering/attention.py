"""Attention as tile kernels that never store the scores. Tensors are [batch, heads, length, d]."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

import tegula as tg
from tegula import _core
from tegula.torch.lowering.table import UnsupportedError, lowers

aten = torch.ops.aten

# When decoding, each this many keys are an iteration, so that a few heads fill many cores.
# On a GPU each tile of keys is one.
_SPLIT_KEYS = 512


def _rows(x: tg.Tensor, start: Any, count: int) -> tg.Tensor:
    return tg.view(x, (count, x.shape[1]), (start, 0))


def _heads_inside(shape: Any, dtype: tg.DType, make: Any = tg.empty) -> tg.Tensor:
    """Laid out as PyTorch's results are, with each position's heads side by side."""
    made: tg.Tensor = make(shape, dtype=dtype)
    return tg.with_dim_order(made, (0, 2, 1, 3))


class _Mask:
    """What is added to the scores, in tiles. It is broadcast along each dim of size 1."""

    def __init__(self, mask: tg.Tensor, queries: int, keys: int) -> None:
        self._mask, self._varies = mask, [bool(size != 1) for size in mask.shape]
        self._steps = (1, 1, queries, keys)
        tiles = [
            (size + step - 1) // step for size, step in zip(mask.shape, self._steps, strict=True)
        ]
        self._shows = tg.empty(tiles, dtype=tg.int32)
        for place in tg.parallel(mask.shape, step=self._steps):
            self._shows[self._number(place)] = (tg.amax(self.tile(place)) != -math.inf).to(tg.int32)

    def _own(self, place: Any) -> list[Any]:
        return [at if varies else 0 for at, varies in zip(place, self._varies, strict=True)]

    def _number(self, place: Any) -> tuple[Any, ...]:
        return tuple(at // step for at, step in zip(self._own(place), self._steps, strict=True))

    def tile(self, place: Any) -> tg.Tensor:
        b, h, *corner = self._own(place)
        shape = [n if varies else 1 for n, varies in zip(self._steps, self._varies, strict=True)]
        return tg.view(self._mask[b, h], shape[2:], corner)

    def shows(self, place: Any) -> tg.Tensor:
        """Whether any key of the tile is seen, as few of a window's are."""
        shown: tg.Tensor = self._shows[self._number(place)] != 0
        return shown


class _Scores:
    """Tiles of `q @ k.mT * scale + mask`, each at a place (batch, head, query, key)."""

    def __init__(
        self, q: tg.Tensor, causal: bool, mask: Any, scale: float | None, queries: int = 0
    ) -> None:
        # Products of 16 bits are faster, so packing their operands takes larger tiles to pay off.
        self.keys = 128 if q.dtype.itemsize == 2 and _core.is_tracing_for_cpu() else 64
        self.causal, self.queries = causal, queries or self.keys
        self.wide = tg.float64 if q.dtype == tg.float64 else tg.float32
        # Its error is far below that of rounding the weights to 16 bits.
        self.precision: Any = "fast" if q.dtype.itemsize == 2 else "high"
        self.scale = 1 / math.sqrt(max(int(q.shape[3]), 1)) if scale is None else scale
        self._mask = None if mask is None else _Mask(mask, self.queries, self.keys)

    def unless_hidden(self, place: Any) -> AbstractContextManager[Any]:
        return tg.when(self._mask.shows(place)) if self._mask else nullcontext()

    def tile(self, q: tg.Tensor, k: tg.Tensor, place: Any) -> tg.Tensor:
        s: tg.Tensor = tg.matmul(q, k, trans_b=True, out_dtype=self.wide) * self.scale
        if self._mask:
            s = s + self._mask.tile(place)
        if self.causal:
            with tg.when(place[2] == place[3]):
                steps = tg.arange(self.keys, dtype=tg.int32)
                s[...] = tg.where(steps <= steps[:, None], s, -math.inf)
        return s


class _Softmax:
    """For each query of a tile, over the keys so far: the largest score, the sum of the weights,
    and the weighted values."""

    def __init__(self, scores: _Scores, q: tg.Tensor, width: Any) -> None:
        self._scores, self._q = scores, q
        wide, count, valid = scores.wide, scores.queries, q.valid_shape[0]
        # Starting from a finite score keeps a row that is masked so far from giving inf - inf.
        lowest = torch.finfo(getattr(torch, wide.name)).min
        self.top = tg.full((count, 1), lowest, dtype=wide, valid_shape=(valid, 1))
        self.total = tg.zeros((count, 1), dtype=wide, valid_shape=(valid, 1))
        self.values = tg.zeros((count, width), dtype=wide, valid_shape=(valid, width))

    def take(self, k: tg.Tensor, v: tg.Tensor, place: Any) -> None:
        scores = self._scores
        with scores.unless_hidden(place):
            s = scores.tile(self._q, _rows(k, place[3], scores.keys), place)
            top = tg.maximum(self.top, tg.amax(s, dim=-1, keepdim=True))
            p, decay = (tg.exp(x - top, precision=scores.precision) for x in (s, self.top))
            self.total[...] = self.total * decay + tg.sum(p, dim=-1, keepdim=True)
            vt, kept = _rows(v, place[3], scores.keys), self.values * decay
            self.values[...] = tg.matmul(p.to(v.dtype), vt, acc=kept, out_dtype=scores.wide)
            self.top[...] = top


def _finished(top: tg.Tensor, total: tg.Tensor, values: tg.Tensor) -> tuple[tg.Tensor, tg.Tensor]:
    """The result, and the logarithm of the total. As in PyTorch, a masked row gives zeros."""
    is_masked = total == 0
    return values / tg.where(is_masked, 1.0, total), tg.where(is_masked, 0.0, top + tg.log(total))


def _group_of(q: tg.Tensor, k: tg.Tensor, dropout_p: float) -> int:
    """How many heads of q share one of k."""
    if dropout_p != 0:
        raise UnsupportedError("this attention has no dropout")
    group = int(q.shape[1] // k.shape[1])
    tg.check(group * k.shape[1] == q.shape[1], "the heads of k must divide those of q")
    return group


def _with_all_dims(mask: tg.Tensor | None) -> tg.Tensor | None:
    return mask if mask is None or mask.ndim == 4 else mask[None, None]


def _decode(
    q: tg.Tensor, k: tg.Tensor, v: tg.Tensor, group: int, mask: Any, scale: float | None
) -> tuple[tg.Tensor, tg.Tensor]:
    """For one query. A group's heads are the rows of one tile, so they read their keys once."""
    (batch, heads, length), width = k.shape[:3], v.shape[3]
    if mask is not None and mask.shape[1] != 1:
        mask = tg.reshape(mask, (mask.shape[0], heads, group, mask.shape[3]))
    scores = _Scores(q, False, mask, scale, group)
    span = _SPLIT_KEYS if _core.is_tracing_for_cpu() else scores.keys
    splits = (length + span - 1) // span
    tops, totals, values = (
        tg.empty((batch, heads, splits, group, n), dtype=scores.wide) for n in (1, 1, width)
    )
    for b, h, n in tg.parallel((batch, heads, splits)):
        softmax = _Softmax(scores, _rows(q[b, :, 0], h * group, group), width)
        for j in tg.loop(n * span, tg.minimum((n + 1) * span, length), scores.keys):
            softmax.take(k[b, h], v[b, h], (b, h, 0, j))
        tops[b, h, n], totals[b, h, n], values[b, h, n] = softmax.top, softmax.total, softmax.values
    top = tg.amax(tops, 2)
    shares = tg.exp(tops - top[:, :, None])
    out, log_totals = _finished(top, tg.sum(totals * shares, 2), tg.sum(values * shares, 2))
    return tg.reshape(out.to(q.dtype), (*q.shape[:3], width)), tg.reshape(log_totals, q.shape[:3])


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
    group, mask = _group_of(q, k, dropout_p), _with_all_dims(attn_mask)
    tg.check(k.shape[2] == v.shape[2], "k and v differ in length")
    if not is_causal and q.shape[2] == 1 and k.shape[2] > 0:
        return _decode(q, k, v, group, mask, scale)
    scores = _Scores(q, is_causal, mask, scale)
    out = _heads_inside((*q.shape[:3], v.shape[3]), q.dtype)
    log_totals = _heads_inside((*q.shape[:3], 1), scores.wide)
    for b, h, i in tg.parallel(q.shape[:3], step=(1, 1, scores.queries)):
        softmax = _Softmax(scores, _rows(q[b, h], i, scores.queries), v.shape[3])
        end = tg.minimum(i + scores.queries, k.shape[2]) if is_causal else k.shape[2]
        for j in tg.loop(0, end, scores.keys):
            softmax.take(k[b, h // group], v[b, h // group], (b, h, i, j))
        values, log_total = _finished(softmax.top, softmax.total, softmax.values)
        tg.assemble_(out[b, h], values.to(q.dtype), (i, 0))
        tg.assemble_(log_totals[b, h], log_total, (i, 0))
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
    group = _group_of(q, k, dropout_p)
    scores = _Scores(q, is_causal, _with_all_dims(attn_mask), scale)
    wide = scores.wide
    shared = tg.sum(dout.to(wide) * out.to(wide), -1, keepdim=True)
    dq = _heads_inside(q.shape, wide, tg.zeros)
    dk, dv = _heads_inside(k.shape, k.dtype), _heads_inside(v.shape, v.dtype)
    # An iteration has a head of k to itself, so dq is summed in a fixed order, with no atomics.
    for b, g in tg.parallel(k.shape[:2]):
        for j in tg.loop(0, k.shape[2], scores.keys):
            kt, vt = _rows(k[b, g], j, scores.keys), _rows(v[b, g], j, scores.keys)
            dkt, dvt = tg.zeros_like(kt, dtype=wide), tg.zeros_like(vt, dtype=wide)
            for h in tg.loop(g * group, (g + 1) * group):
                for i in tg.loop(j if is_causal else 0, q.shape[2], scores.queries):
                    with scores.unless_hidden((b, h, i, j)):
                        qt, dot, dqt, log_total, common = (
                            _rows(x[b, h], i, scores.queries)
                            for x in (q, dout, dq, log_totals[..., None], shared)
                        )
                        s = scores.tile(qt, kt, (b, h, i, j))
                        p = tg.exp(s - log_total, precision=scores.precision)
                        dp = tg.matmul(dot, vt, trans_b=True, out_dtype=wide)
                        ds = tg.cast(p * (dp - common) * scores.scale, q.dtype)
                        dvt[...] = tg.matmul(p.to(q.dtype).T, dot, acc=dvt, out_dtype=wide)
                        dkt[...] = tg.matmul(ds.T, qt, acc=dkt, out_dtype=wide)
                        dqt[...] = tg.matmul(ds, kt, acc=dqt, out_dtype=wide)
            tg.assemble_(dk[b, g], dkt.to(k.dtype), (j, 0))
            tg.assemble_(dv[b, g], dvt.to(v.dtype), (j, 0))
    return dq.to(q.dtype), dk, dv
