"""The runtime on GPU memory, through the mock driver, which checks each call's context."""

import os

import pytest
import torch

from device.processes import import_device, in_new_process

pytestmark = pytest.mark.skipif(os.environ.get("TEGULA_TEST_GPU") == "1", reason="needs the mock")
MB = 1 << 20


def start(**settings):
    """Imports the device with the mock in place, and gives `mock_setting` and `driver_calls`."""
    from test_cuda_runtime import cuda_device, driver_calls, mock_setting

    for name, value in settings.items():
        cuda_device.driver().tegula_mock_set(name.encode(), value)
    import_device()
    return mock_setting, driver_calls


def named(calls, name):
    return [(call.device, call.stream) for call in calls if call.name == name]


def block(size, device="tegula"):
    return torch.empty(size, dtype=torch.uint8, device=device)


@pytest.mark.parametrize("settings", [{"devices": 0}, {"architecture": 75}])
@in_new_process(TEGULA_MEMORY="auto")
def test_without_a_usable_gpu_the_memory_is_the_hosts(settings):
    start(**settings)
    assert (torch.tegula.memory_kind(), torch.tegula.device_count()) == ("host", 1)


@in_new_process(TEGULA_MEMORY="auto")
def test_the_allocator_caches_the_drivers_memory():
    mock_setting, driver_calls = start(devices=2)
    assert (torch.tegula.memory_kind(), torch.tegula.device_count()) == ("cuda", 2)
    with driver_calls() as calls:
        assert len({block(30 * MB, "tegula:1").data_ptr() for _ in range(3)}) == 1
    assert named(calls, "cuMemAlloc_v2") == [(1, 0)] and {call.device for call in calls} == {1}
    assert [torch.tegula.memory_reserved(index) for index in (0, 1)] == [0, 30 * MB]
    available, total = torch.tegula.mem_get_info(1)
    assert total - available == 30 * MB

    with torch.tegula.device(1):
        x, pinned = block(30 * MB), torch.ones(8).pin_memory()
        addresses = {x.data_ptr(), pinned.data_ptr()}
        x.record_stream(torch.Stream())
        pinned.to("tegula", non_blocking=True)
        with mock_setting("events_are_late", 1):
            del x, pinned
            x, pinned = block(30 * MB), torch.ones(8).pin_memory()
            assert not addresses & {x.data_ptr(), pinned.data_ptr()}
        assert {block(30 * MB).data_ptr(), torch.ones(8).pin_memory().data_ptr()} == addresses

        with (
            mock_setting("out_of_memory", 1),
            driver_calls() as calls,
            pytest.raises(torch.OutOfMemoryError, match="tegula:1 is out of memory"),
        ):
            block(40 * MB)
    assert named(calls, "cuMemFree_v2") == [(1, 0)] * 2
    assert torch.tegula.memory_reserved(1) == 30 * MB


@in_new_process(TEGULA_MEMORY="cuda")
def test_streams_events_and_copies_are_the_drivers():
    mock_setting, driver_calls = start(devices=2)
    host = torch.arange(4.0)
    pinned = host.pin_memory()
    # The mock has no priorities, so this also takes the way round a missing function.
    stream = torch.Stream("tegula:1", priority=-1)
    with stream, driver_calls() as calls:
        x = pinned.to("tegula", non_blocking=True)
    ((device, handle),) = named(calls, "cuMemcpyAsync")
    assert x.device.index == device == 1 and handle != 0
    assert not named(calls, "cuStreamSynchronize") and not named(calls, "cuEventRecord")
    with stream, driver_calls() as calls:
        assert x.tolist() == host.tolist()
    assert (1, handle) in named(calls, "cuStreamSynchronize")

    with driver_calls() as calls:
        torch.tegula.current_stream(0).wait_stream(stream)
        torch.tegula.synchronize(1)
    assert named(calls, "cuEventRecord") == [(1, handle)]
    assert named(calls, "cuStreamWaitEvent") == [(0, 0)]
    assert named(calls, "cuEventDestroy_v2") == named(calls, "cuCtxSynchronize") == [(1, 0)]
    assert x.to("tegula:0").tolist() == host.tolist()

    first, last = (stream.record_event(torch.Event(enable_timing=True)) for _ in range(2))
    with mock_setting("events_are_late", 1):
        assert not stream.query() and not last.query()
    last.synchronize()
    assert first.elapsed_time(last) == 1

    if (child := os.fork()) == 0:
        try:
            torch.manual_seed(1)
            del x, pinned, first
            block(30 * MB)
        except RuntimeError as error:
            os._exit(0 if "forked after its parent had used CUDA" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@in_new_process(TEGULA_MEMORY="cuda")
def test_kernels_run_on_the_current_stream_and_their_faults_come_later():
    _, driver_calls = start()
    x, index = torch.arange(4.0).to("tegula"), torch.tensor([3]).to("tegula")
    with torch.Stream(), driver_calls() as calls:
        assert x.index_select(0, index).item() == 3
    assert {stream for _, stream in named(calls, "cuLaunchKernel")} - {0}
    assert not named(calls, "cuEventElapsedTime")

    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.PrivateUse1]
    with torch.profiler.profile(activities=activities) as done:
        x.index_select(0, index)
    assert done.events()[0].device_time_total == 1000
    with driver_calls() as calls:
        x.index_select(0, index)
    assert not named(calls, "cuEventRecord")

    x.index_select(0, torch.tensor([4]).to("tegula"))
    with pytest.raises(IndexError):
        torch.tegula.synchronize()
    assert x.tolist() == [0, 1, 2, 3]


@in_new_process(TEGULA_MEMORY="cuda")
def test_deterministic_algorithms_keep_sums_from_atomics():
    start()
    x, index = torch.ones(4).to("tegula"), torch.tensor([1, 1, 1, 0]).to("tegula")
    assert x.scatter_add(0, index, x).tolist() == [2, 4, 1, 1]
    assert torch.tegula.fallbacks() == {}
    torch.use_deterministic_algorithms(True)
    with pytest.warns(UserWarning, match="deterministic algorithms are on"):
        assert x.scatter_add(0, index, x).tolist() == [2, 4, 1, 1]


@pytest.mark.parametrize(
    ("generation", "driver", "implementation"),
    [(80, 13000, "plan"), (90, 13000, "plan"), (90, 13010, "negated")],
)
@in_new_process(TEGULA_MEMORY="cuda")
def test_conditions_see_the_gpu_and_its_driver(generation, driver, implementation):
    start(architecture=generation, driver_version=driver)
    assert torch.tegula.machine()[:3] == ("cuda", generation, (13, driver // 10 % 10))

    @torch.tegula.implements(
        torch.ops.aten.neg.default, when=lambda on, x: on[1:3] >= (90, (13, 1))
    )
    def negated(x):
        return -x

    x = torch.ones(8, 1024).to("tegula")
    with torch.tegula.record_calls() as calls:
        assert (-x @ x.T).tolist() == [[-1024] * 8] * 8
    assert [call.implementation for call in calls] == [implementation, "plan"]
    assert [step.kind for step in calls[1].steps] == ["library"]
    torch.tegula.set_option("machine", "cpu:zen4")
    with pytest.raises(ValueError, match="the memory is a GPU's"):
        x.neg()
