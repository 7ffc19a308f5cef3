"""Fake tensors, gradients, autocast and torch.compile."""

import pytest
import torch

import tegula as tg
import tegula.torch
from backend.checks import check, compiled, copied, plan_counts, with_gradients
from tegula.torch._operator import OPERATORS

from .calls import as_tensors, ops, sample
from .cases import CASES

RANDOM = ["sub_sample", "random_choice_with_mask"]
DIFFERENTIABLE = ["bmm_v2", "confusion_transpose", "dropout_seeded"]


def needing_gradients(arguments):
    return [
        each.requires_grad_() if torch.is_tensor(each) and each.is_floating_point() else each
        for each in arguments
    ]


@pytest.mark.parametrize("name", [*CASES, *RANDOM])
def test_opcheck(name, device):
    arguments = sample(name, device)
    if name != "apply_adam":
        arguments = needing_gradients(arguments)
    report = torch.library.opcheck(getattr(ops, name).default, tuple(arguments))
    assert set(report.values()) == {"SUCCESS"}
    results = getattr(ops, name)(*arguments)
    results = (results,) if torch.is_tensor(results) else results or ()
    assert any(each.requires_grad for each in results) == (name in DIFFERENTIABLE)


def plain_product(a, b, output_sizes):
    return (a @ b).sum_to_size(output_sizes) if output_sizes else a @ b


def plain_transpose(x, perm, shape, transpose_first):
    return x.permute(perm).reshape(shape) if transpose_first else x.reshape(shape).permute(perm)


def plain_dropout(x, seed, p):
    _, mask, next_seed = ops.dropout_seeded(x.detach(), seed, p)
    return x * mask * (0 if p == 1 else 1 / (1 - p)), mask, next_seed


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("bmm_v2", plain_product),
        ("confusion_transpose", plain_transpose),
        ("dropout_seeded", plain_dropout),
    ],
)
def test_gradients_are_autograds(name, plain, monkeypatch):
    def compare(case):
        arguments = needing_gradients(as_tensors(case))
        expected = with_gradients(plain, copied(arguments))
        torch.testing.assert_close(with_gradients(getattr(ops, name), copied(arguments)), expected)

    main, others = CASES[name]
    for case in main:
        compare(case)
    for each in (name, name + "_backward"):
        operator = OPERATORS[getattr(ops, each).default]
        monkeypatch.setattr(operator, "function", operator.function.reference)
    for case in others:
        if case[0].dtype.kind == "f":
            compare(case)


def test_only_the_needed_gradient_is_computed():
    a, b, sizes = sample("bmm_v2")
    da, db = ops.bmm_v2_backward(torch.ones(sizes), a, b, sizes, outputs=[False, True])
    assert (da.shape, db.shape) == ((0,), b.shape)


def test_autocast_lowers_the_product():
    a, b, sizes = sample("bmm_v2", "cpu")
    with torch.autocast("cpu", torch.bfloat16):
        y = ops.bmm_v2(a, b.bfloat16(), sizes)
    expected = plain_product(a.bfloat16().double(), b.bfloat16().double(), sizes)
    torch.testing.assert_close(y, expected.bfloat16())


def test_adam_is_seen_as_a_write():
    var, *others = sample("apply_adam")
    var.requires_grad_()
    loss = (var * var).sum()
    with pytest.raises(tg.InvalidValueError, match="no_grad"):
        ops.apply_adam(var, *others)
    with torch.no_grad():
        ops.apply_adam(var, *others)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(("name", "first", "count"), [("ifmr", 1, 2), ("apply_adam", 4, 3)])
def test_tensors_may_stand_for_changing_numbers(name, first, count, device):
    with_numbers, with_tensors = sample(name, device), sample(name, device)
    for i in range(first, first + count):
        with_tensors[i] = torch.tensor([with_numbers[i]], dtype=torch.float64, device=device)
    expected = getattr(ops, name)(*with_numbers), with_numbers[0]
    for run in (getattr(ops, name), compiled(lambda *given: getattr(ops, name)(*given))):
        arguments = copied(with_tensors)
        torch.testing.assert_close((run(*arguments), arguments[0]), expected, rtol=0, atol=0)


def test_a_compiled_graph_inlines_them(device):
    # A tile program, a result sized by an argument, and writes.
    names = ["nms_with_mask", "one_hot", "apply_adam"]

    def everything(arguments):
        return [getattr(ops, name)(*each) for name, each in zip(names, arguments, strict=True)]

    report = check(everything, [sample(name, device) for name in names], dynamic=True)
    assert plan_counts(report) == [1]


def test_compiled_gradients(device):
    def step(a, b, seed):
        y = ops.confusion_transpose(ops.bmm_v2(a, b, [1, 7, 19]), [2, 0, 1], [-1], True)
        return ops.dropout_seeded(y, seed, 0.25)[0]

    a, b, _ = needing_gradients(sample("bmm_v2", device))
    assert plan_counts(check(step, a, b, torch.tensor([1, 2], device=device))) == [1, 1]


def test_compiled_draws_differ_and_follow_the_seed(device):
    x = sample("random_choice_with_mask", device)[0].flatten()

    @compiled
    def draw(x):
        return [ops.random_choice_with_mask(x, 9)[0] for _ in range(2)]

    torch.manual_seed(1)
    first, second = draw(x), draw(x)
    assert plan_counts(tegula.torch.report()) == [1]
    assert x[tuple(first[0].T)].all()
    assert not torch.equal(first[0], first[1])
    assert not torch.equal(first[0], second[0])
    torch.manual_seed(1)
    torch.testing.assert_close(draw(x), first)


def test_a_shuffle_whose_size_depends_on_data_runs_between_plans():
    def shuffle(x):
        return ops.random_choice_with_mask(x, 0)[0] + 1

    x = sample("random_choice_with_mask")[0]
    index = compiled(shuffle, strict=False)(x)
    assert "depends on data" in str(tegula.torch.report())
    assert sorted((index - 1).tolist()) == x.nonzero().tolist()
