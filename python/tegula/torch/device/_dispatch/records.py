"""Which implementation ran each call."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from typing import NamedTuple

import tegula as tg
from tegula import _core
from tegula.torch.device import _shim
from tegula.torch.device._dispatch.schemas import Answer


class RecordedCall(NamedTuple):
    op: str
    """As "aten::add.Tensor"."""
    implementation: str
    steps: list[tg.Step]
    """The kernels and library calls of a plan, as `Plan.steps` lists them."""


_open: dict[int, list[RecordedCall]] = {}
_lock = threading.Lock()


def note_call(op: str, implementation: str, gpu: int, plan: int, symbols: list[int]) -> Answer:
    steps = _core.device_plan_steps(plan, symbols, gpu) if plan else []
    with _lock:
        for calls in _open.values():
            calls.append(RecordedCall(op, implementation, steps))
    return Answer()


def _tell_the_shim() -> None:
    _shim.call("tegula_set_option", b"records_calls", ctypes.c_int64(len(_open)))


@contextlib.contextmanager
def record_calls() -> Iterator[list[RecordedCall]]:
    """Gives a list, which gets each call that any thread makes on the device meanwhile."""
    calls: list[RecordedCall] = []
    with _lock:
        _open[id(calls)] = calls
        _tell_the_shim()
    try:
        yield calls
    finally:
        with _lock:
            del _open[id(calls)]
            _tell_the_shim()
