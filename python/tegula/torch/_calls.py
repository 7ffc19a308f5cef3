"""Where a call of a jit function goes when PyTorch must see it."""

from typing import Any

import torch

import tegula as tg
from tegula import _core
from tegula._variations import Values
from tegula.torch import _enabling, _functional, _nodes
from tegula.torch._frozen import call_as_operator


def call(function: tg.Function, values: Values) -> Any:
    """A tensor needs gradients, is a wrapper of `torch.func`, or stands for one in a tracer."""
    leaves = _core.leaves_of(values)
    tensors = list(filter(_nodes.is_tensor, leaves))
    needs_gradients = (
        torch.is_grad_enabled()
        and not function._ignores_gradients
        and any(map(_nodes.requires_grad, tensors))
    )
    is_wrapped = any(map(_nodes.is_wrapped, tensors))
    if _core.nn.get(function.__name__) is function and not is_wrapped:
        result = _functional.call(function.__name__, values, needs_gradients)
        if result is not NotImplemented:
            return result
    if not tensors or sum(map(_core.is_array, leaves)) != len(tensors):
        raise tg.InvalidTypeError(
            f"[{function.__name__}] a call that PyTorch differentiates or traces takes only its "
            "own tensors as arrays, and needs at least one"
        )
    # An export keeps the forward alone, whose operator is differentiable by itself.
    if needs_gradients and (is_wrapped or not torch.compiler.is_exporting()):
        return _nodes.differentiate(function, values, tensors)
    if is_wrapped:
        return _enabling.unwrap(function, values)
    return call_as_operator(function, values)
