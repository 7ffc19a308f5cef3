"""Sliding windows, and the sum that undoes them. Convolution and pooling are built from these."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import Size, along, moved, padded, resized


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
    for done, (slide, size) in enumerate(zip(slides, sizes, strict=True)):
        dim = done - len(slides)
        # Tap t of place p lands at (p + shift) * stride + phase.
        most_shift = (slide.span - 1) // slide.stride
        phases: list[list[Tensor]] = [[] for _ in range(slide.stride)]
        for tap in range(slide.taps):
            shift, phase = divmod(tap * slide.dilation, slide.stride)
            phases[phase].append(padded(along(x, first, tap), dim, shift, most_shift - shift))
        sums = [reduce(add, terms) if terms else tg.zeros_like(phases[0][0]) for terms in phases]
        length = sums[0].shape[dim] * slide.stride
        x = tg.reshape(tg.stack(sums, dim), resized(sums[0].shape, dim, length))
        x = padded(x, dim, -slide.padding, size + slide.padding - length)
    return x


def tap_count(slides: Sequence[Slide]) -> int:
    return math.prod(slide.taps for slide in slides)
