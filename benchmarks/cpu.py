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

import cliffs  # noqa: E402
import growth  # noqa: E402
import layouts  # noqa: E402
import models  # noqa: E402
import products  # noqa: E402
import rows  # noqa: E402
import scaling  # noqa: E402
import sweep  # noqa: E402
import tegula as tg  # noqa: E402
import threads  # noqa: E402
import workloads  # noqa: E402
from harness import duration, print_table, race, ratio  # noqa: E402
from peers import Data, inductor  # noqa: E402


def matmul_f32() -> None:
    products.cpu_matmul("Matmul, f32", torch.float32, 0.9)


def matmul_bf16() -> None:
    products.cpu_matmul("Matmul, bf16", torch.bfloat16, 1)


def matmul_int8() -> None:
    products.cpu_matmul("Matmul, int8", torch.int8, 1)


def attention() -> None:
    title = "Tile attention, f32, 8 heads x 2048 x 64"
    products.attention_table(title, (8, 2048, 64), torch.float32, "cpu", 1)


def convolution() -> None:
    products.convolution_table("3x3 convolution, f32", torch.float32, "cpu", 0.6)


def warm_call() -> None:
    x, y = torch.randn(2, 8).bfloat16()
    assert torch.equal(workloads.add(x, y), x + y)
    times = race({"ours": lambda: workloads.add(x, y), "peer": lambda: torch.add(x, y)})
    row = [duration(times["ours"]), duration(times["peer"]), ratio(times["ours"] / times["peer"])]
    print_table("Warm call on 8 elements", ["Tegula", "`torch.add`", "Time ratio"], [row])


def seconds_for(function: Callable[..., Any], arguments: list[torch.Tensor]) -> float:
    start = time.perf_counter()
    result = function(*arguments)
    seconds = time.perf_counter() - start
    workloads.check_quantized(arguments, result)
    return seconds


def first_call_with_empty_caches() -> None:
    """Each width is a kernel that neither has seen. The first also pays their one-time set-up."""
    ours, theirs = [], []
    for width in (4096, 1024, 1280, 1536, 2048, 2560):
        arguments = workloads.ADD_RMS_QUANT.arguments((64, width), Data())
        compiles = tg.stats().compiles
        ours.append(seconds_for(tg.jit(workloads.add_rms_quant.__wrapped__), arguments))
        assert tg.stats().compiles == compiles + 1
        theirs.append(seconds_for(inductor(workloads.torch_add_rms_quant), arguments))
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
    subprocess.run([sys.executable, Path(__file__).with_name("device.py")], check=True)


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
    matrices = [matmul_f32, matmul_bf16, matmul_int8, attention, convolution]
    calls = [warm_call, first_call, *models.BENCHMARKS, device]
    sizes = [sweep.sweep, growth.size_scaling, scaling.compile_scaling, threads.thread_scaling]
    harness.run_chosen(
        [*fusions, *matrices, *calls, *sizes],
        {name: rows.family_member(name) for name in rows.FAMILY}
        | {name: functools.partial(layouts.table, [name]) for name in layouts.CASES},
    )


if __name__ == "__main__":
    main()
