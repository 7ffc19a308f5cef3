"""What a module's forward reads beside its input, and so what may later change its meaning."""

import inspect
from collections.abc import Collection
from typing import Any

import torch
from torch import nn

Settings = tuple[tuple[str, Any], ...]
"""Attributes and their values, with `...` for one that is absent."""

_CONSTANTS = (int, float, str, torch.dtype, type(None), type(...))


def note_reads(module: nn.Module, names: set[str]) -> None:
    """From now on, adds to `names` each attribute that is read."""
    own_class = type(module)

    def read(self: nn.Module, name: str) -> Any:
        if not name.startswith("__"):
            names.add(name)
        return own_class.__getattribute__(self, name)

    module.__class__ = type(own_class.__name__, (own_class,), {"__getattribute__": read})


def settings_of(module: nn.Module, names: Collection[str]) -> Settings | None:
    """None if the module reads something whose change `are_unchanged` would miss."""
    classes = type(module).__mro__
    values = {name: getattr(module, name, ...) for name in sorted(names)}
    methods = {name for name, value in values.items() if getattr(value, "__self__", 0) is module}
    code = [vars(each).get(name) for each in classes for name in methods]
    seen = set(map(id, classes))
    settings = tuple(each for each in values.items() if each[0] not in methods)
    is_fixed = all(_is_fixed_code(each, seen) for each in code if each is not None) and all(
        _is_constant(value) or _is_fixed_code(value, seen) for _, value in settings
    )
    return settings if is_fixed else None


def are_unchanged(module: nn.Module, settings: Settings) -> bool:
    for name, value in settings:
        current = getattr(module, name, ...)
        if type(current) is not type(value) or current != value:
            return False
    return True


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, _CONSTANTS)


def _is_fixed_code(value: Any, seen: set[int]) -> bool:
    """PyTorch's own, or a function whose globals and closure hold only such code."""
    if id(value) in seen or inspect.isbuiltin(value):
        return True
    seen.add(id(value))
    if inspect.ismodule(value):
        return value.__name__.partition(".")[0] in ("torch", "math")
    is_code = inspect.isroutine(value) or inspect.isclass(value)
    if is_code and str(getattr(value, "__module__", "")).partition(".")[0] == "torch":
        return True
    if not inspect.isfunction(value):
        return False
    outside = inspect.getclosurevars(value)
    read = [*outside.globals.values(), *outside.nonlocals.values()]
    return all(_is_fixed_code(each, seen) for each in read)
