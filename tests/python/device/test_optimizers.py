"""Fused and `foreach` optimisers round as they do on the CPU."""

import pytest
import torch
from torch import optim

from device.calls import launches_of, no_new_kernels

pytestmark = pytest.mark.usefixtures("strict")

FUSED = [
    (optim.AdamW, {}, torch.float32),
    (optim.Adam, {"amsgrad": True, "maximize": True}, torch.float32),
    (optim.SGD, {"momentum": 0.9, "nesterov": True}, torch.float64),
    (optim.Adagrad, {"lr_decay": 0.1}, torch.float32),
]


@pytest.mark.parametrize(("kind", "options", "dtype"), FUSED)
def test_fused_steps_with_scaled_gradients(kind, options, dtype):
    start, grads = torch.randn(3, 5, dtype=dtype), torch.randn(4, 3, 5, dtype=dtype)
    grads[1, 0, 0] = torch.inf

    def train(device):
        parameter = start.to(device, copy=True).requires_grad_()
        optimizer = kind([parameter], lr=0.1, weight_decay=0.2, fused=True, **options)
        scaler = torch.amp.GradScaler(device, init_scale=8, growth_interval=2)
        scales = []
        for grad in grads:
            optimizer.zero_grad()
            scaler.scale((parameter * grad.to(device)).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return parameter.cpu(), parameter.grad.cpu(), scales

    torch.testing.assert_close(train("tegula"), train("cpu"))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (optim.AdamW, {"fused": True}),
        (optim.Adagrad, {"fused": True}),
        (optim.SGD, {"fused": True, "momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
        (optim.RMSprop, {"foreach": True, "eps": 1e-3}),
    ],
)
def test_halves_neither_underflow_nor_round_on_the_way(kind, options):
    def train(device):
        parameter = torch.ones(4, dtype=torch.float16, device=device)
        parameter.grad = torch.tensor([1.0, 1e-3, 0.0, -2e-4]).to(parameter)
        optimizer = kind([parameter], lr=0.01, **options)
        optimizer.step()
        return parameter.tolist()

    assert train("tegula") == train("cpu")


def test_a_fused_step_is_one_plan_for_a_parameter_at_any_rate():
    parameter = torch.ones(300, 7, device="tegula")
    parameter.grad = torch.ones_like(parameter)
    optimizer = optim.AdamW([parameter], fused=True)
    # One more counts the step.
    assert launches_of(optimizer.step) == 2
    optimizer.param_groups[0]["lr"] = 0.37
    with no_new_kernels():
        optimizer.step()
