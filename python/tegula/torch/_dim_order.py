"""The dim orders of PyTorch's tensors, as `tg.with_dim_order` takes them."""

from collections.abc import Sequence


def dim_order_of(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """From the outermost. Unlike `Tensor.dim_order`, it reads only numbers, so adds no guards."""
    return tuple(sorted(range(len(shape)), key=lambda dim: (-strides[dim], shape[dim] == 1)))


def is_dense(shape: Sequence[int], strides: Sequence[int], order: Sequence[int]) -> bool:
    dense = 1
    for dim in reversed(order):
        if shape[dim] != 1 and strides[dim] != dense:
            return 0 in shape
        dense *= shape[dim]
    return True
