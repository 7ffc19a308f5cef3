"""The norms of `tg.nn` and their gradients, beside PyTorch's formulations of them."""

from typing import Any

import torch
from torch.nn import functional

import tegula as tg
from peers import Data, Shape, Tensor, Workload

GROUPS = 32


def torch_rms_norm(x: Tensor, gamma: Tensor) -> Tensor:
    return functional.rms_norm(x, gamma.shape, gamma, 1e-6)


def torch_add_rms_norm(x: Tensor, residual: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return torch_rms_norm(total, gamma), total


def torch_rms_norm_backward(dy: Tensor, x: Tensor, rstd: Tensor, gamma: Tensor) -> Any:
    h = x * rstd
    dyh = dy * h
    dx = (dy.to(h.dtype) * gamma).sub_(h.mul((dyh * gamma).mean(-1, keepdim=True))).mul_(rstd)
    return dx.to(x.dtype), dyh.sum(0)


def torch_layer_norm_backward(
    dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, gamma: Tensor
) -> Any:
    h = (x - mean) * rstd
    upstream = dy.to(h.dtype)
    g = upstream * gamma
    dx = (g - g.mean(-1, keepdim=True) - h * (g * h).mean(-1, keepdim=True)) * rstd
    return dx.to(x.dtype), (upstream * h).sum(0), upstream.sum(0)


def aten_layer_norm_backward(
    dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, gamma: Tensor
) -> Any:
    """With float32 statistics, PyTorch's kernel needs a float32 gamma."""
    weight = gamma.to(mean.dtype)
    backward = torch.ops.aten.native_layer_norm_backward
    return tuple(backward(dy, x, gamma.shape, mean, rstd, weight, weight, [True] * 3))


def rms_backward_arguments(shape: Shape, data: Data) -> list[Tensor]:
    dy, x, gamma = data(shape, shape, shape[-1:])
    return [dy, x, tg.nn.rms_norm(x, gamma).rstd, gamma]


def layer_backward_arguments(shape: Shape, data: Data) -> list[Tensor]:
    dy, x, gamma = data(shape, shape, shape[-1:])
    return [dy, x, *tg.nn.layer_norm(x)[1:], gamma]


RMS_NORM = Workload(
    "RMS norm",
    lambda x, gamma: tg.nn.rms_norm(x, gamma, outputs={"y"}).y,
    [torch_rms_norm],
    lambda shape, data: data(shape, shape[-1:]),
)
ADD_RMS_NORM = Workload(
    "Add + RMS norm",
    lambda x, residual, gamma: tg.nn.add_rms_norm(x, residual, gamma, outputs={"y", "sum"})[:2],
    [torch_add_rms_norm],
    lambda shape, data: data(shape, shape, shape[-1:]),
)
LAYER_NORM = Workload(
    "Layer norm",
    lambda x, gamma, beta: tg.nn.layer_norm(x, gamma, beta, outputs={"y"}).y,
    [lambda x, gamma, beta: functional.layer_norm(x, gamma.shape, gamma, beta)],
    lambda shape, data: data(shape, shape[-1:], shape[-1:]),
)
RMS_NORM_BACKWARD = Workload(
    "RMS norm backward",
    lambda dy, x, rstd, gamma: tg.nn.rms_norm_backward(dy, x, rstd, gamma)[:2],
    [torch_rms_norm_backward],
    rms_backward_arguments,
)
LAYER_NORM_BACKWARD = Workload(
    "Layer norm backward",
    tg.nn.layer_norm_backward,
    [torch_layer_norm_backward, aten_layer_norm_backward],
    layer_backward_arguments,
    # ATen sums the parameters' gradients in bf16, far outside the tolerance.
    sound_peer_results=1,
)
GROUP_NORM = Workload(
    f"Group norm, {GROUPS} groups",
    lambda x, gamma, beta: tg.nn.group_norm(x, GROUPS, gamma, beta, outputs={"y"}).y,
    [lambda x, gamma, beta: functional.group_norm(x, GROUPS, gamma, beta)],
    lambda shape, data: data(shape, shape[1:2], shape[1:2]),
)
