"""The GPU benchmarks, in bf16, printed as Markdown. Name some of them to run only those."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

import harness
import norms
import products
import quantize
import selection
import workloads
from harness import duration, print_table, verdict

HEADER = ["Shape", "Tegula", "Eager", "Inductor", "Copy", "Share of ceiling"]


def race(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    return harness.race(contenders, wait=torch.cuda.synchronize)


random = functools.partial(norms.random, "cuda")


def contenders_for(
    ours: Callable[..., Any], peer: Callable[..., Any], arguments: list[torch.Tensor]
) -> dict[str, Callable[[], object]]:
    torch.compiler.reset()
    functions = {"ours": ours, "eager": peer, "inductor": torch.compile(peer, dynamic=False)}
    for function in functions.values():
        if ours is workloads.add_rms_quant:
            workloads.check_quantized(arguments, function(*arguments))
        elif ours is quantize.mx_quantize:
            quantize.check_mx(arguments[0], function(*arguments))
        elif ours is selection.top_8:
            selection.check_top_8(arguments[0], function(*arguments))
        else:
            norms.check(peer, arguments, function(*arguments))
    return {name: functools.partial(function, *arguments) for name, function in functions.items()}


def measure(
    ours: Callable[..., Any], peer: Callable[..., Any], arguments: list[torch.Tensor], target: float
) -> list[str]:
    moved_bytes = sum(tensor.nbytes for tensor in (*arguments, *norms.as_tuple(ours(*arguments))))
    source = torch.empty(moved_bytes // 8, device="cuda")
    times = race({**contenders_for(ours, peer, arguments), "copy": source.clone})
    shape = "x".join(map(str, arguments[0].shape))
    return [shape, *map(duration, times.values()), verdict(times["copy"] / times["ours"], target)]


def norm_table(workload: norms.Workload, shapes: list[tuple[int, ...]], target: float) -> None:
    title, ours, formulations, arguments_for = workload
    rows = [measure(ours, formulations[0], arguments_for(one, "cuda"), target) for one in shapes]
    print_table(title, HEADER, rows)


def add_rms_norm() -> None:
    norm_table(norms.ADD_RMS_NORM, [(16384, 4096)], 0.95)


def add_rms_quant() -> None:
    arguments = random((16384, 4096), (16384, 4096), (4096,))
    row = measure(workloads.add_rms_quant, workloads.torch_add_rms_quant, arguments, 0.95)
    print_table("Add + RMS norm + dynamic int8", HEADER, [row])


def layer_norm() -> None:
    norm_table(norms.LAYER_NORM, [(16384, 4096)], 0.92)


def rms_norm_backward() -> None:
    norm_table(norms.RMS_NORM_BACKWARD, [(16384, 4096), (8192, 16384)], 0.85)


def group_norm() -> None:
    norm_table(norms.GROUP_NORM, [(64, 512, 64, 64)], 0.8)


def softmax() -> None:
    targets = {(16384, 4096): 0.9, (8192, 16384): 0.9, (1024, 131072): 0.8}
    rows = [
        measure(workloads.softmax, workloads.torch_softmax, random(shape), target)
        for shape, target in targets.items()
    ]
    print_table("Softmax", HEADER, rows)


def mx_quantize() -> None:
    row = measure(quantize.mx_quantize, quantize.torch_mx_quantize, random((16384, 4096)), 0.93)
    print_table("MX quantise", HEADER, [row])


def top_8() -> None:
    row = measure(selection.top_8, selection.torch_top_8, random((65536, 256)), 0.2)
    print_table("Top 8 of 256", HEADER, [row])


def matmul() -> None:
    products.gpu_matmul()


def attention() -> None:
    title = "Tile attention against FlashAttention-2, 128 heads x 4096 x 128"
    products.attention_table(title, (128, 4096, 128), torch.bfloat16, "cuda", 0.8)


def convolution() -> None:
    products.convolution_table("3x3 convolution", torch.bfloat16, "cuda", None)


def warm_call() -> None:
    arguments = random((8, 4096), (8, 4096), (4096,))
    times = race(contenders_for(workloads.add_rms_quant, workloads.torch_add_rms_quant, arguments))
    row = [
        *map(duration, times.values()),
        verdict(times["inductor"] / times["ours"], 3, suffix="x"),
    ]
    header = ["Tegula", "Eager", "Inductor", "Speed-up on Inductor"]
    print_table("Warm call of add + RMS norm + dynamic int8, 8x4096", header, [row])


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}.")
    rows = [add_rms_norm, add_rms_quant, layer_norm, softmax, rms_norm_backward, group_norm]
    harness.run_chosen([*rows, mx_quantize, top_8, matmul, attention, convolution, warm_call])


if __name__ == "__main__":
    main()
