"""Compiled optimiser steps, and the `_foreach` ops that they are made of."""

import copy
import functools
import re

import pytest
import torch
from torch import optim

import tegula.torch

from .checks import check, compiled, plan_counts

OPTIMIZERS = {
    "AdamW": optim.AdamW,
    "AdamW, foreach": functools.partial(optim.AdamW, foreach=True, amsgrad=True),
    "Adam, a tensor as the rate": lambda p: optim.Adam(p, torch.tensor(0.01), weight_decay=0.1),
    "SGD": functools.partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, foreach=True),
    "RMSprop": functools.partial(optim.RMSprop, centered=True, momentum=0.5, foreach=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_is_one_plan_and_gives_eagers_weights(name):
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in [(5, 7), (7,), (5, 7)]]
    theirs = copy.deepcopy(ours)
    steps = compiled(OPTIMIZERS[name](ours).step, fullgraph=False), OPTIMIZERS[name](theirs).step
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for step in steps:
            step()
        torch.testing.assert_close(ours, theirs)
    assert set(plan_counts(tegula.torch.report())) == {1}


def test_a_step_reads_and_writes_each_large_tensor_once():
    parameters = [torch.nn.Parameter(torch.randn(512, 512)) for _ in range(9)]
    for each in parameters:
        each.grad = torch.randn_like(each)
    compiled(optim.AdamW(parameters).step, fullgraph=False)()
    (plan,) = tegula.torch.report().graphs[0].plans
    moved = sum(map(int, re.findall(r"moves (\d+) bytes", plan.explain())))
    assert moved // (9 * 512 * 512 * 4) == 7 and moved % (512 * 512 * 4) < 10_000


def test_the_forms_of_foreach():
    def forms(xs, ys):
        values = torch.tensor([0.5, -2.0])
        torch._foreach_copy_(ys[:1], [xs[0].double()])
        torch._foreach_zero_([ys[1][0]])
        return (
            torch._foreach_add(xs, ys, alpha=2),
            torch._foreach_mul(xs, [2, 3.5]),
            torch._foreach_div(xs, values[1]),
            torch._foreach_addcmul(xs, xs, ys, [0.5, 3]),
            torch._foreach_lerp(xs, ys, 0.25),
            torch._foreach_pow(0.9, xs),
            torch._foreach_maximum(xs, 0.5),
            torch._foreach_minimum(xs, ys),
            torch._foreach_norm(xs, 1),
        )

    check(forms, *([torch.randn(4), torch.randn(2, 3)] for _ in range(2)))
