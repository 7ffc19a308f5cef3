"""The `_foreach` ops, as their op on each tensor in turn. A plan fuses those again."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.table import Op


def _with_value(op: Callable[..., Any], x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    if not isinstance(value, torch.Tensor):
        return op(x, a, b, value=value)
    return op(x, a * value, b)


def _norm(x: torch.Tensor, order: float = 2, dtype: torch.dtype | None = None) -> Any:
    return torch.linalg.vector_norm(x, order, dtype=dtype)


# Those that are not the function of their name. A number serves `clamp`, but not `maximum`.
_ONE_TENSOR: dict[str, Callable[..., Any]] = {
    "addcdiv": functools.partial(_with_value, torch.addcdiv),
    "addcmul": functools.partial(_with_value, torch.addcmul),
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": _norm,
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    count = next(len(each) for each in args if isinstance(each, list | tuple))
    columns = [each if isinstance(each, list | tuple) else [each] * count for each in args]
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]


def _with_listed_values(function: Callable[..., Any], *args: Any) -> list[Any]:
    """The last is a vector, with a number for each tensor."""
    return _for_each(function, *args[:-1], args[-1].unbind())


def foreach_decompositions() -> dict[Op, Callable[..., Any]]:
    table: dict[Op, Callable[..., Any]] = {}
    names = {
        each.removeprefix("_foreach_").rstrip("_") for each in dir(torch) if "_foreach_" in each
    }
    for name in names:
        function = _ONE_TENSOR.get(name) or getattr(torch, name, None)
        packet = getattr(aten, f"_foreach_{name}", None)
        for overload in packet.overloads() if function and packet else ():
            lists_values = name.startswith("addc") and overload == "Tensor"
            if not overload.endswith("out"):
                walk = _with_listed_values if lists_values else _for_each
                table[getattr(packet, overload)] = functools.partial(walk, function)  # type: ignore[arg-type]
    return table
