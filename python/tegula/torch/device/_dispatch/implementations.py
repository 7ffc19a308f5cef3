"""The ways to run an operator. The first that fits a call runs it, and the host comes last."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tegula.torch.device._dispatch import in_place  # noqa: F401
from tegula.torch.device._dispatch.convolutions import CONVOLUTIONS
from tegula.torch.device._dispatch.encoders import ENCODERS
from tegula.torch.device._dispatch.factorizations import FACTORIZATIONS
from tegula.torch.device._dispatch.optimizers import OPTIMIZERS
from tegula.torch.device._dispatch.quantization import QUANTIZATION
from tegula.torch.device._machine import Machine
from tegula.torch.lowering import decompositions
from tegula.torch.lowering.composites import COMPOSITES
from tegula.torch.lowering.forms import functional_of
from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.operators import lowering_for
from tegula.torch.lowering.readers import READERS
from tegula.torch.lowering.resampling import nearest
from tegula.torch.lowering.scatters import UNREPEATABLE, is_unrepeatable_on_gpu
from tegula.torch.lowering.table import Lowering, Op

Steps = Callable[..., Any]
"""Takes what its operator takes, and calls other operators on real tensors."""
Condition = Callable[[Machine, dict[str, Any]], bool]
"""Of the machine and the arguments by name. It is asked once for each kind of call."""


class Implementation(NamedTuple):
    name: str
    run: Lowering | Steps
    """A lowering makes one plan of a call, and may still refuse it."""
    fits: Condition = lambda machine, arguments: True
    needs: str = ""
    """What to say of a call that does not fit, if it then goes to the host."""
    takes_any_dtype: bool = False
    is_users: bool = False


USERS: dict[Op, dict[str, Implementation]] = {}
"""By the functional form and by name, in the order in which they were added."""

# Each count of operands would need a kernel of its own.
_MOST_JOINED = 4
# On the CPU, which pixel is nearest depends on the layout.
_NEAREST = {
    aten.upsample_nearest2d.default: torch.channels_last,
    aten.upsample_nearest3d.default: torch.channels_last_3d,
}


def _join_by_copies(tensors: list[torch.Tensor], dim: int = 0) -> torch.Tensor:
    # A tensor of shape [0] joins any others, whatever their rank.
    parts = [each for each in tensors if each.shape != (0,)] or tensors
    sizes = [each.shape[dim] for each in parts]
    shape = list(parts[0].shape)
    shape[dim] = sum(sizes)
    dtype = functools.reduce(torch.promote_types, (each.dtype for each in tensors))
    result = parts[0].new_empty(shape, dtype=dtype)
    for place, part in zip(result.split(sizes, dim), parts, strict=True):
        if part.shape != place.shape:
            raise RuntimeError("Sizes of tensors must match except in the dim that they join along")
        place.copy_(part)
    return result


def _is_long_join(machine: Machine, arguments: dict[str, Any]) -> bool:
    tensors = arguments["tensors"]
    return len(tensors) > _MOST_JOINED or any(each.is_complex() for each in tensors)


def _lies_as(order: torch.memory_format, machine: Machine, arguments: dict[str, Any]) -> bool:
    return bool(arguments["self"].is_contiguous(memory_format=order))


def _is_repeatable(op: Op, machine: Machine, arguments: dict[str, Any]) -> bool:
    return machine.kind != "cuda" or not is_unrepeatable_on_gpu(op, [*arguments.values()])


@functools.cache
def _special() -> dict[Op, Implementation]:
    """These come before an operator's usual plan."""
    last = Lowering(functools.partial(nearest, 0.0, is_channels_last=True))
    return {
        aten.cat.default: Implementation(
            "copies", _join_by_copies, _is_long_join, takes_any_dtype=True
        ),
        **{
            op: Implementation("channels-last plan", last, functools.partial(_lies_as, order))
            for op, order in _NEAREST.items()
        },
    }


@functools.cache
def _steps() -> dict[Op, Steps]:
    return {
        **decompositions(),
        **READERS,
        **OPTIMIZERS,
        **ENCODERS,
        **FACTORIZATIONS,
        **CONVOLUTIONS,
        **QUANTIZATION,
    }


def implementations_of(op: Op) -> list[Implementation]:
    """In order, without the host. Another form has the plans of the functional one."""
    functional = functional_of(op)[1]
    usual = {
        "in-place plan": COMPOSITES.get(op) if op is not functional else None,
        "plan": COMPOSITES.get(functional) or lowering_for(functional),
        "steps": _steps().get(op) if op is functional else None,
    }
    fits = functools.partial(_is_repeatable, functional)
    return [
        *reversed(USERS.get(functional, {}).values()),
        *([_special()[op]] if op in _special() else []),
        *(Implementation(name, run, fits, UNREPEATABLE) for name, run in usual.items() if run),
    ]


def lowerings_for(op: Op) -> list[Lowering]:
    return [each.run for each in implementations_of(op) if isinstance(each.run, Lowering)]
