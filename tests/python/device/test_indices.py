"""Calls that take indices, counts and offsets: what they cost, and what bad ones do."""

import gc

import pytest
import torch
import torch.nn.functional as F

from device.calls import assert_matches_cpu, assert_raises_as_cpu, no_new_kernels, on

pytestmark = pytest.mark.usefixtures("strict")
aten = torch.ops.aten

WRITES = {
    "index_add_": lambda x, at, rows: x.index_add_(0, at, rows, alpha=2),
    "index_fill_": lambda x, at, rows: x.index_fill_(0, at, 7),
    "index_put_": lambda x, at, rows: x.index_put_([at], rows, accumulate=True),
    "scatter_": lambda x, at, rows: x.scatter_(0, at[:, None].expand_as(rows), 7),
    "scatter_reduce_": lambda x, at, rows: x.scatter_reduce_(0, at[:, None], rows, "amax"),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_few_writes_need_no_copy_and_a_bad_one_stops_all(name):
    x, at, rows = torch.randn(40000, 8), torch.tensor([5, 39999, 5]), torch.randn(3, 8)
    assert_matches_cpu(WRITES[name], x, at, rows)
    ours = on("tegula", x, at, rows)
    gc.collect()
    before = torch.tegula.memory_allocated()
    torch.tegula.reset_peak_memory_stats()
    WRITES[name](*ours)
    assert torch.tegula.max_memory_allocated() - before < len(x)
    assert_raises_as_cpu(WRITES[name], x[:60], torch.tensor([5, 60, 5]), rows)
    # The CPU's kernel never sees a large call's values, so the words are the plan's.
    assert_raises_as_cpu(WRITES[name], x, at + 2, rows, words="40001.*40000")


def test_many_writes_are_summed_too():
    assert_matches_cpu(
        WRITES["index_add_"], torch.randn(4, 8), torch.arange(50) % 3, torch.randn(50, 8)
    )


def _ctc(targets, lengths):
    log_probs = torch.linspace(0, 1, 100).view(10, 2, 5).to(targets.device)
    return F.ctc_loss(log_probs, targets, lengths([10, 10]), lengths([2, 2]))


@pytest.mark.parametrize(
    "function",
    [
        lambda places: _ctc(places.view(2, 2), tuple),
        lambda places: _ctc(places, lambda x: torch.tensor(x).to(places.device)),
        lambda places: aten.embedding_dense_backward(places[:, None].float(), places, 5, -1, False),
    ],
)
def test_a_kernel_that_trusts_its_indices_never_sees_bad_ones(function):
    good = torch.tensor([1, 2, 3, 1])
    for _ in range(2):
        with pytest.raises(IndexError):
            function((good * 10**9).to("tegula"))
            torch.tegula.synchronize()
        assert_matches_cpu(function, good)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x[x < n],
        lambda x, n: (x // n).unique_consecutive(return_counts=True),
        lambda x, n: x.view(20, 50).tril(n),
        lambda x, n: x.topk(n),
        lambda x, n: F.pad(x[None], (n, 2), "reflect"),
        lambda x, n: F.interpolate(x[None, None], n),
        lambda x, n: x.int().histc(n, 0, 1000) if not x.is_cpu else x.histc(n, 0, 1000).int(),
    ],
)
def test_a_new_count_or_offset_compiles_nothing(function):
    x = torch.arange(1000.0)
    assert_matches_cpu(function, x, 40)
    with no_new_kernels():
        assert_matches_cpu(function, x, 47)


@pytest.mark.parametrize("size", [40, 400])
def test_a_later_count_is_checked_too(size):
    x = torch.arange(float(size))
    for function in torch.topk, lambda x, n: F.pad(x[None], (n, 2), "reflect"):
        assert_matches_cpu(function, x, size - 1)
        assert_raises_as_cpu(function, x, size + 1)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_nearest_pixel_is_the_cpus(channels, layout):
    x = torch.randn(1, channels, 70, 3).contiguous(memory_format=layout)
    for scales in (1, 2.3), (2, 2.3):
        assert_matches_cpu(F.interpolate, x, None, scales)
