"""A jit function as a node of PyTorch's autograd, compiled."""

import dataclasses
import gc
import sys
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import tegula as tg

from .compare import assert_all_close, assert_same_gradients, gradients_by_autograd, leaves, randn


def norm(x, gamma, eps=1e-6):
    h = x.to(torch.promote_types(x.dtype, torch.float32))
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps) * gamma).type_as(x)


NORM = tg.jit(norm)


def assert_as_eager(use, plain, arguments, order=1):
    """`use` takes the function, and then the arguments."""
    actual, expected = (
        gradients_by_autograd(lambda *given, f=f: use(f, *given), leaves(arguments), order)
        for f in (tg.jit(plain), plain)
    )
    assert_all_close(actual, expected)


def saved_by(function, *arguments):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        function(*arguments)
    return saved


def test_three_derivatives():
    arguments = randn(3, 5), randn(5)
    assert_all_close(
        gradients_by_autograd(NORM, leaves(arguments), 3),
        gradients_by_autograd(norm, leaves(arguments), 3),
    )


@pytest.mark.parametrize("dtype, error", [(torch.bfloat16, 2**-7), (torch.float32, 1e-5)])
def test_gradients_have_the_dtypes_of_their_arguments(dtype, error):
    x, gamma, dy = (randn(*shape, dtype=dtype) for shape in [(300, 64), (64,), (1, 300, 64)])
    ours, exact = leaves([x, gamma]), leaves([x, gamma], torch.float64)
    NORM(*ours).backward(dy[0])
    norm(*exact).backward(dy[0].double())
    assert [each.grad.dtype for each in ours] == [dtype] * 2
    assert_all_close([x.grad for x in ours], [x.grad for x in exact], rtol=error, atol=1e-4)


def test_a_new_batch_size_or_float_compiles_nothing():
    NORM(*leaves([randn(6, 8), randn(8)]), 0.1).backward(randn(6, 8))
    ours, theirs = (leaves([randn(11, 8), randn(8)]) for _ in range(2))
    with tg.no_compile():
        NORM(*ours, 0.5).backward(randn(11, 8))
    norm(*theirs, 0.5).backward(randn(11, 8))
    assert_all_close([x.grad for x in ours], [x.grad for x in theirs])


def test_sums_over_rows_are_repeatable(threads):
    def embed(table, gamma, rows):
        return table[rows] * gamma

    function, found = tg.jit(embed), []
    rows = torch.arange(20000) * 7 % 13
    for count in (1, 2, 2):
        threads(count)
        table, gamma = leaves([randn(13, 32), randn(32)], torch.float32)
        function(table, gamma, rows).backward(randn(20000, 32, dtype=torch.float32))
        found.append(torch.cat([table.grad, gamma.grad[None]]))
    assert torch.equal(found[0], found[1]) and torch.equal(found[1], found[2])


def test_cheap_values_are_computed_again_and_products_are_saved():
    x, gamma, weight = leaves([randn(256, 512), randn(512), randn(512, 512)], torch.float32)
    given = {each.data_ptr() for each in (x, gamma, weight)}

    def new_elements(function, *arguments):
        return sum(t.numel() for t in saved_by(function, *arguments) if t.data_ptr() not in given)

    assert new_elements(NORM, x, gamma) <= 256
    assert new_elements(tg.jit(lambda x, g: F.silu(x) * g), x, gamma) == 0
    assert new_elements(tg.jit(lambda x, w: F.gelu(x @ w) * 2), x, weight) == x.numel()


def test_only_what_needs_a_gradient_gets_one():
    @tg.jit
    def several(x, y, unused):
        return x.sin(), y * 2, x.argmax(), x.detach() + y

    x, unused = leaves([randn(4), randn(4)])
    results = several(x, randn(4), unused)
    assert [each.requires_grad for each in results] == [True, False, False, False]
    results[0].sum().backward()
    assert unused.grad is None
    with torch.no_grad():
        assert not several(x, x, x)[0].requires_grad


def test_an_unused_result_adds_no_nan():
    def both(x):
        return {"root": x.sqrt(), "twice": x * 2, "same": x}

    x = torch.tensor([0.0, -1, 4])
    for key in ("twice", "same"):
        assert_as_eager(lambda f, x, key=key: f(x)[key], both, [x])


def test_one_tensor_may_be_passed_twice_or_be_a_view():
    def mix(a, b):
        return a.exp() * b

    assert_as_eager(lambda f, x: f(x, x) + f(x.T, x[0]), mix, [randn(4, 4)], order=2)


def test_a_write_to_an_argument_is_followed():
    def update(state, x):
        state[1:] += x[:-1].sin()
        return state * x

    def use(f, a, x):
        state = a * 2
        return f(state, x) + state.square()

    assert_as_eager(use, update, [randn(5), randn(5, seed=1)], order=2)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        tg.jit(update)(*leaves([randn(5), randn(5)]))


def test_statistics_are_updated_under_no_grad():
    def centred(x, average):
        with torch.no_grad():
            average.lerp_(x.mean(0), 0.1)
        return (x - average) * x

    def use(f, x):
        average = torch.ones(3).double()
        y = f(x, average)
        assert not average.requires_grad
        return y + average

    assert_as_eager(use, centred, [randn(4, 3)])


def test_a_change_to_what_was_saved_is_an_error():
    (x,) = leaves([randn(4)])
    h = x * 1
    y = tg.jit(lambda h: h.sin())(h)
    h.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_graph_holds_no_tensor_after_its_backward():
    (x,) = leaves([randn(4, 8)])
    h = x * 1
    gc.disable()
    try:
        y, alive = NORM(h, randn(8)), weakref.ref(h)
        del h
        y.sum().backward()
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    ours, theirs = (leaves([randn(3, 5), randn(5)]) for _ in range(2))
    checkpoint(NORM, *ours, use_reentrant=reentrant).backward(randn(3, 5))
    norm(*theirs).backward(randn(3, 5))
    assert_all_close([x.grad for x in ours], [x.grad for x in theirs])


@pytest.mark.parametrize("frozen", [False, True])
def test_dataclasses_of_tensors(frozen):
    @dataclasses.dataclass(frozen=frozen)
    class Weights:
        matrix: torch.Tensor
        scale: float
        bias: torch.Tensor | None = None

    def layer(x, weights):
        return Weights(F.linear(x, weights.matrix, weights.bias) * weights.scale, 2.0)

    def use(f, x, matrix):
        return f(x, Weights(matrix, 0.5)).matrix

    assert_as_eager(use, layer, [randn(2, 3), randn(4, 3)])


def test_dropout_uses_one_mask_both_ways_and_follows_the_seed():
    drop = tg.jit(lambda x: F.dropout(x, 0.25))
    (x,) = leaves([torch.ones(4000)])
    torch.manual_seed(0)
    first, second = drop(x), drop(x)
    first.sum().backward()
    assert torch.equal(x.grad, first) and not torch.equal(first, second)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    torch.manual_seed(0)
    assert torch.equal(drop(x), first)


def test_autocast_reaches_the_backward():
    def layer(x, weight):
        return F.linear(x, weight).relu()

    found = []
    for function in (tg.jit(layer), layer):
        x, weight = leaves([randn(8, 16), randn(4, 16)], torch.float32)
        with torch.autocast("cpu"):
            y = function(x, weight)
        y.sum().backward()
        found.append([y, x.grad, weight.grad])
    torch.testing.assert_close(*found, rtol=2**-7, atol=1e-5)


def test_tegulas_own_ops_and_operators_inside():
    def ours(q, k, gamma, target):
        h = tg.nn.attention(tg.nn.rms_norm(q, gamma).y, k, tg.silu(k), causal=True)
        return tg.nn.linear_cross_entropy(h[0, 0], k[0, 0], target)

    def theirs(q, k, gamma, target):
        h = F.rms_norm(q, gamma.shape, gamma, 1e-6)
        h = F.scaled_dot_product_attention(h, k, F.silu(k), is_causal=True)
        return F.cross_entropy(h[0, 0] @ k[0, 0].T, target)

    arguments = [randn(1, 2, 9, 16), randn(1, 2, 9, 16, seed=1), randn(16), torch.arange(9) % 4]
    expected = gradients_by_autograd(theirs, leaves(arguments))
    actual = gradients_by_autograd(tg.jit(ours), leaves(arguments, torch.float32))
    assert_all_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_an_op_by_itself_is_differentiable():
    assert_all_close(
        gradients_by_autograd(tg.sigmoid, leaves([randn(5)])),
        gradients_by_autograd(torch.sigmoid, leaves([randn(5)])),
    )


def test_a_tangent_is_refused_and_not_dropped():
    x, gamma = randn(2, 4), randn(4)
    with forward_ad.dual_level(), pytest.raises(tg.Error, match="forward-mode"):
        NORM(forward_ad.make_dual(x, x), gamma)
    with pytest.raises(tg.Error, match="forward-mode"):
        torch.func.jvp(NORM, (x, gamma), (x, gamma))


def test_the_calculator_and_a_plan_refuse_to_drop_gradients():
    x, gamma = leaves([randn(2, 4), randn(4)])
    NORM.verify(x, gamma)
    for run in (NORM.reference, NORM.compile(x, gamma)):
        with pytest.raises(tg.InvalidValueError, match="requires gradients"):
            run(x, gamma)


@pytest.mark.parametrize("norm", [F.batch_norm, F.instance_norm])
def test_running_statistics_stay_out_of_the_graph(norm):
    def layer(x, mean, variance):
        return norm(x, mean, variance, None, None, True) * mean[:, None]

    def use(f, x):
        mean, variance = torch.zeros(3).double(), torch.ones(3).double()
        y = f(x, mean, variance)
        assert not mean.requires_grad and not variance.requires_grad
        return y

    assert_as_eager(use, layer, [randn(4, 3, 5)])


def test_a_detached_tensor_joins_the_graph_where_it_is_written():
    def rejoin(x, i):
        source = x * 2
        y = source.detach()
        y[1:] += x[:-1].sin()
        return y * x + y[i] + source * 3

    assert_as_eager(lambda f, x: f(x, torch.tensor([2, 2, 0, 1])), rejoin, [randn(4)], order=2)


def test_log_sums_have_gradients_inside():
    def ours(q, target):
        attended = tg.nn.attention(q, q, q, outputs={"y", "lse"})
        fused = tg.nn.linear_cross_entropy(q[0, 0], q[0, 1], target, outputs={"loss", "lse"})
        return attended.lse + fused.lse + fused.loss

    def theirs(q, target):
        logits = q[0, 0] @ q[0, 1].T
        return (q @ q.mT / 4).logsumexp(-1) + logits.logsumexp(-1) + F.cross_entropy(logits, target)

    assert_same_gradients(ours, theirs, [randn(1, 2, 9, 16), torch.arange(9) % 4])


def test_sparse_cotangents_are_taken_and_batched_ones_refused():
    (table,) = leaves([randn(3, 1)])
    F.embedding(torch.tensor([1, 1, 2]), tg.mul(table, 2), sparse=True).sum().backward()
    assert table.grad.tolist() == [[0], [4], [2]]
    with pytest.raises(tg.DerivativeError, match="jacrev"):
        torch.autograd.functional.jacobian(tg.sin, randn(3), vectorize=True)


def test_a_convolution_whose_filters_are_a_slice_of_run_time_sizes():
    def convolve(other, x):
        return F.conv2d(x, torch.cat([x] * 3)[:7, :, :2, :2].sin(), stride=2).sin().sum() + other

    arguments = [randn(3, 2, 2, 2), randn(8, 4, 6, 8)]
    assert_as_eager(lambda f, *given: f(*given), convolve, arguments, order=2)


def test_the_backward_of_a_layer_norm_reads_its_inputs_once():
    x, gamma, beta = leaves([torch.ones(shape).bfloat16() for shape in [(512, 1024), 1024, 1024]])
    layer = tg.jit(lambda x, w, b: torch.nn.functional.layer_norm(x, [1024], w, b))
    y = layer(x, gamma, beta)
    node = y.grad_fn
    arguments = node.saved_tensors, [x.detach(), None, None], node.numbers, [True] * 3
    plan = node.derived.function.compile(*arguments, target="cpu:zen4x2")
    assert "partial totals" in str(plan.steps(*arguments)[0].schedule)


@pytest.mark.parametrize("layer", [tg.nn.rms_norm, tg.jit(lambda x, gamma: x * gamma)])
def test_a_warm_call_with_gradients_runs_little_python(layer):
    arguments, calls = leaves([torch.ones(2, 8), torch.ones(8)]), []
    layer(*arguments)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        layer(*arguments)
    finally:
        sys.setprofile(None)
    assert 0 < len(calls) < 50, calls
