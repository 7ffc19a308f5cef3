"""The Python side of the boxed kernel: it decides how each kind of call runs.

The C++ side is `shim/operators`. It asks once for each operator and for each kind of call, and
comes back only for an operator that runs as steps or on the host.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from tegula import _core
from tegula.torch._operator import OBSERVERS, OPERATORS
from tegula.torch.device import _shim
from tegula.torch.device._dispatch import convolutions, formats
from tegula.torch.device._dispatch.description import describe, operators_to_take
from tegula.torch.device._dispatch.fallbacks import count_fallback
from tegula.torch.device._dispatch.records import note_call
from tegula.torch.device._dispatch.routes import choose_route
from tegula.torch.device._dispatch.schemas import Answer
from tegula.torch.device._dispatch.stand_ins import make_stand_ins
from tegula.torch.device._dispatch.steps import run_steps
from tegula.torch.lowering.table import Op

_QUESTIONS: dict[str, Callable[..., Answer]] = {
    each.__name__: each
    for each in (describe, make_stand_ins, choose_route, run_steps, count_fallback, note_call)
}
_LIBRARY = torch.library.Library("_tegula_device", "FRAGMENT")


def _ask(question: str, arguments: list[Any]) -> tuple[Any, ...]:
    # The user's subclasses and modes have seen the call already.
    with torch._C.DisableTorchFunction():
        return tuple(_QUESTIONS[question](*arguments))


def _take(op: Op) -> None:
    _shim.call("tegula_take_operator", op.name().encode())


def register() -> None:
    _LIBRARY.define("ask(str question, Any[] arguments) -> (int[], Tensor?[], str)")
    _LIBRARY.impl("ask", _ask, "CPU")
    _shim.call("tegula_start_operators", ctypes.c_void_p(_core.device_plan_table()))
    formats.register()
    convolutions.register()
    for op in (*operators_to_take(), *OPERATORS):
        _take(op)
    OBSERVERS.append(_take)
