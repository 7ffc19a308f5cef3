"""The device's allocator, and pinned memory."""

import ctypes
import gc
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from device.stalls import delayed, needs_workers, stalled

MB = 1 << 20
tegula = torch.tegula


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="tegula")


@pytest.fixture(autouse=True, scope="module")
def collected():
    gc.collect()


@pytest.fixture(autouse=True)
def base():
    """The bytes that other tests have left allocated and reserved."""
    gc.collect(0)
    gc.disable()
    tegula.empty_cache()
    tegula.reset_peak_memory_stats()
    yield tegula.memory_allocated(), tegula.memory_reserved()
    gc.enable()


def test_statistics_follow_allocations(base):
    allocated, reserved = base
    small, large = block(1), block(30 * MB)
    assert tegula.memory_allocated() == allocated + 512 + 30 * MB
    del large
    assert tegula.memory_allocated() == allocated + 512
    assert tegula.max_memory_allocated() == allocated + 512 + 30 * MB
    assert tegula.memory_reserved() >= reserved + 30 * MB
    del small
    tegula.empty_cache()
    assert (tegula.memory_allocated(), tegula.memory_reserved()) == base
    assert tegula.max_memory_reserved() >= reserved + 30 * MB
    tegula.reset_peak_memory_stats()
    assert (tegula.max_memory_allocated(), tegula.max_memory_reserved()) == base
    available, total = tegula.mem_get_info(device="tegula:0")
    assert 0 < available <= total


def test_a_block_is_reused_only_on_its_own_stream():
    address = block(40 * MB).data_ptr()
    with torch.Stream():
        assert block(40 * MB).data_ptr() != address
    assert block(40 * MB).data_ptr() == address


def test_blocks_split_and_merge():
    address = block(96 * MB).data_ptr()
    parts = [block(32 * MB) for _ in range(3)]
    assert [part.data_ptr() - address for part in parts] == [0, 32 * MB, 64 * MB]
    del parts[0], parts[1], parts[0]
    assert block(96 * MB).data_ptr() == address


def test_live_blocks_never_overlap_across_threads_and_streams(base):
    streams = [tegula.default_stream(), torch.Stream(), torch.Stream()]

    def churn(seed):
        choose, live = random.Random(seed), []
        for _ in range(1500):
            with choose.choice(streams):
                live.append(block(int(2 ** choose.uniform(0, 22))))
            if choose.random() < 0.2:
                live[-1].record_stream(choose.choice(streams))
            if len(live) > 40:
                del live[choose.randrange(len(live))]
            if choose.random() < 0.005:
                tegula.empty_cache()
        return live

    with ThreadPoolExecutor(3) as pool:
        live = list(itertools.chain(*pool.map(churn, range(3))))
    spans = sorted((x.data_ptr(), x.data_ptr() + x.numel()) for x in live)
    assert all(start % 64 == 0 for start, _ in spans)
    assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))
    del live
    tegula.empty_cache()
    assert (tegula.memory_allocated(), tegula.memory_reserved()) == base


@needs_workers
def test_a_recorded_block_waits_for_the_other_stream():
    with stalled(torch.Stream()) as stream:
        x = block(40 * MB)
        address = x.data_ptr()
        x.record_stream(stream)
        del x
        other = block(40 * MB)
        assert other.data_ptr() != address
    assert block(40 * MB).data_ptr() == address


@needs_workers
def test_memory_goes_back_to_the_system_only_after_its_work(base):
    source = torch.ones(40 * MB, dtype=torch.uint8).pin_memory()
    with delayed(torch.Stream()) as stream:
        source.to("tegula", non_blocking=True)
    tegula.empty_cache()
    assert stream.query()
    assert tegula.memory_reserved() == base[1]


def test_running_out_empties_the_cache_and_then_raises(option, base):
    option("memory_limit_mb", base[1] // MB + 100)
    tegula.reset_accumulated_memory_stats()
    block(60 * MB)
    kept = block(80 * MB)
    assert tegula.memory_stats()["num_alloc_retries"] == 1
    with pytest.raises(torch.OutOfMemoryError, match="could not allocate 60.00 MiB.*memory_limit"):
        block(60 * MB)
    assert tegula.memory_stats()["num_ooms"] == 1
    assert tegula.mem_get_info()[0] == 20 * MB
    del kept
    assert block(60 * MB).numel() == 60 * MB


@pytest.mark.parametrize("size", [2**50, 2**63 - 1])
def test_more_than_there_is_raises(size):
    with pytest.raises(torch.OutOfMemoryError, match="tegula:0 is out of memory"):
        block(size)


@needs_workers
def test_growing_sizes_do_not_hoard_the_hosts_memory(base):
    for size in range(20 * MB, 400 * MB, 2 * MB):  # 40 GB in all, never touched
        block(size)
    assert tegula.max_memory_reserved() < 3 * base[1] + 1500 * MB


def test_a_resized_storage_keeps_its_bytes():
    storage = torch.arange(8, dtype=torch.uint8).to("tegula").untyped_storage()
    assert storage.resize_(3 * MB).cpu()[:8].tolist() == list(range(8))
    assert storage.resize_(2).cpu().tolist() == [0, 1]
    assert storage.resize_(0).resize_(4).nbytes() == 4


def test_pinned_memory_is_known_and_cached():
    x = torch.arange(3 * MB).pin_memory()
    assert x.is_pinned() and x[5:].is_pinned() and torch.empty(2, pin_memory=True).is_pinned()
    assert torch.from_numpy(x.numpy()[MB:]).is_pinned()
    assert not x.clone().is_pinned()
    assert x.pin_memory() is x and torch.equal(x, torch.arange(3 * MB))
    address = x.data_ptr()
    del x
    assert not torch.frombuffer((ctypes.c_char * 8).from_address(address), dtype=int).is_pinned()
    assert torch.arange(3 * MB).pin_memory().data_ptr() == address


@needs_workers
def test_a_pinned_block_is_kept_until_its_copy_ends():
    with stalled(torch.Stream()) as stream, stream:
        source = torch.full((6 * MB,), 7.0, pin_memory=True)
        address = source.data_ptr()
        moved = source.to("tegula", non_blocking=True)
        back = moved.to("cpu", non_blocking=True)
        del source
        other = torch.zeros(6 * MB, pin_memory=True)
        assert other.data_ptr() != address
    assert back.is_pinned() and back.min() == 7
    assert torch.empty(6 * MB, pin_memory=True).data_ptr() == address


@needs_workers
def test_pageable_memory_may_be_reused_once_a_copy_returns():
    source = torch.ones(4)
    with delayed(torch.Stream()):
        moved = source.to("tegula", non_blocking=True)
        source.zero_()
        assert moved.tolist() == [1] * 4
