"""Runs an operator as a decomposition or other Python code, on real tensors.

The code sees each call's own sizes, so it is right for all of them, and each operator that it calls
is a plan in turn.
"""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tegula.torch.device._dispatch.fallbacks import FATAL, reason_from
from tegula.torch.device._dispatch.implementations import Steps
from tegula.torch.device._dispatch.plans import leaves_of
from tegula.torch.device._dispatch.schemas import Answer, as_call, memory_order, named
from tegula.torch.lowering.table import Op, UnsupportedError


class _Kind(NamedTuple):
    op: Op
    steps: Steps
    results: tuple[tuple[torch.dtype, tuple[int, ...]] | None, ...]
    """The dtype and the order in memory that eager gives each, where that is known."""


class _Running(threading.local):
    def __init__(self) -> None:
        self.numbers: set[int] = set()


_kinds: list[_Kind] = []
_lock = threading.Lock()
_running = _Running()


def number_for(op: Op, steps: Steps, expected: Sequence[Any]) -> int:
    results = tuple(
        (each.dtype, memory_order(each)) if isinstance(each, torch.Tensor) else None
        for each in expected
    )
    with _lock:
        _kinds.append(_Kind(op, steps, results))
        return len(_kinds) - 1


def _device_in(arguments: Sequence[Any]) -> torch.device:
    places = (x.device if isinstance(x, torch.Tensor) else x for x in leaves_of(arguments))
    return next(x for x in places if isinstance(x, torch.device) and x.type != "cpu")


def _storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _conformed(kind: _Kind, results: list[Any], arguments: Sequence[Any]) -> list[Any]:
    """Each result new, dense, and as eager gives it. Decompositions promise none of that."""
    device = _device_in(arguments)
    seen = [x for x in leaves_of(arguments) if isinstance(x, torch.Tensor)]
    for place, result in enumerate(results):
        is_destination = kind.op._schema.returns[place].alias_info is not None
        if is_destination or not isinstance(result, torch.Tensor) or result.is_quantized:
            continue
        wanted = kind.results[place] if kind.results else (result.dtype, ())
        if wanted is None:
            results[place] = None
            continue
        dtype, order = wanted
        fits = result.dtype == dtype and not result.is_cpu
        fits = fits and (result.permute(order) if order else result).is_contiguous()
        if not fits or any(_storage_of(result) == _storage_of(other) for other in seen):
            layout = order or tuple(range(result.ndim))
            made = torch.empty_permuted(result.shape, layout, dtype=dtype, device=device)
            results[place] = made.copy_(result)
        seen.append(result)
    return results


def run_steps(number: int, is_first: bool, arguments: list[Any]) -> Answer:
    """The results, or else why the host is needed."""
    if number in _running.numbers:
        raise UnsupportedError("its decomposition leads back to it")
    kind = _kinds[number]
    args, kwargs = as_call(kind.op, named(kind.op, arguments))
    _running.numbers.add(number)
    try:
        returned = kind.steps(*args, **kwargs)
        if returned is NotImplemented:
            raise UnsupportedError("its decomposition does not cover these arguments")
        if isinstance(returned, bool):
            return Answer([int(returned)])
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        return Answer(tensors=_conformed(kind, results[: len(kind.op._schema.returns)], arguments))
    except Exception as error:
        # After the first call of a kind, this may be the fault of an earlier kernel, which must
        # not be lost. Nor may the host repeat a write.
        may_retry = is_first and not kind.op._schema.is_mutable
        if isinstance(error, FATAL) or not (may_retry or isinstance(error, UnsupportedError)):
            raise
        return Answer(text=reason_from(error))
    finally:
        _running.numbers.discard(number)
