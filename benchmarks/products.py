"""Matmul, attention and convolution against PyTorch's libraries, on either device."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import harness
import tegula as tg
from harness import duration, print_table, verdict

HEADER = ["Case", "Tegula", "PyTorch", "GFLOP/s", "Speed-up"]
Contender = Callable[[], Any]


@tg.jit
def matmul(a: tg.Tensor, b: tg.Tensor) -> tg.Tensor:
    return a @ b


@tg.jit
def blocked_matmul(a: tg.Tensor, packed: tg.Tensor, columns: int) -> tg.Tensor:
    return a @ tg.from_blocked(packed, (a.shape[1], columns))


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


@tg.jit
def attention(q: tg.Tensor, k: tg.Tensor, v: tg.Tensor, causal: bool) -> tg.Tensor:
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


def random(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, device=device).to(dtype)
    return torch.randint(-128, 128, shape, dtype=dtype, device=device)


def measure(
    case: str,
    ours: Contender,
    peers: list[Contender],
    expected: torch.Tensor,
    products: float,
    target: float | None,
) -> list[str]:
    """One row of a table. `expected` is in f64, and the fastest of `peers` counts."""
    contenders = {"ours": ours} | {f"peer {number}": peer for number, peer in enumerate(peers)}
    for contender in contenders.values():
        result = contender().reshape(expected.shape)
        error = {torch.float32: 1e-5, torch.bfloat16: 1e-2, torch.int32: 0}[result.dtype]
        assert (result - expected).abs().max() <= error * expected.abs().max()
    times = harness.race(contenders, torch.cuda.synchronize if expected.is_cuda else lambda: None)
    own = times.pop("ours")
    peer = min(times.values())
    speed = f"{2 * products / own / 1e9:.0f}"
    return [case, duration(own), duration(peer), speed, verdict(peer / own, target, suffix="x")]


# Where PyTorch has no fast kernel for a dtype, it does best to widen the operands.
MATMULS: dict[torch.dtype, list[Callable[[torch.Tensor, torch.Tensor], torch.Tensor]]] = {
    torch.float32: [torch.mm],
    torch.bfloat16: [torch.mm, lambda a, b: (a.float() @ b.float()).bfloat16()],
    torch.int8: [torch._int_mm, lambda a, b: (a.double() @ b.double()).int()],
}


def cpu_matmul(title: str, dtype: torch.dtype, target: float) -> None:
    rows = []
    for m, size in ((1536, 1536), (1, 4096), (16, 4096), (128, 4096)):
        a, b = random((m, size), dtype, "cpu"), random((size, size), dtype, "cpu")
        expected = a.double() @ b.double()
        transposed = b.T.contiguous().T
        cases = {
            "": (functools.partial(matmul, a, b), [b]),
            ", b transposed": (functools.partial(matmul, a, transposed), [transposed]),
        }
        if dtype == torch.float32:
            packed = functools.partial(blocked_matmul, a, tg.to_blocked(b), size)
            cases[", b blocked"] = (packed, [b, transposed])
        for layout, (ours, weights) in cases.items():
            peers: list[Contender] = [
                functools.partial(peer, a, each) for peer in MATMULS[dtype] for each in weights
            ]
            case = f"{m}x{size}x{size}{layout}"
            rows.append(measure(case, ours, peers, expected, m * size * size, target))
    print_table(title, HEADER, rows)


def gpu_matmul() -> None:
    a, b = (random((4096, 4096), torch.bfloat16, "cuda") for _ in range(2))
    expected = a.double() @ b.double()
    rows = [
        measure(case, functools.partial(ours, a, b), [lambda: a @ b], expected, 4096**3, None)
        for case, ours in (("tile loops", tile_matmul), ("`a @ b`", matmul))
    ]
    print_table("Matmul in bf16, 4096x4096x4096", HEADER, rows)


def attention_table(
    title: str,
    shape: tuple[int, int, int],
    dtype: torch.dtype,
    device: str,
    target: float | None,
    backends: Mapping[str, SDPBackend] = {"": SDPBackend.FLASH_ATTENTION},
) -> None:
    q, k, v = (random(shape, dtype, device) for _ in range(3))
    rows = []
    for causal in (False, True):
        peer = functools.partial(torch.nn.functional.scaled_dot_product_attention, is_causal=causal)
        with sdpa_kernel(SDPBackend.MATH):
            heads = zip(q.double(), k.double(), v.double(), strict=True)
            expected = torch.stack([peer(*head) for head in heads])
        for name, backend in backends.items():
            with sdpa_kernel(backend):
                row = measure(
                    ("causal" if causal else "plain") + (name and f", against {name}"),
                    functools.partial(attention, q, k, v, causal),
                    [functools.partial(peer, q[None], k[None], v[None])],
                    expected,
                    math.prod(shape) * shape[1] * (1 if causal else 2),
                    target,
                )
            rows.append(row)
    print_table(title, HEADER, rows)


def convolution_table(title: str, dtype: torch.dtype, device: str, target: float | None) -> None:
    x, weight = random((8, 64, 56, 56), dtype, device), random((64, 64, 3, 3), dtype, device)
    peer = functools.partial(torch.nn.functional.conv2d, padding=1)
    row = measure(
        "8x64x56x56 to 64 channels",
        functools.partial(tg.conv, x, weight, padding=1),
        [functools.partial(peer, x, weight)],
        peer(x.double(), weight.double()),
        x.numel() * 64 * 9,
        target,
    )
    print_table(title, HEADER, [row])
