"""Arguments that share memory.

A functional graph reads all of its arguments before it writes any, so it is compiled for arguments
that lie apart. Dynamo has no guard for that.
"""

import collections
import functools
import itertools
import operator
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch._guards import TracingContext

_Extent = tuple[int, int, tuple[int, ...], tuple[int, ...]]
"""The address, the bytes in an element, the shape and the strides."""

# The exact answer takes exponential time at worst. After this many candidates it counts as yes.
_MOST_WORK = 10_000


def _has_memory(value: object) -> bool:
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    assert isinstance(value, torch.Tensor)
    is_dense = value.layout == torch.strided and not value.is_nested
    return is_dense and not value.is_meta and torch._C._has_storage(value)


def set_apart(examples: Sequence[Any]) -> list[Any]:
    """With a fake tensor of its own in place of each that shares its storage.

    AOTAutograd would merge those, into a graph that holds the offsets of this one call.
    """
    context = TracingContext.try_get()
    storages = [x.untyped_storage()._cdata if _has_memory(x) else None for x in examples]
    counts = collections.Counter(storages)
    return [
        _alone(x, context) if context and storage and counts[storage] > 1 else x
        for x, storage in zip(examples, storages, strict=True)
    ]


def _alone(tensor: torch.Tensor, context: TracingContext) -> torch.Tensor:
    assert context.fake_mode is not None
    sizes = context.tensor_to_context.get(tensor)
    with context.fake_mode, torch.enable_grad():
        fake = context.fake_mode.from_tensor(
            tensor, symbolic_context=sizes, source=sizes and sizes.tensor_source, trace=False
        )
        place: Any = fake.shape, fake.stride(), fake.storage_offset()
        length = torch._prims_common.compute_required_storage_length(*place)
        memory = fake.new_empty(length).requires_grad_(tensor.requires_grad)
        if tensor.is_leaf:
            return memory.as_strided(*place).detach().requires_grad_(tensor.requires_grad)
        return memory.clone().as_strided(*place)


def overlap_test(
    examples: Sequence[Any], written: Collection[int]
) -> Callable[[Sequence[Any]], bool] | None:
    """Tells whether a call's written arguments overlap any others. None if they cannot."""
    places = [place for place, x in enumerate(examples) if _has_memory(x)]
    is_written = tuple(place in written for place in places)
    if len(places) < 2 or not any(is_written):
        return None
    tensors_of = operator.itemgetter(*places)

    def test(arguments: Sequence[Any]) -> bool:
        tensors = tensors_of(arguments)
        storages = map(torch.Tensor.untyped_storage, tensors)
        end = 0
        for start, size in sorted([(each.data_ptr(), each.nbytes()) for each in storages]):
            if start < end:
                extents = [(x.data_ptr(), x.itemsize, x.shape, x.stride()) for x in tensors]
                return _any_overlap(tuple(extents), is_written)
            end = start + size
        return False

    return test


@functools.lru_cache(maxsize=16)
def _any_overlap(extents: Sequence[_Extent], is_written: Sequence[bool]) -> bool:
    entries = sorted(each for each in zip(extents, is_written, strict=True) if 0 not in each[0][2])
    for place, (extent, writes) in enumerate(entries):
        address, size, shape, strides = extent
        last = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
        for other, other_writes in itertools.islice(entries, place + 1, None):
            if other[0] >= address + (last + 1) * size:
                break
            if (writes or other_writes) and _share_memory(extent, other):
                return True
    return False


def _share_memory(*extents: _Extent) -> bool:
    """NumPy never reads these arrays, so the addresses may be a GPU's."""
    interfaces = [
        {
            "version": 3,
            "data": (address, True),
            "typestr": f"|V{size}",
            "shape": tuple(shape),
            "strides": tuple(stride * size for stride in strides),
        }
        for address, size, shape, strides in extents
    ]
    a, b = (np.asarray(types.SimpleNamespace(__array_interface__=each)) for each in interfaces)
    return bool(np.may_share_memory(a, b, max_work=_MOST_WORK))  # type: ignore[arg-type]
