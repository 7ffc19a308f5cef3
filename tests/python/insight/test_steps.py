"""`plan.steps` says what a call would run, and runs nothing."""

import re

import numpy as np
import pytest

import tegula as tg
from cuda_assembly import assemble
from cuda_device import to_device


def launches_of(plan, *arguments):
    before = tg.stats().launches
    plan(*arguments)
    return tg.stats().launches - before


@tg.jit(dynamic=True)
def controlled(x, rounds: tg.Size, *, flag: tg.Size = 0):
    for _ in tg.loop(0, rounds):
        x[...] = x * 2
    with tg.when(flag > 0):
        x[...] = x + 1


@pytest.mark.parametrize("is_loaded", [False, True])
def test_loops_and_branches_follow_the_arguments(is_loaded, tmp_path):
    x = np.ones(5, np.float32)
    plan = controlled.compile(x, 2)
    plan.export(tmp_path)
    loaded = tg.Plan.load(tmp_path)
    for size, rounds, flag, count in [(5, 3, 0, 3), (5, 2, 1, 3), (5, 0, 0, 0), (0, 3, 1, 0)]:
        x = np.ones(size, np.float32)
        before = tg.stats()
        steps = loaded.steps(x, rounds, flag) if is_loaded else plan.steps(x, rounds, flag=flag)
        assert tg.stats() == before and (x == 1).all()
        assert len(steps) == count == launches_of(loaded, x, rounds, flag)
        for step in steps:
            assert (step.kind, step.is_certain, type(step.schedule)) == ("kernel", True, str)
            assert (step.blocks, step.registers, step.spill_bytes) == (None, None, None)


def test_what_data_decides_is_listed_once_as_uncertain():
    @tg.jit
    def by_data(x, count):
        x[...] = x + 1
        for _ in tg.loop(0, count[0]):
            x[...] = x * 2

    arguments = np.ones(5, np.float32), np.array([4])
    steps = by_data.compile(*arguments).steps(*arguments)
    assert steps[0].is_certain
    assert [step.is_certain for step in steps].count(False) == 1


def test_other_arguments_are_refused_as_in_a_call():
    plan = controlled.compile(np.ones(5, np.float32), 2)
    with pytest.raises(tg.InvalidValueError, match="argument 0 must be float32"):
        plan.steps(np.ones(5), 2)


@pytest.mark.cuda
def test_a_named_target_needs_no_gpu_and_assumes_its_library(fresh_process):
    code = """
        a = np.ones((512, 512), np.float32)
        plan = tg.jit(lambda a, b: a @ b).compile(a, a, target="cuda:sm_90")
        print(*(step.kind for rows in (512, 2) for step in plan.steps(a[:rows], a)))
    """
    said = fresh_process(code, TEGULA_CUDA_DRIVER="/no/such/driver", TEGULA_CUBLASLT="none")
    assert said == "library kernel"


@pytest.mark.cuda
@pytest.mark.parametrize("function", [lambda x: x + 1, lambda x: tg.sin(tg.cast(x, tg.float64))])
def test_registers_and_spills_are_the_assemblers(function):
    x = np.ones((64, 4096), np.float32)
    plan = tg.jit(function).compile(x, target="cuda:sm_90")
    (step,) = plan.steps(x)
    report = assemble(plan.kernels[0].source, "sm_90")[1]
    assert step.registers == int(re.search(r"Used (\d+) registers", report)[1])
    assert step.spill_bytes == max(map(int, re.findall(r"(\d+) bytes stack frame", report)))
    assert 0 < 2 * step.blocks == plan.steps(np.ones((128, 4096), np.float32))[0].blocks


@pytest.mark.cuda
def test_arrays_on_a_gpu_give_the_steps_that_it_runs():
    x = to_device(np.ones((256, 1024), np.float32))
    plan = tg.jit(lambda x: tg.amax(x)).compile(x)
    assert len(plan.steps(x)) == launches_of(plan, x) > 1
