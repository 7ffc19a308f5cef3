"""Calls of the ops that OpInfo has no entry for, by op. Each is a function and its tensors."""

import math
from functools import partial

import torch
from torch.nn import functional

aten = torch.ops.aten
_GENERATOR = torch.Generator().manual_seed(0)


def floats(*shapes, grad=True):
    return [torch.randn(shape, generator=_GENERATOR).requires_grad_(grad) for shape in shapes]


def _integers(*shapes):
    return [torch.randint(-99, 99, shape, generator=_GENERATOR) for shape in shapes]


def _windows(make, *extras):
    """Each takes a tensor only for its device."""
    return lambda x: [
        make(5, device=x.device),
        *(make(n, p, *extras, device=x.device) for n in (0, 1, 2, 9) for p in (True, False)),
    ], floats((), grad=False)


def _ranges(x):
    make = partial(aten.range.step, device=x.device)
    return make(1, 4), make(1, 2.1, 0.25), make(5, -5, -3, dtype=torch.int64), make(2, 2)


def _renormed(weight, indices):
    return [torch.embedding_renorm_(weight.clone(), indices, 1.5, p) for p in (1, 2, math.inf)]


def _norms(x):
    return aten.norm(x), aten.norm(x, 1, [1]), aten.norm(x, 3, [0], True, dtype=torch.float64)


def _affine_grids(flat, solid):
    grid = functional.affine_grid
    return grid(flat, (2, 1, 3, 4), True), grid(solid, (2, 1, 2, 3, 4), False)


def _affine_grid_gradient(grad):
    return aten.affine_grid_generator_backward(grad, (2, 1, 3, 4), False)


def _conv_tbc_gradients(*tensors):
    return aten.conv_tbc_backward(*tensors, 1)


def _weight_norms(v, first, last):
    return torch._weight_norm(v, first, 0), torch._weight_norm(v, last, 2)


def _binary(op):
    return lambda x, y: (op(x.clone(), y), op(x.clone(), 6), op(x > 0, y > 0)), _integers(
        (3, 4), (4,)
    )


CASES = {
    **{
        name: _binary(getattr(aten, name))
        for name in "__and__ __iand__ __or__ __ior__ __ixor__".split()
    },
    "norm": (_norms, floats((3, 4))),
    "frobenius_norm": (lambda x: aten.frobenius_norm(x, [0, 2]), floats((3, 4, 2))),
    "norm_except_dim": (lambda x: torch.norm_except_dim(x, 2, 1), floats((3, 4, 2))),
    "embedding_renorm_": (_renormed, [*floats((6, 3), grad=False), torch.tensor([[4, 0], [4, 2]])]),
    "_dim_arange": (lambda x: torch._dim_arange(x, 1), floats((2, 5), grad=False)),
    "bartlett_window": _windows(torch.bartlett_window),
    "blackman_window": _windows(torch.blackman_window),
    "hamming_window": _windows(torch.hamming_window, 0.6, 0.3),
    "hann_window": _windows(torch.hann_window),
    "range": (_ranges, floats((), grad=False)),
    "conv_tbc": (partial(torch.conv_tbc, pad=1), floats((6, 2, 3), (3, 3, 4), (4,))),
    "conv_tbc_backward": (
        _conv_tbc_gradients,
        floats((6, 2, 4), (6, 2, 3), (3, 3, 4), (4,), grad=False),
    ),
    "affine_grid_generator": (_affine_grids, floats((2, 2, 3), (2, 3, 4))),
    "affine_grid_generator_backward": (_affine_grid_gradient, floats((2, 3, 4, 2), grad=False)),
    "_weight_norm": (_weight_norms, floats((3, 4, 2), (3, 1, 1), (1, 1, 2))),
}
