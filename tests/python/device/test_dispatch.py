"""The boxed kernel: which calls share a plan, and what a hit and a miss must both get right."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

import tegula as tg
import tegula.torch
from device.calls import (
    assert_matches_cpu,
    assert_raises_as_cpu,
    assert_same,
    launches_of,
    no_new_kernels,
    on,
    with_gradients,
)
from tegula.torch.device import _dispatch

pytestmark = pytest.mark.usefixtures("strict")


@pytest.fixture
def questions(monkeypatch):
    """What the kernel has asked Python, and from which threads."""
    asked = []
    for name, answer in list(_dispatch._QUESTIONS.items()):

        def noting(*arguments, name=name, answer=answer):
            asked.append((name, threading.get_ident()))
            return answer(*arguments)

        monkeypatch.setitem(_dispatch._QUESTIONS, name, noting)
    return asked


def test_a_miss_on_autograds_thread(questions):
    x = torch.randn(5, dtype=torch.float64, requires_grad=True)
    torch.tegula.current_stream()  # a thread's first use turns autograd's threads off
    with torch.autograd.set_multithreading_enabled(True):
        assert_matches_cpu(with_gradients(torch.tanh), x)
    assert {thread for _, thread in questions} - {threading.get_ident()}


def test_new_sizes_and_numbers_need_neither_a_kernel_nor_python(questions):
    def step(x, y, scale, count):
        return torch.softmax(x @ y, -1).add_(x.sum(1, keepdim=True), alpha=scale) * scale + count

    assert_matches_cpu(step, torch.randn(3, 4), torch.randn(4, 5), 0.25, 2)
    questions.clear()
    with no_new_kernels():
        assert_matches_cpu(step, torch.randn(70, 9), torch.randn(9, 33), 0.7, 11)
    assert not questions


def test_elementwise_calls_of_any_rank_and_order_share_a_kernel():
    assert_matches_cpu(torch.mul, torch.randn(7), torch.randn(7))
    with no_new_kernels():
        for shape in (3, 4), (2, 1, 3, 2), (2,) * 10, (0, 3):
            x = torch.randn(shape)
            assert_matches_cpu(torch.mul, x, x)
            assert_matches_cpu(torch.mul, x.transpose(0, -1), x.transpose(0, -1))


def test_without_dynamic_shapes_each_size_has_its_kernel(option):
    def count():
        return tg.stats().compiles + tg.stats().cache_hits

    option("dynamic_shapes", False)
    for size in 101, 103:
        before = count()
        assert_matches_cpu(torch.cos, torch.randn(size))
        assert count() == before + 1
    with no_new_kernels():
        assert_matches_cpu(torch.cos, torch.randn(101))
    option("dynamic_shapes", True)
    assert_matches_cpu(torch.cos, torch.randn(101))
    with no_new_kernels():
        assert_matches_cpu(torch.cos, torch.randn(107))


@pytest.mark.parametrize(
    "other", [3, 2.5, True, torch.tensor(3), torch.tensor(2.5, dtype=torch.float64)], ids=repr
)
def test_numbers_and_0d_host_tensors_promote_as_on_the_cpu(other):
    x = torch.tensor([1, 2, 100], dtype=torch.int8)
    assert_same(x.to("tegula") * other, x * other)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x[0, :, :1, :1],
        lambda x: F.max_pool2d(x, 2),
        lambda x: torch.cat([x, x], 1),
        lambda x: torch.cat([x] * 6, 1),
        lambda x: x.clone(),
    ],
)
def test_results_keep_channels_last(function):
    assert_matches_cpu(function, torch.randn(2, 3, 4, 6).to(memory_format=torch.channels_last))


def test_any_number_of_tensors_join_without_a_new_kernel():
    parts = [torch.randn(3, 2 + count % 2) for count in range(40)]
    assert_matches_cpu(lambda *xs: torch.cat(xs, 1), *parts[:5])
    with no_new_kernels():
        assert_matches_cpu(lambda *xs: torch.cat(xs, 1), *parts)


def test_hot_composites_are_one_launch():
    x, y = on("tegula", torch.randn(4, 6), torch.randn(4, 6))
    aten = torch.ops.aten
    assert launches_of(lambda: F.layer_norm(x, (6,), y[0], y[1])) == 1
    assert launches_of(lambda: aten._softmax_backward_data(x, y, -1, x.dtype)) == 1
    assert launches_of(lambda: aten.silu_backward(x, y)) == 1
    assert launches_of(lambda: x.addcdiv_(x, y, value=0.1)) == 1


def test_a_few_rows_are_written_in_place():
    def write(cache, places, rows):
        cache.index_copy_(1, places, rows)
        cache[:, places - 1] = rows

    assert_matches_cpu(write, torch.randn(2, 9, 3), torch.tensor([7, 2]), torch.randn(2, 2, 3))


def _good_and_bad_calls():
    x, places = torch.randn(3, 4), torch.tensor([0, 2])
    yield torch.add, (x, x), (x, x[:, :3])
    yield torch.mm, (x, x.T), (x, x[:2].T[:2])
    yield torch.mm, (x, x.T), (x, x.T.double())
    yield torch.Tensor.add_, (x, x), (x[0], x)
    yield torch.Tensor.add_, (x, x), (x.long(), x)
    yield torch.Tensor.fill_, (places.char(), 100), (places.char(), 300)
    yield lambda x: x.amax(1), (x,), (x[:, :0],)
    yield lambda x, k: x.topk(k), (x, 2), (x, 5)
    yield lambda x, i: x.index_select(0, i), (x, places), (x, places + 1)
    yield torch.floor_divide, (places, places + 1), (places, places)
    yield F.nll_loss, (x[:2], places), (x[:2], places - 1)


@pytest.mark.parametrize(("function", "good", "bad"), list(_good_and_bad_calls()))
def test_bad_input_raises_what_the_cpu_raises_even_once_there_is_a_plan(function, good, bad):
    assert_raises_as_cpu(function, *bad)
    assert_matches_cpu(function, *good)
    assert_raises_as_cpu(function, *bad)


def test_a_tensor_whose_storage_was_freed_is_refused():
    x = torch.ones(8).to("tegula")
    x + x
    x.untyped_storage().resize_(0)
    for use in (lambda: x + x), x.cpu, x.sum:
        with pytest.raises(RuntimeError, match="storage was resized"):
            use()


def test_a_miss_leaves_both_generators_as_a_hit_does():
    def draw():
        torch.manual_seed(3)
        return torch.empty(6, dtype=torch.float64, device="tegula").uniform_().cpu(), torch.rand(2)

    first, second = draw(), draw()
    torch.manual_seed(3)
    assert torch.equal(first[0], second[0]) and torch.equal(first[1], torch.rand(2))


def test_sizes_that_depend_on_data():
    x = torch.tensor([[0.0, 2, 0], [3, 2, 5]])
    for each in x, x.flip(1) - 2, x * 0:
        assert_same(each.to("tegula")[each > 1], each[each > 1])
        assert_same(each.to("tegula").nonzero(), each.nonzero())


def test_plans_and_steps_on_another_stream():
    x = torch.randn(5, 6)
    with torch.tegula.stream(torch.Stream("tegula")):
        assert_matches_cpu(lambda x: (torch.softmax(x @ x.T, -1), x[x > 0]), x)


def test_threads_miss_together():
    x = torch.randn(4, 3, dtype=torch.float64)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: x.to("tegula").cumsum(0).sin(), range(8)):
            assert_same(result, x.cumsum(0).sin())


def test_modes_see_the_call_and_not_the_kernel():
    x = torch.randn(2, 3, dtype=torch.float64).to("tegula")
    with FlopCounterMode(display=False) as counter, torch.device("tegula"), torch.inference_mode():
        x @ torch.ones(3, 5, dtype=torch.float64)
    assert counter.get_total_flops() == 2 * 2 * 3 * 5


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@torch.no_grad()
def test_the_fused_inference_of_transformer_modules(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = torch.nn.TransformerEncoderLayer(
        8, 2, 12, 0, activation, batch_first=True, norm_first=norm_first
    )
    model = torch.nn.TransformerEncoder(layer, 1, enable_nested_tensor=not norm_first).eval()
    x, padding = torch.randn(3, 5, 8), torch.arange(5) >= torch.tensor([[5], [3], [4]])
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)

    def run(x, padding, future):
        model.to(x.device)
        padded = model(x, src_key_padding_mask=padding).masked_fill(padding[..., None], 0)
        return padded, model(x, future), model.layers[0].self_attn(x, x, x)

    assert_matches_cpu(run, x, padding, future)


def test_tegulas_operators():
    def norm(x, weight):
        return torch.ops.tegula.rms_norm(x, weight)[0]

    x, weight = torch.randn(3, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    assert_matches_cpu(with_gradients(norm), x, weight)
    with pytest.raises(tg.InvalidValueError, match="gamma"):
        norm(*on("tegula", x, weight[:5]))


def test_a_custom_op_and_its_replacement():
    x = torch.randn(5)
    for factor in 2, 3:

        def define(factor=factor):
            forward, backward = tg.jit(lambda x: x * factor), tg.jit(lambda dy: dy * factor)
            return tegula.torch.custom_op("device_tests::scale", forward, backward)

        assert_same(define()(x.to("tegula")), x * factor)


def test_a_custom_op_keeps_the_dim_order_if_its_function_does():
    x = torch.randn(2, 3, 4).permute(2, 0, 1)
    forward, backward = tg.jit(lambda x: x * 2, order="keep"), tg.jit(lambda dy: dy * 2)
    result = tegula.torch.custom_op("device_tests::kept", forward, backward)(x.to("tegula"))
    assert_same(result, x * 2)
    assert result.stride() == x.stride()


def test_a_custom_op_follows_python_state():
    x, factors = torch.randn(5), [2]
    forward, backward = tg.jit(lambda x: x * factors[0]), tg.jit(lambda dy: dy)
    scale = tegula.torch.custom_op("device_tests::followed", forward, backward)
    for factors[0] in 2, 3, 2:
        assert_same(scale(x.to("tegula")), x * factors[0])


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.complex128])
def test_copies_and_fills_of_views(dtype):
    def write(x):
        x[:, 1:3] = x[:2, 4:].T[:1].clone()
        x[1:, ::2].fill_(1)
        x[0, 1:].expand(3, -1).zero_()
        return x.T.contiguous(), x[2, 3].item()

    assert_matches_cpu(write, (torch.randn(4, 6) + 1).to(dtype))


def test_copies_between_host_and_device_convert_and_broadcast():
    x = torch.zeros(4, 6)
    for source in torch.arange(3), torch.randn(3, 4).T.double(), torch.tensor(2.0):
        ours = x.to("tegula")
        ours[:, ::2] = source
        x[:, ::2] = source
        assert_same(ours, x)
        assert torch.equal(torch.empty(6, 4).double().T.copy_(ours[0]), x[0].expand(4, 6).double())


def test_lazy_signs():
    z = torch.randn(3, 2, dtype=torch.complex64)
    ours = z.to("tegula")
    assert torch.equal(ours.conj().cpu(), z.conj())
    assert_same(z.conj().to("tegula"), z.conj())
    assert_same(ours.conj().resolve_conj(), z.conj())
    assert_same(ours.conj().imag + 1, z.conj().imag + 1)
    assert_same(torch.empty_like(ours).conj().copy_(ours), z)


def test_resize_set_and_printing():
    x = torch.arange(4.0).to("tegula")
    assert x.resize_(3, 5).flatten()[:4].tolist() == [0, 1, 2, 3]
    y = x.new_empty(0).set_(x.untyped_storage(), 1, (2,), (2,))
    assert y.tolist() == [1, 3] and not y.is_set_to(x) and y.set_(x).is_set_to(x)
    assert y.set_().device == x.device and y.numel() == 0
    assert str(copy.deepcopy(x)[0, :2] / 2) == "tensor([0.0000, 0.5000], device='tegula:0')"
