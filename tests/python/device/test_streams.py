"""Streams, events and devices."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from device.stalls import delayed, needs_workers, stalled

tegula = torch.tegula


def ones():
    return torch.ones(4).to("tegula")


@pytest.fixture(autouse=True, scope="module")
def compiled():
    x = ones()
    (x + x).add_(x)


def test_each_thread_has_its_own_current_stream():
    default, first, second = tegula.default_stream(), tegula.Stream(), tegula.Stream(priority=-1)
    assert len({default, first, second}) == 3 and first.device == torch.device("tegula:0")
    with tegula.stream(first), tegula.stream(None):
        with second:
            assert tegula.current_stream() == second
        assert torch.accelerator.current_stream() == first
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(tegula.current_stream).result() == default
    assert tegula.current_stream() == default


@needs_workers
def test_work_is_queued_and_runs_in_order():
    x = ones()
    with stalled(torch.Stream()) as stream, stream:
        y = (x + x).add_(x + x)
        x.add_(y)
        event = stream.record_event()
        assert not stream.query() and not event.query()
        torch.Event().record()  # dropped while it is pending
        with tegula.default_stream():
            assert x.tolist() == [1] * 4
    assert stream.query() and event.query()
    assert x.tolist() == [5] * 4


@needs_workers
def test_a_stream_waits_for_an_event_as_it_was_then_recorded():
    x, event, follower = ones(), torch.Event(), torch.Stream()
    with stalled(torch.Stream()) as leader:
        with leader:
            x.add_(x)
            event.record()
        follower.wait_event(event)
        event.record(tegula.default_stream())
        with follower:
            y = x + x
        assert event.query() and not follower.query()
    assert y.tolist() == [4] * 4


@needs_workers
@pytest.mark.parametrize(
    "wait",
    [
        lambda stream: stream.synchronize(),
        lambda stream: stream.record_event().synchronize(),
        lambda stream: stream.record_event().wait(),
        lambda stream: tegula.current_stream().wait_stream(stream),
        lambda stream: tegula.synchronize(),
    ],
)
def test_waiting_sees_the_work_and_its_error(wait):
    x, index = ones(), torch.tensor([4]).to("tegula")
    x.index_select(0, torch.tensor([3]).to("tegula"))  # so that nothing compiles during the delay
    stream = torch.Stream()
    with delayed(stream):
        x.add_(x)
    wait(stream)
    assert x.tolist() == [2] * 4
    with delayed(stream):
        x.index_select(0, index)
    with pytest.raises(IndexError):
        wait(stream)
        x.cpu()
    with stream:
        assert (x + x).tolist() == [4] * 4


@needs_workers
def test_reading_a_value_waits():
    x = ones()
    for read in (lambda y: y[0].item(), lambda y: y.cpu()[0], lambda y: y.tolist()[0]):
        with delayed(torch.Stream()):
            assert read(x + x) == 2


@needs_workers
def test_an_operand_outlives_its_tensor_while_queued_work_needs_it():
    x = ones()
    with stalled(torch.Stream()) as stream:
        with stream:
            y = x + x
        del x
        others = [torch.zeros(4).to("tegula") for _ in range(50)]
    assert y.tolist() == [2] * 4 and len(others) == 50


@needs_workers
def test_workspace_is_not_taken_from_a_tensor_that_later_work_reads():
    x, long = ones(), torch.ones(1 << 20).to("tegula")
    long.sum()
    with stalled(torch.Stream()) as stream, stream:
        parts = [x + x for _ in range(8)]
        total = long.sum()  # by partial sums, in a workspace
        results = [part + x for part in parts]
        del parts
    assert total.item() == 1 << 20
    assert [result.tolist() for result in results] == [[3] * 4] * 8


@needs_workers
def test_a_worker_that_runs_out_of_memory_does_not_wait_for_itself(option):
    long = torch.ones(1 << 20).to("tegula")
    long.sort()
    # The limit only stops growth, so use up the room that is left beside live tensors.
    option("memory_limit_mb", 1)
    hoard = []
    with pytest.raises(torch.OutOfMemoryError):
        while True:
            hoard.append(torch.empty_like(long))
    option("memory_limit_mb", 0)
    with pytest.raises(torch.OutOfMemoryError), stalled(torch.Stream()) as stream, stream:
        long.sort()
        option("memory_limit_mb", 1)


@needs_workers
def test_elapsed_time_is_the_streams():
    start, end = torch.Event(enable_timing=True), torch.Event(enable_timing=True)
    with stalled(torch.Stream()) as stream:
        start.record(stream)
        end.record(delayed(stream, 5000))
        with pytest.raises(RuntimeError, match="completed"):
            start.elapsed_time(end)
    assert start.elapsed_time(end) >= 5


def test_events_that_cannot_be_timed_are_refused():
    timed, plain = torch.Event(enable_timing=True), torch.Event()
    assert timed.query()
    timed.synchronize()
    with pytest.raises((RuntimeError, ValueError), match="recorded"):
        timed.elapsed_time(timed)
    timed.record(), plain.record()
    with pytest.raises((RuntimeError, ValueError), match="enable_timing"):
        timed.elapsed_time(plain)


def test_backward_runs_on_the_stream_of_the_forward_pass():
    x, seen = ones().requires_grad_(), []
    with torch.Stream() as stream:
        y = x * x
        y.register_hook(lambda _: seen.extend((tegula.current_stream(), threading.get_ident())))
        loss = y.sum()
    tegula.current_stream().wait_stream(stream)
    loss.backward()
    assert seen[0] == stream and x.grad.tolist() == [2] * 4
    assert (seen[1] == threading.get_ident()) == (tegula.memory_kind() == "host")


def test_devices_and_streams_that_do_not_exist_are_refused():
    count, like = tegula.device_count(), tegula.default_stream()
    assert torch.accelerator.device_count() == count >= 1
    assert torch.float32 in torch.accelerator.get_device_capability()["supported_dtypes"]
    for call in (
        lambda device: torch.empty(1, device=device),
        lambda device: torch.ones(1).to(device),
        torch.Stream,
        torch.Generator,
        torch.accelerator.set_device_index,
        torch.accelerator.memory_allocated,
        tegula.memory_allocated,
        tegula.synchronize,
        tegula.device,
    ):
        with pytest.raises((RuntimeError, ValueError), match=f"no device tegula:{count}"):
            call(torch.device("tegula", count))
    with pytest.raises(ValueError, match="expected a Tegula device"):
        tegula.set_device("cpu")
    with pytest.raises(RuntimeError, match="expected a stream of the Tegula device"):
        torch.Stream(stream_id=999, device_index=0, device_type=like.device_type).query()
    assert tegula.current_device() == 0


@needs_workers
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_finds_queued_work_done_and_its_streams_alive():
    x, first, second = ones(), torch.Stream(), torch.Stream()
    x.add_(x)
    with delayed(first):
        x.add_(x)
    second.wait_stream(first)
    if (child := os.fork()) == 0:
        try:
            with second:
                os._exit(int(x.add_(x)[0].item()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 8
    assert x.tolist() == [4] * 4
