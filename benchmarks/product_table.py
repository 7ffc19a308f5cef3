"""A race of a product against PyTorch's libraries, and the table that reports some."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

import ceilings
import harness
from harness import duration, print_table, ratio

Contender = Callable[[], Any]


class Work(NamedTuple):
    products: float
    dtype: torch.dtype
    """Of what is multiplied."""
    operand_bytes: int


class Row(NamedTuple):
    case: str
    ours: float
    peer: float
    products: float
    ceiling: float | None
    """On a CPU, the longer of multiplying at the peak rate and reading the operands once."""


def random(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, device=device).to(dtype)
    return torch.randint(-128, 128, shape, dtype=dtype, device=device)


def measure(
    case: str, ours: Contender, peers: Sequence[Contender], expected: torch.Tensor, work: Work
) -> Row:
    """`expected` is in f64, and the fastest of `peers` counts."""
    contenders = {"ours": ours} | {f"peer {number}": peer for number, peer in enumerate(peers)}
    for contender in contenders.values():
        result = contender().reshape(expected.shape)
        error = {torch.float32: 1e-5, torch.bfloat16: 2e-2, torch.int32: 0}[result.dtype]
        assert (result - expected).abs().max() <= error * expected.abs().max()
    if expected.is_cuda:
        times = harness.race(contenders, torch.cuda.synchronize)
        return Row(case, times.pop("ours"), min(times.values()), work.products, None)
    multiply = ceilings.multiplier(work.dtype)
    times = harness.race(
        contenders | {"peak": multiply, "read": ceilings.reader(work.operand_bytes)}
    )
    ceiling = max(times.pop("peak") * work.products / multiply(), times.pop("read"))
    return Row(case, times.pop("ours"), min(times.values()), work.products, ceiling)


def report(title: str, rows: Sequence[Row]) -> Sequence[Row]:
    lines = [
        [
            case,
            duration(ours),
            duration(peer),
            f"{2 * products / ours / 1e9:.0f}",
            ratio(peer / ours),
        ]
        + ([f"{ceiling / ours:.2f}"] if ceiling else [])
        for case, ours, peer, products, ceiling in rows
    ]
    header = ["Case", "Tegula", "PyTorch", "GFLOP/s", "Speed-up", "Share of peak"]
    print_table(title, header[: len(lines[0])], lines)
    return rows


def summarize(rows: Sequence[Row]) -> None:
    speed_ups = [row.peer / row.ours for row in rows]
    mean, lowest = ratio(statistics.geometric_mean(speed_ups)), ratio(min(speed_ups))
    print(f"\nOf {len(rows)} products, the geometric mean is {mean} and the lowest {lowest}.")
