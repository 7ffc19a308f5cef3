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


def _items(container: Any) -> Items:
    """A subclass's own methods may do much, such as import each value."""
    return dict(dict.items(container) if isinstance(container, dict) else enumerate(container))


def _fill(container: Any, items: Items) -> None:
    container.clear()
    if isinstance(container, dict):
        container.update(items)
    else:
        container.extend(items.values())


def _containers(model: torch.nn.Module) -> dict[str, Any]:
    """By path, the dicts and lists that its attributes and closures lead to."""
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
        elif isinstance(value, types.FunctionType) and value.__module__ != __name__:
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # It is not assigned yet.
                    waiting.append((f"{path}.{name}", cell.cell_contents))
        elif isinstance(getattr(value, "__dict__", None), dict):
            waiting.append((path, vars(value)))
    return found


def _stand_in(value: Any) -> Any:
    """For what was traced. A tensor gets values that no other is likely to have."""
    if isinstance(value, SYMBOLIC):
        return value.node.pytype(value.node.hint or 0)
    if not isinstance(value, FakeTensor):
        return value
    shape = (*map(_stand_in, value.shape), value.itemsize)
    return torch.full(shape, 91, dtype=torch.uint8, device=value.device).view(value.dtype)[..., 0]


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
        before: list[tuple[str, Any, Items]] = []

        def start(*_: object) -> None:
            before.extend((path, each, _items(each)) for path, each in _containers(model).items())
            for path, container, items in before:
                if path in earlier._assigned:
                    kept = {k: x for k, x in items.items() if k not in earlier._removed[path]}
                    _fill(container, kept | earlier._assigned[path])

        def end(*_: object) -> None:
            for path, container, old in before:
                new = _items(container)
                assigned = {k: x for k, x in new.items() if k not in old or old[k] is not x}
                if assigned or len(new) != len(old):
                    self._assigned[path], self._removed[path] = assigned, list(old.keys() - new)
                    _fill(container, old)

        with (
            model.register_forward_pre_hook(start, prepend=True),
            model.register_forward_hook(end, always_call=True),
        ):
            yield
