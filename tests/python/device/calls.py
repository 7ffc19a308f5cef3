"""Runs the same code on the device and on the CPU."""

import contextlib

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import tegula as tg


def on(device, *values):
    """Copies that keep their strides, and whether they need gradients."""

    def move(x):
        copy = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)
        return copy.copy_(x.detach()).requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, move, values)


def assert_same(actual, expected, **tolerances):
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if isinstance(ours, torch.Tensor):
            assert ours.device.type == "tegula"
            ours = ours.cpu()
        torch.testing.assert_close(ours, theirs, **tolerances)


def assert_matches_cpu(function, *values, **tolerances):
    """In its results and their strides, and in what it leaves in its arguments."""
    ours, theirs = on("tegula", *values), on("cpu", *values)
    actual, expected = function(*ours), function(*theirs)
    assert_same((actual, ours), (expected, theirs), **tolerances)
    for result, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if isinstance(result, torch.Tensor) and 1 not in result.shape:
            assert result.stride() == wanted.stride()


def assert_raises_as_cpu(function, *values, words=None):
    """With the same type, and before any write. The message is the same too, or has `words`."""
    with pytest.raises(Exception) as expected:
        function(*on("cpu", *values))
    ours = on("tegula", *values)
    with pytest.raises(expected.type, match=words) as actual:
        function(*ours)
        torch.tegula.synchronize()
    assert words or str(actual.value) == str(expected.value)
    assert_same(ours, values)


def with_gradients(function):
    def run(*values):
        result = function(*values)
        first = tree_leaves(result)[0]
        seed = (torch.arange(first.numel()) % 5 - 2).view(first.shape).to(first.dtype)
        inputs = [x for x in values if getattr(x, "requires_grad", False)]
        return result, torch.autograd.grad(first, inputs, seed.to(first.device))

    return run


@contextlib.contextmanager
def no_new_kernels():
    """Unlike `tg.no_compile`, this sees autograd's thread, and kernels from the disk cache."""
    before = tg.stats()
    yield
    after = tg.stats()
    assert (after.compiles, after.cache_hits) == (before.compiles, before.cache_hits)


def launches_of(function):
    function()
    before = tg.stats().launches
    function()
    torch.tegula.synchronize()
    return tg.stats().launches - before
