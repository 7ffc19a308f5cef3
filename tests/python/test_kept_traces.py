"""What a function keeps: it is bounded, the collector sees it, and endless growth is reported."""

import gc
import math
import sys
import warnings
import weakref

import numpy as np
import pytest

import tegula as tg

X = np.ones(1)
MOST_TRACES = 256


class Model:
    k = 2

    def forward(self, x):
        return x * self.k


def by_plan(model):
    model.kept = tg.jit(model.forward).compile(X)


def by_key_of_a_plan(model):
    model.kept = tg.jit(lambda x, act: act(x)).compile(X, lambda t: model.forward(t))


def by_key(model):
    model.kept = tg.jit(lambda x, act: act(x))
    model.kept.reference(X, lambda t: model.forward(t))


def by_default(model):
    model.kept = tg.jit(lambda x, first=model, *, second=model: x)


def by_result(model):
    model.kept = tg.jit(lambda x: (x, {"act": lambda: model}))
    model.kept.reference(X)


def by_guard(model):
    layers = [(model,)]
    model.kept = tg.jit(lambda x: layers[0][0].forward(x))
    model.kept.reference(X)


@pytest.mark.parametrize(
    "tie", [by_plan, by_key_of_a_plan, by_key, by_default, by_result, by_guard]
)
def test_a_cycle_through_a_function_or_plan_is_collected(tie):
    model = Model()
    tie(model)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


@pytest.mark.filterwarnings("ignore::tegula.RecompileWarning")
@pytest.mark.parametrize("kind", [int, float])
def test_the_trace_that_was_unused_for_longest_makes_room(kind):
    traced = []

    @tg.jit
    def function(x, k):
        traced.append(int(k))
        return x * int(k)

    def run(values):
        traced.clear()
        assert [function.reference(X, kind(k)) for k in values] == list(values)
        return traced

    everything = list(range(MOST_TRACES))
    assert run(everything) == everything
    assert run(everything[::-1] + everything) == []
    for k in range(1000, 1000 + MOST_TRACES):
        assert run([k, 200]) == [k]
    assert run([0]) == [0]


@pytest.mark.filterwarnings("ignore::tegula.RecompileWarning")
def test_a_dropped_trace_lets_go_of_its_key_but_a_plan_keeps_working():
    function = tg.jit(lambda x, act: act(x))
    plan, acts = function.compile(X, tg.neg), []
    for _ in range(MOST_TRACES + 20):
        act = lambda t: t  # noqa: E731
        acts.append(weakref.ref(act))
        function.reference(X, act)
    assert sum(each() is not None for each in acts) <= MOST_TRACES + 1
    assert plan(X, tg.neg) == -1


def needs_the_value(x, rate, step: tg.Size):
    y = x * int(rate)
    return y / math.sqrt(step)


def test_one_warning_names_the_argument_the_call_and_the_line_that_needs_it():
    function = tg.jit(needs_the_value)
    with pytest.warns(tg.RecompileWarning, match="needs_the_value.*argument 'step'") as caught:
        for step in range(1, 50):
            line, _ = sys._getframe().f_lineno, function.reference(X, 1.0, step)
    (warning,) = caught
    assert (warning.filename, warning.lineno) == (__file__, line)
    assert f"{__file__}:{needs_the_value.__code__.co_firstlineno + 2}" in str(warning.message)


@pytest.mark.parametrize(
    ("culprit", "call"),
    [
        ("argument 'k'.*tg.Size", lambda f, model, i: f(X, i)),
        ("argument 'x'", lambda f, model, i: f(np.ones((i, 1)), 0)),
        ("attribute `k`", lambda f, model, i: (setattr(model, "k", i), f(X, 0))),
    ],
)
def test_each_endless_cause_is_named(culprit, call):
    model = Model()
    function = tg.jit(lambda x, k: model.forward(x) * k * len(x))
    with pytest.warns(tg.RecompileWarning, match=culprit) as caught:
        for i in range(40):
            call(function.reference, model, i)
    assert len(caught) == 1


def test_dtypes_ranks_and_ops_cause_no_warning():
    function = tg.jit(lambda x: x + 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for rank in range(8):
            for dtype in "bhifd":
                assert function.reference(np.ones((1,) * rank, dtype)) == 2
        for k in range(40):
            assert tg.mul.reference(X, k) == k


def test_a_lack_of_memory_is_pytorchs_error_for_its_tensors():
    torch = pytest.importorskip("torch")
    function = tg.jit(lambda x: x[:, None] + x)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        function(torch.ones(1).expand(2**29))
    assert isinstance(caught.value, tg.OutOfMemoryError)
    with pytest.raises(tg.OutOfMemoryError) as caught:
        function(np.broadcast_to(np.float32(1), 2**29))
    assert not isinstance(caught.value, RuntimeError)
