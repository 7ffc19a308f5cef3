"""What is measured: each workload as a user would write it in Tegula, and in PyTorch."""

import torch

import tegula as tg

Quantized = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


@tg.jit
def add_rms_quant(
    x: tg.Tensor, residual: tg.Tensor, gamma: tg.Tensor, eps: float = 1e-6
) -> tuple[tg.Tensor, tg.Tensor, tg.Tensor]:
    s = x + residual
    h = tg.cast(s, tg.float32)
    y = h * tg.rsqrt(tg.mean(h * h, dim=-1, keepdim=True) + eps) * gamma
    scale = tg.maximum(tg.amax(tg.abs(y), dim=-1, keepdim=True) / 127, 1e-30)
    return tg.cast(y / scale, tg.int8, rounding="nearest_even", saturate=True), scale, s


def torch_add_rms_quant(x: torch.Tensor, residual: torch.Tensor, gamma: torch.Tensor) -> Quantized:
    s = x + residual
    h = s.float()
    y = h * torch.rsqrt((h * h).mean(-1, keepdim=True) + 1e-6) * gamma
    scale = (y.abs().amax(-1, keepdim=True) / 127).clamp_min(1e-30)
    return (y / scale).round().clamp(-128, 127).to(torch.int8), scale, s


def torch_add_rms_quant_in_place(
    x: torch.Tensor, residual: torch.Tensor, gamma: torch.Tensor
) -> Quantized:
    """The same with the fewest temporaries, and no clamp since the scale makes it needless."""
    s = x + residual
    y = s.float()
    mean_square = torch.linalg.vector_norm(y, dim=-1, keepdim=True).square_().div_(y.shape[-1])
    y.mul_(mean_square.add_(1e-6).rsqrt_()).mul_(gamma.float())
    scale = y.abs().amax(-1, keepdim=True).div_(127).clamp_min_(1e-30)
    return y.div_(scale).round_().to(torch.int8), scale, s


def check_quantized(arguments: list[torch.Tensor], result: Quantized) -> None:
    x, residual, gamma = arguments
    codes, scale, total = result
    h = (x + residual).double()
    y = h * torch.rsqrt((h * h).mean(-1, keepdim=True) + 1e-6) * gamma.double()
    assert torch.equal(total, x + residual)
    # Inductor leaves out the rounding of the sum to bf16, which can move a code by one more.
    assert (codes.double() - y / scale.double()).abs().max() < 1.5
    torch.testing.assert_close(scale.double(), y.abs().amax(-1, True) / 127, rtol=1e-2, atol=0)


@tg.jit
def softmax(x: tg.Tensor) -> tg.Tensor:
    return tg.softmax(x, dim=-1)


def torch_softmax(x: torch.Tensor) -> torch.Tensor:
    return torch.softmax(x, dim=-1)


@tg.jit
def add(x: tg.Tensor, y: tg.Tensor) -> tg.Tensor:
    return x + y
