"""The CPU benchmarks, printed as Markdown. Name some of them to run only those."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import harness

harness.restart_without_page_faults()

import torch  # noqa: E402
from torch._inductor.cpu_vec_isa import invalid_vec_isa, pick_vec_isa  # noqa: E402

import models  # noqa: E402
import norms  # noqa: E402
import products  # noqa: E402
import quantize  # noqa: E402
import scaling  # noqa: E402
import selection  # noqa: E402
import tegula as tg  # noqa: E402
import workloads  # noqa: E402
from harness import duration, print_table, race, verdict  # noqa: E402

SHAPES = [(4, 4096), (64, 4096), (4096, 4096), (4099, 1000)]
MEMORY_SHAPE = (4096, 4096)
# Beside those, very many short rows and a few long ones.
BACKWARD_SHAPES = [*SHAPES, (262144, 64), (8, 262144)]
# About as many elements as SHAPES have.
IMAGE_SHAPES = [(1, 256, 8, 8), (4, 256, 16, 16), (8, 512, 64, 64), (13, 320, 31, 32)]
HEADER = ["Shape", "Tegula", "Eager", "Inductor", "Speed-up on best peer", "Share of ceiling"]


def inductor(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled afresh for one static shape, which is Inductor's fastest code."""
    return torch.compile(function, dynamic=False, fullgraph=True)


def copier(moved_bytes: int) -> Callable[[], object]:
    """A plain threaded copy that reads and writes `moved_bytes` in all."""
    source = torch.randn(moved_bytes // 8)
    return source.clone


def measure(
    ours: Callable[..., Any],
    formulations: list[Callable[..., Any]],
    arguments: list[torch.Tensor],
    check: Callable[[Any], None],
    targets: tuple[float | None, float | None],
) -> list[str]:
    """One row of a table. Each peer gets the best of the formulations."""
    torch.compiler.reset()
    functions = {"ours": ours}
    for number, formulation in enumerate(formulations):
        functions |= {f"eager {number}": formulation, f"inductor {number}": inductor(formulation)}
    contenders: dict[str, Callable[[], object]] = {}
    for name, function in functions.items():
        check(function(*arguments))
        contenders[name] = functools.partial(function, *arguments)
    touched = [*arguments, *norms.as_tuple(ours(*arguments))]
    times = race({**contenders, "copy": copier(sum(tensor.nbytes for tensor in touched))})

    eager, compiled = (
        min(seconds for name, seconds in times.items() if name.startswith(peer))
        for peer in ("eager", "inductor")
    )
    return [
        "x".join(map(str, arguments[0].shape)),
        *map(duration, (times["ours"], eager, compiled)),
        verdict(min(eager, compiled) / times["ours"], targets[0], suffix="x"),
        verdict(times["copy"] / times["ours"], targets[1]),
    ]


def quantize_arguments(shape: tuple[int, int]) -> list[torch.Tensor]:
    return [torch.randn(size).bfloat16() for size in (shape, shape, shape[1:])]


def add_rms_quant() -> None:
    formulations = [workloads.torch_add_rms_quant, workloads.torch_add_rms_quant_in_place]
    rows = []
    for shape in SHAPES:
        arguments = quantize_arguments(shape)
        check = functools.partial(workloads.check_quantized, arguments)
        targets = (2, 0.75 if shape == MEMORY_SHAPE else None)
        rows.append(measure(workloads.add_rms_quant, [*formulations], arguments, check, targets))
    print_table("Add + RMS norm + dynamic int8, bf16", HEADER, rows)


def softmax() -> None:
    rows = []
    for shape in SHAPES:
        x = torch.randn(shape)
        expected = torch.softmax(x.double(), -1).float()
        check = functools.partial(torch.testing.assert_close, expected=expected, rtol=1e-5, atol=0)
        targets = (1.3 if shape[0] >= 64 else None, 0.7 if shape == MEMORY_SHAPE else None)
        rows.append(measure(workloads.softmax, [workloads.torch_softmax], [x], check, targets))
    print_table("Softmax, f32", HEADER, rows)


def norm_table(workload: norms.Workload, shapes: Sequence[tuple[int, ...]]) -> None:
    title, ours, formulations, arguments_for = workload
    rows = []
    for shape in shapes:
        arguments = arguments_for(shape, "cpu")
        norms.check(formulations[0], arguments, ours(*arguments))
        # ATen's layer norm sums its parameter gradients in bf16, far outside the tolerance.
        check = functools.partial(norms.check, formulations[0], arguments, fields=1)
        rows.append(measure(ours, formulations, arguments, check, (1.5, None)))
    print_table(f"{title}, bf16", HEADER, rows)


def rms_norm() -> None:
    norm_table(norms.RMS_NORM, SHAPES)


def layer_norm() -> None:
    norm_table(norms.LAYER_NORM, SHAPES)


def rms_norm_backward() -> None:
    norm_table(norms.RMS_NORM_BACKWARD, BACKWARD_SHAPES)


def layer_norm_backward() -> None:
    norm_table(norms.LAYER_NORM_BACKWARD, BACKWARD_SHAPES)


def group_norm() -> None:
    norm_table(norms.GROUP_NORM, IMAGE_SHAPES)


def mx_quantize() -> None:
    formulations = [quantize.torch_mx_quantize, quantize.torch_mx_quantize_in_bf16]
    rows = []
    for shape in SHAPES:
        x = torch.randn(shape).bfloat16()
        check = functools.partial(quantize.check_mx, x)
        rows.append(measure(quantize.mx_quantize, [*formulations], [x], check, (1.5, None)))
    print_table("MX quantise, bf16 to e4m3", HEADER, rows)


def rope() -> None:
    formulations = [quantize.torch_rope, quantize.torch_rope_in_place]
    rows = []
    for shape in SHAPES:
        arguments = quantize.rope_arguments(shape)
        check = functools.partial(quantize.check_rope, arguments)
        rows.append(measure(quantize.rope, [*formulations], arguments, check, (1.5, None)))
    print_table("RoPE, bf16", HEADER, rows)


def top_8() -> None:
    rows = []
    for shape in SHAPES:
        # As many elements as the other workloads have, in rows of 256.
        x = torch.randn(shape[0] * shape[1] // 256, 256).bfloat16()
        check = functools.partial(selection.check_top_8, x)
        rows.append(measure(selection.top_8, [selection.torch_top_8], [x], check, (1.5, None)))
    print_table("Top 8 of 256, bf16", HEADER, rows)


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
    ratio = verdict(times["ours"] / times["peer"], 2, suffix="x", at_most=True)
    row = [duration(times["ours"]), duration(times["peer"]), ratio]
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
        arguments = quantize_arguments((64, width))
        compiles = tg.stats().compiles
        ours.append(seconds_for(tg.jit(workloads.add_rms_quant.__wrapped__), arguments))
        assert tg.stats().compiles == compiles + 1
        theirs.append(seconds_for(inductor(workloads.torch_add_rms_quant), arguments))
    own, peer = statistics.median(ours[1:]), statistics.median(theirs[1:])
    rows = [
        [
            "A new function",
            verdict(own, 0.5, suffix=" s", at_most=True),
            duration(peer),
            verdict(peer / own, 5, suffix="x"),
        ],
        [
            "The first ever, with empty caches",
            duration(ours[0]),
            duration(theirs[0]),
            verdict(theirs[0] / ours[0], None, suffix="x"),
        ],
    ]
    print_table(
        "First call of add + RMS norm + dynamic int8",
        ["Case", "Tegula", "Inductor", "Speed-up"],
        rows,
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
    matrices = [matmul_f32, matmul_bf16, matmul_int8, attention, convolution]
    norm_rows = [rms_norm, layer_norm, rms_norm_backward, layer_norm_backward, group_norm]
    rows = [add_rms_quant, softmax, *norm_rows, mx_quantize, rope, top_8]
    harness.run_chosen(
        [
            *rows,
            *matrices,
            warm_call,
            first_call,
            scaling.compile_scaling,
            *models.BENCHMARKS,
            device,
        ]
    )


if __name__ == "__main__":
    main()
