"""Scans, sorts, searches and histograms."""

import math
from functools import partial
from typing import Any

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import (
    HALVES,
    Number,
    Operand,
    Size,
    at_least_1d,
    aten,
    convert,
    is_float,
    limits,
    positions,
    promoted,
    resized,
    wrapped,
)
from tegula.torch.lowering.table import UnsupportedError, lowers

_MOST_EXACT_K = 16

lowers(aten.cumsum.default)(tg.cumsum)
lowers(aten.cumprod.default)(tg.cumprod)
lowers(aten.logcumsumexp.default)(tg.logcumsumexp)


@lowers(aten.cummax.default)
def cummax(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    values, indices = tg.cummax(x, dim)
    return values, indices


@lowers(aten.cummin.default)
def cummin(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    values, indices = tg.cummin(x, dim)
    return values, indices


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> tuple[Tensor, Tensor]:
    values, indices = tg.sort(x, dim, descending)
    return values, indices


@lowers(aten.topk.default)
def topk(
    x: Tensor, k: Any, dim: int = -1, largest: bool = True, is_sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """A run-time `k` is rounded up to a power of two, so that few kernels serve all."""
    if not isinstance(k, tg.Scalar) or k <= _MOST_EXACT_K:
        values, indices = tg.topk(x, k, dim, largest)
        return values, indices
    size = at_least_1d(x).shape[dim]
    tg.check(k <= size, "k is out of range")
    most = 2 * _MOST_EXACT_K
    while k > most:
        most *= 2
    both = tg.topk(x, most, dim, largest) if most <= size else tg.sort(x, dim, largest)
    values, indices = (tg.index_select(each, dim, positions(k)) for each in both)
    return values, indices


def _at_rank(x: Tensor, dim: int, rank: Operand, keepdim: bool) -> tuple[Tensor, ...]:
    """The value and index that sorting puts at `rank`, which may differ from row to row."""
    ordered = tg.sort(at_least_1d(x), dim)
    index = tg.expand(wrapped(rank, tg.int64), resized(ordered[0].shape, dim, 1))
    picked = (tg.gather(part, dim, index) for part in ordered)
    return tuple(part if keepdim and x.ndim else tg.squeeze(part, dim) for part in picked)


@lowers(aten.kthvalue.default)
def kthvalue(x: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    return _at_rank(x, dim, k - 1, keepdim)


def median(skips_nan: bool, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    # NaNs sort last, so the first of them follows the numbers.
    numbers = tg.sum(x == x, dim, keepdim=True)
    rank = tg.maximum(numbers - 1, 0) // 2
    if not skips_nan:
        rank = tg.where(numbers < at_least_1d(x).shape[dim], numbers, rank)
    return _at_rank(x, dim, rank, keepdim)


def median_of_all(skips_nan: bool, x: Tensor) -> Tensor:
    if x.numel() == 0:
        return wrapped(math.nan if is_float(x) else limits(x.dtype)[0], x.dtype)
    return median(skips_nan, tg.flatten(x), 0)[0]


for _packet in (aten.median, aten.nanmedian):
    lowers(_packet.dim)(partial(median, _packet is aten.nanmedian))
    lowers(_packet.default)(partial(median_of_all, _packet is aten.nanmedian))


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    sequence: Tensor,
    values: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    dtype = promoted(sequence, values)
    if sorter is not None:
        sequence = tg.gather(sequence, -1, sorter)
    right = right or side == "right"
    places = tg.searchsorted(convert(sequence, dtype), wrapped(values, dtype), right=right)
    return convert(places, tg.int32 if out_int32 else tg.int64)


@lowers(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(values: Operand, boundaries: Tensor, **options: Any) -> Tensor:
    return searchsorted(boundaries, values, **options)


@lowers(aten.histc.default)
def histc(x: Tensor, bins: int = 100, low: Number = 0, high: Number = 0) -> Tensor:
    """Without a range it is the data's, and is widened by 1 each way if that has no width."""
    if x.dtype in HALVES:
        raise UnsupportedError("PyTorch finds the bins of halves in half precision")
    if x.dtype == tg.bool:
        raise UnsupportedError("a histogram is of numbers")
    tg.check(bins > 0, "bins must be > 0")
    values = tg.flatten(x if is_float(x) else convert(x, tg.int64))
    first, last = wrapped(low, values.dtype), wrapped(high, values.dtype)
    if low == high and x.numel() > 0:
        first, last = tg.amin(values), tg.amax(values)
    has_no_width = convert(first == last, values.dtype)
    first, last = first - has_no_width, last + has_no_width
    tg.check(tg.isfinite(first) & tg.isfinite(last), "the range of a histogram must be finite")
    tg.check(first < last, "max must be larger than min")
    scaled = (values - first) * bins
    places = convert(scaled / (last - first) if is_float(x) else scaled // (last - first), tg.int64)
    # What lies outside goes to a spare bin.
    places = tg.where((values >= first) & (values <= last), tg.minimum(places, bins - 1), bins)
    return convert(tg.bincount(places, bins + 1)[:bins], x.dtype)
