"""Puts a call of a jit function into Dynamo's graph as one node.

Dynamo traces `call_in_graph`, so that is plain Python. A node takes only tensors and literals, so
the containers around them travel as a form: nested tuples, with ids for all other objects.
"""

import dataclasses
import enum
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

import tegula as tg
from tegula import _core
from tegula._jit import CALLABLES
from tegula.torch._guards import breaking_the_graph, dynamo_frame

Form = tuple[Any, ...]

_constants: dict[int, Any] = {
    id(each): each for each in vars(tg).values() if isinstance(each, tg.DType)
}
# Each form of results is an attribute, which Dynamo reads only when it gets there.
_forms = types.SimpleNamespace()
_latest = threading.local()

_MOST_FLOAT_VALUES = 3
_floats_seen: weakref.WeakKeyDictionary[Any, set[Any]] = weakref.WeakKeyDictionary()


class _UnsuitableError(Exception):
    pass


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep(constant: object) -> int:
    _constants[id(constant)] = constant
    return id(constant)


def _argument_form(value: Any, operands: list[Any]) -> Form:
    if value is None or isinstance(value, (bool, str, torch.dtype)):
        return "literal", value
    if isinstance(value, enum.Enum):
        return "constant", _keep(value)
    if isinstance(value, (torch.Tensor, int, float)):
        operands.append(value)
        return ("operand",)
    if isinstance(value, (tg.Function, tg.DType)):
        return "constant", id(value)
    if isinstance(value, (types.FunctionType, types.BuiltinFunctionType, type)):
        _keep(value)
        return "constant", id(value)
    keys: Any = None
    if isinstance(value, dict):
        keys, items = tuple(value), list(value.values())
    elif isinstance(value, (tuple, list, set, frozenset)):
        items = list(value)
    elif dataclasses.is_dataclass(value):
        fields = [each.name for each in dataclasses.fields(value)]
        keys = (*fields, *[key for key in getattr(value, "__dict__", ()) if key not in fields])
        items = [getattr(value, key) for key in keys]
    else:
        raise _UnsuitableError
    parts = tuple([_argument_form(item, operands) for item in items])
    return "container", _keep(type(value)), keys, parts


def _result_form(value: Any, tensors: list[torch.Tensor]) -> Form:
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return ("operand",)
    items = _core.items_of(value)
    if items is None:
        return "literal", int(value) if isinstance(value, torch.SymInt) else value
    keys = None if isinstance(value, tuple | list) else tuple(items)
    return "container", type(value), keys, tuple(_result_form(x, tensors) for x in items.values())


def _built(form: Form, operands: Iterator[Any]) -> Any:
    if form[0] == "operand":
        return next(operands)
    if form[0] == "literal":
        return form[1]
    if form[0] == "constant":
        return _constants.get(form[1]) or CALLABLES[form[1]]()
    _, kind, keys, parts = form
    kind = _constants[kind] if isinstance(kind, int) else kind
    items = [_built(part, operands) for part in parts]
    if keys is None:
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    if issubclass(kind, dict):
        return kind(zip(keys, items, strict=True))
    record = object.__new__(kind)
    for key, item in zip(keys, items, strict=True):
        object.__setattr__(record, key, item)
    return record


def _refuse_changing_floats(function: Any, operands: tuple[Any, ...]) -> None:
    """They are constants in a graph, and Dynamo soon gives up a frame that keeps recompiling."""
    floats = tuple(each.node.hint for each in operands if isinstance(each, torch.SymFloat))
    if not floats or (frame := dynamo_frame()) is None:
        return
    seen = _floats_seen.setdefault(function, set())
    seen.add(floats)
    if None in floats or (len(seen) > _MOST_FLOAT_VALUES and not frame.output.root_tx.one_graph):
        raise tg.TraceError(f"[{function.__name__}] a float varies. Pass it as a 0-d tensor")


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _node(function: int, form: Form, *operands: Any) -> tuple[torch.Tensor, ...]:
    args, kwargs = _built(form, iter(operands))
    callee: Any = CALLABLES[function]()
    with breaking_the_graph():
        _refuse_changing_floats(callee, operands)
        returned = callee(*args, **kwargs)
    tensors: list[torch.Tensor] = []
    _latest.form = _result_form(returned, tensors)
    return tuple(tensors)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of_latest_form() -> str:
    name = f"form{len(vars(_forms))}"
    setattr(_forms, name, _latest.form)
    return name


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_graph(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def call_in_graph(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    operands: list[Any] = []
    try:
        form = _argument_form((args, kwargs), operands)
    except _UnsuitableError:
        return _outside_graph(function, args, kwargs)
    if not any([isinstance(each, torch.Tensor) for each in operands]):  # noqa: C419
        return _outside_graph(function, args, kwargs)
    tensors = _node(id(function), form, *operands)
    return _built(getattr(_forms, _name_of_latest_form()), iter(tensors))
