"""Jit functions under `torch.compile` and `torch.export`."""

import collections
import dataclasses
import functools
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import tegula as tg
import tegula.torch

from .compare import assert_all_close, gradients_by_autograd, leaves, randn

Pair = collections.namedtuple("Pair", "y mean")
SETTINGS = {"scale": 2}


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def gated(x, gamma, eps=0.1):
    mean = x.square().mean(-1, keepdim=True)
    return Pair(F.silu(x) * torch.rsqrt(mean + eps) * gamma, mean)


GATED = tg.jit(gated)


def model(function, x, gamma):
    y, mean = function(x.sin(), gamma, eps=0.5)
    return y.cos() * mean


def whole(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor", "tegula"])
def test_any_backend_trains_without_a_break(backend):
    compiled = whole(functools.partial(model, GATED), backend)
    arguments = randn(5, 8), randn(8)
    expected = gradients_by_autograd(functools.partial(model, gated), leaves(arguments))
    assert_all_close(gradients_by_autograd(compiled, leaves(arguments)), expected)


def test_dynamic_sizes_share_a_graph():
    counter = CompileCounterWithBackend("aot_eager")
    mean = tg.jit(lambda x: x.flatten(0, 1).sum(0) / x.shape[0])
    compiled = whole(lambda x: mean(x) * 2, counter, dynamic=True)
    for shape in [(3, 4, 8), (7, 5, 8)]:
        assert_all_close(
            gradients_by_autograd(compiled, leaves([randn(*shape)])),
            gradients_by_autograd(lambda x: x.mean(0).sum(0) * 2, leaves([randn(*shape)])),
        )
    assert counter.frame_count == 1


def test_a_float_that_changes_is_followed():
    compiled = whole(lambda x, gamma, eps: GATED(x, gamma, eps).y)
    for eps in (0.1, 0.2, 0.3):
        arguments = randn(2, 8), randn(8), eps
        torch.testing.assert_close(compiled(*arguments), gated(*arguments).y)


def test_our_backend_fuses_it_with_its_neighbours():
    compiled = whole(functools.partial(model, GATED), "tegula")
    x, gamma = randn(5, 8), randn(8)
    compiled(x, gamma)
    before = tg.stats().launches
    torch.testing.assert_close(compiled(x, gamma), model(gated, x, gamma))
    assert tg.stats().launches == before + 1


@pytest.mark.parametrize("backend", ["aot_eager", "tegula"])
def test_operators_ops_and_tuned_functions(backend):
    @tg.autotune(rows=[1, 2])
    @tg.jit
    def doubled(x, rows):
        return x * 2

    def ours(x, gamma):
        y = tg.nn.rms_norm(x, gamma, outputs={"y"}).y
        return tg.cast(doubled(tg.silu(y)), tg.float64)

    def theirs(x, gamma):
        return (F.silu(F.rms_norm(x, gamma.shape, gamma, 1e-6)) * 2).double()

    arguments = randn(5, 8), randn(8)
    actual = gradients_by_autograd(whole(ours, backend), leaves(arguments, torch.float32))
    assert_all_close(actual, gradients_by_autograd(theirs, leaves(arguments)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor", "tegula"])
def test_tile_loops_and_writes(backend):
    @tg.jit
    def append(cache, x, at):
        for row in tg.parallel(x.shape[0]):
            cache[row, at[0]] = x[row]

    def step(cache, x, at):
        before = cache.sum()
        append(cache, x + 1, at)
        return cache.sum() - before

    cache = torch.zeros(2, 4)
    assert whole(step, backend)(cache, torch.tensor([1.0, 2]), torch.tensor([3])) == 5
    assert cache.tolist() == [[0, 0, 0, 2], [0, 0, 0, 3]]


def test_containers_and_functions_as_arguments():
    @dataclasses.dataclass(frozen=True)
    class Weights:
        gamma: torch.Tensor
        power: int

    @tg.jit
    def apply(x, weights, options, then):
        return {"y": then(x * weights.gamma) ** weights.power + options["shift"], "rank": x.ndim}

    def use(x, gamma):
        found = apply(x, Weights(gamma, 2), {"shift": 1.5}, tg.tanh)
        return found["y"] * found["rank"]

    x, gamma = randn(3, 4), randn(4)
    torch.testing.assert_close(whole(use)(x, gamma), ((x * gamma).tanh() ** 2 + 1.5) * 2)


def test_python_state_that_it_reads_is_guarded(monkeypatch):
    scaled = tg.jit(lambda x: x * SETTINGS["scale"])
    compiled = whole(lambda x: scaled(x) + 1)
    assert compiled(torch.ones(1)) == 3
    monkeypatch.setitem(SETTINGS, "scale", 5)
    assert compiled(torch.ones(1)) == 6


def test_state_that_the_graph_changes_first_breaks_it(monkeypatch):
    monkeypatch.setitem(SETTINGS, "scale", 2)
    scaled = tg.jit(lambda x: x * SETTINGS["scale"])

    @torch.compile(backend="aot_eager")
    def use(x):
        SETTINGS["scale"] = 7
        return scaled(x + 1)

    assert use(torch.ones(1)) == 14


def test_a_mistake_keeps_its_error():
    compiled = torch.compile(lambda x: GATED(x + 1, x[:3, 0]), backend="aot_eager")
    with pytest.raises(tg.Error, match="broadcast"):
        compiled(randn(4, 8))


@pytest.mark.parametrize("backend", ["aot_eager", "tegula"])
@pytest.mark.parametrize("result", [lambda x: None, lambda x: x * 2])
def test_a_check_runs_though_no_result_is_used(backend, result):
    @tg.jit
    def checked(x):
        tg.check(x.min() > 0, "not positive")
        return result(x)

    compiled = whole(lambda x: (checked(x), x + 1)[1], backend)
    (x,) = leaves([torch.ones(3)])
    assert compiled(x).tolist() == [2] * 3
    with pytest.raises(tg.InvalidValueError, match="not positive"):
        compiled(*leaves([-x.detach()]))


def test_dropout_differs_between_calls():
    drop = tg.jit(lambda x: F.dropout(x))
    compiled = whole(lambda x: (drop(x), drop(x)))
    (x,) = leaves([torch.ones(99)])
    first, second = compiled(x)
    first.sum().backward()
    assert torch.equal(x.grad, first)
    assert not torch.equal(first, second) and not torch.equal(first, compiled(x)[0])


class Block(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.gamma = function, torch.nn.Parameter(randn(8))

    def forward(self, x):
        return model(self.function, x, self.gamma)


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_runs_at_other_sizes_and_trains(strict):
    sizes = [{0: torch.export.Dim("batch")}]
    exported = torch.export.export(
        Block(GATED), (randn(5, 8),), dynamic_shapes=sizes, strict=strict
    )
    found = []
    for block in (exported.module(), exported.run_decompositions().module(), Block(gated)):
        y = block(randn(9, 8))
        found.append([y, *torch.autograd.grad(y.sum(), block.gamma)])
    assert_all_close(found[0] + found[1], found[2] * 2)


def test_our_own_export_needs_no_python(tmp_path):
    tg.torch.export(Block(GATED), (randn(5, 8),), tmp_path / "block")
    x = randn(5, 8, seed=1)
    torch.testing.assert_close(tg.Plan.load(tmp_path / "block")(x)[0], Block(gated)(x))


def test_an_argument_may_be_returned_and_statistics_updated():
    class Tracked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x):
            return track(identity(x), self.total)

    @tg.jit
    def track(x, total):
        with torch.no_grad():
            total += x.sum()
        return x * 2

    identity = tg.jit(lambda x: F.dropout(x, 0.5, training=False))
    exported = torch.export.export(Tracked(), (torch.ones(3),)).module()
    for module in (whole(Tracked()), exported):
        assert module(torch.ones(3)).tolist() == [2] * 3 and module.total == 3


@pytest.mark.parametrize("as_operator", [False, True])
def test_a_write_that_overlaps_another_argument_breaks_the_graph(as_operator):
    @tg.jit
    def bump(a, b):
        a += 1
        return b * 2

    function = tg.torch.custom_op("gradients::bump", bump) if as_operator else bump
    overlapping = torch.compile(lambda h: function(h[1:], h), backend="aot_eager")
    assert overlapping(torch.zeros(2)).tolist() == [0, 2]
    assert whole(lambda h: function(h[:2], h[2:]))(torch.ones(4)).tolist() == [2, 2]


def test_vmap_and_ints_that_change():
    sine, x = tg.jit(lambda x: x.sin()), randn(3, 4, dtype=torch.float32).requires_grad_()
    compiled = whole(lambda x, dim: tg.nn.softmax(torch.vmap(sine)(x), dim))
    for dim in (0, 1, -1):
        torch.testing.assert_close(compiled(x, dim), x.sin().softmax(dim))


def test_a_float_that_keeps_changing_leaves_the_graph():
    counter, scaled = CompileCounterWithBackend("eager"), tg.jit(lambda x, rate: x * rate)
    compiled = torch.compile(lambda x, rate: scaled(x + 1, rate), backend=counter)
    for step in range(20):
        assert compiled(torch.ones(1), step + 0.5) == 2 * step + 1
    assert counter.frame_count < 8


@pytest.mark.filterwarnings("ignore")
def test_tracers_of_real_tensors_take_no_result_for_a_constant():
    sine = tg.jit(lambda x: x.sin())
    traced = make_fx(lambda x: sine(x) + 1)(randn(3))
    torch.testing.assert_close(traced(randn(3, seed=1)), randn(3, seed=1).sin() + 1)
    if hasattr(torch.jit, "trace"):
        with pytest.raises(tg.InvalidValueError, match=r"torch\.jit\.trace"):
            torch.jit.trace(lambda x: sine(x), randn(3))


def test_a_function_that_reads_no_state_has_no_guards_on_any():
    states = []
    with mock.patch("tegula.torch._guards.guard", lambda _, state: states.append(state)):
        whole(tg.jit(lambda x: x.sin()), "eager")(randn(3))
    assert all(len(state.places()) <= 1 for state in states)
