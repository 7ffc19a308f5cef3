"""What autocast does to an operator's arguments."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet

from tegula.torch._operator import Operator

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
"""Autocast leaves all other dtypes alone."""

KEYS = {
    "cpu": DispatchKey.AutocastCPU,
    "cuda": DispatchKey.AutocastCUDA,
    "privateuseone": DispatchKey.AutocastPrivateUse1,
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
