"""The device's options. The C++ has a copy of each value that it needs, as an integer."""

import ctypes
import os
from typing import Any

from tegula.errors import InvalidValueError
from tegula.torch.device import _shim
from tegula.torch.device._machine import machine_for

MEMORIES = ("auto", "host", "cuda")
"""In the order of the C++ `Memory`."""

_values: dict[str, Any] = {
    "dynamic_shapes": True,
    "machine": "auto",
    "memory": "auto",
    "memory_limit_mb": 0,
    "strict": False,
}
_TRUTHS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}
_MOST_MEGABYTES = 2**40


def get_option(name: str) -> Any:
    """The value of one of the device's options."""
    if not isinstance(name, str) or name not in _values:
        raise InvalidValueError(f"unknown option {name!r}: the options are {', '.join(_values)}")
    return _values[name]


def set_option(name: str, value: Any) -> None:
    """Sets one of the device's options, for all threads."""
    _set(name, value, f"the option {name!r}")


def _set(name: str, value: Any, subject: str) -> None:
    kind = type(get_option(name))
    if name == "machine":
        fits, wanted = isinstance(value, str), "'auto' or a machine's name"
    elif kind is str:
        fits, wanted = isinstance(value, str) and value in MEMORIES, "'auto', 'host' or 'cuda'"
    elif kind is int:
        fits = type(value) is int and 0 <= value <= _MOST_MEGABYTES
        wanted = "a whole number of megabytes, or 0 for no limit"
    else:
        fits, wanted = type(value) is bool, "True or False"
    if not fits:
        raise InvalidValueError(f"{subject} must be {wanted}, but it is {value!r}")
    if name == "machine":
        machine_for(-1, value)
        _values[name] = value
        return _shim.call("tegula_forget_operators")
    number = MEMORIES.index(value) if kind is str else value
    _shim.call("tegula_set_option", name.encode(), ctypes.c_int64(number))
    _values[name] = kind(value)


def read_environment() -> None:
    for name, default in _values.items():
        variable = f"TEGULA_{name.upper()}"
        value: Any = os.environ.get(variable)
        if not value:
            continue
        if type(default) is bool:
            value = _TRUTHS.get(value.lower(), value)
        elif type(default) is int and value.isdecimal():
            value = int(value)
        _set(name, value, variable)
