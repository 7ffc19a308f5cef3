"""The CPU benchmarks, printed as Markdown. Name some of them to run only those."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness

harness.restart_without_page_faults()

import torch  # noqa: E402
from torch._inductor.cpu_vec_isa import invalid_vec_isa, pick_vec_isa  # noqa: E402

import attention  # noqa: E402
import cliffs  # noqa: E402
import convolution  # noqa: E402
import exports  # noqa: E402
import gradients  # noqa: E402
import growth  # noqa: E402
import layouts  # noqa: E402
import model_table  # noqa: E402
import models  # noqa: E402
import product_table  # noqa: E402
import products  # noqa: E402
import quantized_weights  # noqa: E402
import recurrences  # noqa: E402
import rows  # noqa: E402
import scaling  # noqa: E402
import sweep  # noqa: E402
import tegula as tg  # noqa: E402
import threads  # noqa: E402
import workloads  # noqa: E402
from harness import duration, print_table, race, ratio  # noqa: E402
from peers import Data, inductor  # noqa: E402

PRODUCTS = [
    products.matmul_f32,
    products.matmul_bf16,
    products.matmul_int8,
    quantized_weights.quantized_weights,
    attention.attention,
    convolution.convolution,
]


def all_products() -> None:
    product_table.summarize([row for table in PRODUCTS for row in table()])


def warm_call() -> None:
    x, y = torch.randn(2, 8).bfloat16()
    assert torch.equal(workloads.add(x, y), x + y)
    times = race({"ours": lambda: workloads.add(x, y), "peer": lambda: torch.add(x, y)})
    row = [duration(times["ours"]), duration(times["peer"]), ratio(times["ours"] / times["peer"])]
    print_table("Warm call on 8 elements", ["Tegula", "`torch.add`", "Time ratio"], [row])


def seconds_for(function: Callable[..., Any], arguments: list[torch.Tensor]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def seconds_to_quantize(function: Callable[..., Any], arguments: list[torch.Tensor]) -> float:
    seconds, result = seconds_for(function, arguments)
    workloads.check_quantized(arguments, result)
    return seconds


def first_call_with_empty_caches() -> None:
    """Each width is a kernel that neither has seen. The first also pays their one-time set-up."""
    ours, theirs = [], []
    for width in (4096, 1024, 1280, 1536, 2048, 2560):
        arguments = workloads.ADD_RMS_QUANT.arguments((64, width), Data())
        compiles = tg.stats().compiles
        ours.append(seconds_to_quantize(tg.jit(workloads.add_rms_quant.__wrapped__), arguments))
        assert tg.stats().compiles == compiles + 1
        theirs.append(seconds_to_quantize(inductor(workloads.torch_add_rms_quant), arguments))
    own, peer = statistics.median(ours[1:]), statistics.median(theirs[1:])
    table = [
        ["A new function", duration(own), duration(peer), ratio(peer / own)],
        [
            "The first ever, with empty caches",
            duration(ours[0]),
            duration(theirs[0]),
            ratio(theirs[0] / ours[0]),
        ],
    ]
    x, weight = torch.randn(2, 512, 768).bfloat16()
    linear = [
        seconds_for(compiled(lambda x, w: x @ w.T + w[:, 0]), [x, weight])[0]
        for compiled in (tg.jit, inductor)
    ]
    table.append(["A bf16 linear layer", *map(duration, linear), ratio(linear[1] / linear[0])])
    print_table(
        "First call of add + RMS norm + dynamic int8",
        ["Case", "Tegula", "Inductor", "Speed-up"],
        table,
    )


def first_call() -> None:
    with tempfile.TemporaryDirectory() as folder:
        caches = {
            name: f"{folder}/{name}" for name in ("TEGULA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
        }
        # Inductor keeps its precompiled header under the temporary folder.
        environment = {**os.environ, **caches, "TMPDIR": folder}
        subprocess.run([sys.executable, __file__, "--first-call"], env=environment, check=True)


def device() -> None:
    """In a process of its own, since the device takes over `torch.accelerator`."""
    environment = {**os.environ, "TEGULA_REPLACE_CUDA": "1"}
    subprocess.run(
        [sys.executable, Path(__file__).with_name("device.py")], check=True, env=environment
    )


def main() -> None:
    torch.manual_seed(0)
    if sys.argv[1:] == ["--first-call"]:
        first_call_with_empty_caches()
        return
    assert pick_vec_isa() is not invalid_vec_isa, "Inductor would emit scalar code here"
    assert tg.get_num_threads() == torch.get_num_threads()
    target = (
        workloads.add.compile(torch.ones(1), torch.ones(1))
        .explain()
        .split(" for ")[1]
        .splitlines()[0]
    )
    print(
        f"{harness.processor_name()}, {tg.get_num_threads()} threads. Tegula on {target}; ", end=""
    )
    print(f"PyTorch {torch.__version__}, with Inductor on {str(pick_vec_isa()).split()[0]}.")
    fusions = [rows.add_rms_quant, rows.softmax, rows.row_family, layouts.layouts, cliffs.cliffs]
    calls = [
        warm_call,
        first_call,
        *model_table.BENCHMARKS,
        *exports.BENCHMARKS,
        models.model_compile_time,
        device,
    ]
    sizes = [sweep.sweep, growth.size_scaling, scaling.compile_scaling, threads.thread_scaling]
    harness.run_chosen(
        [*fusions, gradients.gradients, recurrences.recurrences, all_products, *calls, *sizes],
        {name: rows.family_member(name) for name in rows.FAMILY}
        | {table.__name__: table for table in PRODUCTS}
        | {name: functools.partial(layouts.table, [case]) for name, case in layouts.CASES.items()},
    )


if __name__ == "__main__":
    main()
