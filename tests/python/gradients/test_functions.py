"""`tg.grad`, `tg.vjp` and `tg.custom_vjp`, on NumPy's arrays unless said."""

import gc

import numpy as np
import pytest
import torch

import tegula as tg
from gpu_calls import on_gpu

RANDOM = np.random.default_rng(0)
X, W, B = RANDOM.standard_normal((5, 3)), RANDOM.standard_normal((3, 2)), RANDOM.standard_normal(2)


def loss(weights, x, scale=0.5):
    return tg.sum((x @ weights["w"] + weights["b"]) ** 2) * scale


def test_grad_nests_as_its_argument_does():
    value, (weights, x) = tg.grad(loss, (0, 1), with_value=True)({"w": W, "b": B, "name": "a"}, X)
    y = X @ W + B
    assert weights["name"] is None
    for actual, expected in [
        (value, (y**2).sum() / 2),
        (weights["w"], X.T @ y),
        (weights["b"], y.sum(0)),
        (x, y @ W.T),
    ]:
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_a_gradient_fuses_and_can_be_taken_again():
    slope = tg.grad(lambda x: tg.sum(tg.sin(x) * tg.stop_gradient(x)))
    assert len(slope.compile(X).kernels) == 1
    np.testing.assert_allclose(slope(X), np.cos(X) * X, rtol=1e-12)
    np.testing.assert_allclose(tg.grad(tg.grad(tg.sin))(np.array(0.5)), -np.sin(0.5), rtol=1e-12)


def test_a_pullback_outlives_changes_to_the_arguments_and_the_results():
    x = X.copy()
    (y, same), pullback = tg.vjp(lambda x, k: (tg.exp(x * k) * x, x), x, 2)
    x[:], y[:] = 0, 0
    slope = np.exp(2 * X) * (2 * X + 1)
    assert same is x
    np.testing.assert_allclose(pullback((X, None))[0], X * slope, rtol=1e-12)
    np.testing.assert_allclose(pullback((1.0, X))[0], slope + X, rtol=1e-12)
    assert pullback((None, None))[1] is None and not pullback(None)[0].any()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: tg.grad(tg.sin)(X), "must return a 0-d tensor"),
        (lambda: tg.grad(tg.sum)(np.arange(3)), "only tensors of floats"),
        (lambda: tg.grad(lambda x: x.sum(), 1)(X), "argnums must name"),
        (lambda: tg.grad(tg.sum, "x"), "argnums must be"),
        (lambda: tg.grad(lambda x: tg.sum(tg.copy_(x, x * 2)))(X), "writes to an argument"),
        (lambda: tg.vjp(tg.sin, X)[1](B), "shape"),
        (lambda: tg.vjp(lambda x: (x * 2, x * 3), X)[1]((X,)), "does not nest"),
        (lambda: tg.custom_vjp(lambda x: x, lambda z, dy: dy), "can ask only for x, y, dy"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(tg.Error, match=message):
        call()


@tg.jit
def tiled_exp(x):
    y = tg.empty_like(x)
    for row in tg.parallel(x.shape[0]):
        y[row] = tg.exp(x[row])
    return y


def test_a_tile_loop_asks_for_a_rule():
    with pytest.raises(tg.DerivativeError, match=r"(?s)tg\.custom_vjp.*test_functions\.py"):
        tg.grad(lambda x: tiled_exp(x).sum())(X)
    constant = tg.grad(lambda x: tg.sum(tiled_exp(tg.stop_gradient(x)) * x))
    np.testing.assert_allclose(constant(X), np.exp(X), rtol=1e-12)


def test_a_rule_serves_tile_loops_in_a_trace_and_in_autograd():
    ruled = tg.custom_vjp(tiled_exp, lambda x, dy: tiled_exp(x) * dy)
    expected = np.exp(2 * X) * 2
    np.testing.assert_allclose(tg.grad(lambda x: ruled(x * 2).sum())(X), expected, rtol=1e-12)
    x = torch.tensor(X, requires_grad=True)
    ruled(x * 2).sum().backward()
    np.testing.assert_allclose(x.grad, expected, rtol=1e-12)


def test_a_rule_replaces_the_derived_gradient():
    def rounded(x, step):
        return tg.round(x / step) * step, tg.abs(x) < 1

    def through(dy, inside):
        return {"x": tg.where(inside, dy, 0)}

    ruled = tg.custom_vjp(rounded, through, results=("y", "inside"))
    dx, dstep = tg.grad(lambda x, step: ruled(x, step)[0].sum(), (0, 1))(X, X[0])
    assert np.array_equal(dx, abs(X) < 1) and not dstep.any()


def test_a_rule_must_be_given_all_that_needs_a_gradient():
    def captures(x):
        return tg.custom_vjp(lambda v: v * x, lambda dy: dy)(x * 2).sum()

    with pytest.raises(tg.DerivativeError, match="not one of its arguments"):
        tg.grad(captures)(X)


@pytest.mark.cuda
def test_a_gather_and_a_norm_on_the_gpu():
    def embedded(table, gamma, rows):
        return tg.sum(tg.sin(tg.index_select(table, 0, rows) * gamma))

    table, gamma, rows = X.astype(np.float32), X[0].astype(np.float32), np.arange(200) * 7 % 4
    gradient = tg.grad(embedded, (0, 1))
    slopes, counts = np.cos(X * X[0]), np.bincount(rows, minlength=5)[:, None]
    on_gpu(gradient.verify, table, gamma, rows)
    dtable, dgamma = on_gpu(gradient, table, gamma, rows)
    np.testing.assert_allclose(dtable, counts * slopes * X[0], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(dgamma, (counts * slopes * X).sum(0), rtol=1e-4, atol=1e-4)


def test_a_second_derivative_does_not_take_a_saved_result_for_a_constant():
    def sine(x):
        return tg.sin(x), tg.cos(x)

    ruled = tg.custom_vjp(sine, lambda dy, slope: dy * slope, results=("y", "slope"))
    x = torch.tensor(X, requires_grad=True)
    (slope,) = torch.autograd.grad(ruled(x)[0].sum(), x, create_graph=True)
    np.testing.assert_allclose(slope.detach(), np.cos(X), rtol=1e-12)
    with pytest.raises(tg.DerivativeError, match="second derivative"):
        slope.sum().backward()
    with pytest.raises(tg.DerivativeError, match="second derivative"):
        tg.grad(tg.grad(lambda x: ruled(x)[0]))(np.array(0.5))


def test_a_rule_does_not_cover_a_write_that_needs_a_gradient():
    def scaled(x, total):
        total += x
        return x * 2

    ruled = tg.custom_vjp(scaled, lambda dy: (dy * 2, None))
    x, total = torch.ones(2, requires_grad=True), torch.zeros(2)
    ruled(x, total).sum().backward()
    assert x.grad.tolist() == [2, 2] and total.tolist() == [1, 1] and not total.requires_grad
    with pytest.raises(tg.DerivativeError, match="writes to an argument that needs a gradient"):
        ruled(x, x * 1)


@pytest.mark.filterwarnings("error")
def test_a_gradient_may_be_taken_in_a_tile_loop():
    @tg.jit
    def slopes(x):
        out = tg.empty_like(x)
        for row in tg.parallel(x.shape[0]):
            out[row] = tg.grad(lambda v: (v * v).sum())(x[row])
        return out

    assert np.array_equal(slopes.reference(X), 2 * X)
    gc.collect()
