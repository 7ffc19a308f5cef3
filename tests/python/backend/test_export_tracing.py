"""What an export makes of small sizes and of Python state, which `torch.export` does not note."""

import functools
import itertools
import math
import types

import pytest
import torch
from torch import nn
from torch.export import Dim

import tegula as tg
import tegula.torch
from tegula.torch._export import capture

from .checks import check_close


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("history", torch.zeros(0))

    def forward(self, *tensors):
        return self.function(self, *tensors)


def loaded(folder, model, *examples, dims=(0,)):
    sizes = torch.export.ShapesCollection()
    for each in examples:
        sizes[each] = dict.fromkeys(dims, Dim.AUTO)
    tegula.torch.export(model, examples, folder, sizes.dynamic_shapes(model, examples))
    return tg.Plan.load(folder)


def test_a_size_of_one_is_refused_only_if_the_model_treats_it_apart(tmp_path):
    plan = loaded(tmp_path, Formula(lambda _, x: x * (2 if x.shape[0] > 1 else 3)), torch.ones(4))
    assert [plan(torch.ones(n))[0].tolist() for n in (3, 2)] == [[2, 2, 2], [2, 2]]
    with pytest.raises(tg.InvalidValueError, match=r"excludes.*size 0 of argument 0 \(here 1\)"):
        plan(torch.ones(1))


def test_a_branch_on_two_small_sizes_at_once_is_seen(tmp_path):
    def scaled(_, x):
        return x * (3 if x.shape[0] == 1 and x.shape[1] == 1 else 2)

    plan = loaded(tmp_path, Formula(scaled), torch.ones(4, 5), dims=(0, 1))
    assert [plan(torch.ones(shape))[0].sum() for shape in ((1, 3), (3, 1))] == [6, 6]
    with pytest.raises(tg.InvalidValueError, match="here 1"):
        plan(torch.ones(1, 1))


def test_a_branch_behind_a_small_size_is_seen_beyond_the_example(tmp_path):
    def scaled(_, x):
        return x * (3 if x.shape[0] == 1 and x.shape[1] > 100 else 2)

    plan = loaded(tmp_path, Formula(scaled), torch.ones(4, 5), dims=(0, 1))
    assert [plan(torch.ones(shape))[0].sum() for shape in ((1, 100), (2, 101))] == [200, 404]
    with pytest.raises(tg.InvalidValueError, match="here 101"):
        plan(torch.ones(1, 101))


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x.clamp(max=1000) if x.shape[0] == 1 else x + 0,
        lambda _, x: x + torch.tensor([1.0 if x.shape[0] == 1 else 2.0]),
        lambda _, x: x * (-0.0 if x.shape[0] == 1 else 0.0),
        lambda _, x: x.squeeze().sum(0),
        lambda _, x: (x + 1, x + 2)[:: -1 if x.shape[0] == 1 else 1],
        lambda _, x: torch.cond(
            x.sum() > 9, torch.sin if x.shape[0] == 1 else torch.tanh, torch.cos, (x,)
        ),
        lambda _, x: ((h := x + 1), h[:, -1].contiguous().mul_(2)),
        lambda _, x: x.T.reshape(-1).relu_(),
    ],
)
def test_a_small_size_differs_whatever_the_example_holds(function, tmp_path):
    plan = loaded(tmp_path, Formula(function), torch.zeros(4, 3))
    with pytest.raises(tg.InvalidValueError, match="here 1"):
        plan(torch.ones(1, 3))


def add_to_all(_, x):
    y = x * 2
    y[:] += 1
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x + torch.arange(90.0).view(30, 3)[: x.shape[0]],
        lambda _, x: x[-1:] + x[:1] + x[-1],
        lambda _, x: (x + 1).T.contiguous().mul_(2),
        lambda _, x: torch.cond(x.shape[0] == 1, torch.sin, torch.cos, (x,)) + 1,
        add_to_all,
    ],
)
def test_a_size_of_one_is_served_though_tracing_spells_it_otherwise(function, tmp_path):
    plan = loaded(tmp_path, Formula(function), torch.zeros(4, 3))
    for x in (torch.randn(1, 3), torch.randn(5, 3)):
        torch.testing.assert_close(plan(x)[0], function(None, x))


def test_many_sizes_may_each_be_one(tmp_path):
    model = Formula(lambda _, x: x.transpose(0, 2).contiguous()[:, :7] / (1 + x.shape[0]) ** 0.5)
    plan = loaded(tmp_path, model, torch.ones(2, 3, 4, 5), dims=(0, 1, 2, 3))
    for shape in ((1, 1, 1, 1), (1, 3, 1, 2), (0, 2, 2, 2), (3, 3, 3, 3)):
        x = torch.randn(shape)
        torch.testing.assert_close(plan(x)[0], model(x))
    with pytest.raises(tg.InvalidValueError, match="here 0"):
        plan(torch.ones(0, 0, 0, 1))


@pytest.mark.parametrize("dim", [0, 1])
def test_what_a_decomposition_assumes_of_sizes_is_kept(dim, tmp_path, monkeypatch):
    def negated(x):
        return x * (-1 if x.shape[0] == x.shape[1] and x.shape[0] < 9 else 7)

    decompositions = {**capture.mended_decompositions(), torch.ops.aten.neg.default: negated}
    monkeypatch.setattr(capture, "mended_decompositions", lambda: decompositions)
    model = Formula(lambda _, x: x if x.shape[dim] == 1 else -x)
    plan = loaded(tmp_path, model, torch.ones(4, 4), dims=(0, 1))
    assert plan(torch.ones(5, 5))[0].sum() == -25
    for shape in ((1, 1), (4, 5), (9, 9)):
        with pytest.raises(tg.InvalidValueError):
            plan(torch.ones(shape))


def test_a_branch_on_a_dynamic_int(tmp_path):
    model = Formula(lambda _, x, n: x * 9 if n == 1 else x * n)
    tegula.torch.export(model, (torch.ones(2), 5), tmp_path, ((None, Dim.AUTO),))
    plan = tg.Plan.load(tmp_path)
    assert [plan(torch.ones(2), n)[0][0] for n in (0, 7)] == [0, 7]
    with pytest.raises(tg.InvalidValueError, match="argument 1"):
        plan(torch.ones(2), 1)


def test_an_int_that_only_a_small_size_fixes(tmp_path):
    model = Formula(lambda _, x, n: x * (3 if x.shape[0] == 1 and n != 5 else 2))
    tegula.torch.export(model, (torch.ones(2), 5), tmp_path, (({0: Dim.AUTO}, Dim.AUTO),))
    plan = tg.Plan.load(tmp_path)
    assert [plan(torch.ones(size), n)[0][0] for size, n in ((1, 5), (2, 7))] == [2, 2]
    with pytest.raises(tg.InvalidValueError, match="argument 1"):
        plan(torch.ones(1), 7)


@pytest.mark.parametrize(
    "read", [torch.Tensor.item, int, torch.Tensor.tolist, lambda n: torch.ones(9)[n]]
)
def test_state_that_tracing_took_for_a_number_is_refused(read, tmp_path):
    cache = types.SimpleNamespace(count=torch.tensor(3))
    model = Formula(lambda _, x: x * read(cache.count) + cache.count.add_(1))
    with pytest.raises(tg.CompileError, match="reads it as a Python number"):
        loaded(tmp_path, model, torch.ones(3))


@pytest.mark.parametrize("start", [torch.zeros(3), 0, None])
@pytest.mark.parametrize("is_in_module", [False, True])
def test_state_that_is_assigned_in_python_is_refused(start, is_in_module, tmp_path):
    def summed(model, x):
        holder = model if is_in_module else model.cache
        holder.total = (0 if holder.total is None else holder.total) + (
            1 if type(start) is int else x
        )
        return x * holder.total

    model = Formula(summed)
    model.total, model.cache = start, types.SimpleNamespace(total=start)
    with pytest.raises(tg.CompileError, match=r"next call would differ.*self\.(cache\.)?total"):
        loaded(tmp_path, model, torch.ones(3), dims=())
    assert model.total is start and model.cache.total is start


CALLS, TOTALS = 0, {"x": 0}


def count_in_a_global(_, x):
    global CALLS
    CALLS += 1
    return x * (2 if CALLS > 10 else 1)


def add_to_a_global(_, x):
    TOTALS["x"] = TOTALS["x"] + x
    return TOTALS["x"]


def count_in_an_attribute(model, x):
    model.calls = getattr(model, "calls", 0) + 1
    return x * (2 if model.calls % 7 == 0 else 1)


@pytest.mark.parametrize(
    "function",
    [
        count_in_a_global,
        add_to_a_global,
        count_in_an_attribute,
        functools.partial(lambda numbers, _, x: x * next(numbers), itertools.count()),
    ],
)
def test_counters_and_globals_are_refused(function, tmp_path):
    with pytest.raises(tg.CompileError, match="next call would differ"):
        loaded(tmp_path, Formula(function), torch.ones(3), dims=())
    assert (CALLS, TOTALS) == (0, {"x": 0})


def test_what_a_model_only_notes_is_undone(tmp_path):
    notes = types.SimpleNamespace(calls=0, last=None, sizes=[])

    def noting(_, x):
        notes.calls, notes.last = notes.calls + 1, x + 1
        notes.sizes.append(x.shape[0])
        return x * 2

    plan = loaded(tmp_path, Formula(noting), torch.ones(3))
    assert vars(notes) == {"calls": 0, "last": None, "sizes": []}
    assert plan(torch.ones(1))[0].tolist() == [2]


@pytest.mark.parametrize("dims", [(), (0,)])
def test_state_outside_modules_is_neither_changed_nor_taken_for_a_constant(dims, tmp_path):
    cache = types.SimpleNamespace(count=torch.tensor(0))

    def counted(_, x):
        y = x * (cache.count + 1).item()
        cache.count += x.shape[0]
        return y

    plan = loaded(tmp_path, Formula(counted), torch.ones(3), dims=dims)
    assert cache.count == 0
    assert [plan(torch.ones(3))[0][0] for _ in range(3)] == [1, 4, 7]


def test_one_example_may_stand_for_two_arguments(tmp_path):
    x = torch.ones(3)
    plan = loaded(tmp_path, Formula(lambda _, a, b: a - 2 * b), x, x, dims=())
    assert plan(x, x * 10)[0].tolist() == [-19] * 3


def test_state_that_grows_is_refused(tmp_path):
    def remember(model, x):
        model.history = torch.cat([model.history, x])
        return model.history.sum()

    with pytest.raises(tg.CompileError, match="state keeps its shape.*history"):
        loaded(tmp_path, Formula(remember), torch.ones(1), dims=())


@torch.no_grad()
def test_sizes_that_are_worked_out_in_floats(tmp_path):
    def resize(_, x):
        half = x[..., : math.ceil(x.shape[3] / 2)]
        return nn.functional.interpolate(half, scale_factor=0.7, mode="bilinear")

    model = nn.Sequential(nn.BatchNorm2d(2), Formula(resize))
    plan = loaded(tmp_path, model, torch.randn(2, 2, 8, 12), dims=(2, 3))
    assert model[0].num_batches_tracked == 0
    x = torch.randn(2, 2, 11, 17)
    check_close(plan(x)[0], model(x))
