"""PyTorch's grad mode and autocast hold in the same way, however a function is called."""

import pytest
import torch
import torch.nn.functional as F

import tegula as tg
import tegula.torch

from .compare import assert_all_close, leaves, randn


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def compiled(function):
    return torch.compile(
        lambda *arguments: function(*arguments), backend="aot_eager", fullgraph=True
    )


def in_a_block(x, w):
    scaled = x * w
    with torch.enable_grad():
        return scaled, (scaled * w).sin() * x


def by_a_flag(x, w):
    with torch.set_grad_enabled(True):
        y = (x * w).tanh()
    return y * 2, y


@torch.enable_grad()
def decorated(x, w):
    return x.detach(), F.dropout(x * w, 1e-30)


def test_it_may_do_so_under_torch_func():
    def slope(f):
        def total(x, w):
            with torch.no_grad():
                without, tracked = f(x, w)
            return (without * tracked).sum()

        return [torch.vmap(torch.func.grad(total))(*arguments)]

    arguments = randn(3, 8), randn(3, 8)
    assert_all_close(slope(tg.jit(in_a_block)), slope(in_a_block))


@pytest.mark.parametrize("function", [in_a_block, by_a_flag, decorated])
@pytest.mark.parametrize("way", [lambda f: f, compiled, torch.vmap])
def test_a_function_turns_gradients_on_under_no_grad(function, way):
    if function is decorated and way is torch.vmap:
        way = lambda f: torch.vmap(f, randomness="same")  # noqa: E731

    def run(f):
        arguments = leaves([randn(3, 8), randn(3, 8)])
        with torch.no_grad():
            without, tracked = way(f)(*arguments)
        assert not without.requires_grad
        return [without, tracked, *torch.autograd.grad(tracked.sum(), arguments)]

    torch.manual_seed(0)
    expected = run(function)
    torch.manual_seed(0)
    assert_all_close(run(tg.jit(function)), expected)


def test_nothing_is_recorded_where_autograd_would_record_nothing():
    f, (x, w) = tg.jit(in_a_block), leaves([randn(3, 8), randn(8)])
    with torch.inference_mode():
        assert not f(x, w)[1].requires_grad
    with torch.no_grad():
        assert not f(x.detach(), w.detach())[1].requires_grad
        assert not tg.jit(lambda x: tg.grad(lambda v: v.sin().sum())(x))(x).requires_grad


def test_gradients_that_are_taken_under_no_grad_are_constants():
    @tg.jit
    def function(x):
        with torch.no_grad():
            y, pullback = tg.vjp(tg.sin, x)
            (slope,) = pullback(tg.ones_like(y))
        return (y + slope) * x

    (x,) = leaves([randn(8)])
    assert_all_close(torch.autograd.grad(function(x).sum(), x), [x.sin() + x.cos()])


def attention(q, k, v):
    return tg.nn.attention(q, k, v, causal=True)


def loss(x, weight, target):
    return tg.nn.linear_cross_entropy(x, weight, target)


def norm(x, residual, gamma, beta, bias):
    return tg.nn.add_layer_norm(x, residual, gamma, beta, bias=bias).y


def floats(*shapes):
    return [randn(*shape).float() for shape in shapes]


def attention_case():
    q, k, v = floats(*[(1, 2, 5, 8)] * 3)
    return [q, k, v.bfloat16()], lambda *given: attention(*(x.bfloat16() for x in given))


def loss_case():
    arguments = [*floats((5, 8), (7, 8)), torch.arange(5)]
    return arguments, lambda x, weight, target: loss(x.bfloat16(), weight.bfloat16(), target)


def norm_case():
    x, *others = floats((5, 8), (5, 8), (8,), (8,), (8,))
    return [x.bfloat16(), x.half(), *others[1:]], lambda *given: norm(*(x.float() for x in given))


@pytest.mark.parametrize(
    ("function", "case"), [(attention, attention_case), (loss, loss_case), (norm, norm_case)]
)
@pytest.mark.parametrize("way", [lambda f: f, tg.jit, compiled])
def test_operators_follow_autocast_with_gradients_or_without(function, case, way):
    arguments, by_hand = case()
    expected, f = by_hand(*arguments), way(function)
    for needs in (False, True):
        given = [x.clone().requires_grad_(needs and x.is_floating_point()) for x in arguments]
        with torch.autocast("cpu"):
            torch.testing.assert_close(f(*given), expected, rtol=0, atol=0)


def test_autocast_holds_under_vmap():
    def function(q):
        return q @ q.mT, attention(q, q, q)

    (q,) = floats((3, 1, 2, 5, 8))
    with torch.autocast("cpu"):
        expected = [torch.stack(each) for each in zip(*map(function, q), strict=True)]
        torch.testing.assert_close(list(torch.vmap(tg.jit(function))(q)), expected)


def test_autocast_ends_with_its_block():
    q, k, v = floats(*[(1, 2, 5, 8)] * 3)
    for enabled in (False, True) * 2:
        with torch.autocast("cpu", enabled=enabled):
            assert attention(q, k, v).dtype == (torch.bfloat16 if enabled else torch.float32)
            assert attention(q.numpy(), k.numpy(), v.numpy()).dtype == "float32"
    arguments, _ = norm_case()
    with torch.autocast("cpu"):
        norm(*arguments)
    with pytest.raises(tg.InvalidTypeError):
        norm(*arguments)
