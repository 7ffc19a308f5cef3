"""How the CPU's times fall as threads are added."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch

import model_table
import products
import tegula as tg
import workloads
from harness import duration, print_table, ratio
from peers import Data, Workload, compare

COUNTS = (1, 4, 16)
ROUNDS = 7
MATMUL = Workload("", products.matmul, [torch.mm], lambda shape, data: data(shape, shape))


def model_times(step: str) -> tuple[float, ...]:
    return tuple(
        model_table.times_of(lambda: model_table.language_model("Llama", step, torch.float32))
    )


CASES: dict[str, Callable[[], tuple[Any, ...]]] = {
    "Add + RMS norm + int8, bf16, 4096x4096": functools.partial(
        compare, workloads.ADD_RMS_QUANT, (4096, 4096), Data(), ROUNDS
    ),
    "Matmul, f32, 1536 cubed": functools.partial(
        compare, MATMUL, (1536, 1536), Data(torch.float32), ROUNDS
    ),
    "Llama, f32, prefill": functools.partial(model_times, "prefill"),
}


def thread_scaling() -> None:
    before, cores = tg.get_num_threads(), len(os.sched_getaffinity(0))
    rows = []
    for name, measure in CASES.items():
        for count in sorted({min(count, cores) for count in COUNTS}):
            torch.set_num_threads(count)
            tg.set_num_threads(count)
            own, *peers = measure()[:3]
            rows.append([name, str(count), *map(duration, (own, *peers)), ratio(min(peers) / own)])
    torch.set_num_threads(before)
    tg.set_num_threads(before)
    header = ["Case", "Threads", "Tegula", "Eager", "Inductor", "Speed-up on best peer"]
    print_table("More threads", header, rows)
