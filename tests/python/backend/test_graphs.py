"""What the backend makes of a graph: plans, strides, aliases, writes, sizes and errors."""

import pytest
import torch
from torch.nn import functional

import tegula as tg
import tegula.torch
from tegula.torch.lowering.table import LOWERINGS, Lowering, UnsupportedError

from .checks import check, compiled, plan_counts


def leaf(*shape, **options):
    return torch.randn(shape, requires_grad=True, **options)


def test_a_graph_is_one_plan_and_its_row_ops_one_kernel(device):
    def block(x, residual, gamma):
        return functional.silu(functional.rms_norm(x + residual, gamma.shape, gamma)).softmax(-1)

    arguments = [torch.randn(size, device=device) for size in [(5, 40), (5, 40), 40]]
    report = check(block, *arguments)
    assert plan_counts(report) == [1]
    assert len(report.kernels) == 1


def test_repeated_layers_compile_once():
    def layers(x, weights):
        for weight in weights:
            x = functional.layer_norm(x @ weight, (24,))
        return x

    before = tg.stats()
    report = check(layers, torch.randn(3, 24), [torch.randn(24, 24) for _ in range(12)])
    assert len(report.kernels) == 24
    # The first product and the last norm have kernels of their own.
    assert len({kernel.source for kernel in report.kernels}) <= 4
    assert tg.stats().compiles - before.compiles <= 4


def test_the_report_sums_up_each_graph():
    assert str(tegula.torch.report()) == "no graph has been compiled"
    compiled(lambda x: x.T.exp() + 1)(torch.randn(3, 5))
    (graph,) = tegula.torch.report().graphs
    assert graph.role == "inference"
    assert str(graph).startswith("inference graph: 1 plan, 1 kernel (1 distinct), compiled in")


def test_results_have_the_strides_and_aliases_of_eager(device):
    def function(x, image):
        y = x.T + 1
        return y, y[1:], x[:, 1], x.clone(), x.clone(), image.relu(), image.mean((2, 3), True)

    image = torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last)
    x = torch.randn(4, 6, device=device)
    assert plan_counts(check(function, x, image)) == [1]
    y, rows, column, first, second, *_ = compiled(function)(x, image)
    assert rows.data_ptr() == y[1:].data_ptr()
    assert column.data_ptr() == x[:, 1].data_ptr()
    assert len({x.data_ptr(), first.data_ptr(), second.data_ptr()}) == 3


def test_a_permuted_result_can_be_written_in_training():
    x = leaf(4, 6)
    compiled(lambda x: x.T * 2)(x).mul_(3).sum().backward()
    assert torch.equal(x.grad, torch.full((4, 6), 6.0))


def test_inputs_are_written_in_the_plan(device):
    def step(x, total, counts):
        before = total.clone()
        total += x.sum(0)
        counts[1:] += counts[:-1].clone()
        x[0] = before
        return before

    x, total = torch.randn(3, 8, device=device), torch.randn(8, device=device)
    assert plan_counts(check(step, x, total, torch.arange(9, device=device))) == [1]


def test_arguments_that_overlap_or_have_gaps_are_written_as_in_eager():
    def shift(a, b):
        a.mul_(2)
        return a + b

    for views in [lambda x: (x[:, :4], x[:, 2:6]), lambda x: (x[:, ::2], x[:, :4].clone())]:
        torch.compiler.reset()
        ours = torch.randn(3, 8)
        theirs = ours.clone()
        assert torch.equal(compiled(shift, strict=False)(*views(ours)), shift(*views(theirs)))
        assert torch.equal(ours, theirs)


def test_products_of_bytes_are_in_the_plan():
    def products(x, w, x_scales, w_scales, bias):
        a, b = x.to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn).T
        return (
            torch._int_mm(x, w.T),
            torch._scaled_mm(a, b, x_scales[0, 0], w_scales[0, 0], bias, None, torch.float32),
            torch._scaled_mm(a, b, x_scales, w_scales, out_dtype=torch.float32),
        )

    x, w = (torch.randint(-9, 9, (rows, 32), dtype=torch.int8) for rows in (20, 16))
    floats = [2.0 ** torch.randint(-3, 3, shape) for shape in [(20, 1), (1, 16), (16,)]]
    assert plan_counts(check(products, x, w, *floats, libraries=False)) == [1]


def test_scales_for_blocks_are_not_taken_for_scales_of_rows():
    a, scales = torch.zeros(16, 2048, dtype=torch.float8_e4m3fn), torch.ones(16, 16)
    product = tg.jit(LOWERINGS[torch.ops.aten._scaled_mm.default].function)
    with pytest.raises(UnsupportedError, match="for blocks"):
        product(a, a.T, scales, scales, out_dtype=torch.float32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_optimisers_updates_are_in_the_plan(dtype):
    def update(weight, slope, square, rate):
        square.addcmul_(slope, slope, value=0.25)
        weight.addcdiv_(slope, square + 1, value=rate).add_(slope, alpha=rate)

    weight, slope = (torch.randint(-3, 4, (5, 7)).to(dtype) for _ in range(2))
    square = 7 - slope * slope / 4
    assert plan_counts(check(update, weight, slope, square, torch.tensor(0.5))) == [1]


def test_batch_norm_updates_its_statistics():
    def norm(x, mean, variance, weight):
        return functional.batch_norm(x, mean, variance, weight, training=True)

    report = check(norm, leaf(4, 3, 5), torch.zeros(3), torch.ones(3), leaf(3))
    assert [graph.role for graph in report.graphs] == ["forward", "backward"]
    assert plan_counts(report) == [1, 1]


def test_new_sizes_and_floats_compile_nothing(device):
    def function(x, y, factor):
        joined = torch.cat([x, y], 1).reshape(-1, 8)
        return joined.softmax(0) * factor / x.shape[1], x.shape[1] + y.shape[1]

    ours = compiled(function, dynamic=True)
    for turn, (batch, length, more) in enumerate([(2, 3, 5), (7, 9, 4), (4, 4, 4), (3, 70, 2)]):
        x, y = leaf(batch, length, 8, device=device), leaf(batch, more, 8, device=device)
        before = tg.stats()
        actual, expected = ours(x, y, 0.5 + turn), function(x, y, 0.5 + turn)
        torch.testing.assert_close(actual, expected)
        slopes = [torch.autograd.grad(z.square().sum(), (x, y)) for z, _ in (actual, expected)]
        torch.testing.assert_close(*slopes)
        assert turn == 0 or tg.stats()[:2] == before[:2]
    assert len(tegula.torch.report().graphs) == 2


def test_sizes_that_only_python_can_work_out():
    def function(x):
        y = x.repeat(2, 1) + 1
        return y[: int(y.shape[0] * 0.75)] * max(x.shape[0] % 3, 1) / x.shape[0] ** 0.5

    ours = compiled(function, dynamic=True)
    for rows in (4, 11):
        x = torch.randn(rows, 3)
        torch.testing.assert_close(ours(x), function(x))


def test_sizes_that_depend_on_data():
    def function(x):
        return x[(x > 0).nonzero()[:, 0]].exp() * x.sum().item()

    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        ours = compiled(function, strict=False)
        for x in (torch.randn(9), -torch.ones(9), torch.eye(9)[0]):
            torch.testing.assert_close(ours(x), function(x))
    assert [call.op for call in tegula.torch.report().fallbacks] == ["aten.nonzero.default"]


def with_spectrum(x):
    return torch.fft.rfft(x.tanh().T).abs() + torch.lgamma(x[0, 0]), x.to(torch.complex64)


def test_an_op_without_a_lowering_runs_between_plans():
    report = check(with_spectrum, torch.randn(4, 6), strict=False)
    assert plan_counts(report) == [2]
    reasons = {call.op: call.reason for call in report.fallbacks}
    assert reasons["aten.lgamma.default"] == "it has no lowering"
    assert "complex64" in reasons["aten._fft_r2c.default"]
    assert "fallback aten.lgamma.default: it has no lowering" in str(report)


def test_strict_makes_a_fallback_an_error():
    with pytest.raises(Exception, match=r"strict is on(.|\n)*aten.lgamma.default: it has no"):
        compiled(with_spectrum)(torch.randn(4, 6))


def test_a_lowering_that_disagrees_with_pytorch_falls_back(monkeypatch):
    monkeypatch.setitem(LOWERINGS, torch.ops.aten.exp.default, Lowering(lambda x: x.exp()[1:]))
    (call,) = check(torch.exp, torch.randn(4), strict=False).fallbacks
    assert call.reason == (
        "its lowering gives [torch.float32[3]], where PyTorch gives [torch.float32[4]]"
    )


def test_too_many_dims_and_loops_fall_back():
    def function(x):
        start = x.view([2] * 9).exp().flatten() + 1
        return torch.while_loop(lambda y: y.sum() < 9000, lambda y: (y * 2,), (start,))

    reasons = [each.reason for each in check(function, torch.randn(512), strict=False).fallbacks]
    assert "9 dims" in reasons[0]
    assert reasons[1] == "it is not a plain operator"


@pytest.mark.parametrize("libraries", [True, False])
def test_convolutions_go_to_the_library_unless_that_is_off(libraries):
    def function(x, weight):
        return functional.conv2d(x.tanh(), weight, padding=1).relu()

    report = check(function, torch.randn(2, 3, 6, 5), torch.randn(4, 3, 3, 3), libraries=libraries)
    assert [call.op for call in report.library_calls] == ["aten.convolution.default"] * libraries
    assert plan_counts(report) == [1 + libraries]


def test_a_depthwise_convolution_is_fused():
    def function(x, weight):
        return functional.conv2d(x.tanh(), weight, padding=1, groups=3).relu()

    report = check(function, torch.randn(2, 3, 6, 15), torch.randn(3, 1, 3, 3))
    assert not report.library_calls and plan_counts(report) == [1]


@pytest.mark.parametrize(
    "isa, rows, calls",
    [("amx-model", 40, 0), ("amx-model", 600, 1), ("generic", 40, 1), ("generic", 2, 0)],
)
def test_a_product_goes_to_the_library_where_its_amx_wins(isa, rows, calls, monkeypatch):
    monkeypatch.setenv("TEGULA_ISA", isa)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: True)
    x, weight = (torch.randint(-2, 3, (n, 32)).bfloat16() for n in (rows, 16))
    assert len(check(functional.linear, x, weight).library_calls) == calls


def test_our_operators_fuse_with_their_neighbours():
    def function(x, residual, gamma):
        y, total, *_ = torch.ops.tegula.add_rms_norm(x.sigmoid(), residual, gamma)
        return y * 2, total

    forward, backward = check(function, leaf(5, 40), leaf(5, 40), leaf(40)).graphs
    assert len(forward.kernels) == 1
    assert len(backward.plans) == 1


def test_random_numbers_follow_the_seed(device):
    def function(x):
        return functional.dropout(x, 0.25), torch.rand_like(x), torch.rand_like(x)

    ours, x = compiled(function), torch.ones(20000, requires_grad=True, device=device)
    torch.manual_seed(5)
    (dropped, first, second), later = ours(x), ours(x)
    torch.manual_seed(5)
    torch.testing.assert_close(ours(x), (dropped, first, second), rtol=0, atol=0)
    assert (first == second).sum() + (first == later[1]).sum() < 5
    # Five standard deviations.
    assert abs((dropped == 0).float().mean() - 0.25) < 5 * (0.25 * 0.75 / 20000) ** 0.5
    assert torch.equal(torch.autograd.grad(dropped.sum(), x)[0], dropped)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: functional.embedding(i, x),
        lambda x, i: x.gather(0, i[:, None]),
        lambda x, i: functional.cross_entropy(x, i),
        lambda x, i: i // (i - 7),
    ],
)
def test_what_eager_refuses_raises_with_the_line_of_the_model(function):
    x, index = torch.randn(2, 3), torch.tensor([1, 7])
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(x, index)
    with pytest.raises(eager.type, match=r"\[aten\.(.|\n)*test_graphs.py:\d+") as ours:
        compiled(function)(x, index)
    assert isinstance(ours.value, tg.Error)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"options": {"stict": True}}, "no option 'stict'; it has strict, libraries, tune"),
        ({"options": {"strict": "yes"}}, "'strict' must be True or False"),
        ({"mode": "fastest"}, "no mode 'fastest'; it has default, lite, reduce-overhead"),
    ],
)
def test_bad_options_are_refused(settings, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.sin, backend="tegula", **settings)(torch.ones(2))


def test_running_extremes_are_in_the_plan_but_along_the_last_dim():
    def running(x):
        return x.cummax(0), x.logcumsumexp(1), x.cummin(-1)

    report = check(running, torch.randn(40, 20, requires_grad=True))
    assert [each.op for each in report.library_calls] == ["aten.cummin.default"]
