"""Traced values as PyTorch's, and back."""

from collections.abc import Callable
from typing import Any

import torch

import tegula as tg
from tegula._torch_calls import traced_device
from tegula.torch._dtypes import torch_dtype
from tegula.torch.functions.numbers import SYMBOLIC, scalar_of, symbolic
from tegula.torch.lowering.operands import dtype_of
from tegula.torch.lowering.table import UnsupportedError

# Each element of a constant is an op of its own.
_MOST_LISTED = 1024


class StandIn(torch.Tensor):
    """Has a traced tensor's shape and dtype. It always looks contiguous."""

    traced: tg.Tensor
    is_users = False
    """It is an argument of the user's call."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, op: object, *call: object, **options: object) -> Any:  # type: ignore[override]
        raise UnsupportedError("PyTorch kept a traced tensor, and used it after the call")


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """PyTorch's trees would take longer than all the rest of a call."""
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if not isinstance(value, tuple | list):
        return function(value)
    items = [mapped(function, item) for item in value]
    if hasattr(value, "_fields"):
        return type(value)(*items)
    return tuple(items) if isinstance(value, torch.Size) else type(value)(items)


def pytorchs_dtype(dtype: tg.DType) -> torch.dtype:
    found = torch_dtype(dtype)
    if found is None or found == torch.float4_e2m1fn_x2:
        raise UnsupportedError(f"PyTorch has no tensors of {dtype.name}. Cast it with tg.cast")
    return found


def stand_in(tensor: tg.Tensor, number: Callable[[tg.Scalar], Any] = symbolic) -> StandIn:
    def sizes(values: Any) -> list[Any]:
        return [number(size) if isinstance(size, tg.Scalar) else size for size in values]

    strides: list[Any] = []
    for size in reversed(tensor.shape):
        strides.insert(0, size * strides[0] if strides else size)
    made: StandIn = torch.Tensor._make_wrapper_subclass(
        StandIn,
        sizes(tensor.shape),
        sizes([*strides, 1][1:]),
        dtype=pytorchs_dtype(tensor.dtype),
        device=traced_device(),
        storage_size=0,
    )
    made.traced = tensor
    return made


def _constant(tensor: torch.Tensor) -> tg.Tensor:
    """One that PyTorch has made of Python's numbers, during the call."""
    if tensor.numel() > _MOST_LISTED:
        raise UnsupportedError(
            f"a constant can have only {_MOST_LISTED} elements. Pass the tensor as an argument"
        )
    dtype = dtype_of(tensor.dtype)
    elements = [tg.full((), number, dtype=dtype) for number in tensor.flatten().tolist()]
    joined = tg.stack(elements) if elements else tg.zeros(0, dtype=dtype)
    constant: tg.Tensor = tg.clone(tg.reshape(joined, tuple(tensor.shape)))
    return constant


def as_traced(value: Any) -> Any:
    if isinstance(value, StandIn):
        return value.traced
    if isinstance(value, torch.Tensor):
        return _constant(value)
    return scalar_of(value) if isinstance(value, SYMBOLIC) else value


def as_pytorchs(value: Any) -> Any:
    if isinstance(value, tg.Tensor):
        return stand_in(value)
    if isinstance(value, tg.Scalar):
        return symbolic(value)
    return pytorchs_dtype(value) if isinstance(value, tg.DType) else value


def _fixed(number: tg.Scalar) -> Any:
    return number.__class__(number)  # type: ignore[call-arg]


def with_fixed_sizes(value: Any) -> Any:
    """Specialises the trace on them."""
    value = as_traced(value) if isinstance(value, (StandIn, *SYMBOLIC)) else value
    if isinstance(value, tg.Tensor):
        return stand_in(value, _fixed)
    return _fixed(value) if isinstance(value, tg.Scalar) else value
