"""How arguments and results lie in memory. Most of it is settled while tracing, so most cases run
in the calculator."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tegula as tg
from cuda_device import to_device, to_host

CHANNELS_LAST = (0, 2, 3, 1)


def laid_out(shape, order=CHANNELS_LAST):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return torch.empty_permuted(shape, order).copy_(values)


def strides_of(x):
    """Those that matter, in elements."""
    strides = x.stride() if torch.is_tensor(x) else [each // x.itemsize for each in x.strides]
    return [s for s, size in zip(strides, x.shape, strict=True) if size > 1 and 0 not in x.shape]


def assert_same(got, expected):
    torch.testing.assert_close(torch.as_tensor(got), expected, atol=1e-5, rtol=1e-5)
    assert strides_of(got) == strides_of(expected)


def in_order(x, order):
    return torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x)


def counting_traces(function, **options):
    traces = []

    def traced(*arguments):
        traces.append(None)
        return function(*arguments)

    return tg.jit(traced, **options), traces


def test_a_permuted_argument_has_a_plan_of_its_own_for_all_sizes():
    plan = tg.jit(lambda x: x + 1, dynamic=True).compile(laid_out((1, 3, 1, 5)))
    for shape in [(4, 7, 3, 2), (1, 2, 3, 4), (3, 1, 2, 2), (2, 3, 1, 1), (0, 3, 2, 2)]:
        assert_same(plan(laid_out(shape)), laid_out(shape).contiguous() + 1)
    for other in (laid_out((2, 3, 4, 5), (0, 1, 2, 3)), laid_out((2, 6, 4, 5))[:, :3]):
        with pytest.raises(tg.InvalidValueError, match=r"dense in the dim order \[0, 2, 3, 1\]"):
            plan(other)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("single", range(3))
def test_a_dim_of_one_element_shares_the_trace_of_any_size(order, single):
    small = laid_out([1 if dim == single else 3 + dim for dim in range(3)], order)
    large = laid_out((3, 4, 5), order)
    # One that is also contiguous gets the contiguous trace.
    for first, second in [(large, small), (small, large)][: 1 if small.is_contiguous() else 2]:
        function, traces = counting_traces(tg.neg, dynamic=True, order="keep")
        for x in (first, second):
            assert_same(function.reference(x), -x)
        assert len(traces) == 1


def test_a_new_axis_of_numpy_stands_for_a_batch():
    function, traces = counting_traces(tg.neg, order="keep")
    batch = laid_out((2, 3, 4, 5))
    for x in (batch.numpy()[0][None], batch.numpy()):
        assert_same(function.reference(x), -batch[: len(x)])
    assert len(traces) == 1


def test_run_time_strides_do_not_take_over_dense_arrays():
    function, traces = counting_traces(tg.neg, dynamic=True)
    x = laid_out((4, 6), (1, 0))
    function.reference(x[:2])
    function.reference(x[:3, :1])
    assert len(traces) == 1
    function.reference(x)
    assert len(traces) == 2


def test_results_are_contiguous_by_default():
    x = laid_out((2, 3, 4, 5))
    assert tg.jit(lambda x: x * 2).reference(x).is_contiguous()
    assert tg.nn.group_norm.reference(x, 3).y.is_contiguous()


LIKE_PYTORCH = [
    "2 * m.exp(x)",
    "x + c",
    "c + x",
    "bias + x",
    "c[0] + x",
    "m.where(c > 0, x, 0.0)",
    "x.to(m.float16)",
    "x.clone()",
    "(c * 2).transpose(1, 2)",
    "(c * 2).transpose(1, 2) + 1",
    "x.permute(0, 2, 3, 1) + 1",
    "x[:, 1:, ::2] * 2",
    "x[:, :, 0] * 2",
    "x[:, None] * 2",
    "m.flip(x, (1, 3))",
    "m.cat([x, x * 2], 1)",
    "x - x.mean((2, 3), keepdim=True)",
    "x.mean((0, 2, 3), keepdim=True) - x",
    "x.flatten(2) * 2",
    "x.flatten(1) * 2",
    "(x.flatten(1) * 2).transpose(0, 1)",
    "x.amax(1)",
    "m.sort(x, 1)[0]",
    "x @ c.transpose(2, 3)",
    "m.ones(x.shape) * 2",
]


@pytest.mark.parametrize("code", LIKE_PYTORCH)
def test_kept_orders_are_pytorchs(code):
    source = f"lambda x, c, bias: {code}"
    kept = tg.jit(eval(source, {"m": tg}), order="keep")
    for shape in [(1, 3, 5, 7), (2, 3, 5, 7), (2, 6, 1, 3), (0, 3, 5, 7)]:
        if "c[0]" in code and shape[0] == 0:
            continue
        arguments = laid_out(shape), laid_out(shape).contiguous(), torch.ones(shape[1], 1, 1)
        assert_same(kept.reference(*arguments), eval(source, {"m": torch})(*arguments))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_pointwise_results_follow_gaps_and_broadcasts_as_pytorchs_do(order):
    add = tg.jit(lambda a, b: a + b, order="keep")
    for other in itertools.permutations(range(3)):
        gapped, dense = laid_out((6, 8, 10), other)[::2, ::2, ::2], laid_out((3, 4, 5), order)
        for a in (gapped, dense[:1].expand(3, 4, 5), dense[:, :1]):
            b = laid_out((3, 4, 5), other)
            assert_same(add.reference(a, b), a + b)


def upsample(x):
    n, c, h, w = x.shape
    return x[:, :, :, None, :, None].expand(n, c, h, 2, w, 2).reshape(n, c, 2 * h, 2 * w)


def by_hand_group_norm(x):
    groups = x.reshape(x.shape[0], 2, -1)
    centred = groups - groups.mean(-1, keepdim=True)
    return (centred * tg.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5)).reshape(x.shape)


@pytest.mark.parametrize(
    ("ours", "theirs", "order"),
    [
        (lambda x: x.sum(2), lambda x: x.sum(2), (0, 2, 1)),
        (lambda x: x.sum((0, 2)), lambda x: x.sum((0, 2)), (1, 0)),
        (lambda x: x.sum(0, keepdim=True), lambda x: x.sum(0, keepdim=True), CHANNELS_LAST),
        (lambda x: tg.softmax(x, 1), lambda x: x.softmax(1), CHANNELS_LAST),
        (lambda x: tg.cumsum(x, 2), lambda x: x.cumsum(2), CHANNELS_LAST),
        (
            lambda x: tg.view(x, (1, 4, 2, 3), (0, 1, 1, 2)),
            lambda x: x[:1, 1:5, 1:, 2:],
            CHANNELS_LAST,
        ),
        (upsample, lambda x: F.interpolate(x, scale_factor=2), CHANNELS_LAST),
        (
            lambda x: tg.index_select(x, 2, tg.arange(2) * 2),
            lambda x: x[:, :, [0, 2]],
            CHANNELS_LAST,
        ),
        (lambda x: tg.pad(x, (1, 2, 1, 0)), lambda x: F.pad(x, (1, 2, 1, 0)), CHANNELS_LAST),
        (by_hand_group_norm, lambda x: F.group_norm(x, 2), CHANNELS_LAST),
        (lambda x: tg.nn.group_norm(x, 2).y, lambda x: F.group_norm(x, 2), CHANNELS_LAST),
    ],
)
def test_other_results_keep_the_order_of_their_dims(ours, theirs, order):
    kept = tg.jit(ours, order="keep")
    for shape in [(1, 6, 3, 5), (3, 6, 3, 5)]:
        x = laid_out(shape)
        assert_same(kept.reference(x), in_order(theirs(x), order))
        assert kept.reference(x.contiguous()).is_contiguous()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("channels", "outputs", "taps", "groups"),
    [(32, 16, 3, 1), (32, 16, 1, 1), (2, 16, 1, 1), (3, 16, 3, 1), (16, 16, 3, 16), (32, 32, 3, 2)],
)
def test_a_convolution_lies_as_its_images_do(channels, outputs, taps, groups, layout):
    x = torch.randn(2, channels, 10, 12).contiguous(memory_format=layout)
    weight = torch.randn(outputs, channels // groups, taps, taps)

    @tg.jit(order="keep")
    def layer(x, weight):
        return tg.relu(tg.conv(tg.max_pool(x, (2, 2)), weight, groups=groups))

    result = layer(x, weight)
    assert result.is_contiguous(memory_format=layout)
    expected = F.conv2d(F.max_pool2d(x, 2).double(), weight.double(), groups=groups).relu()
    torch.testing.assert_close(result.double(), expected, rtol=1e-4, atol=1e-4)


def test_batch_norm_and_the_norms_gradients_keep_channels_last():
    @tg.jit(order="keep")
    def norms(dy, x, mean, invstd):
        group = tg.nn.group_norm(x, 2)
        return (
            tg.nn.batch_norm_elemt(x, mean, invstd),
            tg.nn.batch_norm_backward(dy, x, save_mean=mean, save_invstd=invstd, training=True).dx,
            tg.nn.group_norm_backward(dy, x, group.mean, group.rstd, 2).dx,
        )

    x = laid_out((3, 6, 3, 5)).requires_grad_()
    dy = x.detach().cos()
    y, mean, invstd = torch.native_batch_norm(x, None, None, None, None, True, 0, 1e-5)
    gradients = [torch.autograd.grad(each, x, dy)[0] for each in (y, F.group_norm(x, 2))]
    results = norms.reference(dy, x.detach(), mean, invstd)
    for got, expected in zip(results, [y.detach(), *gradients], strict=True):
        assert_same(got, in_order(expected, CHANNELS_LAST))


@pytest.mark.parametrize("on_gpu", [False, True])
def test_compiled_kernels_write_kept_orders(on_gpu):
    @tg.jit(order="keep")
    def block(x):
        y = tg.nn.group_norm(x, 2).y
        return tg.relu(y) + x, y.sum(2)

    x = laid_out((3, 6, 5, 7))
    y = F.group_norm(x, 2)
    expected = F.relu(y) + x, in_order(y.sum(2), (0, 2, 1))
    given = to_device(x.numpy()) if on_gpu else x
    block.verify(given)
    for got, wanted in zip(block(given), expected, strict=True):
        assert_same(to_host(got, order="K") if on_gpu else got, wanted)


@pytest.mark.parametrize("shape", [(2, 3, 5, 7), (1, 3, 1, 7), (0, 3, 5, 7), (2, 0, 1, 7)])
def test_an_explicit_order_gives_pytorchs_strides(shape):
    x = laid_out(shape, (3, 2, 1, 0))
    expected = in_order(x, CHANNELS_LAST)
    assert tg.with_dim_order.reference(x, (0, 2, -1, 1)).stride() == expected.stride()
    assert_same(tg.with_dim_order(x.numpy(), *CHANNELS_LAST), expected)


def test_an_explicit_order_is_followed_only_under_keep():
    def body(x):
        y = tg.with_dim_order(x, (1, 0))
        return y, y + 1, x + 1, tg.with_dim_order(y, (0, 1))

    x = laid_out((3, 5), (0, 1))
    for order, second in [("contiguous", (5, 1)), ("keep", (1, 3))]:
        results = tg.jit(body, order=order).reference(x)
        assert [each.stride() for each in results] == [(1, 3), second, (5, 1), (5, 1)]


def test_an_explicit_order_that_is_not_returned_costs_nothing():
    x = laid_out((3, 5), (0, 1))
    assert len(tg.jit(lambda x: tg.with_dim_order(x, (1, 0)).sum(1)).compile(x).kernels) == 1


def doubled_by_tiles(out, x):
    for i, j in tg.parallel(x.shape, step=(4, 8)):
        tg.assemble_(out, tg.view(x, (4, 8), (i, j)) * 2, (i, j))
    return out


@pytest.mark.parametrize(
    ("body", "order", "is_transposed"),
    [
        (lambda x: doubled_by_tiles(tg.with_dim_order(tg.empty(x.shape), (1, 0)), x), None, False),
        (lambda x: tg.with_dim_order(doubled_by_tiles(tg.empty(x.shape), x), (1, 0)), None, False),
        (lambda x: doubled_by_tiles(tg.empty(x.shape), x).T, "keep", True),
    ],
)
def test_tile_loops_write_an_ordered_result_directly(body, order, is_transposed):
    x = laid_out((7, 13), (0, 1))
    function = tg.jit(body, order=order or "contiguous")
    assert_same(function(x), in_order(2 * (x.T if is_transposed else x), (1, 0)))
    assert len(function.compile(x).kernels) == 1
    function.verify(x)


def test_a_scatter_into_a_copy_keeps_its_order():
    x, index = laid_out((2, 5, 3, 7)), torch.tensor([4, 0, 4])
    function = tg.jit(lambda x, i: tg.index_add_(x.clone(), 1, i, x[:, :3]), order="keep")
    assert_same(function(x, index), x.clone().index_add_(1, index, x[:, :3]))
    function.verify(x, index)


def test_ordered_copies_share_nothing():
    @tg.jit
    def copies(x):
        y = x.clone()
        y[0] = 1
        early = tg.with_dim_order(y, (1, 0))
        y[1] = 2
        changed = tg.with_dim_order(y, (1, 0))
        changed[2] = 3
        return early, changed, tg.with_dim_order(y, (1, 0)), tg.with_dim_order(y, (1, 0)), y + 0

    results = copies(np.zeros((3, 2), np.float32))
    assert [each[:, 0].tolist() for each in results] == [[1, 0, 0], [1, 2, 3], *[[1, 2, 0]] * 3]
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(results, 2))


def test_a_ragged_result_and_one_sized_by_data_have_their_order():
    @tg.jit
    def parts(x, count):
        return tg.with_dim_order(tg.view(x, (4, 8), (0, 0)), 1, 0), tg.with_dim_order(
            x[:count], 1, 0
        )

    x = laid_out((3, 5), (0, 1))
    ragged, counted = parts(x, torch.tensor(2))
    assert ragged.stride() == (1, 4)
    assert torch.equal(ragged[:3, :5], x)
    assert_same(counted, in_order(x[:2], (1, 0)))


def test_packed_results_stay_contiguous():
    x = laid_out((3, 6), (1, 0))
    assert tg.jit(lambda x: tg.cast(x, tg.int4), order="keep").reference(x).is_contiguous()
    with pytest.raises(tg.InvalidValueError, match="packed along its last dim"):
        tg.jit(lambda x: tg.with_dim_order(tg.cast(x, tg.int4), 1, 0)).reference(x)


def test_bad_orders_are_refused():
    x = np.ones((2, 3), np.float32)
    with pytest.raises(tg.InvalidValueError, match=r"\[with_dim_order\] needs each dim"):
        tg.with_dim_order(x, (0,))
    with pytest.raises(tg.InvalidValueError, match="appears twice"):
        tg.with_dim_order(x, (1, -1))
    with pytest.raises(tg.InvalidValueError, match="order must be 'contiguous' or 'keep'"):
        tg.jit(tg.neg, order="K")
