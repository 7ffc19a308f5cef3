"""MX quantisation and RoPE, as a user would write them in Tegula and in PyTorch."""

import torch

import tegula as tg
from peers import Data, Shape, Workload

Pair = tuple[torch.Tensor, torch.Tensor]
BLOCK = 32


@tg.jit
def mx_quantize(x: tg.Tensor) -> tuple[tg.Tensor, ...]:
    return tg.quantize_mx(x)


def in_blocks(x: torch.Tensor) -> torch.Tensor:
    if x.shape[-1] % BLOCK:
        x = torch.nn.functional.pad(x, (0, -x.shape[-1] % BLOCK))
    return torch.unflatten(x, -1, (-1, BLOCK))


def as_mx(scaled: torch.Tensor, codes: torch.Tensor, width: int) -> Pair:
    # Cut to the width before the cast, Inductor 2.16 gives wrong codes. The cut is left a view.
    q = scaled.to(torch.float8_e4m3fn).flatten(-2)[..., :width]
    return q, codes.squeeze(-1).to(torch.uint8).view(torch.float8_e8m0fnu)


def torch_mx_quantize(x: torch.Tensor) -> Pair:
    """The scales come from exponent bits. Unlike Tegula, it does not look for NaN or infinity."""
    blocks = in_blocks(x).float()
    codes = ((blocks.abs().amax(-1, keepdim=True).view(torch.int32) >> 23) - 8).clamp_min(0)
    reciprocal = ((254 - codes) << 23).view(torch.float32)
    return as_mx((blocks * reciprocal).clamp(-448, 448), codes, x.shape[-1])


def torch_mx_quantize_in_bf16(x: torch.Tensor) -> Pair:
    """The same with half the traffic, since scaling by a power of two is exact in bf16 too."""
    blocks = in_blocks(x)
    codes = ((blocks.abs().amax(-1, keepdim=True).view(torch.int16) >> 7) - 8).clamp_min_(0)
    reciprocal = ((254 - codes) << 7).view(torch.bfloat16)
    return as_mx((blocks * reciprocal).clamp_(-448, 448), codes, x.shape[-1])


def check_mx(arguments: list[torch.Tensor], result: Pair) -> None:
    (x,) = arguments
    top = in_blocks(x).abs().amax(-1).double()
    scales = torch.exp2(torch.frexp(top).exponent.double() - 9)
    scaled = x / scales.repeat_interleave(BLOCK, -1)[..., : x.shape[-1]]
    assert torch.equal(result[1].view(torch.uint8).double(), scales.log2().round() + 127)
    assert torch.equal(result[0].float(), scaled.clamp(-448, 448).to(torch.float8_e4m3fn).float())


def rope_arguments(shape: Shape, data: Data) -> list[torch.Tensor]:
    """For tokens, heads and features."""
    half = shape[2] // 2
    angles = torch.arange(shape[0])[:, None, None] * 10000 ** (-torch.arange(half) / half)
    return [*data(shape), angles.cos(), angles.sin()]


@tg.jit
def rope(x: tg.Tensor, cos: tg.Tensor, sin: tg.Tensor) -> tg.Tensor:
    out: tg.Tensor = tg.empty_like(x)
    (a, b), (low, high) = x.chunk(2, -1), out.chunk(2, -1)
    low[...] = a * cos - b * sin
    high[...] = b * cos + a * sin
    return out


def torch_rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([(a * cos - b * sin).to(x.dtype), (b * cos + a * sin).to(x.dtype)], -1)


def torch_rope_in_place(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """The same with the fewest temporaries."""
    halves = torch.unflatten(x.float(), -1, (2, -1))
    out = halves * cos[:, None]
    out[:, :, 0].addcmul_(halves[:, :, 1], sin, value=-1)
    out[:, :, 1].addcmul_(halves[:, :, 0], sin)
    return out.flatten(2).to(x.dtype)


def check_rope(arguments: list[torch.Tensor], result: torch.Tensor) -> None:
    expected = torch_rope(*(argument.double() for argument in arguments))
    torch.testing.assert_close(result.double(), expected, rtol=2**-8, atol=1e-6)


MX_QUANTIZE = Workload(
    "MX quantise to e4m3",
    mx_quantize,
    [torch_mx_quantize, torch_mx_quantize_in_bf16],
    lambda shape, data: data(shape),
    check_mx,
)
ROPE = Workload("RoPE", rope, [torch_rope, torch_rope_in_place], rope_arguments, check_rope)
