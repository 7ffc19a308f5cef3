"""What an operator's schema says, and its arguments as Python code expects them."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tegula.torch._dim_order import dim_order_of
from tegula.torch.lowering.table import Op

TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")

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


class Form(enum.IntEnum):
    PLAIN = 0
    IN_PLACE = 1
    OUT = 2


def overload_named(name: str) -> Op:
    """From "aten::add.Tensor"."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    op: Op = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    return op


def short_name(op: Op) -> str:
    return str(op._schema.name.partition("::")[2])


def has_kernel(op: Op, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def returns_tensors(op: Op) -> bool:
    return all(isinstance(each.type, torch.TensorType) for each in op._schema.returns)


def _inputs(op: Op) -> dict[str, str]:
    return {each.name: str(each.type) for each in op._schema.arguments if not each.is_out}


@functools.cache
def functional_of(op: Op) -> tuple[Form, Op]:
    """The form of `op`, and the overload that returns what it writes. That may be `op` itself."""
    schema, name = op._schema, short_name(op)
    if op.namespace != "aten" or not schema.is_mutable or not returns_tensors(op):
        return Form.PLAIN, op
    outs = sum(each.is_out for each in schema.arguments)
    if outs:
        form, names = Form.OUT, [name]
    elif name.startswith("__i"):
        form, names = Form.IN_PLACE, ["__" + name[3:]]
    else:
        form, names = Form.IN_PLACE, [name[:-1], name + "functional"] if name[-1] == "_" else []
    wanted = _inputs(op)
    for packet in filter(None, (getattr(torch.ops.aten, each, None) for each in names)):
        for other in (getattr(packet, overload) for overload in packet.overloads()):
            # A factory's `out` stands for its options.
            inputs = {
                parameter: kind
                for parameter, kind in _inputs(other).items()
                if parameter in wanted or parameter not in TENSOR_OPTIONS
            }
            is_functional = not any(each.is_out for each in other._schema.arguments)
            counts = {len(other._schema.returns), len(schema.returns), max(outs, 1)}
            if is_functional and inputs == wanted and len(counts) == 1 and returns_tensors(other):
                return form, other
    return Form.PLAIN, op


@functools.cache
def _dtype_numbered(number: int) -> torch.dtype:
    found: torch.dtype = torch.ops.aten.empty.memory_format([0], dtype=number, device="cpu").dtype
    return found


def base_type(parameter: torch.Argument) -> str:
    """As "SymInt" for `SymInt[]?`."""
    return str(parameter.real_type).rstrip("]").rpartition("[")[2]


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
