"""Where a call of a `tg.nn` function goes when PyTorch must see it: to its operator."""

import numbers
from typing import Any

import numpy as np
import torch

import tegula as tg
from tegula._variations import Values
from tegula.torch._autograd import out_error
from tegula.torch._dtypes import torch_dtype
from tegula.torch._nn import REGISTERED, Registered
from tegula.torch._operator import ABSENT, Arguments

# What the dispatcher takes as it is. It would also take much that `tg.nn` refuses.
_EXACT: dict[str, type | tuple[type, ...]] = {
    "Tensor": torch.Tensor,
    "Tensor?": (torch.Tensor, type(None)),
    "float": (float, int, torch.SymFloat),
    "float?": (float, int, torch.SymFloat),
    "int": int,
    "int?": int,
    "str": str,
    "bool": bool,
}


def call(name: str, values: Values, needs_gradients: bool) -> Any:
    """A call that needs no gradients, and that the operator cannot take as it is, gives
    NotImplemented."""
    entry = REGISTERED[name]
    arguments = dict(zip(entry.parameter_names, values, strict=True))
    out = arguments.pop("out")
    if out is not None and (not isinstance(out, dict) or out):
        if needs_gradients:
            raise out_error(name)
        return NotImplemented
    if arguments.get("quant") is not None or name.endswith("_quant"):
        return _without_gradients(entry, arguments) if needs_gradients else NotImplemented

    given = {}
    for each in entry.default.parameters:
        value = arguments.get(each.name, each.default)
        if value is each.default:
            continue
        if not isinstance(value, _EXACT.get(each.type, ())):
            value = _converted(each.type, value, entry.fields)
            if value is None and not needs_gradients:
                return NotImplemented
            if value is None:
                # The same error as without gradients, if there is one.
                _without_gradients(entry, arguments)
                raise tg.InvalidTypeError(
                    f"[{name}] the argument '{each.name}' is a "
                    f"{type(arguments[each.name]).__name__}, which a call that needs gradients "
                    "cannot take. Pass PyTorch's tensors and Python's numbers"
                )
        given[each.name] = value
    returned = entry.default.overload(**given)
    if entry.result_type is None:
        return returned
    if sum(entry.default_mask) == 1 and arguments["outputs"] is None:
        return returned[0]
    return entry.result_type._make([None if each.dtype is ABSENT else each for each in returned])


def _without_gradients(entry: Registered, arguments: Arguments) -> Any:
    with torch.no_grad():
        return entry.function(**arguments)


def _converted(kind: str, value: Any, fields: tuple[str, ...]) -> object:
    """None if the schema's type cannot stand for the value."""
    if kind == "bool[]?":
        is_names = isinstance(value, tuple | list | set | frozenset) and all(
            isinstance(each, str) and each in fields for each in value
        )
        return [field in value for field in fields] if is_names else None
    if kind == "ScalarType?":
        return torch_dtype(value)
    if kind in ("int[1]?", "SymInt[]?"):
        items = value if isinstance(value, tuple | list) else [value]
        is_integers = all(isinstance(each, numbers.Integral | torch.SymInt) for each in items)
        return list(items) if is_integers else None
    if kind in ("int", "int?") and isinstance(value, torch.SymInt):
        return int(value)
    if isinstance(value, np.generic) and isinstance(value.item(), _EXACT[kind]):
        return value.item()
    return None
