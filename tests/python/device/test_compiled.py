"""Jit functions and `torch.compile` on the device's tensors."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import tegula as tg
import tegula.torch
from device.calls import assert_matches_cpu, assert_same, launches_of, with_gradients

pytestmark = pytest.mark.usefixtures("strict")


@tg.jit
def scaled(x, total):
    total += x.sum()
    return x * 2, x.amax(-1)


def test_a_jit_function_reads_writes_and_makes_the_devices_tensors():
    assert_matches_cpu(scaled, torch.randn(5, 3).T, torch.zeros(()))
    with pytest.raises(tg.InvalidValueError, match="is on cpu, but .* on tegula:0"):
        scaled(torch.ones(3, device="tegula"), torch.zeros(()))


def test_fused_operators_and_derived_gradients():
    def block(x, weight):
        return tg.nn.rms_norm(tg.jit(lambda x: F.silu(x))(x), weight).y

    x, weight = torch.randn(3, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    assert_matches_cpu(with_gradients(block), x, weight)


def test_a_trace_knows_the_device_and_its_autocast():
    function = tg.jit(lambda x: x @ x + (x.device.type == "tegula"))
    x = torch.ones(2, 2)
    assert function(x).tolist() == [[2, 2]] * 2
    assert function(x.to("tegula")).tolist() == [[3, 3]] * 2
    with torch.autocast("tegula", torch.bfloat16):
        assert [function(each).dtype for each in (x, x.to("tegula"))] == [x.dtype, torch.bfloat16]


def test_blocked_storage_is_read_as_its_values():
    x = torch.randn(20, 18)
    blocked = torch.tegula.format_cast(x.to("tegula"), "nz")
    assert_same(tg.neg(blocked[1:]), -x[1:])
    with pytest.raises(tg.Error, match="read-only"):
        tg.copy_(blocked, 0)


def test_a_call_follows_the_current_stream():
    x = torch.zeros(512, 512, device="tegula")
    tg.neg(x @ x + 1)
    with torch.Stream():
        assert (tg.neg(x @ x + 1) == -1).all()


def test_a_graph_is_one_plan():
    def function(x, weight):
        return F.gelu(x @ weight).softmax(-1)

    compiled = torch.compile(function, backend="tegula")
    x, weight = torch.randn(3, 8, requires_grad=True), torch.randn(8, 5, requires_grad=True)
    tegula.torch.report(clear=True)
    ours = [each.detach().to("tegula").requires_grad_() for each in (x, weight)]
    assert_same(with_gradients(compiled)(*ours), with_gradients(function)(x, weight))
    report = tegula.torch.report()
    assert not report.fallbacks and [len(graph.plans) for graph in report.graphs] == [1, 1]
    assert launches_of(lambda: compiled(*ours)) < launches_of(lambda: function(*ours))


def test_a_checkpoint_repeats_its_dropout():
    function = torch.compile(
        lambda x: checkpoint(lambda x: F.dropout(x.sin()) * x, x, use_reentrant=False),
        backend="tegula",
    )
    x = torch.ones(300, device="tegula", requires_grad=True)
    y = function(x)
    y.sum().backward()
    assert torch.equal(y != 0, x.grad != 0) and 100 < y.count_nonzero() < 200
