"""A graph's operator works on a copy of what it writes, which no other argument then shares."""

from collections.abc import Sequence
from typing import Any

import torch

import tegula as tg


def _span(x: torch.Tensor) -> tuple[Any, Any]:
    """In bytes."""
    reach = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return x.storage_offset() * x.itemsize, (x.storage_offset() + reach + 1) * x.itemsize


def _may_overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    if not torch._C._is_alias_of(a, b):  # type: ignore[attr-defined]
        return False
    (a_start, a_end), (b_start, b_end) = _span(a), _span(b)
    return bool(a_start < b_end and b_start < a_end)


def refuse_overlap(
    name: str, written: Sequence[torch.Tensor], others: Sequence[torch.Tensor]
) -> None:
    for k, own in enumerate(written):
        if any(_may_overlap(own, other) for other in (*written[:k], *others)):
            raise tg.TraceError(
                f"[{name}] writes to a tensor that overlaps another argument, which a graph "
                "cannot follow. Pass a copy"
            )
