"""Sliding windows, and the sum that undoes them. Convolution and pooling are built from these."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import (
    Size,
    along,
    moved,
    padded,
    positions,
    resized,
    unpermuted,
)


class Slide(NamedTuple):
    """How a window slides along one dim."""

    taps: int
    stride: int
    padding: int
    dilation: int

    @property
    def span(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    def places(self, size: Size, ceil_mode: bool = False) -> Size:
        room = size + 2 * self.padding - self.span
        if not ceil_mode:
            return room // self.stride + 1
        last = (room + self.stride - 1) // self.stride
        # The last window must start before the padding at the end.
        return last + 1 - (last * self.stride >= size + self.padding)


def each_dim(given: Size | Sequence[Size], count: int) -> list[int]:
    """One entry for each of `count` dims, from one or from that many."""
    entries = [int(entry) for entry in (given if isinstance(given, Sequence) else [given])]
    return entries * count if len(entries) == 1 else entries


def slides_of(count: int, *options: Size | Sequence[Size]) -> list[Slide]:
    """From a kernel size, stride, padding and dilation."""
    return [Slide(*dim) for dim in zip(*(each_dim(o, count) for o in options), strict=True)]


def unfold(x: Tensor, slides: Sequence[Slide], places: Sequence[Size], fill: float = 0) -> Tensor:
    """[..., sizes...] as [..., taps..., places...], without a copy."""
    first = x.ndim - len(slides)
    for done, (slide, count) in enumerate(zip(slides, places, strict=True)):
        dim = first + 2 * done
        size = (count - 1) * slide.stride + slide.span
        x = padded(x, dim, slide.padding, size - slide.padding - x.shape[dim], fill)
        # In copies laid end to end, rows that are `dilation` longer each start that much later.
        row = size + slide.dilation
        copies = slide.taps * (slide.dilation + 1)
        repeated = tg.expand(tg.unsqueeze(x, dim), resized(x.shape, dim, copies, size))
        line = tg.reshape(repeated, resized(x.shape, dim, copies * size))
        rows = tg.reshape(
            along(line, dim, slice(slide.taps * row)), resized(x.shape, dim, slide.taps, row)
        )
        starts = along(rows, dim + 1, slice(0, count * slide.stride, slide.stride))
        x = moved(tg.reshape(starts, resized(x.shape, dim, slide.taps, count)), dim, first + done)
    return x


def fold(windows: Tensor, slides: Sequence[Slide], sizes: Sequence[Size]) -> Tensor:
    """The transpose of `unfold`: each element gathers and sums the taps that cover it."""
    x = windows
    first = x.ndim - 2 * len(slides)
    for done, slide in enumerate(slides):
        x = _phases(x, first + done, done - len(slides), slide)
    x = _interleaved(x, len(slides))
    for dim, (slide, size) in enumerate(zip(slides, sizes, strict=True), first):
        x = padded(x, dim, -slide.padding, size + slide.padding - x.shape[dim])
    return x


def _phases(x: Tensor, tap_dim: int, place_dim: int, slide: Slide) -> Tensor:
    """[taps, places] as the sums [phases, steps] at `step * stride + phase`."""
    if slide.dilation > 1:
        x = along(tg.repeat_interleave(x, slide.dilation, tap_dim), tap_dim, slice(slide.span))
        x = tg.where(positions(slide.span, tap_dim, x.ndim) % slide.dilation == 0, x, 0)
    shifts = -(-slide.span // slide.stride)
    x = padded(x, tap_dim, 0, shifts * slide.stride - slide.span)
    groups = enumerate(tg.split(x, slide.stride, tap_dim))
    return reduce(add, (padded(taps, place_dim, n, shifts - 1 - n) for n, taps in groups))


def _interleaved(x: Tensor, count: int) -> Tensor:
    """[..., phases..., steps...] with each dim's phases side by side."""
    first = x.ndim - 2 * count
    order = [*range(first), *(first + d + side for d in range(count) for side in (count, 0))]
    pairs = tg.permute(x, order)
    sizes = [pairs.shape[dim] * pairs.shape[dim + 1] for dim in range(first, x.ndim, 2)]
    # A write has strides, where a reshape would divide each index, which is ten times slower.
    result: Tensor = tg.empty((*x.shape[:first], *sizes), dtype=x.dtype)
    tg.copy_(unpermuted(tg.reshape(result, pairs.shape, alias=True), order), x)
    return result


def tap_count(slides: Sequence[Slide]) -> int:
    return math.prod(slide.taps for slide in slides)
