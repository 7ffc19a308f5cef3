"""Linear layers whose weights a user's own lines unpack, against PyTorch's own kernels."""

import functools
from collections.abc import Sequence

import torch

import tegula as tg
from product_table import Contender, Row, Work, measure, report

GROUP = 128


@tg.jit
def int4_linear(x: tg.Tensor, packed: tg.Tensor, scales: tg.Tensor) -> tg.Tensor:
    return x @ tg.dequantize(tg.bitcast(packed, tg.int4), scales, dtype=x.dtype, block_size=GROUP).T


@tg.jit
def gptq_linear(x: tg.Tensor, words: tg.Tensor, zeros: tg.Tensor, scales: tg.Tensor) -> tg.Tensor:
    codes = (words[:, None] >> (tg.arange(8, dtype=tg.int32) * 4)[:, None]) & 15
    steps = codes.reshape(-1, GROUP, words.shape[1]) - zeros[:, None]
    weights: tg.Tensor = (steps.to(x.dtype) * scales[:, None]).reshape(x.shape[1], -1)
    return x @ weights


@tg.jit
def scaled_linear(x: tg.Tensor, codes: tg.Tensor, scales: tg.Tensor) -> tg.Tensor:
    return x @ (codes.to(x.dtype) * scales[:, None]).T


def row_for(
    case: str,
    ours: tg.Function,
    stored: Sequence[torch.Tensor],
    x: torch.Tensor,
    dense: torch.Tensor,
    peers: Sequence[Contender],
) -> Row:
    """PyTorch may also keep the `dense` weights."""
    work = Work(len(x) * dense.numel(), x.dtype, sum(each.nbytes for each in stored))
    case = f"{case}, {len(x)}x{dense.shape[1]}x{len(dense)}"
    peers = [*peers, lambda: x @ dense.T]
    return measure(
        case, functools.partial(ours, x, *stored), peers, x.double() @ dense.double().T, work
    )


def four_bit_row(rows: int, k: int, n: int, as_gptq: bool = False) -> Row:
    x, codes = torch.randn(rows, k).bfloat16(), torch.randint(-8, 8, (n, k), dtype=torch.int32)
    scales = torch.rand(n, k // GROUP).bfloat16()
    dense = codes.bfloat16() * scales.repeat_interleave(GROUP, 1)
    theirs = (
        torch._convert_weight_to_int4pack_for_cpu(codes + 8, 1),
        GROUP,
        torch.stack([scales.T, 0 * scales.T], -1),
    )
    peers = [functools.partial(torch._weight_int4pack_mm_for_cpu, x, *theirs)]
    if not as_gptq:
        packed = (codes[:, ::2] & 15 | codes[:, 1::2] << 4).to(torch.uint8)
        return row_for("int4", int4_linear, [packed, scales], x, dense, peers)
    words = ((codes.T + 8).reshape(-1, 8, n) << (torch.arange(8) * 4)[:, None]).sum(1).int()
    zeros = torch.full((k // GROUP, n), 8, dtype=torch.int32)
    return row_for("GPTQ", gptq_linear, [words, zeros, scales.T.contiguous()], x, dense, peers)


def eight_bit_row(name: str, dtype: torch.dtype) -> Row:
    x, scales = torch.randn(1, 4096).bfloat16(), torch.rand(4096).bfloat16()
    codes = (torch.randn(4096, 4096) * 30).clamp(-127, 127).to(dtype)
    peers = [functools.partial(torch._weight_int8pack_mm, x, codes, scales)] * (dtype == torch.int8)
    return row_for(
        name, scaled_linear, [codes, scales], x, codes.bfloat16() * scales[:, None], peers
    )


def quantized_weights() -> Sequence[Row]:
    sizes = [(1, 4096, 4096), (1, 2944, 7216), (4, 4096, 4096), (16, 4096, 4096), (128, 4096, 4096)]
    rows = [four_bit_row(*size) for size in sizes]
    rows += [four_bit_row(1, 4096, 4096, as_gptq=True)]
    rows += [eight_bit_row("int8", torch.int8), eight_bit_row("fp8", torch.float8_e4m3fn)]
    return report("Quantised weights, by bf16", rows)
