"""The parts of PyTorch that ask a device for its help: seeds, saving, autocast and the profiler."""

import copy
import io
import json
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import tegula as tg
from device.processes import in_new_process

ROOT = Path(__file__).resolve().parents[3]


def draw(**options):
    return torch.rand(8, device="tegula", **options).tolist()


def test_a_seed_repeats_and_leaves_the_cpus_generator_alone():
    torch.manual_seed(5)
    before = torch.get_rng_state()
    first, second = draw(), draw()
    assert torch.equal(torch.get_rng_state(), before)
    torch.tegula.manual_seed(6)
    assert len({*first, *second, *draw(), *draw()}) == 32
    torch.tegula.manual_seed_all(5)
    assert [draw(), draw()] == [first, second]
    torch.manual_seed(-1)
    assert torch.tegula.initial_seed() == torch.initial_seed() == 2**64 - 1


def test_states_are_restored():
    draw()
    state = torch.tegula.get_rng_state()
    with torch.random.fork_rng(devices=[0], device_type="tegula"):
        expected = draw()
    assert draw() == expected
    torch.tegula.set_rng_state(state)
    assert draw() == expected
    with pytest.raises(RuntimeError, match="has 16 bytes, but got 3"):
        torch.tegula.set_rng_state(state[:3])
    with pytest.raises(TypeError, match="ByteTensor"):
        torch.tegula.set_rng_state(state.float())


def test_a_generator_has_a_sequence_of_its_own():
    generator = torch.Generator("tegula").manual_seed(0)
    first = draw(generator=generator)
    twin = copy.deepcopy(generator)
    assert draw() == first
    assert draw(generator=generator) == draw(generator=twin) != first
    with pytest.raises(RuntimeError, match="Expected a 'tegula' device type for generator"):
        draw(generator=torch.Generator())


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_draws_the_same_numbers_again(use_reentrant):
    x = torch.ones(8).to("tegula").requires_grad_()
    y = checkpoint(lambda x: x * torch.rand(8, device="tegula"), x, use_reentrant=use_reentrant)
    y.backward(torch.ones(8).to("tegula"))
    assert x.grad.tolist() == y.tolist()


def sample_checkpoint(device):
    base = torch.arange(12.0).view(3, 4).to(device)
    return {
        "base": base,
        "view": base.t()[1:],
        "parameter": torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16).to(device)),
        "empty": torch.empty(0, 3, dtype=torch.int64, device=device),
    }


def assert_is_the_sample(loaded, device):
    for name, expected in sample_checkpoint("cpu").items():
        got = loaded[name]
        assert (got.device.type, type(got), got.stride()) == (
            device,
            type(expected),
            expected.stride(),
        )
        torch.testing.assert_close(got.cpu(), expected, rtol=0, atol=0)
    assert loaded["view"].untyped_storage().data_ptr() == loaded["base"].data_ptr()


def saved(device, **options):
    file = io.BytesIO()
    torch.save(sample_checkpoint(device), file, **options)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("is_zip", [True, False])
def test_saved_tensors_come_back_and_still_share_their_storage(is_zip):
    file = saved("tegula", _use_new_zipfile_serialization=is_zip)
    assert_is_the_sample(torch.load(file, weights_only=is_zip), "tegula")
    assert_is_the_sample(torch.load(saved("cpu"), map_location="tegula"), "tegula")
    assert_is_the_sample(copy.deepcopy(sample_checkpoint("tegula")), "tegula")


@in_new_process()
def open_without_the_device(file):
    assert not hasattr(torch, "tegula")
    assert_is_the_sample(torch.load(file, map_location="cpu", weights_only=True), "cpu")


def test_a_checkpoint_opens_without_tegula():
    open_without_the_device(file=saved("tegula"))


def test_a_data_loader_forks_workers_and_pins_their_batches():
    data = torch.arange(24.0).view(6, 4)
    loader = DataLoader(TensorDataset(data), batch_size=2, num_workers=1, pin_memory=True)
    batches = [batch for (batch,) in loader]
    assert all(batch.is_pinned() for batch in batches)
    moved = [batch.to("tegula", non_blocking=True) for batch in batches]
    assert torch.equal(torch.cat([batch.cpu() for batch in moved]), data)


def test_autocast_has_a_rule_wherever_cudas_has():
    def covered(key):
        names = (name for name in torch._C._dispatch_get_all_op_names() if "aten::" in name)
        return {name for name in names if torch._C._dispatch_has_kernel_for_dispatch_key(name, key)}

    missing = covered("AutocastCUDA") - covered("AutocastPrivateUse1")
    assert missing and all("cudnn" in name for name in missing)


def test_autocast_casts_by_each_rule():
    host = torch.randn(4, 4)
    x, half, double = (host.to(dtype).to("tegula") for dtype in (None, torch.bfloat16, float))
    with torch.autocast("tegula", torch.bfloat16):
        assert torch.linalg.multi_dot([x, half]).dtype == (half + half).dtype == torch.bfloat16
        assert half.exp().dtype == half.sum().dtype == torch.float32
        assert half.sum(dtype=torch.bfloat16).dtype == torch.bfloat16
        assert torch.dot(half[0], x[0]).dtype == torch.float32
        assert torch.dot(half[0], half[0]).dtype == torch.bfloat16
        assert double.exp().dtype == torch.float64
        assert (host @ host).dtype == torch.float32
    assert half.exp().dtype == torch.bfloat16


def test_autocast_gives_the_cpus_gradients():
    def gradient(device):
        weight = torch.linspace(-1, 1, 16).view(4, 4).to(device).requires_grad_()
        with torch.autocast(device, torch.bfloat16):
            y = F.linear(weight.detach(), weight)
        assert y.dtype == torch.bfloat16
        return torch.autograd.grad(y, weight, y.detach())[0].cpu()

    torch.testing.assert_close(gradient("tegula"), gradient("cpu"))


def test_autocast_covers_tegulas_own_operators():
    x = torch.randn(2, 8)
    dtypes = []
    for device in ("cpu", "tegula"):
        with torch.autocast(device, torch.bfloat16):
            dtypes.append(torch.ops.tegula.softmax(x.bfloat16().to(device), -1).dtype)
    assert dtypes[0] == dtypes[1]


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_the_profiler_gives_device_time_to_the_operators_that_did_work(on_side_stream, tmp_path):
    host = torch.ones(64, 64)
    x = host.to("tegula").requires_grad_()
    negated = tg.jit(lambda x: -x)
    activities = [ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]
    stream = torch.Stream() if on_side_stream else None
    with torch.tegula.stream(stream), profile(activities=activities, profile_memory=True) as done:
        (x * x).view(-1).sum().backward()
        host.exp()
        negated(x.detach())
    rows = {row.key: row for row in done.key_averages()}
    for name in ("aten::mul", "aten::sum", "MulBackward0", "tegula::plan"):
        assert rows[name].cpu_time_total > 0 and rows[name].device_time_total > 0
    assert rows["aten::view"].device_time_total == rows["aten::exp"].device_time_total == 0
    assert rows["aten::mul"].device_memory_usage >= 64 * 64 * 4
    assert "TEGULA total" in done.key_averages().table()

    done.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    track = [each for each in events if each.get("pid") == "tegula"]
    assert {"aten::mul", "aten::sum", "tegula::plan"} <= {each["name"] for each in track}
    times = {each.id: each.self_device_time_total for each in done.events()}
    assert all(each["dur"] == times[each["args"]["External id"]] for each in track)


@pytest.mark.parametrize("page", ["device.md", "device-operators.md"])
def test_the_manuals_python_runs(page, implements):
    torch.tegula.fallbacks(clear=True)
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs" / page).read_text())
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {})


def test_the_random_state_of_a_released_checkpoint_goes_on():
    """The state and the numbers that follow it are those of commit 594de74."""
    torch.tegula.set_rng_state(torch.tensor([7, 1]).view(torch.uint8))
    torch.randn(4, 20, device="tegula")
    assert torch.randint(1000, (4,), device="tegula").tolist() == [140, 764, 23, 239]


@pytest.mark.skipif(not hasattr(torch.nn, "LinearCrossEntropyOptions"), reason="PyTorch lacks it")
def test_chunked_cross_entropy_keeps_its_logits_wide():
    x, weight, target = torch.randn(16, 8), torch.randn(64, 8), torch.arange(16)
    x, weight, bias = x.bfloat16(), weight.bfloat16(), torch.full((64,), 256.0).bfloat16()
    loss = torch.nn.functional.linear_cross_entropy(
        *(each.to("tegula") for each in (x, weight, target)),
        linear_bias=bias.to("tegula"),
        reduction="none",
        options=torch.nn.LinearCrossEntropyOptions(batch_chunk_size=4),
    )
    logits = x.double() @ weight.double().T
    expected = torch.nn.functional.cross_entropy(logits, target, reduction="none")
    torch.testing.assert_close(loss.cpu().double(), expected, rtol=1e-2, atol=1e-2)
