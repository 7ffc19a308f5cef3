"""Small host tensors on which the CPU's kernel rehearses a large call."""

import enum
import math
import re
from collections.abc import Iterator
from typing import Any

import torch

from tegula.torch.device._dispatch.description import checks_indices, holds_indices
from tegula.torch.device._dispatch.schemas import Answer, base_type, named, overload_named
from tegula.torch.device._dispatch.small_sizes import LEAST_CHANGED, Key, small_sizes
from tegula.torch.lowering.forms import functional_of, short_name
from tegula.torch.lowering.table import Op

LARGEST_SIZE = 64
MOST_ELEMENTS = 1 << 16
"""A call within both is small, and is rehearsed on copies of its operands."""

_NO_SIZES = re.compile(
    r"dims?\d?|axis|from|to|low|high|fill_value|divisor_override|growth_interval|qGroupSize"
    r"|\w+scale_factor|kernel_size|stride|dilation|(output_)?padding|\w+_lengths"
)


class Fill(enum.IntEnum):
    """What indices hold, as in `host.cpp`. Other integers and bools are 1, or with ONES are 0."""

    ZEROS = 0
    ONES = 1
    BAD_INDICES = 2


def _argument_of(key: Key) -> str:
    return key if isinstance(key, str) else key[0]


def _tensors_in(arguments: dict[str, Any]) -> Iterator[tuple[Key, torch.Tensor]]:
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor) and not value.is_cpu:
            yield name, value
        for place, item in enumerate(value if isinstance(value, list) else ()):
            if isinstance(item, torch.Tensor):
                yield (name, place), item


def _sizes_among(op: Op, arguments: dict[str, Any]) -> Iterator[tuple[Key, list[int]]]:
    for each in op._schema.arguments:
        value = arguments[each.name]
        is_size = base_type(each) in ("int", "SymInt") and not _NO_SIZES.fullmatch(each.name)
        if is_size and value not in (None, []):
            yield each.name, value if isinstance(value, list) else [value]


def _strides_like(x: torch.Tensor, shape: list[int]) -> list[int]:
    """In the same order, and with gaps, repeats and overlaps where `x` has them."""
    strides = [0] * x.ndim
    real_span = span = 1
    for stride, size, dim in sorted(zip(x.stride(), x.shape, range(x.ndim), strict=True)):
        if stride > 0:
            strides[dim] = max(span + (stride > real_span) - (stride < real_span), 1)
        if stride > 0 and size > 1:
            real_span, span = stride * size, strides[dim] * max(shape[dim], 1)
    return strides


def _overlap_offset(written: torch.Tensor, other: torch.Tensor) -> int | None:
    """0 if PyTorch takes the two for the same elements, and 1 if it sees that they share some."""
    are_dense = all(torch.ops.aten.is_non_overlapping_and_dense(x) for x in (written, other))
    if not are_dense or written.untyped_storage() is not other.untyped_storage():
        return None
    first, second = (range(x.data_ptr(), x.data_ptr() + x.nbytes) for x in (written, other))
    if first == second:
        return 0
    return 1 if max(first.start, second.start) < min(first.stop, second.stop) else None


def _memory(op: Op, key: Key, dtype: torch.dtype, length: int, fill: Fill) -> torch.Tensor:
    if (dtype.is_floating_point or dtype.is_complex) and dtype.itemsize > 1:
        return torch.linspace(0.25, 0.75, length, device="cpu").to(dtype)
    value = int(fill is not Fill.ONES)
    if key == "self" and value and dtype.itemsize > 1:
        # So that `unique` finds several.
        return (torch.arange(length, device="cpu") % 100 + 1).to(dtype)
    if dtype in (torch.int32, torch.int64) and holds_indices(_argument_of(key)):
        value = 1 << 30 if fill is Fill.BAD_INDICES and checks_indices(op) else 1 - value
    # PyTorch cannot fill some of the one-byte floats.
    stored = torch.uint8 if dtype.itemsize == 1 else dtype
    return torch.full([length], value, dtype=stored, device="cpu").view(dtype)


def _tensors_like(
    op: Op, tensors: dict[Key, torch.Tensor], shapes: dict[Key, list[int]], fill: Fill
) -> dict[Key, torch.Tensor]:
    strides = {key: _strides_like(x, shapes[key]) for key, x in tensors.items()}
    spans = {
        key: 2 + sum(max(n - 1, 0) * s for n, s in zip(shapes[key], strides[key], strict=True))
        for key in tensors
    }
    # A kernel may take the length of one operand, such as a norm's statistics, from another.
    room = max((span for key, span in spans.items() if isinstance(key, str)), default=0)
    made = {}
    for key, x in tensors.items():
        memory = _memory(op, key, x.dtype, room if isinstance(key, str) else spans[key], fill)
        made[key] = memory.as_strided(shapes[key], strides[key])

    for each in op._schema.arguments:
        if each.name not in made or not each.is_write:
            continue
        written, storage = tensors[each.name], made[each.name].untyped_storage()
        for key, x in tensors.items():
            if x is written:
                made[key] = made[each.name]
            elif (offset := _overlap_offset(written, x)) is not None:
                storage.resize_(max(storage.nbytes(), spans[key] * x.itemsize))
                made[key].set_(storage, offset, shapes[key], strides[key])
    return made


def _shorter_range(arguments: dict[str, Any]) -> dict[Key, torch.Tensor]:
    """An earlier end for `arange`, if it has many steps."""
    start, end, step = arguments.get("start", 0), arguments["end"], arguments.get("step", 1)
    if not LARGEST_SIZE < (end - start) / step < math.inf:
        return {}
    dtype = torch.float64 if isinstance(start + end + step, float) else torch.int64
    return {"end": torch.tensor(start + LEAST_CHANGED * step, dtype=dtype, device="cpu")}


def _replacements(
    op: Op, arguments: dict[str, Any], fill: Fill, at_any_size: bool
) -> dict[Key, torch.Tensor]:
    name = short_name(functional_of(op)[1])
    tensors = dict(_tensors_in(arguments))
    real = {key: list(x.shape) for key, x in tensors.items()} | dict(_sizes_among(op, arguments))
    ends = _shorter_range(arguments) if name == "arange" else {}
    is_long = any(size > LARGEST_SIZE for sizes in real.values() for size in sizes)
    is_large = is_long or sum(x.numel() for x in tensors.values()) > MOST_ELEMENTS
    if not (at_any_size or ends or is_large):
        return {}
    small = small_sizes(name, real, arguments).small
    has_mask = any(
        x.dtype == torch.bool for key, x in tensors.items() if _argument_of(key) == "indices"
    )
    if has_mask and "values" in small:
        # How many a mask selects is in its values.
        small["values"] = []
    numbers = {key: torch.tensor(small[key], device="cpu") for key in small if key not in tensors}
    return _tensors_like(op, tensors, small, fill) | numbers | ends


def make_stand_ins(name: str, arguments: list[Any], fill: int, at_any_size: bool) -> Answer:
    """The places of the arguments to replace, and a tensor for each one or for each tensor in it.
    Nothing if the call is small, or so malformed that the CPU's kernel will refuse it at once."""
    op = overload_named(name)
    by_name = named(op, arguments)
    try:
        made = _replacements(op, by_name, Fill(fill), at_any_size)
    except (LookupError, ArithmeticError, TypeError, ValueError):
        return Answer()
    places = {name: place for place, name in enumerate(by_name)}
    owners = {key: places[_argument_of(key)] for key in made}
    ordered = sorted(made, key=owners.__getitem__)
    return Answer(sorted(set(owners.values())), [made[key] for key in ordered])
