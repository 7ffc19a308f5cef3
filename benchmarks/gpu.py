"""The GPU benchmarks, printed as Markdown. Name some of them to run only those."""

import functools
import sys
from collections.abc import Callable, Sequence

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
from harness import print_table
from peers import Data, Shape, Tensor, Workload, compare, header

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


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)


def query_and_cache(shape: Shape, data: Data) -> list[Tensor]:
    """`shape` is the batch and the number of keys."""
    batch, length = shape
    return data((batch, 32, 1, 128), *[(batch, 8, length, 128)] * 2)


def in_a_plan(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function, backend="tegula", dynamic=False)


BF16 = [layouts.BF16]
LAYOUTS: dict[str, layouts.Case] = {
    **layouts.CASES,
    "wide_column_sums": (layouts.CASES["column_sums"][0], [MAIN_SHAPE, (4096, 768)], BF16),
    "wide_embedding": (layouts.EMBEDDING, [(128256, 16384, 4096)], BF16),
}
DECODING: dict[str, layouts.Case] = {
    "logits": (workloads.SOFTMAX, [(1, 151936), (8, 151936)], BF16),
    "few_norms": (norms.ADD_RMS_NORM, [(1, 4096), (8, 4096)], BF16),
    "sampling": (selection.top(50), [(8, 151936)], [layouts.F32]),
    "one_query": (
        Workload("Attention of one query", in_a_plan(attend), [attend], query_and_cache),
        [(1, 4096), (8, 1531)],
        BF16,
    ),
}


def row_table(names: Sequence[str]) -> None:
    lines = []
    for workload, shapes in (ROWS[name] for name in names):
        for shape in shapes:
            times = compare(workload, shape, DATA)
            shares = " / ".join(f"{times.copy / each:.2f}" for each in times[:3])
            case = [workload.title, "x".join(map(str, shape))]
            lines.append([*case, shares, *times.cells()])
    names = ["Workload", "Shape", "Shares of the ceiling: Tegula / eager / Inductor"]
    print_table("Rows in bf16", [*names, *header("cuda")], lines)


def rows() -> None:
    row_table(list(ROWS))


def other_layouts() -> None:
    layouts.table(LAYOUTS.values(), "cuda")


def decoding() -> None:
    layouts.table(DECODING.values(), "cuda", "At the sizes of decoding")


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
        ("fp8", linear_gelu_fp8, fp8_arguments, (1, 16, 4096)),
    ):
        workload = Workload("", in_a_plan(function), [function], arguments, check_linear)
        for count in counts:
            times = compare(workload, (count, 4096), DATA)
            lines.append([dtype, str(count), *times.cells()])
    title = "Linear layer of 4096x4096 with bias and GELU, by `torch.compile`"
    print_table(title, ["Dtype", "Rows", *header("cuda")], lines)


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
    print_table(
        "Warm call of add + RMS norm + dynamic int8, 8x4096", header("cuda"), [times.cells()]
    )


def llama() -> None:
    models.gpu_model_speed(list(models.STEPS))


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}.")
    parts = {name: functools.partial(row_table, [name]) for name in ROWS}
    for name, case in (LAYOUTS | DECODING).items():
        parts[name] = functools.partial(layouts.table, [case], "cuda")
    parts |= {step: functools.partial(models.gpu_model_speed, [step]) for step in models.STEPS}
    everything = [rows, other_layouts, decoding, linear, matmul, attention, convolution]
    everything += [warm_call, llama]
    harness.run_chosen(everything, parts)


if __name__ == "__main__":
    main()
