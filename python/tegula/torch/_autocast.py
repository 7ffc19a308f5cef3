"""What autocast does to an operator's arguments."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet

import tegula as tg
from tegula._torch_calls import PRODUCTS, traced_device
from tegula.torch._dtypes import torch_dtype
from tegula.torch._operator import Operator

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
"""Autocast leaves all other dtypes alone."""

KEYS = {
    "cpu": DispatchKey.AutocastCPU,
    "cuda": DispatchKey.AutocastCUDA,
    "tegula": DispatchKey.AutocastPrivateUse1,
}

Rule = Callable[[dict[str, torch.dtype], torch.dtype], dict[str, torch.dtype]]
"""From the dtypes of the arguments that may be cast, and autocast's own, to their new ones."""


def widest(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    distinct = set(dtypes)
    return distinct.pop() if len(distinct) == 1 else torch.float32


POLICIES: dict[str, Rule] = {
    "lower_precision": lambda dtypes, lower: dict.fromkeys(dtypes, lower),
    "float32": lambda dtypes, _: dict.fromkeys(dtypes, torch.float32),
    "promote": lambda dtypes, _: dict.fromkeys(dtypes, widest(dtypes.values())),
}


_DATA = ("x", "x1", "x2", "gx", "bias", "mask")


def _promote(dtypes: dict[str, torch.dtype], _: torch.dtype) -> dict[str, torch.dtype]:
    """Arithmetic is in float32 already, so this only widens what the operator would refuse."""
    data = widest(dtype for name, dtype in dtypes.items() if name in _DATA)
    casts = {name: torch.float32 for name, dtype in dtypes.items() if dtype is not data}
    if torch.float32 in (dtypes.get("x1"), dtypes.get("x2")):
        # The kernel widens the other addend itself.
        return {name: dtype for name, dtype in casts.items() if name not in ("x1", "x2")}
    return casts


def rule_of(name: str) -> Rule:
    """For a function of `tg.nn`."""
    return POLICIES["lower_precision"] if name in PRODUCTS else _promote


def traced_casts(function: Callable[..., Any], values: Sequence[Any]) -> dict[int, torch.dtype]:
    """What its operator would cast in a direct call of the function, by the arguments' places."""
    arguments = dict(zip(inspect.signature(function).parameters, values, strict=True))
    if function.__name__.endswith("_backward") or arguments["out"] not in (None, {}):
        return {}
    tensors = {name: x for name, x in arguments.items() if isinstance(x, tg.Tensor)}
    dtypes = {name: own for name, x in tensors.items() if (own := torch_dtype(x.dtype)) in FLOATS}
    lower = torch.get_autocast_dtype(traced_device().type)
    casts = rule_of(function.__name__)(dtypes, lower)
    return {
        k: casts[name]
        for k, name in enumerate(arguments)
        if casts.get(name, dtypes.get(name)) is not dtypes.get(name)
    }


def cast_by(operator: Operator, rule: Rule) -> None:
    def kernel(device_type: str, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        arguments = operator.bind(args, kwargs)
        dtypes = {
            name: value.dtype
            for name, value in arguments.items()
            if isinstance(value, torch.Tensor) and value.dtype in FLOATS
        }
        with torch._C._ExcludeDispatchKeyGuard(keys):
            for name, dtype in rule(dtypes, torch.get_autocast_dtype(device_type)).items():
                if dtype is not dtypes[name]:
                    arguments[name] = arguments[name].to(dtype)
            return operator.overload(**arguments)

    for device_type, key in KEYS.items():
        operator.implement(key.name, functools.partial(kernel, device_type, DispatchKeySet(key)))
