"""What an operator's schema says, and its arguments as Python code expects them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tegula.torch._dim_order import dim_order_of
from tegula.torch.lowering.table import Op

# In the order of their numbers in C++.
_LAYOUTS = (torch.strided, torch.sparse_coo, torch.sparse_csr)
_MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)


class Answer(NamedTuple):
    """What goes back to C++."""

    numbers: Sequence[int] = ()
    tensors: Sequence[torch.Tensor | None] = ()
    text: str = ""


def overload_named(name: str) -> Op:
    """From "aten::add.Tensor"."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    op: Op = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    return op


@functools.cache
def _dtype_numbered(number: int) -> torch.dtype:
    found: torch.dtype = torch.ops.aten.empty.memory_format([0], dtype=number, device="cpu").dtype
    return found


def base_type(parameter: torch.Argument) -> str:
    """As "SymInt" for `SymInt[]?`."""
    kind: Any = parameter.real_type
    while hasattr(kind, "getElementType"):
        kind = kind.getElementType()
    # Its text is that of a plain int.
    return "SymInt" if isinstance(kind, torch.SymIntType) else str(kind)


@functools.cache
def _parameters(op: Op) -> list[tuple[str, str, bool, object]]:
    return [
        (
            each.name,
            base_type(each),
            each.kwarg_only,
            each.default_value if each.has_default_value() else ...,
        )
        for each in op._schema.arguments
    ]


def named(op: Op, arguments: Sequence[Any]) -> dict[str, Any]:
    """Boxed arguments by name. C++ holds dtypes, layouts and memory formats as ints."""
    return {name: value for (name, *_), value in zip(_parameters(op), arguments, strict=True)}


def as_call(op: Op, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """As in a traced graph, which leaves defaults out where it can."""
    args: list[Any] = []
    kwargs = {}
    needed = 0
    for name, kind, is_keyword, default in _parameters(op):
        value = arguments.get(name)
        is_default = type(value) is type(default) and repr(value) == repr(default)
        if value is not None and kind in _ENUMS:
            value = _ENUMS[kind](value)
        if not is_keyword:
            args.append(value)
            needed = needed if is_default else len(args)
        elif not is_default:
            kwargs[name] = value
    return args[:needed], kwargs


_ENUMS: dict[str, Callable[[int], object]] = {
    "ScalarType": _dtype_numbered,
    "Layout": _LAYOUTS.__getitem__,
    "MemoryFormat": _MEMORY_FORMATS.__getitem__,
}


def memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """Its dims from the outermost in memory, or nothing if it is contiguous."""
    return () if tensor.is_contiguous() else dim_order_of(tensor.shape, tensor.stride())
