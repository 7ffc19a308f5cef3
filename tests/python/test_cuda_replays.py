"""A plan that keeps being called on the same memory is replayed as a CUDA graph."""

import gc

import numpy as np
import pytest

import cuda_device
import tegula as tg
from cuda_device import to_device, to_host
from test_cuda_runtime import driver_calls, fake_cupy, mock_setting, needs_mock, run_fresh  # noqa: F401

pytestmark = [pytest.mark.cuda, needs_mock]


def stepper():
    @tg.jit
    def step(x, y, amount: float):
        for _ in tg.loop(6):
            y[...] = x + amount
            x[...] = y.T

    return step


def square(value=0, side=40):
    return to_device(np.full((side, side), value, np.float32))


def launches(function, *arguments):
    with driver_calls() as calls:
        function(*arguments)
    return {call.name for call in calls} & {"cuLaunchKernel", "cuGraphLaunch"}


KERNELS, GRAPH = {"cuLaunchKernel"}, {"cuGraphLaunch"}


def test_the_third_call_is_replayed_and_no_other_call_is_taken_for_it():
    step, x, y = stepper(), square(), square()
    assert [launches(step, x, y, 0.5) for _ in range(4)] == [KERNELS, KERNELS, GRAPH, GRAPH]
    assert (to_host(x) == 12).all()

    other = square(100)
    assert launches(step, other, y, 0.5) == launches(step, x, y, 1.0) == KERNELS
    assert (to_host(other) == 103).all()
    assert (to_host(x) == 18).all()

    smaller = [
        cuda_device.GpuArray(each.memory, each.address, each.dtype, (20, 20), (80, 4))
        for each in (x, y)
    ]
    assert launches(step, *smaller, 0.5) == KERNELS
    assert launches(step, x, y, 0.5) == GRAPH
    assert to_host(x).ravel().tolist() == [24] * 400 + [21] * 1200


def test_results_that_are_held_stay_as_they_were():
    @tg.jit
    def turned(x):
        for _ in range(4):
            x = tg.sort(x.T, -1)[0] + 1
        return x

    host = np.zeros((8, 8), np.float32)
    x, results = to_device(host), []
    for turn in range(6):
        host[...] = turn
        assert to_device(host).address == x.address
        results.append(turned(x))
    assert [to_host(each).max() for each in results] == [4, 5, 6, 7, 8, 9]


def test_a_replay_reports_faults():
    @tg.jit
    def divide(x, y, divisor):
        for _ in tg.loop(6):
            y[...] = x // divisor
            x[...] = y.T + 1

    host = np.ones(1, np.int32)
    arguments = [to_device(each) for each in (*(np.ones((9, 9), np.int32) for _ in "xy"), host)]
    assert [launches(divide, *arguments) for _ in range(3)][-1] == GRAPH
    host[0] = 0
    to_device(host)
    assert launches(divide, *arguments) == GRAPH
    with pytest.raises(ZeroDivisionError):
        tg.synchronize()


def test_a_capture_and_a_profile_get_the_launches_themselves(fake_cupy):  # noqa: F811
    step = stepper()
    x, y = (fake_cupy.asarray(np.zeros((9, 9), np.float32)) for _ in "xy")
    assert [launches(step, x, y, 0.5) for _ in range(3)][-1] == GRAPH
    with mock_setting("capturing_stream", fake_cupy.STREAM):
        assert launches(step, x, y, 0.5) == KERNELS
    with tg.profile():
        assert launches(step, x, y, 0.5) == KERNELS
    assert (to_host(x) == 15).all()


def test_a_graph_that_cannot_be_built_loses_nothing():
    step, x, y = stepper(), square(), square()
    with mock_setting("graphs_fail", 1):
        assert [launches(step, x, y, 0.5) for _ in range(4)] == [KERNELS] * 4
    assert (to_host(x) == 12).all()


def test_graphs_go_with_their_function():
    live = cuda_device.driver().tegula_mock_live_graphs
    gc.collect()
    step, x, y, before = stepper(), square(), square(), live()
    for _ in range(3):
        step(x, y, 0.5)
    assert live() == before + 1
    del step
    gc.collect()
    tg.synchronize()
    assert live() == before


def test_graphs_can_be_turned_off():
    code = """
        from test_cuda_replays import *
        step, x, y = stepper(), square(), square()
        print(all(launches(step, x, y, 0.5) == KERNELS for _ in range(4)))
    """
    assert run_fresh(code, TEGULA_GRAPHS="0") == "True"
