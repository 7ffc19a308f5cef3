"""The ways to run an operator. The first that fits a call runs it, and the host comes last."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tegula.torch.device._dispatch import in_place  # noqa: F401
from tegula.torch.device._dispatch.convolutions import CONVOLUTIONS
from tegula.torch.device._dispatch.encoders import ENCODERS
from tegula.torch.device._dispatch.factorizations import FACTORIZATIONS
from tegula.torch.device._dispatch.optimizers import OPTIMIZERS
from tegula.torch.device._dispatch.quantization import QUANTIZATION
from tegula.torch.lowering import decompositions
from tegula.torch.lowering.composites import COMPOSITES
from tegula.torch.lowering.forms import functional_of
from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.operators import lowering_for
from tegula.torch.lowering.readers import READERS
from tegula.torch.lowering.resampling import nearest
from tegula.torch.lowering.table import Lowering, Op

Steps = Callable[..., Any]
"""Takes what its operator takes, and calls other operators on real tensors."""

# Each count of operands would need a kernel of its own.
_MOST_JOINED = 4
# On the CPU, which pixel is nearest depends on the layout.
_NEAREST = {
    aten.upsample_nearest2d.default: torch.channels_last,
    aten.upsample_nearest3d.default: torch.channels_last_3d,
}
_NEAREST_OF_CHANNELS_LAST = Lowering(functools.partial(nearest, 0.0, is_channels_last=True))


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


def preferred_steps(op: Op, arguments: dict[str, Any]) -> Steps | None:
    """Steps that come before any plan, for these arguments."""
    if op is aten.cat.default:
        tensors = arguments["tensors"]
        if len(tensors) > _MOST_JOINED or any(each.is_complex() for each in tensors):
            return _join_by_copies
    return QUANTIZATION.get(op)


def lowerings_for(op: Op, arguments: dict[str, Any] | None = None) -> list[Lowering]:
    """Each makes one plan of a call. Most are of the functional form."""
    if arguments and op in _NEAREST and arguments["self"].is_contiguous(memory_format=_NEAREST[op]):
        return [_NEAREST_OF_CHANNELS_LAST]
    forms = dict.fromkeys((op, functional_of(op)[1]))
    found = (*map(COMPOSITES.get, forms), lowering_for(functional_of(op)[1]))
    return [each for each in found if each is not None]


@functools.cache
def _decompositions() -> dict[Op, Steps]:
    return {
        **decompositions(),
        **READERS,
        **OPTIMIZERS,
        **ENCODERS,
        **FACTORIZATIONS,
        **CONVOLUTIONS,
    }


def steps_for(op: Op) -> Steps | None:
    return _decompositions().get(op)
