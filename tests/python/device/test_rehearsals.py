"""The CPU's kernel rehearses a large call on small stand-ins."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from device.calls import assert_matches_cpu, assert_raises_as_cpu, on, with_gradients

aten = torch.ops.aten


def layout_of(x):
    if not isinstance(x, torch.Tensor):
        return x
    return x.dtype, sorted((d for d in range(x.ndim) if x.shape[d] > 1), key=x.stride)


class Shrinking(TorchDispatchMode):
    """Makes each large call on the CPU, and again on its stand-ins."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        from tegula.torch.device._dispatch.stand_ins import make_stand_ins

        results = op(*args, **(kwargs or {}))
        try:
            torch.tegula.implementations(op)
        except ValueError:
            return results
        schema = op._schema.arguments
        values = [
            *args,
            *((kwargs or {}).get(x.name, x.default_value) for x in schema[len(args) :]),
        ]
        values = tree_map_only(
            torch.Tensor,
            lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta"),
            values,
        )
        places, made, _ = make_stand_ins(op.name(), values, 0, False)
        if not places:
            return results
        assert max(x.numel() for x in made) < 2**20
        made = iter(made)
        for place in places:
            value = values[place]
            if any(isinstance(x, torch.Tensor) for x in tree_leaves(value)):
                values[place] = tree_map_only(torch.Tensor, lambda _: next(made), value)
            else:
                values[place] = next(made).tolist() if type(value) is list else next(made).item()
        small = op(**{x.name: value for x, value in zip(schema, values, strict=True)})
        assert [*map(layout_of, tree_leaves(small))] == [*map(layout_of, tree_leaves(results))], op
        self.seen.add(op)
        return results


def images(pick, channels, dims=2):
    sides = [pick(65, {1: 900, 2: 130, 3: 70}[dims]), *(pick(9, 40) for _ in range(dims - 1))]
    x = torch.randn(pick(1, 3), *sides, channels).movedim(-1, 1)
    return (x if pick(0, 1) else x.contiguous()).requires_grad_()


def convolution(pick):
    dims, groups, is_transposed = pick(1, 2), [1, 3, 12][pick(0, 2)], bool(pick(0, 1))
    inputs, outputs = groups * pick(1, 10), groups * pick(1, 10)
    first, second = (inputs, outputs) if is_transposed else (outputs, inputs)
    weight = torch.randn(first, second // groups, pick(1, 16), *[pick(1, 4)] * (dims - 1))
    strides = [pick(1, 9) for _ in range(dims)]
    options = strides, [pick(0, 2)] * dims, [pick(1, 2)] * dims, is_transposed, [0] * dims, groups
    x = images(pick, inputs, dims)
    return torch.convolution(x, weight.requires_grad_(), torch.randn(outputs), *options)


def pooling(pick):
    dims, size = pick(2, 3), pick(2, 9)
    pool = getattr(F, f"{['avg', 'max'][pick(0, 1)]}_pool{dims}d")
    stride = [None, pick(1, 9)][pick(0, 1)]
    return pool(images(pick, 9, dims), size, stride, pick(0, 1), ceil_mode=bool(pick(0, 1)))


def padding(pick):
    dims = pick(1, 3)
    pads = [pick(-2, 8) for _ in range(2 * dims)]
    return F.pad(images(pick, 9, dims), pads, ["reflect", "replicate"][pick(0, 1)])


def folding(pick):
    x = images(pick, pick(1, 12))
    options = pick(1, 4), pick(1, 2), pick(0, 2), pick(1, 4)
    return F.fold(F.unfold(x, *options), x.shape[2:], *options)


def group_norm(pick):
    groups = pick(1, 12)
    x = images(pick, groups * pick(1, 12))
    return F.group_norm(x, groups, torch.randn(x.shape[1], requires_grad=True))


def shuffles(pick):
    side = pick(2, 3)
    x = F.channel_shuffle(images(pick, side * side * pick(1, 12)), side)
    return F.pixel_unshuffle(F.pixel_shuffle(x, side), side)


def attention(pick):
    heads, length = pick(1, 12), pick(65, 99)
    q = torch.randn(2, heads * pick(1, 9), length, 32, requires_grad=True)
    keys, mask = torch.randn(2, heads, 70, 32), torch.randn(1, q.shape[1], length, 70)
    return F.scaled_dot_product_attention(q, keys, keys, mask, enable_gqa=True)


def encoder(pick):
    heads = 2 * pick(1, 6)
    layer = torch.nn.TransformerEncoderLayer(heads * 36, heads, 100, batch_first=True).eval()
    x, norm = torch.randn(2, 9, heads * 36), layer.norm1
    attends = x.shape[-1], heads, *layer.self_attn.parameters()
    rest = *norm.parameters(), *norm.parameters(), *layer.linear1.parameters()
    with torch.no_grad():
        x, _ = torch._native_multi_head_attention(x, x, x, *attends)
        return torch._transformer_encoder_layer_fwd(
            x, *attends, False, False, 1e-5, *rest, *layer.linear2.parameters()
        )


def int4_product(pick):
    rows, groups = 16 * pick(1, 12), pick(3, 12)
    weights = torch.zeros(rows, 16 * groups, dtype=torch.uint8)
    x, scales = torch.randn(9, 32 * groups), torch.randn(groups, rows, 2)
    return aten._weight_int4pack_mm_for_cpu(x, weights, 32, scales)


def ctc(pick):
    batch, labels = pick(1, 20), pick(1, 20)
    targets = torch.ones([(batch, labels), (batch * labels,)][pick(0, 1)], dtype=torch.int64)
    scores = torch.randn(80, batch, 30, requires_grad=True)
    return F.ctc_loss(scores, targets, [70] * batch, [labels] * batch, blank=pick(0, 29))


def others(pick):
    x = torch.randn(pick(65, 99), 2 * pick(9, 50), requires_grad=True)
    picked = x.detach().clone().index_put_([x > 1], torch.randn(int((x > 1).sum())))
    twice = torch.repeat_interleave(torch.full([len(x)], 2), output_size=2 * len(x))
    parts = F.glu(x), F.pdist(x), x.unfold(0, pick(1, 30), pick(1, 12)), x.topk(pick(1, 18))[0]
    parts += torch.narrow_copy(x.detach(), 0, 30, 35), picked, twice, torch.arange(0.5, 1e5, 3)
    return sum(each.sum() for each in parts)


FAMILIES = convolution, pooling, padding, folding, group_norm, shuffles, attention, encoder


@pytest.mark.parametrize("family", [*FAMILIES, int4_product, ctc, others])
def test_stand_ins_pass_the_cpus_checks_and_get_its_layouts(family):
    for seed in range(12):
        with Shrinking() as shrinking:
            result = family(random.Random(seed).randint)
            if result.requires_grad:
                result.backward(torch.ones_like(result))
        assert shrinking.seen


def largest_host_allocation(function):
    # Which makes the next call of each kind a first one.
    torch.tegula.set_option("machine", "auto")
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        function()
        torch.tegula.synchronize()
    events = profiler.profiler.kineto_results.events()
    return max(x.nbytes() for x in events if x.device_type() == torch.autograd.DeviceType.CPU)


@pytest.mark.parametrize(
    "function",
    [
        with_gradients(lambda x: F.max_pool2d(x, 3, 2)),
        lambda x: x.softmax(1),
        lambda x: x.detach().nonzero(),
        lambda x: torch.arange(x.numel(), device=x.device),
    ],
)
def test_a_first_call_copies_nothing_large_to_the_host(function, strict):
    x = torch.randn(2, 40, 100, 100).to(memory_format=torch.channels_last).requires_grad_()
    ours = on("tegula", x)
    assert largest_host_allocation(lambda: function(*ours)) < x.nbytes / 2
    assert_matches_cpu(function, x)


def test_a_bad_index_copies_nothing_large_to_the_host():
    table, index = on("tegula", torch.randn(40000, 8), torch.tensor([1, 40000]))

    def look_up():
        with pytest.raises(IndexError):
            F.embedding(index, table).cpu()

    assert largest_host_allocation(look_up) < table.nbytes / 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.long().softmax(0),
        lambda x: F.glu(x[:99], 0),
        lambda x: x.topk(71),
        lambda x: F.conv1d(x[None], x.new_ones(4, 33, 3), groups=2),
        lambda x: torch.cat([x, x.T]),
        lambda x: torch.index_select(x, 1, x[0].long() * 0, out=x),
        lambda x: torch.cat([x, x], out=x[:2]),
        lambda x: torch.narrow_copy(x, 0, 90, 20),
        lambda x: x[1:].index_add_(0, x[1:, 0].long() * 0, x[:-1]),
    ],
)
@pytest.mark.filterwarnings("ignore:An output with one or more")
def test_a_large_call_raises_the_cpus_error_with_its_own_sizes(function):
    torch.tegula.set_option("machine", "auto")
    assert_raises_as_cpu(function, torch.randn(100, 70))


@pytest.mark.parametrize(
    "function",
    [F.nll_loss, lambda x, at: x[0].gather(0, at), lambda x, at: x.index_select(1, at)],
)
def test_a_bad_index_in_a_large_call_has_the_cpus_type(function):
    assert_raises_as_cpu(function, torch.randn(100, 70), torch.full([100], 70), words="out of")


def test_a_bad_first_call_leaves_its_kind_the_plan(strict):
    def loss(x, length):
        return aten._ctc_loss(x, x[0, :, :3].long() * 0 + 1, [length, 90], [3, 3])[0]

    torch.tegula.set_option("machine", "auto")
    x = torch.randn(100, 2, 5).log_softmax(2)
    with pytest.raises((RuntimeError, IndexError)):
        loss(*on("tegula", x), 101).cpu()
    assert_matches_cpu(loss, x, 99)
