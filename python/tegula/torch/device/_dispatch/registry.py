"""How users see an operator's implementations, and add their own."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

import tegula as tg
from tegula.errors import InvalidTypeError, InvalidValueError
from tegula.torch._operator import OPERATORS
from tegula.torch.device import _devices, _shim
from tegula.torch.device._dispatch.description import operators_to_take
from tegula.torch.device._dispatch.implementations import USERS, Implementation, implementations_of
from tegula.torch.device._dispatch.schemas import as_call
from tegula.torch.device._machine import Machine, machine_for
from tegula.torch.device._options import get_option
from tegula.torch.lowering.forms import has_kernel, returns_tensors
from tegula.torch.lowering.table import Function, Lowering, Op

_COMES_FIRST = (
    "PrivateUse1",
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)


def _require_listed(op: Op) -> None:
    if not isinstance(op, Op):
        raise InvalidTypeError(
            f"'op' must be an overload, such as torch.ops.aten.gelu.default, but it is {op!r}"
        )
    is_taken = op in operators_to_take() or op in OPERATORS
    if not is_taken and any(has_kernel(op, key) for key in _COMES_FIRST):
        raise InvalidValueError(
            f"{op.name()} has no list of implementations: it is a view, a copy, or made of other "
            "operators. torch.tegula.record_calls() shows those that it calls"
        )


def machine() -> Machine:
    """What conditions see on the current device."""
    gpu = _devices.current_device() if _devices.memory_kind() == "cuda" else -1
    return machine_for(gpu, get_option("machine"))


def implementations(op: Op) -> list[str]:
    """The names of an operator's implementations, in the order in which they are tried."""
    _require_listed(op)
    return [*(each.name for each in implementations_of(op)), "host"]


def _without_values(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def implements(
    op: Op, *, when: Callable[..., bool] | None = None
) -> Callable[[Function], Function]:
    """Puts a function of traced tensors first among the implementations of `op`, under its name.

    It takes the operator's arguments. So does `when`, after the machine, with tensors that have no
    values.
    """
    _require_listed(op)
    is_seeded = torch.Tag.nondeterministic_seeded in op.tags
    if op._schema.is_mutable or is_seeded or not returns_tensors(op):
        raise InvalidValueError(
            f"{op.name()} cannot take an implementation: it must return tensors, write to none and "
            "draw no random numbers. In-place and out= forms follow the functional one"
        )
    if when is not None and not callable(when):
        raise InvalidTypeError(f"'when' must be a function, but it is {when!r}")

    def fits(machine: Machine, arguments: dict[str, Any]) -> bool:
        args, kwargs = as_call(op, tree_map_only(torch.Tensor, _without_values, arguments))
        return when is None or bool(when(machine, *args, **kwargs))

    def add(function: Function) -> Function:
        name, own = function.__name__, USERS.setdefault(op, {})
        own.pop(name, None)
        # As a jit function, it is traced again when Python state that it reads has changed.
        watched = function if isinstance(function, tg.Function) else tg.jit(function)
        own[name] = Implementation(name, Lowering(watched), fits, is_users=True)
        _shim.call("tegula_forget_operators")
        return function

    return add
