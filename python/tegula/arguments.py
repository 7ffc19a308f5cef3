"""What a jit function's parameters and arguments mean for specialisation."""

import dataclasses
import enum
import inspect
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any

from tegula import _core

_RUN_TIME = "tegula.Size"

Size = Annotated[int, _RUN_TIME]
"""Annotates an int parameter whose value is read at run time, so that it causes no recompile."""

_IMMUTABLE = (
    type(None),
    int,
    float,
    str,
    bytes,
    range,
    type,
    enum.Enum,
    types.EllipsisType,
    types.FunctionType,
    _core.DType,
    _core.Function,
)


def is_immutable(value: object) -> bool:
    """Whether a function may be specialised on `value`: it is hashable and cannot change."""
    # By its real type, since a traced scalar passes for a number under isinstance.
    kind = type(value)
    if issubclass(kind, _IMMUTABLE) or _core.is_dtype(value):
        return True
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType | None)
    if isinstance(value, tuple | frozenset):
        return all(map(is_immutable, value))
    if not dataclasses.is_dataclass(value) or not kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return False
    return all(
        field.compare and is_immutable(getattr(value, field.name))
        for field in dataclasses.fields(value)
    )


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
