"""Derived gradients of plain PyTorch functions, against our hand-written ones and PyTorch's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import tegula as tg
from harness import duration, print_table, race, verdict
from peers import Data, Shape, Tensor, inductor

SHAPES = [(512, 1024), (4096, 4096), (4099, 1000)]
Layer = Callable[..., Tensor]


def rms_norm(x: Tensor, gamma: Tensor) -> Tensor:
    h = x.float()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + 1e-6) * gamma).type_as(x)


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return functional.layer_norm(x, gamma.shape, gamma, beta)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return (functional.silu(gate.float()) * up).type_as(gate)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), target)


class Case(NamedTuple):
    title: str
    plain: Layer
    arguments: Callable[[Shape, Data], list[Tensor]]
    by_hand: Layer | None = None
    shapes: Sequence[Shape] = SHAPES


CASES = [
    Case(
        "RMS norm",
        rms_norm,
        lambda shape, data: data(shape, shape[-1:]),
        lambda x, gamma: tg.nn.rms_norm(x, gamma).y,
    ),
    Case(
        "Layer norm",
        layer_norm,
        lambda shape, data: data(shape, shape[-1:], shape[-1:]),
        lambda x, gamma, beta: tg.nn.layer_norm(x, gamma, beta).y,
    ),
    Case("SwiGLU", swiglu, lambda shape, data: data(shape, shape)),
    Case(
        "Cross-entropy",
        cross_entropy,
        lambda shape, data: [*data(shape), torch.randint(shape[1], shape[:1])],
        shapes=[(512, 1024), (512, 32000), (4099, 1000)],
    ),
]


def backward_of(layer: Layer, arguments: list[Tensor], dy: Tensor) -> Callable[[], Any]:
    y, inputs = layer(*arguments), [x for x in arguments if x.requires_grad]
    return lambda: torch.autograd.grad(y, inputs, dy, retain_graph=True)


def step_of(layer: Layer, arguments: list[Tensor], dy: Tensor) -> Callable[[], Any]:
    inputs = [x for x in arguments if x.requires_grad]
    return lambda: torch.autograd.grad(layer(*arguments), inputs, dy)


def check(case: Case, derived: Layer, arguments: list[Tensor], dy: Tensor) -> None:
    exact = [x.detach().double().requires_grad_() if x.requires_grad else x for x in arguments]
    y = case.plain(*exact)
    expected = step_of(case.plain, exact, dy.to(y.dtype))()
    error = 2e-2 if arguments[0].itemsize == 2 else 1e-4
    for got, wanted in zip(step_of(derived, arguments, dy)(), expected, strict=True):
        margin = error * wanted.abs().mean().item()
        torch.testing.assert_close(got.double(), wanted, rtol=error, atol=margin)


def row_of(case: Case, shape: Shape, dtype: torch.dtype) -> list[str]:
    torch.compiler.reset()
    arguments = [
        x.requires_grad_(x.is_floating_point()) for x in case.arguments(shape, Data(dtype))
    ]
    dy = torch.randn_like(case.plain(*arguments))
    derived = tg.jit(case.plain)
    check(case, derived, arguments, dy)
    layers: dict[str, Layer] = {
        "derived": derived,
        "eager": case.plain,
        "inductor": inductor(case.plain),
    }
    steps = race({name: step_of(layer, arguments, dy) for name, layer in layers.items()})
    row = [case.title, "x".join(map(str, shape)), *map(duration, steps.values())]
    row.append(verdict(steps["inductor"] / steps["derived"], 1.3, suffix="x"))
    if case.by_hand is None:
        return [*row, "", "", ""]
    layers = {"derived": derived, "by hand": case.by_hand}
    times = race({name: backward_of(layer, arguments, dy) for name, layer in layers.items()})
    share = verdict(times["by hand"] / times["derived"], 0.9, suffix="x")
    return [*row, *map(duration, times.values()), share]


def gradients() -> None:
    header = ["Layer", "Shape", "Forward and backward", "Eager", "Inductor"]
    header += ["Speed-up on Inductor", "Backward alone", "By hand", "Speed-up on that"]
    for name, dtype in (("bf16", torch.bfloat16), ("f32", torch.float32)):
        rows = [row_of(case, shape, dtype) for case in CASES for shape in case.shapes]
        print_table(f"Derived gradients, {name}", header, rows)
