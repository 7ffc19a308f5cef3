"""A call under `no_grad` of a jit function that turns gradients on again. Only its trace tells."""

import threading
from typing import Any

import torch
from torch._C import DispatchKey

import tegula as tg
from tegula import _core
from tegula._variations import Values, variation
from tegula.torch import _nodes

_unwrapping = threading.local()


class _TurnedOnError(Exception):
    """Ends a call whose tensors `torch.func` has unwrapped, so that it can begin again."""


def _could_record(values: Values) -> bool:
    # The key is excluded in inference mode, and in an operator's kernel.
    if torch._C._dispatch_tls_is_dispatch_key_excluded(DispatchKey.AutogradFunctionality):
        return False
    return any(map(_nodes.requires_grad, filter(_nodes.is_tensor, _core.leaves_of(values))))


def call(function: tg.Function, values: Values) -> Any:
    """Gives NotImplemented if autograd would record nothing."""
    if getattr(_unwrapping, "is_on", False):
        raise _TurnedOnError
    if not _could_record(values):
        return NotImplemented

    def without_gradients(values: Values) -> Any:
        with torch.no_grad():
            return function._call(values)

    paused = variation(function, "paused", lambda: function._variation(False), without_gradients)
    with torch.enable_grad():
        return paused._call(values)


def unwrap(function: tg.Function, values: Values) -> Any:
    """As `_nodes.unwrap`, unless the function turns gradients on."""
    if function._ignores_gradients or not _could_record(values):
        return _nodes.unwrap(function, values)
    outer, _unwrapping.is_on = getattr(_unwrapping, "is_on", False), True
    try:
        return _nodes.unwrap(function, values)
    except _TurnedOnError:
        pass
    finally:
        _unwrapping.is_on = outer
    return call(function, values)
