"""Cholesky, LU and QR on the device, at sizes below and above a panel's."""

import pytest
import torch
from torch import linalg

from device.calls import assert_matches_cpu, assert_raises_as_cpu, no_new_kernels, with_gradients

pytestmark = pytest.mark.usefixtures("strict")


def matrices(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def cholesky_of_gram(x):
    return linalg.cholesky(x @ x.mT + torch.eye(x.shape[-1], device=x.device))


@pytest.mark.parametrize("function", [cholesky_of_gram, linalg.det, linalg.inv, linalg.qr])
def test_values_and_gradients(function):
    for x in (matrices(5, 5), matrices(2, 70, 70), matrices(2, 70, 70).mT):
        assert_matches_cpu(with_gradients(function), (x / 5).requires_grad_(), rtol=1e-8, atol=1e-8)


def test_qr_of_oblong_matrices():
    for mode in ("reduced", "complete", "r"):
        assert_matches_cpu(lambda x: [linalg.qr(y, mode) for y in (x, x.mT)], matrices(75, 40))  # noqa: B023


def test_a_new_size_compiles_nothing():
    for size in (70, 100):
        linalg.inv(matrices(size, size).to("tegula"))
    with no_new_kernels():
        linalg.inv(matrices(75, 75).to("tegula"))


def test_failures_are_the_cpus():
    x = torch.eye(40, dtype=torch.float64)
    x[35, 35] = 0
    for function in (linalg.cholesky, linalg.inv):
        assert_raises_as_cpu(function, x)
    assert_matches_cpu(lambda x: (linalg.det(x), linalg.cholesky_ex(x).info), x)
    assert_raises_as_cpu(linalg.det, x.long())
    assert_raises_as_cpu(linalg.det, x[:3])
