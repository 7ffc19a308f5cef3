"""Convolution against PyTorch's, in both layouts."""

import functools
from collections.abc import Sequence

import torch

import tegula as tg
from product_table import Row, Work, measure, random, report

# The images, and then the outputs, the side of the window and the groups.
LAYERS = {
    "3x3, 8x64x56x56": ((8, 64, 56, 56), 64, 3, 1),
    "3x3, 5x200x17x19": ((5, 200, 17, 19), 200, 3, 1),
    "7x7 depthwise, 4x96x56x56": ((4, 96, 56, 56), 96, 7, 96),
}


@tg.jit
def convolve(
    x: tg.Tensor, weight: tg.Tensor, padding: int, groups: int, order: tuple[int, ...]
) -> tg.Tensor:
    result: tg.Tensor = tg.with_dim_order(tg.conv(x, weight, padding=padding, groups=groups), order)
    return result


def row_for(name: str, dtype: torch.dtype, device: str, is_last: bool) -> Row:
    shape, outputs, side, groups = LAYERS[name]
    layout = torch.channels_last if is_last else torch.contiguous_format
    x, weight = (
        random(each, dtype, device).contiguous(memory_format=layout)
        for each in (shape, (outputs, shape[1] // groups, side, side))
    )
    peer = functools.partial(torch.nn.functional.conv2d, padding=side // 2, groups=groups)
    expected = peer(x.double(), weight.double())
    # No instruction multiplies narrow floats one by one, so a depthwise sum is of f32.
    work = Work(
        expected.numel() * weight[0].numel(), dtype if groups == 1 else torch.float32, x.nbytes
    )
    ours = functools.partial(
        convolve, x, weight, side // 2, groups, (0, 2, 3, 1) if is_last else (0, 1, 2, 3)
    )
    case = f"{name}, {'bf16' if dtype == torch.bfloat16 else 'f32'}{', channels-last' * is_last}"
    return measure(case, ours, [functools.partial(peer, x, weight)], expected, work)


def convolution(
    dtypes: Sequence[torch.dtype] = (torch.float32, torch.bfloat16), device: str = "cpu"
) -> Sequence[Row]:
    return report(
        "Convolution",
        [
            row_for(name, dtype, device, is_last)
            for name in LAYERS
            for dtype in dtypes
            for is_last in (False, True)
        ],
    )
