"""`custom_op` with no backward, with writes, tuned, and under `torch.func`."""

import pytest
import torch
import torch.nn.functional as F

import tegula as tg
from tegula.torch import custom_op

from .compare import assert_all_close, gradients_by_autograd, leaves, randn


def swiglu(gate, up):
    return F.silu(gate) * up


@tg.jit
def swiglu_backward(dy, gate, up):
    s = gate.sigmoid()
    return dy * up * s * (1 + gate * (1 - s)), dy * gate * s


@pytest.fixture(params=["derived", "by hand"])
def operator(request):
    backward = None if request.param == "derived" else swiglu_backward
    return custom_op("gradients::swiglu", tg.jit(swiglu), backward)


def test_it_passes_opcheck(operator):
    torch.library.opcheck(operator, tuple(leaves([randn(3, 4), randn(3, 4, seed=1)])))


def test_under_torch_func_and_inside_a_jit_function(operator):
    def per_sample(f):
        gradient = torch.func.grad(lambda gate, up: f(gate, up).sum(), (0, 1))
        return torch.vmap(gradient, (0, None))(randn(3, 4), randn(4))

    expected = per_sample(swiglu)
    assert_all_close(per_sample(operator), expected)
    assert_all_close(per_sample(tg.jit(lambda gate, up: operator(gate, up))), expected)


def test_a_derived_backward_has_a_derivative():
    operator = custom_op("gradients::twice", tg.jit(swiglu))
    arguments = randn(3, 4), randn(3, 4, seed=1)
    assert_all_close(
        gradients_by_autograd(operator, leaves(arguments), 2),
        gradients_by_autograd(swiglu, leaves(arguments), 2),
    )


@pytest.mark.parametrize("backend", ["aot_eager", "tegula"])
def test_a_function_that_only_writes(backend):
    @tg.jit
    def decay(average, x, rate: float):
        average += (x - average) * rate

    operator = custom_op("gradients::decay", decay, results=())
    torch.library.opcheck(operator, (torch.zeros(4), torch.ones(4), 0.5))

    def twice(average, x):
        operator(average, x, 0.5)
        operator(average, x * 2, 0.5)
        return average + 1

    torch.compiler.reset()
    average = torch.zeros(4)
    result = torch.compile(twice, backend=backend, fullgraph=True)(average, torch.ones(4))
    assert average.tolist() == [1.25] * 4 and result.tolist() == [2.25] * 4


def test_a_write_that_the_source_hides_must_be_declared():
    @tg.jit
    def clear(x):
        row = x[0]
        row[...] = 0
        return x + 1

    with pytest.raises(tg.TraceError, match=r"writes=\('x',\)"):
        custom_op("gradients::clear", clear)(torch.ones(2, 2))
    x = torch.ones(2, 2)
    assert custom_op("gradients::clear", clear, writes=["x"])(x).sum() == 6
    assert x.sum() == 2


@pytest.mark.parametrize("backend", [None, "aot_eager", "tegula"])
def test_a_tuned_function_runs_its_winner(backend):
    """The first candidate cannot run, and the other shows in the result."""

    @tg.autotune(parts=[7, 2])
    @tg.jit
    def folded(x, parts):
        return x.view(parts, -1).sin().sum(0)

    operator = custom_op("gradients::folded", folded)
    torch.compiler.reset()
    function = torch.compile(operator, backend=backend, fullgraph=True) if backend else operator
    assert_all_close(
        gradients_by_autograd(function, leaves([randn(8)])),
        gradients_by_autograd(lambda x: x.view(2, -1).sin().sum(0), leaves([randn(8)])),
    )
    with torch.no_grad():
        assert function(randn(8)).shape == (4,)


def test_no_cached_graph_names_the_operators_of_a_derived_backward():
    """Another process would lack them, or have others of those names."""
    operator = custom_op("gradients::wave", tg.jit(lambda x: x.sin()))
    counts = torch._dynamo.utils.counters["aot_autograd"]
    before = counts["autograd_cache_bypass"]
    torch.compiler.reset()
    (x,) = leaves([randn(4)])
    torch.compile(lambda x: operator(x), fullgraph=True)(x).sum().backward()
    torch.testing.assert_close(x.grad, x.detach().cos())
    assert counts["autograd_cache_bypass"] == before + 1
