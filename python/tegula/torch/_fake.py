"""The results of a jit function on tensors without data, found by tracing it."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import tegula as tg
from tegula import _core
from tegula._jit import options_of
from tegula.torch._dtypes import storage_dtype
from tegula.torch._places import gpu_of

# The example for a size that depends on data. It is unlikely to equal another size by chance.
UNKNOWN_SIZE = 1009


class SymbolicSizes:
    """What `_core.outline` needs beside arithmetic."""

    minimum = staticmethod(torch.sym_min)
    maximum = staticmethod(torch.sym_max)
    # A guard, or for a size that depends on data, a check at run time.
    assume = staticmethod(torch._check)

    @staticmethod
    def example(size: int | torch.SymInt) -> int:
        hint = size.node.hint if isinstance(size, torch.SymInt) else size
        return UNKNOWN_SIZE if hint is None else int(hint)

    @staticmethod
    def unknown() -> torch.SymInt:
        return torch.library.get_ctx().new_dynamic_size()


def _example_strides(tensor: torch.Tensor) -> list[int]:
    """In the tensor's order, and with its broadcasts. Finding those guards a compiled graph."""
    # It imports SymPy, which an eager call does not need.
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    strides, dense = [0] * tensor.ndim, 1
    for dim in reversed(tensor.dim_order()):
        if not guard_or_false(tensor.stride()[dim] == 0):
            strides[dim] = dense
            dense *= max(SymbolicSizes.example(tensor.shape[dim]), 1)
    return strides


def outline(function: tg.Function, leaves: list[Any], body: Callable[[list[Any]], Any]) -> Any:
    """Traces `body` with the options of `function`, on `leaves` with stand-ins for the tensors and
    the symbolic ints among them. Describes what it returns as `_core.outline` does."""
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def on_stand_ins(traced: tuple[tg.Tensor, ...], scalars: tuple[tg.Scalar, ...]) -> Any:
        next_tensor, next_scalar = iter(traced), iter(scalars)

        def stand_in(leaf: object) -> object:
            if isinstance(leaf, torch.Tensor):
                return next(next_tensor)
            return next(next_scalar) if isinstance(leaf, torch.SymInt) else leaf

        return body(list(map(stand_in, leaves)))

    options, device = options_of(function), tensors[0].device
    keeps_order = options["order"] == "keep"
    return _core.outline(
        function.__name__,
        on_stand_ins,
        [(tensor.dtype, list(tensor.shape)) for tensor in tensors],
        [leaf for leaf in leaves if isinstance(leaf, torch.SymInt)],
        SymbolicSizes,
        kept=(options["dynamic"], list(map(_example_strides, tensors))) if keeps_order else None,
        gpu=gpu_of(device),
    )


def fake_results(function: tg.Function, /, *args: Any, **kwargs: Any) -> Any:
    """`function` returns new tensors: one, a tuple of several, or None."""
    leaves, nesting = tree_flatten((args, kwargs))
    device = next(leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor))
    for name, value in inspect.signature(function).bind(*args, **kwargs).arguments.items():
        for leaf in tree_leaves(value):
            if isinstance(leaf, torch.Tensor) and leaf.device != device:
                raise tg.InvalidValueError(
                    f"[{function.__name__}] the argument '{name}' is on {leaf.device}, but the "
                    f"arrays before it are on {device}. Move them all to one device"
                )

    def body(stand_ins: list[Any]) -> Any:
        positional, keywords = tree_unflatten(stand_ins, nesting)
        returned = function(*positional, **keywords)
        if returned is None:
            return ()
        return returned if isinstance(returned, tuple) else (returned,)

    results = [
        torch.empty_permuted(
            shape, order or list(range(len(shape))), dtype=storage_dtype(dtype), device=device
        )
        for dtype, shape, order in outline(function, leaves, body)
    ]
    return results[0] if len(results) == 1 else tuple(results) or None
