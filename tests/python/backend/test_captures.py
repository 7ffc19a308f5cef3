"""`mode="reduce-overhead"`. Without a GPU, a stand-in has the one vice of a CUDA graph: it reads
and writes the memory that it was recorded on."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

import tegula.torch
from tegula.torch.backend import captures


class Recorded:
    def __init__(self, function, arguments):
        self.function, self.arguments = function, arguments
        # Recording runs nothing, so writes are undone.
        tensors = [x for x in arguments if isinstance(x, torch.Tensor) and 0 not in x.stride()]
        before = [x.clone() for x in tensors]
        self.results = function(arguments.copy())
        for tensor, values in zip(tensors, before, strict=True):
            tensor.data.copy_(values)
        self.given = {x.untyped_storage().data_ptr() for x in arguments if torch.is_tensor(x)}
        for result in self.own(self.results):
            result.fill_(0x7F)

    def own(self, results):
        storages = [x.untyped_storage() for x in results if isinstance(x, torch.Tensor)]
        return [each for each in storages if each.data_ptr() not in self.given]

    def replay(self):
        fresh = self.function(self.arguments.copy())
        for old, new in zip(self.own(self.results), self.own(fresh), strict=True):
            old.copy_(new)


@pytest.fixture
def counts(device, monkeypatch):
    """Of captures and replays."""
    counted = {"captures": 0, "replays": 0}

    class StandIn:
        TYPE = "cpu"

        def __init__(self, device):
            pass

        def stream(self):
            return 0

        def record(self, function, arguments, sibling):
            graph = Recorded(function, arguments)
            return graph, graph.results

    def counting(name, method):
        def run(*arguments):
            counted[name] += 1
            return method(*arguments)

        return run

    if device == "cpu":
        monkeypatch.setattr(captures, "Gpu", StandIn)
    monkeypatch.setattr(captures.Gpu, "record", counting("captures", captures.Gpu.record))
    monkeypatch.setattr(captures._Capture, "replay", counting("replays", captures._Capture.replay))
    return counted


def captured(function, **settings):
    return torch.compile(function, backend="tegula", mode="reduce-overhead", **settings)


def test_new_inputs_are_read_and_held_results_stay(device, counts):
    model = nn.Sequential(nn.Conv1d(4, 4, 3), nn.GELU(), nn.Linear(6, 5)).to(device)
    compiled, inputs = captured(model), [torch.randn(2, 4, 8, device=device) for _ in range(8)]
    with torch.no_grad():
        results = list(map(compiled, inputs))
        torch.testing.assert_close(results, list(map(model, inputs)), atol=1e-3, rtol=1e-3)
        assert counts == {"captures": 1, "replays": 6}
        assert tegula.torch.report().library_calls

        model[2].weight.mul_(2)
        model[2].bias = nn.Parameter(torch.ones(5, device=device))
        for x in inputs[:3]:
            torch.testing.assert_close(compiled(x), model(x), atol=1e-3, rtol=1e-3)
        assert counts["captures"] == 2


def test_each_size_has_its_capture(device, counts):
    def function(x, count):
        return x.softmax(0)[:count] * count, x.shape[0] + count

    compiled = captured(function, dynamic=True)
    memory = torch.randn(40, device=device)
    for _ in range(3):
        for rows, count in [(10, 3), (8, 3), (10, 4)]:
            x = memory.normal_()[: rows * 4].reshape(rows, 4).detach()
            torch.testing.assert_close(compiled(x, count), function(x, count))
    assert counts == {"captures": 3, "replays": 6}


def test_writes_land_in_the_callers_tensors(device, counts):
    def step(cache, x):
        cache[1:] += x
        return cache.sum()

    compiled, caches = captured(step), [torch.zeros(3, 4, device=device) for _ in range(2)]
    for turn in range(1, 7):
        for amount, cache in enumerate(caches, 1):
            assert compiled(cache, torch.full((4,), amount, device=device)) == 8 * amount * turn
            assert cache[2, 3] == amount * turn
    assert counts["replays"] >= 6


def test_results_alias_as_in_eager(device, counts):
    def function(x):
        y = x.T + 1
        return y[1:], y, x[1:, 2], (x * 2)[:, ::2], x.sum().expand(3)

    compiled, inputs = captured(function), [torch.randn(9, 6, device=device)[2:] for _ in range(5)]
    for x, results in [(x, compiled(x)) for x in inputs]:
        torch.testing.assert_close(results, function(x), check_stride=True)
        assert results[0].data_ptr() == results[1][1:].data_ptr()
        assert results[2].data_ptr() == x[1:, 2].data_ptr()
    assert counts["replays"] == 3


@pytest.mark.parametrize("pending", [1, 3, 7])
def test_saved_activations_last_until_their_backward(device, counts, pending):
    eager = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 2))
    models = [eager.to(device), copy.deepcopy(eager)]
    runs, history = [eager, captured(models[1])], [[], []]
    for _ in range(7):
        batches = [torch.randn(5, 8, device=device) for _ in range(pending)]
        for model, run, kept in zip(models, runs, history, strict=True):
            model.zero_grad()
            for result in list(map(run, batches)):
                result.square().sum().backward()
                kept.append(result.detach())
            kept += [weight.grad for weight in model.parameters()]
            kept.append(tree_map_only(torch.Tensor, torch.clone, dict(model.state_dict())))
    torch.testing.assert_close(*history, atol=1e-4, rtol=1e-4)
    assert counts["replays"] >= 7


def test_a_decoder_with_a_static_cache(device, counts):
    table, tokens = torch.randn(99, 16, device=device), torch.randint(99, (9, 1), device=device)

    def step(token, cache, place):
        x = table[token]
        cache.index_copy_(0, place, x)
        place += 1
        return (x @ cache.T).softmax(-1) @ cache @ table.T

    def logits(run):
        state = table.new_zeros(12, 16), tokens.new_zeros(1)
        return [run(token, *state) for token in tokens]

    torch.testing.assert_close(logits(captured(step)), logits(step), atol=1e-4, rtol=1e-4)
    assert counts["replays"] >= 5


def test_each_replay_draws_new_numbers(device, counts):
    compiled, x = captured(lambda x: x + torch.rand_like(x)), torch.zeros(9, device=device)
    assert len({compiled(x).sum().item() for _ in range(5)}) == 5
    assert counts["replays"] == 4


def test_a_capture_that_fails_loses_nothing(device, counts, monkeypatch):
    def fail(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(captures.Gpu, "record", fail)
    compiled, x = captured(lambda x: x.add_(1)), torch.zeros(3, device=device)
    with pytest.warns(RuntimeWarning, match="cannot capture"):
        assert [compiled(x)[0].item() for _ in range(4)] == [1, 2, 3, 4]


def test_work_on_the_host_is_not_captured(device, counts):
    compiled, x = captured(lambda x: torch.linalg.inv(x) + 1), torch.eye(3, device=device)
    for turn in range(1, 5):
        assert compiled(x * turn)[0, 0] == pytest.approx(1 + 1 / turn)
    assert counts["captures"] == 0
    assert "not a CUDA graph: a fallback" in str(tegula.torch.report())


def test_the_cpu_runs_as_usual_and_says_so():
    assert captured(lambda x: x + 1)(torch.ones(2)).tolist() == [2, 2]
    assert tegula.torch.report().graphs[0].not_captured == "its tensors are not all on one GPU"
