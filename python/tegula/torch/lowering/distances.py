"""Distances between rows, and their gradients."""

import math

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import aten, positions
from tegula.torch.lowering.table import lowers


def vector_norm(differences: Tensor, p: float) -> Tensor:
    """Over the last dim."""
    if p == 0:
        return tg.sum(tg.minimum(tg.ceil(tg.abs(differences)), 1), -1)
    if p == math.inf:
        return tg.amax(tg.pad(tg.abs(differences), (0, 1)), -1)
    if p == -math.inf:
        return tg.amin(tg.abs(differences), -1)
    return tg.pow(tg.sum(tg.pow(tg.abs(differences), p), -1), 1 / p)


def _differences(x: Tensor, y: Tensor) -> Tensor:
    return x[..., :, None, :] - y[..., None, :, :]


@lowers(aten._cdist_forward.default)
def cdist(x: Tensor, y: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return vector_norm(_differences(x, y), float(p))


@lowers(aten._cdist_backward.default)
def cdist_backward(grad: Tensor, x: Tensor, y: Tensor, p: float, distances: Tensor) -> Tensor:
    p, differences, norms = float(p), _differences(x, y), distances[..., None]
    if differences.numel() == 0:
        # Only then does PyTorch leave the batch dims of x as they are.
        return tg.zeros_like(x)
    if p == 0:
        slopes = tg.zeros_like(differences)
    elif p == math.inf:
        slopes = tg.sign(differences) * (tg.abs(differences) == norms)
    else:
        slopes = tg.sign(differences) * tg.pow(tg.abs(differences) / norms, p - 1)
        slopes = tg.where((differences == 0) | (norms == 0), 0, slopes)
    return tg.sum(slopes * grad[..., None], -2)


def _first_pair(row: Tensor, x: Tensor) -> Tensor:
    """Where the pairs of `row` with the later rows of `x` start in the condensed result."""
    return row * (2 * x.shape[0] - row - 1) // 2


@lowers(aten._pdist_forward.default)
def pdist(x: Tensor, p: float = 2) -> Tensor:
    count = x.shape[0]
    pairs = positions(count * (count - 1) // 2)
    first = tg.searchsorted(_first_pair(positions(count), x), pairs, right=True) - 1
    second = pairs - _first_pair(first, x) + first + 1
    return vector_norm(tg.index_select(x, 0, first) - tg.index_select(x, 0, second), float(p))


@lowers(aten._pdist_backward.default)
def pdist_backward(grad: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    row, column = (positions(x.shape[0], dim, 2) for dim in (0, 1))
    pairs = _first_pair(tg.minimum(row, column), x) + tg.abs(row - column) - 1
    grad, distances = (tg.index_select(v, 0, pairs, mask=row != column) for v in (grad, distances))
    return cdist_backward(grad, x, x, p, distances)
