"""The count of calls that ran on the host."""

import threading
import warnings
from collections import Counter

import torch

import tegula as tg
from tegula.torch.device._dispatch.schemas import Answer
from tegula.torch.device._options import get_option

FATAL = (tg.CompileError, tg.DeviceError, MemoryError, torch.OutOfMemoryError, Warning)
"""Errors that are no reason to try another implementation."""

_counts: Counter[str] = Counter()
_warned: set[str] = set()
_lock = threading.Lock()


def reason_from(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def count_fallback(name: str, reason: str) -> Answer:
    if get_option("strict"):
        raise RuntimeError(
            f"{name} would run on the host ({reason}), and the option 'strict' is on"
        )
    with _lock:
        _counts[name] += 1
        is_first = name not in _warned
        _warned.add(name)
    if is_first:
        # Above this lie only the kernel's question, and then the user's call.
        warnings.warn(f"{name} runs on the host, which is slow: {reason}", stacklevel=3)
    return Answer()


def fallbacks(*, clear: bool = False) -> dict[str, int]:
    """How often each operator has run on the host. With `clear`, the counts then start again."""
    with _lock:
        counts = dict(_counts)
        if clear:
            _counts.clear()
    return counts
