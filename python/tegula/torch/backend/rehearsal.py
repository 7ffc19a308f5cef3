"""Runs a call of PyTorch's on stand-ins, to learn what eager makes of it.

Tracing goes by meta kernels and decompositions. Those accept some calls that the real kernels
refuse, and give some results other strides or dtypes.
"""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from tegula.torch.backend.layouts import (
    Layout,
    has_layout,
    has_sizes,
    hint,
    hints,
    is_traced,
    layout_of,
    storage_of,
)
from tegula.torch.backend.sizes import SYMBOLIC, tensors_in

# Numbers up to here may be dims, and are left alone when a call is shrunk.
_SMALL = 8
_CONSTANTS = (
    int,
    float,
    complex,
    str,
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
)


class RefusedError(Exception):
    """Eager raised on the stand-ins, whatever they held."""


class _UnknownError(Exception):
    """A rehearsal can tell nothing about this call."""


class _Operand:
    """Not a tuple, so that it stays a leaf of its call."""

    def __init__(self, tensor: torch.Tensor, storage: int) -> None:
        # The Tegula device does as the CPU does, but would compile each call.
        self.device = tensor.device if tensor.is_cuda else torch.device("cpu")
        self.dtype, self.storage = tensor.dtype, storage
        self.shape, self.strides = hints(tensor.shape), hints(tensor.stride())
        self.offset = hint(tensor.storage_offset())

    def __repr__(self) -> str:
        return repr(vars(self))


def _shrunk_strides(operand: _Operand, shape: Sequence[int]) -> list[int]:
    """In the same order, and with gaps and broadcasts in the same places."""
    strides, dense, step = [0] * len(shape), 1, 1
    for dim in sorted(range(len(shape)), key=lambda dim: (operand.strides[dim], shape[dim] > 1)):
        if operand.strides[dim] != 0:
            strides[dim] = step * (1 if operand.strides[dim] == dense else 2)
            if shape[dim] > 1:
                dense, step = operand.strides[dim] * operand.shape[dim], strides[dim] * shape[dim]
    return strides


def _shrunk(call: Any) -> Any:
    """The call on small tensors, whose sizes are equal where its own are."""
    operands = [each for each in tree_leaves(call) if isinstance(each, _Operand)]
    large = sorted({size for each in operands for size in each.shape if size > _SMALL})
    smaller = {size: _SMALL + place for place, size in enumerate(large, 1)}

    def shrink(leaf: Any) -> Any:
        if not isinstance(leaf, _Operand):
            return smaller.get(leaf, leaf) if type(leaf) is int else leaf
        small = object.__new__(_Operand)
        shape = [smaller.get(size, size) for size in leaf.shape]
        vars(small).update(vars(leaf), shape=shape, strides=_shrunk_strides(leaf, shape))
        small.offset, small.storage = 0, id(small)
        return small

    return map_aggregate(call, shrink)


def _stand_ins(call: Any, device: str | None, integer: int) -> Any:
    """Floats hold a half, which is a probability. Others hold `integer`."""
    lengths: dict[tuple[int, torch.dtype], int] = {}
    for each in tree_leaves(call):
        if isinstance(each, _Operand):
            place = each.shape, each.strides, each.offset
            length = torch._prims_common.compute_required_storage_length(*place)
            key = each.storage, each.dtype
            lengths[key] = max(lengths.get(key, 0), length, each.offset)
    memories: dict[tuple[int, torch.dtype], torch.Tensor] = {}

    def make(leaf: Any) -> Any:
        if not isinstance(leaf, _Operand):
            return leaf
        key, value = (leaf.storage, leaf.dtype), 0.5 if leaf.dtype.is_floating_point else integer
        if key not in memories:
            options: Any = {"dtype": leaf.dtype, "device": device or leaf.device}
            memories[key] = torch.full([lengths[key]], value, **options)
        return memories[key].as_strided(leaf.shape, leaf.strides, leaf.offset)

    return map_aggregate(call, make)


@contextmanager
def _for_real() -> Iterator[None]:
    # Dynamo restores the generators after it has compiled.
    with (
        _disable_current_modes(),
        no_python_dispatcher(),
        torch._C.DisableTorchFunction(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        yield


def _new_layout(result: torch.Tensor, given: Collection[int]) -> Layout | None:
    if result.layout != torch.strided or storage_of(result) in given:
        return None
    return layout_of(result) if has_layout(result, layout_of(result)) else None


def _run(function: Callable[..., Any], call: Any) -> list[Layout | None]:
    """The layout of each result, if it is known, new and dense."""
    operands = [each for each in tree_leaves(call) if isinstance(each, _Operand)]
    # On a GPU, a bad index would end the process's use of CUDA. The host tells only of refusals.
    is_moved = any(each.device.type == "cuda" for each in operands) and not all(
        each.dtype.is_floating_point for each in operands
    )
    messages = set()
    # Zero is an index, and one a divisor.
    for integer in (0, 1):
        with _for_real():
            try:
                args, kwargs = _stand_ins(call, "cpu" if is_moved else None, integer)
                results = tensors_in(function(*args, **kwargs))
            except Exception as error:
                messages.add(str(error))
                continue
        given = set(map(storage_of, tensors_in((args, kwargs))))
        return [None if is_moved else _new_layout(x, given) for x in results]
    raise RefusedError if len(messages) == 1 else _UnknownError


class Rehearsals:
    """Of one graph, whose repeated layers make the same calls."""

    def __init__(self) -> None:
        self._known: dict[str, list[Layout | None] | Exception] = {}

    def corrections(
        self, function: Callable[..., Any], args: Any, kwargs: Any, traced: Any, writes: bool
    ) -> dict[int, Layout]:
        """By their ids, the tensors of `traced` that eager makes anew in another way."""
        operands, results = tensors_in((args, kwargs)), tensors_in(traced)
        if not operands or not all(is_traced(x) and has_sizes(x) for x in operands + results):
            return {}
        storages = list(map(storage_of, operands))

        if any(x.device.type == "tegula" for x in operands) and torch.is_autocast_enabled("tegula"):
            return {}

        def describe(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return _Operand(leaf, storages.index(storage_of(leaf)))
            if isinstance(leaf, torch.device | str) and str(leaf).startswith("tegula"):
                raise _UnknownError
            if leaf is None or leaf is ... or isinstance(leaf, _CONSTANTS):
                return leaf
            if hint(leaf) is None or not isinstance(leaf, SYMBOLIC):
                raise _UnknownError
            return hint(leaf)

        def differences(call: Any) -> dict[int, Layout]:
            layouts = self._layouts(function, call)
            if len(layouts) != len(results):
                raise _UnknownError
            return {
                id(x): layout
                for x, layout in zip(results, layouts, strict=True)
                if layout and x.ndim == len(layout.order)
                if storage_of(x) in storages or not has_layout(x, layout)
            }

        try:
            call = map_aggregate((tuple(args), kwargs), describe)
            # Most calls are as they were traced, and a small one shows that at little cost. It
            # would not show a write that overlaps an operand.
            if not writes or len(set(storages)) == len(storages):
                with suppress(RefusedError, _UnknownError):
                    if not differences(_shrunk(call)):
                        return {}
            return differences(call)
        except _UnknownError:
            return {}

    def _layouts(self, function: Callable[..., Any], call: Any) -> list[Layout | None]:
        autocast = [
            torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
            for device in ("cpu", "cuda")
        ]
        key = repr((function, call, autocast))
        if key not in self._known:
            try:
                self._known[key] = _run(function, call)
            except (RefusedError, _UnknownError) as error:
                self._known[key] = type(error)()
        known = self._known[key]
        if isinstance(known, Exception):
            raise type(known)
        return known
