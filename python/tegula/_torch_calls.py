"""Where PyTorch's calls arrive while a function is traced. C++ imports this once PyTorch is loaded.

It only tells which calls are to be traced, so that a function without any loads nothing more.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from tegula import _core

Function = Callable[..., Any]

PRODUCTS = ("attention", "linear_cross_entropy")
"""The functions of `tg.nn` that take autocast's lower precision."""

# Those that draw random numbers are not here. They run as they would without jit.
_FACTORIES = frozenset(
    getattr(torch, name)
    for name in """arange as_tensor bartlett_window blackman_window empty empty_permuted
    empty_strided eye full hamming_window hann_window linspace logspace ones scalar_tensor tensor
    tril_indices triu_indices zeros""".split()
)


def _lowering() -> Any:
    return importlib.import_module("tegula.torch.functions")


def leaves_of(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves_of(item)
    else:
        yield value


def torch_function(
    _: object, function: Function, types: object, args: Any = (), kwargs: Any = None
) -> Any:
    """PyTorch calls this if an argument is a traced tensor or a run-time number."""
    _core.take_parsed_integers()
    return _lowering().call(function, args, kwargs or {})


def call_method(tensor: _core.Tensor, name: str, args: Any, kwargs: Any) -> Any:
    return _lowering().call_method(tensor, name, args, kwargs)


def read_property(tensor: _core.Tensor, name: str) -> Any:
    return _lowering().read_property(tensor, name)


@functools.cache
def setting(getter: Function, argument: object) -> Callable[[], object]:
    """A guard holds it weakly, so it must last."""
    return functools.update_wrapper(functools.partial(getter, argument), getter)


def traced_device() -> torch.device:
    index = _core.traced_gpu()
    if _core.traces_for_device():
        return torch.device("tegula", index or 0)
    return torch.device("cpu") if index is None else torch.device("cuda", index)


def is_autocast() -> bool:
    """Guards the trace on the answer, and on the dtype."""
    _core.depend_on(torch._C._is_any_autocast_enabled)
    if not torch._C._is_any_autocast_enabled():
        return False
    device = traced_device().type
    for getter in (torch.is_autocast_enabled, torch.get_autocast_dtype):
        _core.depend_on(setting(getter, device))
    return torch.is_autocast_enabled(device)


def has_other_default_dtype() -> bool:
    """Guards the trace on it."""
    _core.depend_on(torch.get_default_dtype)
    return torch.get_default_dtype() != torch.float32


def autocast_dtypes(function: Function, values: list[Any]) -> dict[int, torch.dtype]:
    """By their places, the new dtypes of the arguments of a function of `tg.nn`."""
    # For the others it only widens what they would refuse, so their valid calls need no guard.
    if function.__name__ in PRODUCTS:
        _core.depend_on(torch._C._is_any_autocast_enabled)
    if not torch._C._is_any_autocast_enabled():
        return {}
    rules = importlib.import_module("tegula.torch._autocast")
    dtypes: dict[int, torch.dtype] = rules.traced_casts(function, values)
    return dtypes if (dtypes or function.__name__ in PRODUCTS) and is_autocast() else {}


def _is_importing() -> bool:
    """What a module makes while the traced function imports it will outlive the trace."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not run_traced.__code__:
        if frame.f_code.co_name == "_find_and_load":
            return True
        frame = frame.f_back
    return False


class _Factories(TorchFunctionMode):
    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kinds = set(map(type, leaves_of((args, kwargs))))
        is_traced = any(issubclass(kind, _core.Tensor | _core.Scalar) for kind in kinds)
        if not is_traced and function in _FACTORIES:
            is_of_array = any(issubclass(kind, torch.Tensor | np.ndarray) for kind in kinds)
            is_traced = not is_of_array and not _is_importing()
        if is_traced:
            return torch_function(self, function, types, args, kwargs)
        return function(*args, **(kwargs or {}))


def run_traced(body: Function, call: Callable[[], Any]) -> Any:
    """Makes `call`, of `body`."""
    module = str(getattr(body, "__globals__", {}).get("__name__"))
    if module == "tegula.torch._operator":
        # An operator has cast its arguments by a rule of its own, and must keep to its schema.
        with torch._C._DisableAutocast():
            return call()
    if module.startswith("tegula."):
        return call()
    with torch._C._EnableTorchFunction():
        if any(isinstance(each, _Factories) for each in _get_current_function_mode_stack()):
            return call()
        with _Factories():
            return call()
