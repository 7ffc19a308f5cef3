"""Attention against PyTorch's libraries: as a user's tile loops, and as the backend has it."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tegula as tg
from product_table import Row, Work, measure, random, report


@tg.jit
def tile_attention(q: tg.Tensor, k: tg.Tensor, v: tg.Tensor, causal: bool) -> tg.Tensor:
    d = q.shape[2]
    tg.check(k.shape[1] == v.shape[1], "k and v differ in length")
    out: tg.Tensor = tg.empty(q.shape, dtype=q.dtype)
    for h, i in tg.parallel(q.shape[:2], step=(1, 64)):
        qt = tg.view(q[h], (64, d), (i, 0))
        top, total, acc = tg.full((64, 1), -math.inf), tg.zeros((64, 1)), tg.zeros((64, d))
        for j in tg.loop(0, i + 64 if causal else k.shape[1], 64):
            kt, vt = tg.view(k[h], (64, d), (j, 0)), tg.view(v[h], (64, d), (j, 0))
            s = tg.matmul(qt, kt, trans_b=True, out_dtype=tg.float32) * d**-0.5
            if causal:
                with tg.when(j == i):
                    place = tg.arange(64, dtype=tg.int32)
                    s[...] = tg.where(place <= place[:, None], s, -math.inf)
            new_top = tg.maximum(top, tg.amax(s, dim=-1, keepdim=True))
            p, decay = tg.exp(s - new_top), tg.exp(top - new_top)
            total[...] = total * decay + tg.sum(p, dim=-1, keepdim=True)
            acc[...] = tg.matmul(tg.cast(p, v.dtype), vt, acc=acc * decay, out_dtype=tg.float32)
            top[...] = new_top
        tg.assemble_(out[h], tg.cast(acc / total, q.dtype), (i, 0))
    return out


def in_f64(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: Any) -> torch.Tensor:
    """A head at a time, so that the scores stay small."""
    group = len(q) // len(k)
    with sdpa_kernel(SDPBackend.MATH):
        q, k, v = q.double(), k.double(), v.double()
        return torch.stack(
            [
                scaled_dot_product_attention(q[h], k[h // group], v[h // group], **options)
                for h in range(len(q))
            ]
        )


def tile_table(
    title: str,
    shape: tuple[int, int, int],
    dtype: torch.dtype,
    device: str,
    backends: Mapping[str, SDPBackend] = {"": SDPBackend.FLASH_ATTENTION},
) -> Sequence[Row]:
    q, k, v = (random(shape, dtype, device) for _ in range(3))
    rows = []
    for causal in (False, True):
        expected = in_f64(q, k, v, is_causal=causal)
        work = Work(math.prod(shape) * shape[1] * (1 if causal else 2), dtype, 3 * q.nbytes)
        ours = functools.partial(tile_attention, q, k, v, causal)
        peer = functools.partial(
            scaled_dot_product_attention, q[None], k[None], v[None], is_causal=causal
        )
        for name, backend in backends.items():
            case = ("causal" if causal else "plain") + (name and f", against {name}")
            with sdpa_kernel(backend):
                rows.append(measure(case, ours, [peer], expected, work))
    return report(title, rows)


def compiled_row(
    case: str, heads: tuple[int, int], lengths: tuple[int, int], width: int, kind: str
) -> Row:
    """`heads` and `lengths` are of the queries and of the keys."""
    q = random((heads[0], lengths[0], width), torch.bfloat16, "cpu")
    k, v = (random((heads[1], lengths[1], width), torch.bfloat16, "cpu") for _ in range(2))
    gap = torch.arange(lengths[0])[:, None] - torch.arange(lengths[1])
    seen = {"causal": gap >= 0, "window": (gap >= 0) & (gap < 256)}.get(kind, gap == gap)
    options: dict[str, Any] = (
        {"attn_mask": seen} if kind == "window" else {"is_causal": kind == "causal"}
    )

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return scaled_dot_product_attention(q[None], k[None], v[None], enable_gqa=True, **options)

    torch.compiler.reset()
    ours = functools.partial(torch.compile(attend, backend="tegula", dynamic=False), q, k, v)
    work = Work(2 * int(seen.sum()) * heads[0] * width, q.dtype, q.nbytes + 2 * k.nbytes)
    return measure(
        case, ours, [functools.partial(attend, q, k, v)], in_f64(q, k, v, **options), work
    )


def attention() -> Sequence[Row]:
    rows = [
        compiled_row("8 heads x 2048 x 64", (8, 8), (2048, 2048), 64, "plain"),
        compiled_row("12 heads on 4 x 1001 x 128, causal", (12, 4), (1001, 1001), 128, "causal"),
        compiled_row("8 heads x 2048 x 64, window of 256", (8, 8), (2048, 2048), 64, "window"),
        compiled_row("32 heads on 8, one query, 8192 x 128", (32, 8), (1, 8192), 128, "plain"),
    ]
    title = "Tile attention, f32, 8 heads x 2048 x 64"
    return [
        *report("Attention by `torch.compile`, bf16", rows),
        *tile_table(title, (8, 2048, 64), torch.float32, "cpu"),
    ]
