"""What the forward graph keeps for the backward one, and for how long."""

import copy
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import tegula.torch

from .checks import compiled, norm_error, plan_counts


class Codebook(nn.Module):
    """Its gradient needs the codes as they were before the update."""

    def __init__(self, through_data):
        super().__init__()
        self.through_data = through_data
        self.register_buffer("codes", torch.randn(4, 3))

    def forward(self, x):
        loss = (x - self.codes).square().sum()
        codes = self.codes.data if self.through_data else self.codes
        codes.mul_(0.5).add_(x.detach())
        return loss


class LateCodebook(Codebook):
    def forward(self, x):
        loss = (x - self.codes).square().sum()
        torch._dynamo.graph_break()
        self.codes.data.add_(1)
        return loss


@pytest.mark.parametrize(
    "make",
    [
        lambda: Codebook(through_data=False),
        lambda: Codebook(through_data=True),
        lambda: LateCodebook(through_data=True),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3, bias=False)),
    ],
)
def test_gradients_use_buffers_as_they_were_read(make):
    plain = make()
    for parameter in plain.parameters():
        # Far from where the power iteration has settled.
        nn.init.normal_(parameter)
    twin = copy.deepcopy(plain)
    x = torch.randn(4, 3, requires_grad=True)

    def two_steps(module, call):
        return torch.autograd.grad((call(x) * call(x)).sum(), [x, *module.parameters()])

    ours = two_steps(twin, compiled(twin, fullgraph=False))
    torch.testing.assert_close(ours, two_steps(plain, plain), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(twin.state_dict(), plain.state_dict())


@pytest.mark.parametrize("norm", [nn.BatchNorm1d(8), nn.LayerNorm(8), nn.GroupNorm(2, 8)], ids=repr)
def test_statistics_are_saved_in_float32(norm):
    assert norm_error(norm, compiled(norm)) < 1e-4


def dropped(x):
    return functional.dropout(x * 2)


def drawn_by_pytorch(x):
    return x * torch.poisson(torch.full_like(x, 3.0))


@pytest.mark.parametrize(
    "function, budget",
    [
        (dropped, 0.0),
        (drawn_by_pytorch, 0.0),
        (lambda x: checkpoint(dropped, x, use_reentrant=False), 1.0),
    ],
)
def test_a_recomputed_draw_gives_the_same_numbers(function, budget):
    x = torch.ones(200, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        ours = compiled(function, strict=function is not drawn_by_pytorch)
        first, second = ours(x), ours(x)
        assert not torch.equal(first, second)
        for y in (first, second):
            assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_the_backward_frees_each_activation_after_its_last_use():
    saved, alive = [], []

    def pack(tensor):
        if tensor.shape == x.shape and tensor.data_ptr() != x.data_ptr():
            saved.append(weakref.ref(tensor.untyped_storage()))
        return tensor

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.convolution_backward.default:
                alive.append(sum(each() is not None for each in saved))
            return func(*args, **(kwargs or {}))

    model = nn.Sequential(*(nn.Conv1d(2, 2, 3, padding=1, bias=False) for _ in range(4)))
    x = torch.randn(1, 2, 5)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        loss = compiled(model)(x).sum()
    with Counting():
        loss.backward()
    assert plan_counts(tegula.torch.report()) == [0, 0]
    assert alive == [3, 2, 1, 0]
