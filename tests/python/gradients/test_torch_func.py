"""Jit functions under the transforms of `torch.func`."""

import pytest
import torch
import torch.nn.functional as F
from torch.func import grad, jacrev, vjp, vmap

import tegula as tg

from .compare import randn


def layer(x, weight, target):
    logits = F.gelu(F.layer_norm(x, x.shape[-1:]) @ weight)
    return F.cross_entropy(logits, target, reduction="none")


X, WEIGHT, TARGET = randn(3, 4, 6), randn(6, 5), torch.arange(12).view(3, 4) % 5
ONE = X[0], WEIGHT, TARGET[0]


def total(f):
    return lambda *arguments: f(*arguments).sum()


USES = {
    "grad": lambda f: grad(total(f), (0, 1))(*ONE),
    "grad of grad": lambda f: grad(lambda *a: grad(total(f))(*a).square().sum(), 1)(*ONE),
    "vjp": lambda f: vjp(lambda x: f(x, *ONE[1:]), X[0])[1](randn(4)),
    "jacrev": lambda f: jacrev(f, 1)(*ONE),
    "vmap": lambda f: vmap(f, (0, None, 0))(X, WEIGHT, TARGET),
    "vmap of other dims": lambda f: vmap(f, (1, None, None), 1)(X, WEIGHT, TARGET[:, 0]),
    "vmap of vmap": lambda f: vmap(vmap(f, (0, None, 0)), (None, 2, None))(
        X, randn(6, 5, 2), TARGET
    ),
    "vmap of grad": lambda f: vmap(grad(total(f), 1), (0, None, 0))(X, WEIGHT, TARGET),
    "grad of vmap": lambda f: grad(total(vmap(f, (0, None, 0))), (0, 1))(X, WEIGHT, TARGET),
}


@pytest.mark.parametrize("use", USES)
def test_as_in_eager(use):
    torch.testing.assert_close(USES[use](tg.jit(layer)), USES[use](layer), rtol=1e-10, atol=1e-12)


def test_autograd_goes_through_vmap():
    found = []
    for function in (tg.jit(layer), layer):
        weight = WEIGHT.clone().requires_grad_()
        vmap(function, (0, None, 0))(X, weight, TARGET).sum().backward()
        found.append(weight.grad)
    torch.testing.assert_close(*found)


def test_a_batch_is_one_call_and_a_new_size_compiles_nothing():
    function = tg.jit(lambda x: (x.softmax(-1), x.shape[0], torch.ones(2)))
    batched = vmap(lambda x: function(x)[::2])
    batched(randn(3, 4, 6))
    with tg.no_compile():
        y, ones = batched(randn(7, 4, 6))
    torch.testing.assert_close((y, ones), (randn(7, 4, 6).softmax(-1), torch.ones(7, 2)))


def test_tile_loops_and_writes_are_batched():
    @tg.jit
    def running(x, out):
        state = tg.zeros((), dtype=x.dtype)
        for t in tg.loop(x.shape[0]):
            state[...] = state + x[t]
            out[t] = state

    x, out = randn(3, 5), torch.empty(3, 5).double()
    vmap(lambda x, out: running(x, out) or x)(x, out)
    torch.testing.assert_close(out, x.cumsum(1))
    with pytest.raises(tg.InvalidValueError, match="not batched"):
        vmap(lambda x: running(x, out[0]) or x)(x)


def test_random_ops_follow_the_randomness_of_vmap():
    drop = tg.jit(lambda x: F.dropout(x))
    same, different = (vmap(drop, randomness=r)(torch.ones(2, 99)) for r in ("same", "different"))
    assert torch.equal(*same) and not torch.equal(*different)


def test_operators_of_nn():
    def ours(x, gamma):
        return tg.nn.rms_norm(x, gamma).y.sin().sum()

    def theirs(x, gamma):
        return F.rms_norm(x, gamma.shape, gamma, 1e-6).sin().sum()

    found = [vmap(grad(f, 1), (0, None))(X.float(), randn(6).float()) for f in (ours, theirs)]
    torch.testing.assert_close(*found)


def test_attention_has_a_first_derivative_and_refuses_a_second():
    def attend(x):
        return F.scaled_dot_product_attention(x, x * 0.5, x.sin(), is_causal=True).sum()

    ours, x = tg.jit(attend), randn(2, 300, 8)
    torch.testing.assert_close(vmap(grad(ours))(x), vmap(grad(attend))(x))
    with pytest.raises(tg.DerivativeError, match="cannot be derived"):
        grad(lambda x: grad(ours)(x).square().sum())(x[0])


def test_a_result_that_all_slices_share_counts_once_for_each():
    def both(x, w):
        return x * w, w * 2

    def use(f):
        return grad(lambda w: sum(y.sum() for y in vmap(f, (0, None))(X, w)))(randn(6))

    torch.testing.assert_close(use(tg.jit(both)), use(both))


def test_a_batch_of_a_constant_one():
    torch.testing.assert_close(vmap(tg.sin, 1)(randn(4, 1)), randn(4, 1).sin().T)
