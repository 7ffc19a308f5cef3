"""The CPU's tables of row workloads."""

import statistics
from collections.abc import Callable, Sequence

import torch

import norms
import quantize
import selection
import workloads
from harness import duration, print_table, ratio
from peers import Data, Shape, Workload, compare

SHAPES = [(4, 4096), (64, 4096), (4096, 4096), (4099, 1000)]
# Beside those, very many short rows and a few long ones.
BACKWARD_SHAPES = [*SHAPES, (262144, 64), (8, 262144)]
# These have about as many elements as SHAPES.
IMAGE_SHAPES = [(1, 256, 8, 8), (4, 256, 16, 16), (8, 512, 64, 64), (13, 320, 31, 32)]
HEAD_SHAPES = [(4, 32, 128), (64, 32, 128), (4096, 32, 128), (4099, 10, 100)]
EXPERT_SHAPES = [(rows * width // 256, 256) for rows, width in SHAPES]

# These share one geometric mean.
FAMILY: dict[str, tuple[Workload, Sequence[Shape]]] = {
    "rms_norm": (norms.RMS_NORM, SHAPES),
    "layer_norm": (norms.LAYER_NORM, SHAPES),
    "rms_norm_backward": (norms.RMS_NORM_BACKWARD, BACKWARD_SHAPES),
    "layer_norm_backward": (norms.LAYER_NORM_BACKWARD, BACKWARD_SHAPES),
    "group_norm": (norms.GROUP_NORM, IMAGE_SHAPES),
    "swiglu": (workloads.SWIGLU, SHAPES),
    "rope": (quantize.ROPE, HEAD_SHAPES),
    "mx_quantize": (quantize.MX_QUANTIZE, SHAPES),
    "top_8": (selection.TOP_8, EXPERT_SHAPES),
    "column_sum": (workloads.COLUMN_SUM, SHAPES),
    "transpose": (workloads.TRANSPOSE, SHAPES),
}
HEADER = ["Shape", "Tegula", "Eager", "Inductor", "Speed-up on best peer", "Share of ceiling"]


def table(
    workload: Workload, shapes: Sequence[Shape], dtype: torch.dtype = torch.bfloat16
) -> list[float]:
    """Prints it, and returns the speed-ups."""
    races = {shape: compare(workload, shape, Data(dtype)) for shape in shapes}
    rows = [
        [
            "x".join(map(str, shape)),
            *map(duration, times[:3]),
            ratio(times.speed_up),
            f"{times.copy / times.ours:.2f}",
        ]
        for shape, times in races.items()
    ]
    print_table(f"{workload.title}, {'f32' if dtype == torch.float32 else 'bf16'}", HEADER, rows)
    return [times.speed_up for times in races.values()]


def add_rms_quant() -> None:
    table(workloads.ADD_RMS_QUANT, SHAPES)


def softmax() -> None:
    table(workloads.SOFTMAX, SHAPES, torch.float32)


def family_member(name: str) -> Callable[[], list[float]]:
    return lambda: table(*FAMILY[name])


def row_family() -> None:
    ratios = [each for name in FAMILY for each in family_member(name)()]
    row = [str(len(ratios)), ratio(statistics.geometric_mean(ratios)), ratio(min(ratios))]
    print_table("From RMS norm to transpose", ["Cases", "Geometric mean", "Lowest"], [row])
