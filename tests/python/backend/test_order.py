"""Effects, streams and repeatable sums, on graphs that are partitioned but need no GPU."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import tegula as tg
from tegula.torch.backend import streams
from tegula.torch.backend.options import Options
from tegula.torch.backend.partition import partition
from tegula.torch.backend.placement import Placer, Where
from tegula.torch.backend.sizes import Sizes

aten = torch.ops.aten
launches_seen = []


@torch.library.custom_op("tegula_tests::mark", mutates_args=())
def mark(number: int) -> None:
    """Like the record of an event, it takes no tensor."""
    launches_seen.append(tg.stats().launches)


mark.register_fake(lambda number: None)


def test_an_effect_comes_after_the_kernels_before_it():
    def function(x):
        y = x.sin()
        mark(0)
        return y.sin()

    x = torch.randn(3)
    module = partition(make_fx(function, tracing_mode="fake")(x), Options()).module
    before = tg.stats().launches
    torch.testing.assert_close(module([x]), x.sin().sin())
    assert launches_seen == [before + 1]


def test_work_for_another_stream_is_a_plan_of_its_own(monkeypatch):
    launches = []

    class Stream:
        def __enter__(self):
            launches.append(tg.stats().launches)

        def __exit__(self, *error):
            launches.append(tg.stats().launches)

    objects = streams.graph_bytecode_inputs
    monkeypatch.setattr(objects, "get_external_object_by_index", {7: Stream()}.get)
    x = torch.randn(3)
    traced = make_fx(lambda x: x.sin().sin().sin(), tracing_mode="fake")(x)
    middle = traced.graph.find_nodes(op="call_function", target=aten.sin.default)[1]
    middle.meta["custom"] = {"stream": 7}
    before = tg.stats().launches
    torch.testing.assert_close(partition(traced, Options()).module([x]), x.sin().sin().sin())
    assert launches == [before + 1, before + 2]


@pytest.fixture
def deterministic():
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize("is_on", [False, True])
def test_deterministic_algorithms_rule_out_float_atomics(device, dtype, is_on, deterministic):
    graph = torch.fx.Graph()
    x, index = graph.placeholder("x"), graph.placeholder("index")
    summed = graph.call_function(aten.scatter_add.default, (x, 0, index, x))
    with FakeTensorMode():
        for node, own in [(x, dtype), (index, torch.int64), (summed, dtype)]:
            node.meta["val"] = torch.empty(4, dtype=own, device=device)
    deterministic(is_on)
    placer = Placer(Sizes(graph), Options())
    for node in graph.nodes:
        placer.place(node)
    is_unrepeatable = is_on and device == "cuda" and dtype.is_floating_point
    assert placer.places[summed].where is (Where.FALLBACK if is_unrepeatable else Where.PLAN)
