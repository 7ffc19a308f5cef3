"""A training step is cut into plans, and reuses memory, with the gradients of eager."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint

import tegula.torch
from tegula.torch.backend import memory

from .checks import check, check_close, compiled, plan_counts


def peak_bytes(step):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiled:
        step()
    events = [
        each for each in profiled.profiler.kineto_results.events() if each.name() == "[memory]"
    ]
    changes = [each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())]
    return torch.tensor(changes).cumsum(0).max().item()


@pytest.mark.parametrize("recomputes", [False, True])
def test_training_needs_no_more_memory_than_eager(recomputes):
    block = nn.Sequential(nn.Linear(64, 1024), nn.GELU(), nn.Linear(1024, 64))
    blocks, x = nn.ModuleList(copy.deepcopy(block) for _ in range(4)), torch.randn(2048, 64)

    def loss_of(x):
        for each in blocks:
            x = x + (checkpoint(each, x, use_reentrant=False) if recomputes else each(x))
        return x.square().mean()

    ours, found = compiled(loss_of), {}
    ours(x).backward()
    for caller in (ours, loss_of):
        blocks.zero_grad()
        peak = peak_bytes(lambda caller=caller: caller(x).backward())
        found[caller] = peak, [each.grad for each in blocks.parameters()]
    assert 8 << 20 < found[ours][0] <= found[loss_of][0]
    for pair in zip(found[ours][1], found[loss_of][1], strict=True):
        check_close(*pair)


def check_gradients(function, tensors):
    results = [caller(*tensors) for caller in (compiled(function), function)]
    upstream = list(map(torch.randn_like, results[1]))
    for _ in range(2):
        options = {"retain_graph": True, "materialize_grads": True}
        gradients = [torch.autograd.grad(each, tensors, upstream, **options) for each in results]
        for pair in zip(*gradients, strict=True):
            check_close(*pair)


def test_two_gradients_of_one_operand_do_not_both_take_its_memory():
    def gated(x, gate, up, first, second):
        hidden = nn.functional.silu(x @ gate) * (x @ up)
        return hidden @ first, hidden @ second

    shapes = [(8192, 8), (8, 256), (8, 256), (256, 8), (256, 8)]
    check_gradients(gated, [torch.randn(shape, requires_grad=True) for shape in shapes])
    assert plan_counts(tegula.torch.report())[1] > 1


@pytest.mark.parametrize("pool", [nn.functional.max_pool2d, nn.functional.avg_pool2d])
@pytest.mark.parametrize("shape", [(4, 1, 3, 4), (1, 1, 2, 2), (0, 2, 4, 4)])
def test_pools_of_one_channel_or_of_no_image(pool, shape):
    check(lambda x: pool(x, 2), torch.randn(shape, requires_grad=True))


def test_log_softmax_of_an_empty_tensor_takes_any_dtype():
    x = torch.zeros(4, 0, 8, 2, dtype=torch.bool)
    check(lambda x: x.log_softmax(0), x, strict=False, fullgraph=False, dynamic=True)


STEPS = (
    *[lambda a, b: a @ b / 3] * 3,
    *(torch.mul, torch.add),
    lambda a, b: a + b.T,
    lambda a, b: a.tanh(),
    lambda a, b: a.softmax(-1) - b.mean(0),
    lambda a, b: checkpoint(lambda a, b: (a.sin() @ b).tanh() * a, a, b, use_reentrant=False),
)


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_that_are_cut_wherever_they_can_be(seed, monkeypatch):
    monkeypatch.setattr(memory, "_SLACK_BYTES", 0)
    choose = random.Random(seed).choice
    lines = [(choose(STEPS), choose([-1, -2, -3]), choose([-1, -2, -3])) for _ in range(12)]

    def function(*given):
        values = list(given)
        for step, first, second in lines:
            values.append(step(values[first], values[second]))
        return values[-1] + values[-2], values[-3], values[8]

    check_gradients(function, [(torch.randn(8, 8) / 2).requires_grad_() for _ in range(3)])
