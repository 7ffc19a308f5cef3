"""What a jit function's parameters and arguments mean for specialisation."""

import dataclasses
import enum
import functools
import inspect
import pathlib
import sys
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any

from tegula import _core

_RUN_TIME = "tegula.Size"

Size = Annotated[int, _RUN_TIME]
"""Annotates an int parameter whose value is read at run time, so that it causes no recompile."""


class Constant:
    """An object of Tegula's own that never changes, and so may be an argument or a result."""


_ATOMS = (
    Constant,
    type(None),
    int,
    str,
    bytes,
    enum.Enum,
    pathlib.PurePath,
    types.EllipsisType,
    types.FunctionType,
    _core.Function,
)


def key_of(value: object) -> tuple[object, ...] | None:
    """What to specialise on for `value`, or None if it could change without a trace noticing.

    Keys are equal only for values that trace alike, which `2 == 2.0` and `0.0 == -0.0` do not.
    """
    # By its real type, since a traced scalar passes for a number under isinstance.
    kind = type(value)
    if issubclass(kind, _ATOMS) or _core.is_dtype(value):
        return kind, value
    if issubclass(kind, float | range):
        return kind, repr(value)
    if isinstance(value, type):
        is_fixed = value.__module__ == "builtins" or issubclass(value, enum.Enum)
        return (kind, value) if is_fixed else None
    if isinstance(value, types.BuiltinFunctionType):
        return (kind, value) if isinstance(value.__self__, types.ModuleType | None) else None
    if dataclasses.is_dataclass(value) and vars(kind).get("__dataclass_params__"):
        if not vars(kind)["__dataclass_params__"].frozen:
            return None
        parts = [key_of(getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, tuple | frozenset):
        parts = [key_of(item) for item in value]
    else:
        return None
    return None if None in parts else (kind, *parts)


def attributes_of(record: Any) -> tuple[tuple[str, ...], tuple[object, ...], frozenset[str]]:
    """The names and values of all that a dataclass holds, and the fields that are a `Size`."""
    kind: type = type(record)
    fields, sizes = _fields_of(kind)
    held = {name: getattr(record, name) for name in fields if hasattr(record, name)}
    held |= getattr(record, "__dict__", {})
    return tuple(held), tuple(held.values()), sizes


@functools.lru_cache(maxsize=256)
def _fields_of(kind: Any) -> tuple[tuple[str, ...], frozenset[str]]:
    namespace = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    fields = dataclasses.fields(kind)
    sizes = frozenset(each.name for each in fields if _mentions_size(each.type, namespace))
    return tuple(each.name for each in fields), sizes


def _mentions_size(annotation: object, namespace: dict[str, Any]) -> bool:
    if isinstance(annotation, str) and annotation != _RUN_TIME:
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        try:
            annotation = typing.get_type_hints(holder, namespace, include_extras=True)["it"]
        except (NameError, AttributeError, SyntaxError, TypeError):
            # Names that exist only for a type checker, or only in an enclosing function.
            return "tg.Size" in str(annotation) or "tegula.Size" in str(annotation)
    if isinstance(annotation, str):
        return True
    parts = typing.get_args(annotation)
    return any(
        part == _RUN_TIME if isinstance(part, str) else _mentions_size(part, namespace)
        for part in parts
    )


def describe_parameters(function: Callable[..., object]) -> list[tuple[object, ...]]:
    """(name, kind, is a `Size`) for each parameter, followed by its default if it has one."""
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    described: list[tuple[object, ...]] = []
    # A decorator may take other arguments than the function that it wraps.
    signature = inspect.signature(function, follow_wrapped=isinstance(function, _core.Function))
    for parameter in signature.parameters.values():
        default = () if parameter.default is parameter.empty else (parameter.default,)
        is_size = _mentions_size(parameter.annotation, namespace)
        described.append((parameter.name, int(parameter.kind), is_size, *default))
    return described
