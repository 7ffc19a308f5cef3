"""The GPU benchmarks, in bf16, printed as Markdown. Name some of them to run only those."""

import sys
from collections.abc import Mapping

import torch

import harness
import norms
import products
import quantize
import selection
import workloads
from harness import duration, print_table, verdict
from peers import Data, Shape, Workload, compare

HEADER = ["Shape", "Tegula", "Eager", "Inductor", "Copy", "Share of ceiling"]
DATA = Data(device="cuda")


def table(workload: Workload, targets: Mapping[Shape, float]) -> None:
    rows = []
    for shape, target in targets.items():
        times = compare(workload, shape, DATA)
        share = verdict(times.copy / times.ours, target)
        rows.append(["x".join(map(str, shape)), *map(duration, times), share])
    print_table(workload.title, HEADER, rows)


def add_rms_norm() -> None:
    table(norms.ADD_RMS_NORM, {(16384, 4096): 0.95})


def add_rms_quant() -> None:
    table(workloads.ADD_RMS_QUANT, {(16384, 4096): 0.95})


def layer_norm() -> None:
    table(norms.LAYER_NORM, {(16384, 4096): 0.92})


def rms_norm_backward() -> None:
    table(norms.RMS_NORM_BACKWARD, {(16384, 4096): 0.85, (8192, 16384): 0.85})


def group_norm() -> None:
    table(norms.GROUP_NORM, {(64, 512, 64, 64): 0.8})


def softmax() -> None:
    table(workloads.SOFTMAX, {(16384, 4096): 0.9, (8192, 16384): 0.9, (1024, 131072): 0.8})


def mx_quantize() -> None:
    table(quantize.MX_QUANTIZE, {(16384, 4096): 0.93})


def top_8() -> None:
    table(selection.TOP_8, {(65536, 256): 0.2})


def matmul() -> None:
    products.gpu_matmul()


def attention() -> None:
    title = "Tile attention against FlashAttention-2, 128 heads x 4096 x 128"
    products.attention_table(title, (128, 4096, 128), torch.bfloat16, "cuda", 0.8)


def convolution() -> None:
    products.convolution_table("3x3 convolution", torch.bfloat16, "cuda", None)


def warm_call() -> None:
    times = compare(workloads.ADD_RMS_QUANT, (8, 4096), DATA)
    row = [*map(duration, times[:3]), verdict(times.inductor / times.ours, 3, suffix="x")]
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
