"""What is measured: each workload as a user would write it in Tegula, and in PyTorch."""

import torch
from torch.nn import functional

import tegula as tg
from peers import Workload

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
    y = s.to(torch.float32, copy=True)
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


@tg.jit
def layer_norm(x: tg.Tensor, gamma: tg.Tensor, beta: tg.Tensor) -> tg.Tensor:
    h = x if x.dtype == tg.float64 else tg.cast(x, tg.float32)
    deviation = h - tg.mean(h, dim=-1, keepdim=True)
    rstd = tg.rsqrt(tg.mean(deviation * deviation, dim=-1, keepdim=True) + 1e-5)
    return tg.cast(deviation * rstd * gamma + beta, x.dtype)


@tg.jit
def swiglu(gate: tg.Tensor, up: tg.Tensor) -> tg.Tensor:
    """Rounded once, as Inductor rounds it."""
    wide = gate if gate.dtype == tg.float64 else tg.cast(gate, tg.float32)
    return tg.cast(tg.silu(wide) * up, gate.dtype)


@tg.jit
def column_sum(x: tg.Tensor) -> tg.Tensor:
    return tg.sum(x, dim=0)


@tg.jit
def transpose(x: tg.Tensor) -> tg.Tensor:
    return tg.clone(x.T)


def check_transpose(arguments: list[torch.Tensor], result: torch.Tensor) -> None:
    assert result.is_contiguous() and torch.equal(result, arguments[0].T)


ADD_RMS_QUANT = Workload(
    "Add + RMS norm + dynamic int8",
    add_rms_quant,
    [torch_add_rms_quant, torch_add_rms_quant_in_place],
    lambda shape, data: data(shape, shape, shape[-1:]),
    check_quantized,
)
SOFTMAX = Workload("Softmax", softmax, [torch_softmax], lambda shape, data: data(shape))
# `tg.nn.layer_norm` has the same formula, but takes no f64.
PLAIN_LAYER_NORM = Workload(
    "Layer norm",
    layer_norm,
    [lambda x, gamma, beta: functional.layer_norm(x, gamma.shape, gamma, beta)],
    lambda shape, data: data(shape, shape[-1:], shape[-1:]),
)
SWIGLU = Workload(
    "SwiGLU",
    swiglu,
    [lambda gate, up: functional.silu(gate).mul_(up)],
    lambda shape, data: data(shape, shape),
)
COLUMN_SUM = Workload(
    "Column sum", column_sum, [lambda x: x.sum(0)], lambda shape, data: data(shape)
)
TRANSPOSE = Workload(
    "Transpose",
    transpose,
    [lambda x: x.T.contiguous()],
    lambda shape, data: data(shape),
    check_transpose,
)
