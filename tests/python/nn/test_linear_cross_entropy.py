"""`tg.nn.linear_cross_entropy` against PyTorch in float64."""

import re

import numpy as np
import pytest
import torch
from torch.nn import functional

import tegula as tg
from gpu_calls import tensors_on_gpu


def tensors_for(samples, classes, dtype=torch.float32):
    torch.manual_seed(classes)
    target = torch.randint(classes, samples)
    target.view(-1)[1::3] = -100
    floats = (torch.randn(shape).to(dtype) for shape in [(*samples, 12), (classes, 12), (classes,)])
    return *floats, target


@tg.jit
def both_ways(x, weight, bias, target, dloss, reduction):
    options = {"reduction": reduction}
    loss, lse = tg.nn.linear_cross_entropy(
        x, weight, target, bias, **options, outputs={"loss", "lse"}
    )
    return loss, *tg.nn.linear_cross_entropy_backward(
        dloss, x, weight, target, lse, bias, **options
    )


def expected_both_ways(x, weight, bias, target, dloss, reduction):
    inputs = [each.double().requires_grad_() for each in (x, weight, bias)]
    logits = functional.linear(*inputs).reshape(-1, len(weight))
    loss = functional.cross_entropy(logits, target.flatten(), reduction=reduction).view(dloss.shape)
    return loss, *torch.autograd.grad(loss, inputs, dloss.double())


def check(run, arguments, error):
    for actual, wanted in zip(run(*arguments), expected_both_ways(*arguments), strict=True):
        assert (actual - wanted).abs().max() <= error * wanted.abs().max()


@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-13), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize(
    ("samples", "classes", "reduction"),
    [((7,), 2100, "mean"), ((2, 3), 1024, "none"), ((), 5, "sum")],
)
def test_values_and_gradients(samples, classes, reduction, dtype, error):
    dloss = torch.randn(samples if reduction == "none" else ()).to(dtype)
    check(both_ways.reference, [*tensors_for(samples, classes, dtype), dloss, reduction], error)


@pytest.mark.parametrize("place", ["cpu", pytest.param("gpu", marks=pytest.mark.cuda)])
def test_the_kernels(place):
    arguments = [*tensors_for((37,), 2500), torch.tensor(0.5), "mean"]
    check(both_ways if place == "cpu" else tensors_on_gpu(both_ways), arguments, 1e-5)


def test_it_is_differentiable_and_gives_a_bare_loss():
    x, weight, _, target = tensors_for((9,), 30)
    inputs = x.requires_grad_(), weight.requires_grad_()
    ours = tg.nn.linear_cross_entropy(x, weight, target)
    theirs = functional.cross_entropy(x @ weight.T, target)
    torch.testing.assert_close(*((y, *torch.autograd.grad(y, inputs)) for y in (ours, theirs)))


def test_no_temporary_has_all_the_logits():
    arguments = [*tensors_for((37,), 2500), torch.tensor(0.5), "mean"]
    explained = tg.jit(both_ways.__wrapped__, dynamic=False).compile(*arguments).explain()
    shapes = re.findall(r"temporary \d+ \(\w+\[([^]]*)\]", explained)
    assert any("1024" in each for each in shapes) and not {"37, 2500", "2500, 37"} & set(shapes)


def test_targets_that_are_all_ignored_or_out_of_range():
    x, weight = np.ones((2, 3), np.float32), np.ones((4, 3), np.float32)
    loss = tg.nn.linear_cross_entropy.reference
    assert np.isnan(loss(x, weight, np.array([2, 2]), ignore_index=2))
    for target in (4, -1):
        with pytest.raises(IndexError, match="linear_cross_entropy"):
            loss(x, weight, np.array([0, target]))
    with pytest.raises(tg.InvalidValueError, match="target must have shape"):
        loss(x, weight, np.array([0]))
    with pytest.raises(tg.Error, match="reduction"):
        loss(x, weight, np.array([0, 1]), reduction="average")
