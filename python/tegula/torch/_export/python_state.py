"""What a call changes in the Python objects that a model holds. No graph has that."""

import contextlib
import logging
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree

from tegula.torch.backend.sizes import SYMBOLIC

_OPAQUE = (torch.Tensor, type, types.ModuleType, logging.Logger)

Items = dict[Any, Any]
"""Of a dict, or of a list by position."""
Snapshot = list[tuple[str, Any, Items]]
"""Containers, each with its path and what it held."""


def _items(container: Any) -> Items:
    """A subclass's own methods may do much, such as import each value."""
    return dict(dict.items(container) if isinstance(container, dict) else enumerate(container))


def _fill(container: Any, items: Items) -> None:
    if isinstance(container, list):
        container[:] = items.values()
        return
    for key in _items(container).keys() - items:
        del container[key]
    container.update(items)


def _held_by(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """Its closure, and the globals that it names, but for other files' functions."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is not assigned yet.
            yield name, cell.cell_contents
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if getattr(value, "__globals__", function.__globals__) is function.__globals__:
            yield name, value


def _containers(model: torch.nn.Module) -> dict[str, Any]:
    """By path, the dicts and lists that its attributes and its code lead to."""
    seen = {id(x) for each in model.modules() for x in (each._parameters, each._buffers)}
    found: dict[str, Any] = {}
    waiting: list[tuple[str, Any]] = [("self", model)]
    while waiting:
        path, value = waiting.pop()
        if id(value) in seen or isinstance(value, _OPAQUE):
            continue
        seen.add(id(value))
        if isinstance(value, dict | list):
            found[path] = value
        if isinstance(value, dict | list | tuple):
            waiting += [(f"{path}.{key}", each) for key, each in _items(value).items()]
        elif isinstance(value, types.FunctionType):
            # PyTorch's own globals change as it traces.
            if (value.__module__ or "").partition(".")[0] not in ("torch", "tegula"):
                found[f"globals of {value.__module__}"] = value.__globals__
                waiting += [(f"{path}.{name}", each) for name, each in _held_by(value)]
        elif isinstance(getattr(value, "__dict__", None), dict):
            waiting.append((path, vars(value)))
            if isinstance(value, torch.nn.Module):
                waiting.append((f"{path}.forward", type(value).forward))
    return found


def _snapshot(model: torch.nn.Module) -> Snapshot:
    return [(path, each, _items(each)) for path, each in _containers(model).items()]


def _restore(snapshot: Snapshot) -> list[tuple[str, Items, list[Any]]]:
    """For each container that had changed, gives what was assigned and what was removed."""
    changes = []
    for path, container, old in snapshot:
        new = _items(container)
        assigned = {k: x for k, x in new.items() if k not in old or old[k] is not x}
        if assigned or len(new) != len(old):
            changes.append((path, assigned, list(old.keys() - new)))
            _fill(container, old)
    return changes


class _Counter:
    """A number that may be counted on. Any other use raises, since its value will move."""

    def __add__(self, _: object) -> "_Counter":
        return self

    def __bool__(self, *_: object) -> bool:
        raise TypeError("a number that the model changes is read")

    __radd__ = __sub__ = __add__
    __eq__ = __bool__


def _stand_in(value: Any) -> Any:
    """For what a call has left. A tensor gets values that no other is likely to have."""
    if isinstance(value, SYMBOLIC) or type(value) in (int, float):
        return _Counter()
    if not isinstance(value, FakeTensor):
        return value
    sizes = [n.node.hint or 0 if isinstance(n, torch.SymInt) else n for n in value.shape]
    data = torch.full((*sizes, value.itemsize), 91, dtype=torch.uint8, device=value.device)
    return data.view(value.dtype)[..., 0]


class Changes:
    """Those of one call."""

    def __init__(self) -> None:
        self._removed: dict[str, list[Any]] = {}
        self._assigned: dict[str, Items] = {}

    def names(self) -> list[str]:
        parts = [*self._removed.items(), *self._assigned.items()]
        return [f"{path}.{key}".replace("._modules", "") for path, keys in parts for key in keys]

    def outside_their_trace(self) -> "Changes":
        changes = Changes()
        changes._removed = self._removed
        changes._assigned = pytree.tree_map(_stand_in, self._assigned)
        return changes

    @contextlib.contextmanager
    def noting(self, model: torch.nn.Module, earlier: "Changes") -> Iterator[None]:
        """The model's next call starts from the `earlier` ones, and leaves none behind."""
        # Within a trace, modules hold fakes in place of their tensors.
        outside, inside = _snapshot(model), Snapshot()

        def start(*_: object) -> None:
            inside.extend(_snapshot(model))
            for path, container, items in inside:
                if path in earlier._assigned:
                    kept = {k: x for k, x in items.items() if k not in earlier._removed[path]}
                    _fill(container, kept | earlier._assigned[path])

        def end(*_: object) -> None:
            for path, assigned, removed in _restore(inside):
                self._assigned[path], self._removed[path] = assigned, removed

        try:
            with (
                model.register_forward_pre_hook(start, prepend=True),
                model.register_forward_hook(end),
            ):
                yield
        except BaseException:
            _restore(outside)
            raise
