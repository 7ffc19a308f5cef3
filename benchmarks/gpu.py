"""The GPU benchmarks, printed as Markdown. Name some of them to run only those."""

import functools
import sys
from collections.abc import Sequence

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend

import harness
import layouts
import models
import norms
import products
import quantize
import selection
import workloads
from attention import tile_table
from convolution import convolution as convolution_table
from harness import duration, print_table, ratio
from peers import Data, Shape, Tensor, Workload, compare

DATA = Data(device="cuda")
MAIN_SHAPE = (16384, 4096)
# The last shape of each is odd.
ROWS: dict[str, tuple[Workload, Sequence[Shape]]] = {
    "add_rms_quant": (workloads.ADD_RMS_QUANT, [MAIN_SHAPE, (20011, 3000)]),
    "add_rms_norm": (norms.ADD_RMS_NORM, [MAIN_SHAPE, (9001, 7168)]),
    "layer_norm": (norms.LAYER_NORM, [MAIN_SHAPE, (70001, 768)]),
    "softmax": (workloads.SOFTMAX, [MAIN_SHAPE, (8192, 16384), (1024, 131072), (2003, 50257)]),
    "rms_norm_backward": (norms.RMS_NORM_BACKWARD, [MAIN_SHAPE, (8192, 16384), (30011, 2304)]),
    "group_norm": (norms.GROUP_NORM, [(64, 512, 64, 64), (50, 320, 60, 60)]),
    "mx_quantize": (quantize.MX_QUANTIZE, [MAIN_SHAPE, (20011, 2880)]),
    "top_8": (selection.TOP_8, [(65536, 256), (100003, 160)]),
}


def row_table(names: Sequence[str]) -> None:
    lines = []
    for workload, shapes in (ROWS[name] for name in names):
        for shape in shapes:
            times = compare(workload, shape, DATA)
            shares = [f"{times.copy / each:.2f}" for each in times[:3]]
            case = [workload.title, "x".join(map(str, shape))]
            lines.append([*case, duration(times.ours), *shares, ratio(times.speed_up)])
    header = ["Workload", "Shape", "Time", "Tegula", "Eager", "Inductor", "Speed-up on best peer"]
    print_table("Rows in bf16, as shares of the ceiling", header, lines)


def rows() -> None:
    row_table(list(ROWS))


def other_layouts() -> None:
    layouts.table(list(layouts.CASES), "cuda")


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.gelu(functional.linear(x, weight, bias))


def linear_gelu_fp8(x: Tensor, weight: Tensor, bias: Tensor, scale: Tensor) -> Tensor:
    return functional.gelu(torch._scaled_mm(x, weight.T, scale, scale, bias, out_dtype=bias.dtype))


def linear_arguments(shape: Shape, data: Data) -> list[Tensor]:
    x, weight, bias = data(shape, (shape[1], shape[1]), shape[1:])
    return [x, weight / shape[1] ** 0.5, bias]


def fp8_arguments(shape: Shape, data: Data) -> list[Tensor]:
    x, weight, bias = data(shape, (shape[1], shape[1]), shape[1:])
    codes = [each.to(torch.float8_e4m3fn) for each in (x, weight)]
    return [*codes, bias, torch.tensor(shape[1] ** -0.25)]


def check_linear(arguments: list[Tensor], result: Tensor) -> None:
    x, weight, bias, *scale = (each.double() for each in arguments)
    expected = linear_gelu(x * scale[0] ** 2 if scale else x, weight, bias)
    torch.testing.assert_close(result.double(), expected, rtol=2e-2, atol=2e-2)


def linear() -> None:
    lines = []
    for dtype, function, arguments, counts in (
        ("bf16", linear_gelu, linear_arguments, (1, 16, 128, 4096)),
        ("fp8", linear_gelu_fp8, fp8_arguments, (16, 4096)),
    ):
        ours = torch.compile(function, backend="tegula", dynamic=False)
        workload = Workload("", ours, [function], arguments, check_linear)
        for count in counts:
            times = compare(workload, (count, 4096), DATA)
            lines.append([dtype, str(count), *map(duration, times[:3]), ratio(times.speed_up)])
    header = ["Dtype", "Rows", "Tegula", "Eager", "Inductor", "Speed-up on best peer"]
    print_table("Linear layer of 4096x4096 with bias and GELU, by `torch.compile`", header, lines)


def matmul() -> None:
    products.gpu_matmul()


def attention() -> None:
    title = "Tile attention in bf16, 128 heads x 4096 x 128"
    peers = {"FlashAttention-2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    tile_table(title, (128, 4096, 128), torch.bfloat16, "cuda", peers)


def convolution() -> None:
    convolution_table([torch.bfloat16], "cuda")


def warm_call() -> None:
    times = compare(workloads.ADD_RMS_QUANT, (8, 4096), DATA)
    row = [*map(duration, times[:3]), ratio(times.speed_up)]
    header = ["Tegula", "Eager", "Inductor", "Speed-up on best peer"]
    print_table("Warm call of add + RMS norm + dynamic int8, 8x4096", header, [row])


def llama() -> None:
    models.gpu_model_speed(list(models.STEPS))


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}.")
    parts = {name: functools.partial(row_table, [name]) for name in ROWS}
    parts |= {name: functools.partial(layouts.table, [name], "cuda") for name in layouts.CASES}
    parts |= {step: functools.partial(models.gpu_model_speed, [step]) for step in models.STEPS}
    everything = [rows, other_layouts, linear, matmul, attention, convolution, warm_call, llama]
    harness.run_chosen(everything, parts)


if __name__ == "__main__":
    main()
