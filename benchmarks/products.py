"""Matmul against PyTorch's libraries, on either device."""

import functools
from collections.abc import Callable, Sequence

import torch

import tegula as tg
from product_table import Row, Work, measure, random, report

SIZES = [(1, 4096, 4096), (16, 4096, 4096), (128, 4096, 4096), (500, 770, 3001), (1536, 1536, 1536)]


@tg.jit
def matmul(a: tg.Tensor, b: tg.Tensor) -> tg.Tensor:
    return a @ b


@tg.jit
def tile_matmul(a: tg.Tensor, b: tg.Tensor) -> tg.Tensor:
    out: tg.Tensor = tg.empty((a.shape[0], b.shape[1]), dtype=a.dtype)
    for i, j in tg.parallel(out.shape, step=128):
        acc = tg.zeros((128, 128))
        for k in tg.loop(0, a.shape[1], 64):
            at, bt = tg.view(a, (128, 64), (i, k)), tg.view(b, (64, 128), (k, j))
            acc[...] = tg.matmul(at, bt, acc=acc, out_dtype=tg.float32)
        tg.assemble_(out, tg.cast(acc, a.dtype), (i, j))
    return out


# Where PyTorch has no fast kernel for a dtype, it does best to widen the operands.
MATMULS: dict[torch.dtype, list[Callable[[torch.Tensor, torch.Tensor], torch.Tensor]]] = {
    torch.float32: [torch.mm],
    torch.bfloat16: [torch.mm, lambda a, b: (a.float() @ b.float()).bfloat16()],
    torch.int8: [torch._int_mm, lambda a, b: (a.double() @ b.double()).int()],
}


def cpu_matmul(title: str, dtype: torch.dtype) -> Sequence[Row]:
    rows = []
    for m, k, n in SIZES:
        a, b = random((m, k), dtype, "cpu"), random((k, n), dtype, "cpu")
        expected, work = a.double() @ b.double(), Work(m * k * n, dtype, a.nbytes + b.nbytes)
        for layout, weights in (("", b), (", b transposed", b.T.contiguous().T)):
            peers = [functools.partial(peer, a, weights) for peer in MATMULS[dtype]]
            rows.append(
                measure(
                    f"{m}x{k}x{n}{layout}",
                    functools.partial(matmul, a, weights),
                    peers,
                    expected,
                    work,
                )
            )
    return report(title, rows)


def matmul_f32() -> Sequence[Row]:
    return cpu_matmul("Matmul, f32", torch.float32)


def matmul_bf16() -> Sequence[Row]:
    return cpu_matmul("Matmul, bf16", torch.bfloat16)


def matmul_int8() -> Sequence[Row]:
    return cpu_matmul("Matmul, int8", torch.int8)


def gpu_matmul() -> None:
    a, b = (random((4096, 4096), torch.bfloat16, "cuda") for _ in range(2))
    expected, work = a.double() @ b.double(), Work(4096**3, a.dtype, 2 * a.nbytes)
    rows = [
        measure(case, functools.partial(ours, a, b), [lambda: a @ b], expected, work)
        for case, ours in (("tile loops", tile_matmul), ("`a @ b`", matmul))
    ]
    report("Matmul in bf16, 4096x4096x4096", rows)
