"""Gradients of a jit function beside PyTorch's, in f64."""

import itertools
import math

import torch
import torch.nn.functional as F

import tegula as tg
from tegula._variations import forward_of


def loop_of(combine, tensors, dim, reverse=False):
    """`tg.associative_scan` of a tuple, a step at a time."""
    steps = list(zip(*(x.unbind(dim) for x in tensors), strict=True))[:: -1 if reverse else 1]
    totals = list(itertools.accumulate(steps, combine))[:: -1 if reverse else 1]
    return [torch.stack(each, dim) for each in zip(*totals, strict=True)]


NAMES = {"tg": tg, "torch": torch, "F": F, "inf": math.inf, "loop_of": loop_of}


def function_of(parameters, code):
    """`code` is statements, split by semicolons, of which the last is the result."""
    *steps, result = code.split("; ")
    lines = [f"def f({', '.join(parameters)}):", *steps, f"return {result}"]
    namespace = dict(NAMES)
    exec("\n    ".join(lines), namespace)
    return namespace["f"]


def randn(*shape, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)


def leaves(arguments, dtype=None):
    return [
        x.detach().to(dtype or x.dtype, copy=True).requires_grad_()
        if isinstance(x, torch.Tensor) and x.is_floating_point()
        else x
        for x in arguments
    ]


def gradients_by_autograd(function, arguments, order=1):
    """The result, its gradients for a random cotangent, and for order 2 theirs in turn."""
    inputs = [x for x in arguments if getattr(x, "requires_grad", False)]
    found = outputs = [function(*arguments)]
    for step in range(order):
        pairs = [(y, randn(*y.shape, seed=k, dtype=y.dtype)) for k, y in enumerate(outputs)]
        total = sum((y * g).sum() for y, g in pairs if y.requires_grad)
        outputs = [torch.zeros_like(x) for x in inputs]
        if isinstance(total, torch.Tensor):
            options = {"create_graph": step + 1 < order, "materialize_grads": True}
            outputs = torch.autograd.grad(total, inputs, **options)
        found = [*found, *outputs]
    return found


def gradients_apart(function, arguments):
    """The same of a jit function, by the two programs of autograd, in the calculator."""
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    needs = tuple(x.is_floating_point() for x in tensors)
    outputs, _, numbers, backward = forward_of(function, needs).reference(*arguments)
    places, (result,) = [*tensors, *outputs], backward.results
    cotangent = randn(*places[result].shape)
    pulled = [cotangent if place == result else None for place in range(len(tensors))]
    if result in backward.differentiable:
        seeds = [cotangent if place == result else None for place in backward.differentiable]
        saved = [places[k] for k in backward.saved]
        pulled = backward.function.reference(saved, seeds, numbers, needs)
    pairs = itertools.compress(zip(tensors, pulled, strict=True), needs)
    return [places[result], *(torch.zeros_like(x) if g is None else g for x, g in pairs)]


def with_gradients(function, order=1):
    """The same as one jit function, which also takes the cotangents."""

    def run(arguments, cotangents):
        def pulled(level):
            if level == 0:
                return lambda *given: [function(*given)]

            def gradients(*given):
                _, pullback = tg.vjp(pulled(level - 1), *given)
                return [g for g in pullback(cotangents[level - 1]) if g is not None]

            return gradients

        return [y for level in range(order + 1) for y in pulled(level)(*arguments)]

    return tg.jit(run)


def cotangents_for(expected, order):
    levels = [expected[:1], expected[1 : 1 + (len(expected) - 1) // order]][:order]
    return [[randn(*y.shape, seed=k, dtype=y.dtype) for k, y in enumerate(each)] for each in levels]


def assert_all_close(actual, expected, **limits):
    limits = limits or {"rtol": 1e-10, "atol": 1e-12}
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours.double(), theirs.double(), equal_nan=True, **limits)


def assert_same_gradients(ours, theirs, arguments, order=1, **limits):
    """In the calculator."""
    expected = gradients_by_autograd(theirs, leaves(arguments), order)
    actual = with_gradients(ours, order).reference(list(arguments), cotangents_for(expected, order))
    assert_all_close(actual, expected, **limits)
