"""Chooses how one kind of call runs."""

import enum
from collections.abc import Sequence
from typing import Any

import torch

from tegula import _core
from tegula.torch._operator import OPERATORS
from tegula.torch.device._dispatch.fallbacks import FATAL, reason_from
from tegula.torch.device._dispatch.implementations import implementations_of
from tegula.torch.device._dispatch.plans import compile_plan, leaves_of
from tegula.torch.device._dispatch.schemas import Answer, named, overload_named
from tegula.torch.device._dispatch.steps import number_for
from tegula.torch.device._machine import machine_for
from tegula.torch.device._options import get_option
from tegula.torch.lowering.forms import Form, functional_of, returns_tensors
from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.table import Lowering, UnsupportedError

_MOST_DIMS = 8


class Route(enum.IntEnum):
    """As in `operator.h`."""

    PLAN = 0
    STEPS = 1
    FUNCTIONAL = 2
    HOST = 3


def _objection(roles: str, values: Sequence[Any]) -> str:
    """Why no kernel can take or give these."""
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    for tensor in tensors:
        if tensor.layout != torch.strided:
            return "the device has only dense tensors"
        if not _core.is_dtype(tensor.dtype):
            return f"Tegula does not compute with {tensor.dtype}"
        if tensor.ndim > _MOST_DIMS:
            return f"a tensor has more than {_MOST_DIMS} dims"
    return "Tegula does not compute with one of its arguments" if "?" in roles else ""


def choose_route(
    name: str,
    roles: str,
    arguments: list[Any],
    expected: list[Any],
    destination: torch.Tensor | None,
    gpu: int,
    dynamic: bool,
) -> Answer:
    """A `destination` marks a collapsed call, for which only a plan will do. Its other answers are
    the host if no call of these dtypes and options has one, and else the functional form."""
    op = overload_named(name)
    form = functional_of(op)[0]
    is_collapsed = destination is not None
    if form is Form.OUT and not is_collapsed:
        return Answer([Route.FUNCTIONAL.value])
    by_name = named(op, arguments)
    machine = machine_for(gpu, get_option("machine"))
    results = [destination] if is_collapsed else expected
    objection = _objection(roles, [*leaves_of(arguments), *results])
    reason = objection or "it has no lowering"
    depends_on_sizes = False
    for each in implementations_of(op):
        if objection and not each.takes_any_dtype:
            continue
        if not each.fits(machine, by_name):
            reason = each.needs or reason
        elif not isinstance(each.run, Lowering) and not is_collapsed:
            return Answer([Route.STEPS.value, number_for(op, each.run, expected)], text=each.name)
        elif isinstance(each.run, Lowering) and returns_tensors(op):
            try:
                plan = compile_plan(
                    op, each.run, roles, by_name, expected, destination, gpu, dynamic
                )
                return Answer([Route.PLAN.value, *plan], text=each.name)
            except Exception as error:
                # PyTorch has accepted the call, unless the operator is one of ours.
                if op in OPERATORS or each.is_users or isinstance(error, FATAL):
                    raise
                reason = reason_from(error)
                depends_on_sizes = not isinstance(error, UnsupportedError)

    if is_collapsed:
        return Answer([(Route.FUNCTIONAL if depends_on_sizes else Route.HOST).value])
    # The functional route ends with one of these.
    if form is Form.IN_PLACE and op not in (aten.copy_.default, aten.fill_.Scalar):
        return Answer([Route.FUNCTIONAL.value])
    return Answer([Route.HOST.value], text=reason)
