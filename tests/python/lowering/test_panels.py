"""The panels of factorisations against LAPACK, in the calculator and as CUDA kernels."""

import numpy as np
import pytest
import torch

from gpu_calls import on_gpu
from tegula.torch.lowering import panels


@pytest.fixture(params=["calculator", pytest.param("cuda", marks=pytest.mark.cuda)])
def run(request):
    if request.param == "cuda":
        return on_gpu
    return lambda function, *arguments: function.reference(*arguments)


def matrices(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, np.asarray(expected), rtol=1e-9, atol=1e-11)


def test_cholesky_and_substitution(run):
    x, b, info = matrices(2, 9, 20), matrices(2, 9, 70), np.zeros(2, np.int32)
    a = x @ x.swapaxes(1, 2)
    upper = np.linalg.cholesky(a).swapaxes(1, 2)
    solution = np.linalg.solve(upper, b)
    run(panels.cholesky, a, info, 0)
    run(panels.substitute, a, b, True, False)
    assert_close(np.triu(a), upper)
    assert_close(b, solution)
    assert not info.any()


def test_elimination_and_swaps(run):
    a, pivots, info = matrices(2, 40, 7), np.zeros((2, 7), np.int32), np.zeros(2, np.int32)
    rows, expected = a.copy(), torch.linalg.lu_factor(torch.tensor(a))
    _, lower, upper = torch.lu_unpack(*expected)
    run(panels.eliminate, a, pivots, info, 0)
    run(panels.swap_rows, rows, pivots, False)
    assert_close(a, expected.LU)
    assert_close(pivots, expected.pivots)
    assert_close(rows, lower @ upper)


def test_reflections(run):
    a, scales = matrices(2, 40, 7), np.zeros((2, 7))
    expected = torch.geqrf(torch.tensor(a))
    run(panels.reflect, a, scales)
    assert_close(a, expected.a)
    assert_close(scales, expected.tau)
