"""The narrow steps of matrix factorisations. Each works in place, on a batch of matrices."""

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import Size

_COLUMNS = 64


@tg.jit(dynamic=True)
def substitute(a: Tensor, b: Tensor, is_upper: bool, is_unit: bool) -> None:
    """Solves with the triangle of `a`."""
    batch, size, width = b.shape
    for matrix, first in tg.parallel((batch, width), step=(1, _COLUMNS)):
        part = b[matrix, :, first : first + _COLUMNS]
        for step in tg.loop(0, size):
            k = size - 1 - step if is_upper else step
            row = tg.clone(part[k]) if is_unit else part[k] / a[matrix, k, k]
            rest = slice(0, k) if is_upper else slice(k + 1, None)
            part[k] = row
            part[rest] -= a[matrix, rest, k, None] * row


def _note_failure(info: Tensor, has_failed: Tensor, order: Size) -> None:
    """As in LAPACK, `info` is the order of the first minor that fails."""
    info[...] = tg.where(has_failed & (info == 0), tg.full((), order, dtype=info.dtype), info)


@tg.jit(dynamic=True)
def cholesky(a: Tensor, info: Tensor, offset: tg.Size) -> None:
    """Of the upper triangle. What is below that is spoilt."""
    for matrix in tg.parallel(a.shape[0]):
        own = a[matrix]
        for k in tg.loop(0, a.shape[1]):
            _note_failure(info[matrix], ~(own[k, k] > 0), offset + k + 1)
            root = tg.sqrt(own[k, k])
            row = own[k, k + 1 :] / root
            own[k, k], own[k, k + 1 :] = root, row
            own[k + 1 :, k + 1 :] -= row[:, None] * row


def _swap(a: Tensor, k: Size, other: Tensor) -> None:
    first, second = tg.clone(a[k]), tg.clone(a[other])
    a[k], a[other] = second, first


@tg.jit(dynamic=True)
def swap_rows(a: Tensor, pivots: Tensor, backwards: bool) -> None:
    """Pivots count from 1."""
    count = pivots.shape[1]
    for matrix in tg.parallel(a.shape[0]):
        for step in tg.loop(0, count):
            k = count - 1 - step if backwards else step
            tg.check(pivots[matrix, k] >= 1, "pivots must be 1 or more")
            _swap(a[matrix], k, pivots[matrix, k] - 1)


@tg.jit(dynamic=True)
def eliminate(a: Tensor, pivots: Tensor, info: Tensor, offset: tg.Size) -> None:
    """LU with partial pivoting."""
    for matrix in tg.parallel(a.shape[0]):
        own = a[matrix]
        for k in tg.loop(0, pivots.shape[1]):
            is_done = tg.arange(a.shape[1]) < k
            largest = tg.argmax(tg.where(is_done, -1, tg.abs(own[:, k])))
            pivots[matrix, k] = tg.cast(largest + 1, pivots.dtype)
            _swap(own, k, largest)
            pivot = tg.clone(own[k, k])
            _note_failure(info[matrix], pivot == 0, offset + k + 1)
            column = own[k + 1 :, k] / tg.where(pivot == 0, 1, pivot)
            own[k + 1 :, k] = column
            own[k + 1 :, k + 1 :] -= column[:, None] * tg.clone(own[k, k + 1 :])


@tg.jit(dynamic=True)
def reflect(a: Tensor, scales: Tensor) -> None:
    """Householder's QR, as LAPACK stores it and with its signs."""
    for matrix in tg.parallel(a.shape[0]):
        own = a[matrix]
        for k in tg.loop(0, scales.shape[1]):
            places = tg.arange(a.shape[1])
            head, tail = tg.clone(own[k, k]), tg.where(places > k, own[:, k], 0)
            is_done = tg.amax(tg.abs(tail)) == 0
            # Scaled, so that the squares neither overflow nor vanish.
            unit = tg.maximum(tg.amax(tg.abs(tail)), tg.abs(head))
            length = unit * tg.sqrt(tg.sum(tg.square(tail / unit)) + tg.square(head / unit))
            diagonal = tg.where(is_done, head, -tg.copysign(length, head))
            scale = tg.where(is_done, 0, (diagonal - head) / diagonal)
            normal = tg.where(places == k, 1, tail / tg.where(is_done, 1, head - diagonal))[k:]
            rest = own[k:, k + 1 :]
            rest -= normal[:, None] * (scale * tg.sum(normal[:, None] * rest, 0))
            own[k:, k] = normal
            own[k, k], scales[matrix, k] = diagonal, scale
