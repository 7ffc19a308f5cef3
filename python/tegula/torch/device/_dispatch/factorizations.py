"""Cholesky, LU and QR, and the solvers on them, as steps.

A large matrix is halved until `panels` can take the parts, so that most of the work is products.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tegula.torch.lowering import panels
from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.table import Op, UnsupportedError

_PANEL = 32


def _batched(x: Tensor, batch: Sequence[int], dims: int = 2) -> Tensor:
    """With one dim for `batch`, to which it is broadcast."""
    own = x.shape[x.ndim - dims :]
    return x.expand(*batch, *own).reshape(math.prod(batch), *own)


def _copy(x: Tensor, batch: Sequence[int] | None = None) -> Tensor:
    if x.dtype not in (torch.float32, torch.float64):
        raise UnsupportedError(f"LAPACK does not compute with {x.dtype}")
    batched = _batched(x, x.shape[:-2] if batch is None else batch)
    return batched.clone(memory_format=torch.contiguous_format)


def _unbatched(batch: Sequence[int], *results: Tensor) -> tuple[Tensor, ...]:
    return tuple(each.reshape((*batch, *each.shape[1:])) for each in results)


def _half(size: int) -> int:
    return -(-size // (2 * _PANEL)) * _PANEL


def _solve(a: Tensor, b: Tensor, is_upper: bool, is_unit: bool = False) -> None:
    """`b` becomes the solution."""
    if a.shape[1] <= _PANEL:
        panels.substitute(a, b, is_upper, is_unit)
        return
    half = _half(a.shape[1])
    first, second = [slice(half), slice(half, None)][:: -1 if is_upper else 1]
    _solve(a[:, first, first], b[:, first], is_upper, is_unit)
    b[:, second].sub_(a[:, second, first] @ b[:, first])
    _solve(a[:, second, second], b[:, second], is_upper, is_unit)


def _check_system(a: Tensor, b: Tensor, left: bool) -> torch.Size:
    """Gives the batch."""
    if a.shape[-1] != a.shape[-2] or a.shape[-1] != b.shape[-2 if left else -1]:
        raise RuntimeError(f"incompatible shapes of A and B: {list(a.shape)}, {list(b.shape)}")
    return torch.Size(torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]))


def _solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    batch = _check_system(a, b, left)
    x = _copy(b if left else b.mT, batch)
    _solve(_batched(a if left else a.mT, batch), x, upper == left, unitriangular)
    return _unbatched(batch, x if left else x.mT)[0]


def _cholesky(a: Tensor, info: Tensor, offset: int) -> None:
    if a.shape[1] <= _PANEL:
        panels.cholesky(a, info, offset)
        return
    half = _half(a.shape[1])
    top, side, rest = a[:, :half, :half], a[:, :half, half:], a[:, half:, half:]
    _cholesky(top, info, offset)
    _solve(top.mT, side, is_upper=False)
    rest -= side.mT @ side
    _cholesky(rest, info, offset + half)


def _no_failures(a: Tensor) -> Tensor:
    return a.new_zeros(len(a), dtype=torch.int32)


def _cholesky_ex(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    factor = _copy(a if upper else a.mT)
    _cholesky(factor, info := _no_failures(factor), 0)
    results = _unbatched(a.shape[:-2], factor.triu_() if upper else factor.triu_().mT, info)
    if check_errors:
        aten._linalg_check_errors(results[1], "linalg.cholesky_ex", is_matrix=a.ndim == 2)
    return results


def _eliminate(a: Tensor, pivots: Tensor, info: Tensor, offset: int) -> None:
    count = pivots.shape[1]
    if a.shape[2] <= _PANEL or count == 0:
        panels.eliminate(a, pivots, info, offset)
        return
    half = min(_half(a.shape[2]), count)
    left, right = a[:, :, :half], a[:, :, half:]
    _eliminate(left, pivots[:, :half], info, offset)
    panels.swap_rows(right, pivots[:, :half], False)
    _solve(left[:, :half], right[:, :half], is_upper=False, is_unit=True)
    right[:, half:].sub_(left[:, half:] @ right[:, :half])
    _eliminate(right[:, half:], pivots[:, half:], info, offset + half)
    panels.swap_rows(left[:, half:], pivots[:, half:], False)
    pivots[:, half:].add_(half)


def _lu_factor_ex(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot:
        raise UnsupportedError("the CPU has no LU without pivots")
    factors = _copy(a)
    pivots = factors.new_empty((len(factors), min(a.shape[-2:])), dtype=torch.int32)
    _eliminate(factors, pivots, info := _no_failures(factors), 0)
    results = _unbatched(a.shape[:-2], factors, pivots, info)
    if check_errors:
        aten._linalg_check_errors(results[2], "torch.linalg.lu_factor_ex", is_matrix=a.ndim == 2)
    return results


def _lu_solve(
    factors: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    batch = _check_system(factors, b, left)
    x, factors = _copy(b if left else b.mT, batch), _batched(factors, batch)
    pivots = _batched(pivots, batch, dims=1)
    if adjoint == left:
        _solve(factors.mT, x, is_upper=False)
        _solve(factors.mT, x, is_upper=True, is_unit=True)
        panels.swap_rows(x, pivots, True)
    else:
        panels.swap_rows(x, pivots, False)
        _solve(factors, x, is_upper=False, is_unit=True)
        _solve(factors, x, is_upper=True)
    return _unbatched(batch, x if left else x.mT)[0]


def _identity(like: Tensor, rows: int, columns: int) -> Tensor:
    return torch.eye(rows, columns, dtype=like.dtype, device=like.device)


def _inv_ex(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    factors, pivots, info = _lu_factor_ex(a)
    if check_errors:
        aten._linalg_check_errors(info, "linalg.inv_ex", is_matrix=a.ndim == 2)
    return _lu_solve(factors, pivots, _identity(a, *a.shape[-2:])), info


def _det(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # PyTorch's gradient expects the factors of the transpose for a contiguous matrix.
    factors, pivots, _ = _lu_factor_ex(a.mT if a.is_contiguous() else a)
    stays = pivots == torch.arange(1, a.shape[-1] + 1, dtype=pivots.dtype, device=a.device)
    diagonal = factors.diagonal(0, -2, -1)
    return torch.where(stays, diagonal, -diagonal).prod(-1), factors, pivots


def _qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    factors, (rows, columns) = _copy(a), a.shape[-2:]
    count, blocks = min(rows, columns), []
    for first in range(0, count, _PANEL):
        end = min(first + _PANEL, count)
        panel, rest = factors[:, first:, first:end], factors[:, first:, end:]
        scales = factors.new_empty(len(factors), end - first)
        panels.reflect(panel, scales)
        # The panel's reflections together are 1 - normals @ mixer @ normals.mT.
        normals, mixer = panel.tril(-1) + _identity(a, *panel.shape[1:]), scales.diag_embed()
        _solve(scales[:, :, None] * (normals.mT @ normals), mixer, is_upper=True, is_unit=True)
        rest -= normals @ (mixer.mT @ (normals.mT @ rest))
        blocks.append((first, normals, mixer))
    kept = rows if mode == "complete" else count
    (r,) = _unbatched(a.shape[:-2], factors[:, :kept].triu())
    if mode == "r":
        return a.new_empty(0), r
    q = _copy(_identity(a, rows, kept), a.shape[:-2])
    for first, normals, mixer in reversed(blocks):
        rest = q[:, first:, first:]
        rest -= normals @ (mixer @ (normals.mT @ rest))
    return _unbatched(a.shape[:-2], q)[0], r


FACTORIZATIONS: dict[Op, Callable[..., Any]] = {
    aten._linalg_det.default: _det,
    aten.linalg_cholesky_ex.default: _cholesky_ex,
    aten.linalg_inv_ex.default: _inv_ex,
    aten.linalg_lu_factor_ex.default: _lu_factor_ex,
    aten.linalg_lu_solve.default: _lu_solve,
    aten.linalg_qr.default: _qr,
    aten.linalg_solve_triangular.default: _solve_triangular,
}
