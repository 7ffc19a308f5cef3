"""Schedules as users meet them: size classes, named processors, `explain` and tuning."""

import os

import numpy as np
import pytest
import torch

import tegula as tg
from replay import digest
from tegula.torch import report


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def schedules(plan, *arguments):
    return [step.schedule for step in plan.steps(*arguments)]


def test_one_long_row_and_many_get_their_own_kernels_from_one_compile():
    one, many = random(1, 300_000), random(16, 300_000)
    plan = tg.jit(lambda x: tg.log_softmax(x, -1) * 3).compile(many, target="cpu:genericx4")
    assert len(plan.kernels) == len(plan.steps(many)) == 1 < len(plan.steps(one))
    assert "for calls of other sizes" in plan.explain()
    with tg.no_compile():
        np.testing.assert_array_equal(plan(one)[0], plan(many)[0])
    expected = torch.from_numpy(one).double().log_softmax(-1) * 3
    np.testing.assert_allclose(plan(one), expected, rtol=1e-6)


def test_a_short_leading_size_gets_kernels_of_its_own_and_others_compile_nothing():
    def colours_last(colours):
        return random(4096, 13, colours).transpose(0, 2, 1)

    total = tg.jit(lambda x: x.sum((0, 1)))
    assert "s1 = 8" in total.compile(colours_last(8), target="cpu:zen3").explain()
    plan = total.compile(colours_last(8))
    for x in map(colours_last, (8, 7, 1, 9)):
        with tg.no_compile():
            result = plan(x)
        np.testing.assert_array_equal(result, total(np.ascontiguousarray(x)))
        np.testing.assert_allclose(result, x.sum((0, 1), np.float64), atol=1e-3)


def test_explain_gives_each_schedule_its_estimate_and_the_runner_up():
    x = random(700, 600).T
    plan = tg.jit(lambda x: x * 2).compile(x, target="cpu:genericx4")
    (schedule,) = schedules(plan, x)
    assert "transposes" in schedule
    for part in (
        "schedule: blocks of",
        "on 4 of 4 cores",
        "the next of",
        f"({2 * x.nbytes} as traced",
    ):
        assert part in plan.explain()


def test_a_plan_for_another_processor_runs_only_where_it_can():
    x = random(3, 40)
    plan = tg.jit(lambda x: x + 1).compile(x, target="cpu:icelake")
    assert "avx512" in plan.explain() and len(plan.steps(x)) == 1
    try:
        np.testing.assert_array_equal(plan(x), x + 1)
    except tg.DeviceError as error:
        assert "avx512vnni" in str(error)
    with pytest.raises(tg.InvalidValueError, match="unknown processor 'pentium'; use one of"):
        tg.jit(lambda x: x + 1).compile(x, target="cpu:pentium")


@pytest.fixture
def novel():
    """A number that makes a kernel which no earlier run has tuned."""
    return int.from_bytes(os.urandom(3), "little")


def test_tuning_changes_no_bit_and_no_argument_and_is_remembered(capsys, novel):
    def update(total, x):
        total += x
        unwritten = tg.empty_like(x)
        unwritten[0] = x[0]
        return tg.exp(total) + novel, unwritten

    x, total, expected = random(200, 300).T, random(300, 200), random(300, 200)
    result, _ = tg.jit(update, tune=True)(total, x)
    first, last = capsys.readouterr().err.splitlines()
    assert first.startswith("tuning 'update' [.") and "[####" in last and "untuned" in last
    np.testing.assert_array_equal(result, tg.jit(update)(expected, x)[0])
    np.testing.assert_array_equal(total, expected)

    launches = tg.stats().launches
    with tg.no_compile():
        tg.jit(update, tune=True).compile(total, x)
    assert (capsys.readouterr().err, tg.stats().launches) == ("", launches)


def test_tuning_needs_a_target_that_it_can_run():
    with pytest.raises(tg.InvalidValueError, match="tuning runs the kernels"):
        tg.jit(lambda x: x + 1, tune=True).compile(random(3), target="cuda:sm_90")
    with pytest.raises(tg.InvalidTypeError, match="tune must be True or False"):
        tg.jit(lambda x: x, tune=1)


def test_the_backend_tunes_on_request(capsys, novel):
    def function(x):
        return x.softmax(-1) * novel

    x = torch.randn(64, 300)
    compiled = torch.compile(function, backend="tegula", options={"tune": True})
    report(clear=True)
    for _ in range(2):
        torch.testing.assert_close(compiled(x), function(x))
    assert capsys.readouterr().err.count("untuned") == 1
    assert len(report().kernels) == 1


@pytest.mark.parametrize("shape", [(2, 20, 9, 11), (3, 64, 16, 16)])
def test_a_norm_of_channels_last_data_has_the_bits_of_a_plain_one(shape):
    norm = tg.jit(lambda x: tg.nn.group_norm(x, 2).y, order="keep")
    plain = torch.from_numpy(random(*shape))
    last = plain.contiguous(memory_format=torch.channels_last)
    assert torch.equal(norm(last), norm(plain))
    expected = torch.nn.functional.group_norm(plain.double(), 2)
    torch.testing.assert_close(norm(last).double(), expected, rtol=1e-5, atol=1e-5)


def test_the_replay_digest_follows_the_source_alone():
    def of(function, rows):
        return digest(tg.jit(function), [random(rows, 40)], "cpu:zen3")

    assert of(lambda x: x + 1, 3) == of(lambda y: y + 1, 5) != of(lambda x: x + 2, 3)
    assert of(lambda x: x + 1, 3).startswith("1:")
