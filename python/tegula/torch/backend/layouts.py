"""How traced tensors lie in memory, in the call that is being compiled."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses.functional_tensor import FunctionalTensor

from tegula.torch._dim_order import dim_order_of, is_dense
from tegula.torch._places import is_runnable
from tegula.torch.backend.sizes import SYMBOLIC


class Layout(NamedTuple):
    """Of a dense tensor."""

    dtype: torch.dtype
    order: tuple[int, ...]
    """The dims, from outermost to innermost."""


def hint(value: Any) -> Any:
    """A symbolic number as it is in this call, or None if that depends on data."""
    if not isinstance(value, SYMBOLIC):
        return value
    return None if value.node.hint is None else value.node.pytype(value.node.hint)


def hints(values: Sequence[Any]) -> list[Any]:
    return [hint(value) for value in values]


def is_traced(tensor: torch.Tensor) -> bool:
    """And of no special kind."""
    is_strided = tensor.layout == torch.strided and not tensor.is_nested
    return type(tensor) is FunctionalTensor and is_strided and is_runnable(tensor.device)


def has_sizes(tensor: torch.Tensor) -> bool:
    return None not in hints([*tensor.shape, *tensor.stride(), tensor.storage_offset()])


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def layout_of(tensor: torch.Tensor) -> Layout:
    """That of a dense tensor like it."""
    return Layout(tensor.dtype, dim_order_of(hints(tensor.shape), hints(tensor.stride())))


def has_layout(tensor: torch.Tensor, layout: Layout) -> bool:
    if tensor.dtype != layout.dtype or tensor.ndim != len(layout.order):
        return False
    return is_dense(hints(tensor.shape), hints(tensor.stride()), layout.order)


def laid_out(tensor: torch.Tensor, layout: Layout) -> torch.Tensor:
    """A copy, which within a plan costs nothing."""
    options: Any = {"dtype": layout.dtype, "device": tensor.device}
    return torch.empty_permuted(tensor.shape, layout.order, **options).copy_(tensor)
