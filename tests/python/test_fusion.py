"""What becomes one kernel. Each case is checked against PyTorch in f64, and verified."""

import pytest
import torch

import tegula as tg


def rms(x):
    return x * ((x * x).mean(-1, keepdim=True) + 1e-6).rsqrt()


def group_norm(x, weight):
    groups = x.reshape(x.shape[0], 4, -1)
    normal = rms(groups - groups.mean(-1, keepdim=True))
    return normal.reshape(x.shape) * weight[:, None, None]


def scale_groups(x):
    groups = x.reshape(x.shape[0], -1, 32)
    scale = groups.abs().amax(-1, keepdim=True)
    return (groups / scale).reshape(x.shape), scale


def rotate(x, cos, sin):
    a, b = x.chunk(2, -1)
    return (tg if isinstance(x, tg.Tensor) else torch).cat(
        [a * cos - b * sin, b * cos + a * sin], -1
    )


def add_in_place_then_norm(x, residual):
    residual += x
    return rms(residual)


def write_halves(x):
    out = x.clone()
    out[:, :8] = x[:, 8:16].exp()
    out[:, 8:] *= out.sum(-1, keepdim=True)
    return out


def convolve(x, w, **options):
    return (tg.conv if isinstance(x, tg.Tensor) else torch.conv2d)(x, w, **options)


def multiply_then_add_in_place(a, b, residual):
    residual += (a @ b).tanh()
    return residual


def many_norms(x):
    for _ in range(12):
        x = x + rms(x).tanh()
    return x


CASES = {
    "elementwise siblings": (1, lambda x, y: (x + y, x * y, y.exp()), (9, 70), (9, 70)),
    "scalar and weight arithmetic": (
        1,
        lambda x, w: rms(x) * (1 + w.sigmoid()) / x.shape[0],
        (9, 70),
        (70,),
    ),
    "cosine similarity": (
        1,
        lambda a, b: (a * b).sum(-1) / ((a * a).sum(-1) * (b * b).sum(-1)).sqrt(),
        (9, 70),
        (9, 70),
    ),
    "rows through a reshape": (
        1,
        lambda x: rms(x.reshape(-1, 70)).reshape(x.shape) + x,
        (3, 5, 70),
    ),
    "group norm": (1, group_norm, (3, 8, 5, 7), (8,)),
    "groups within rows": (1, lambda x: scale_groups(rms(x)), (9, 256)),
    "groups alone": (1, scale_groups, (9, 256)),
    "channel norm": (1, lambda x: x - x.mean(1, keepdim=True), (3, 8, 5, 70)),
    "batch norm": (1, lambda x: x - x.mean((0, 2, 3), keepdim=True), (3, 8, 5, 70)),
    "rotary embedding": (1, rotate, (3, 9, 64), (9, 32), (9, 32)),
    "gated unit": (1, lambda x: x[:, :35].sigmoid() * x[:, 35:], (9, 70)),
    "in-place residual": (1, add_in_place_then_norm, (9, 70), (9, 70)),
    "partial writes": (1, write_halves, (9, 70)),
    "a chain of norms": (1, many_norms, (9, 70)),
    "two matmuls with an activation between": (
        2,
        lambda x, w: (x @ w).relu() @ w.T + x,
        (9, 70),
        (70, 33),
    ),
    "a whole-tensor sum": (2, lambda x: x.exp().sum(), (9, 70)),
    "a result and its column sum": (2, lambda x: (x.tanh(), x.tanh().sum(0)), (9, 70)),
    "a transpose between row norms": (2, lambda x: rms(rms(x).transpose(0, 2)), (300, 9, 70)),
}


@pytest.mark.parametrize("case", CASES)
def test_kernel_count_and_values(case):
    count, body, *shapes = CASES[case]
    generator = torch.Generator().manual_seed(0)
    arguments = [torch.randn(shape, generator=generator) for shape in shapes]
    doubles = [argument.double() for argument in arguments]
    function = tg.jit(body)
    assert len(function.compile(*arguments).kernels) == count
    function.verify(*arguments)
    results = (function(*arguments), arguments)
    torch.testing.assert_close(
        results, (body(*doubles), doubles), rtol=1e-4, atol=1e-4, check_dtype=False
    )


PRODUCTS = {
    "an epilogue": (lambda a, b, c: (a @ b + c[0]).sigmoid() * c, (9, 70), (70, 33), (9, 33)),
    "two results": (lambda a, b: (a @ b, (a @ b).relu()), (9, 70), (70, 33)),
    "prologues": (lambda a, b: (a * 2 + 1) @ (b.T - a[0, :33]), (9, 70), (33, 70)),
    "batches that share b": (lambda a, b, c: (a @ b + c).tanh(), (2, 9, 70), (70, 33), (33,)),
    "heads": (lambda q, k: q.transpose(0, 1) @ k.permute(1, 2, 0) / 8, (9, 2, 16), (7, 2, 16)),
    "a residual in place": (multiply_then_add_in_place, (9, 70), (70, 33), (9, 33)),
    "a convolution between elementwise ops": (
        lambda x, w, gain: (convolve(x * 2, w, padding=1) * gain[:, None, None] + x).relu(),
        (2, 4, 9, 7),
        (4, 4, 3, 3),
        (4,),
    ),
    "a grouped, strided convolution": (
        lambda x, w: convolve(x, w, stride=2, groups=2).tanh(),
        (2, 4, 9, 7),
        (6, 2, 3, 3),
    ),
}


@pytest.mark.parametrize("case", PRODUCTS)
def test_a_product_and_its_neighbours_are_one_kernel_without_temporaries(case):
    body, *shapes = PRODUCTS[case]
    generator = torch.Generator().manual_seed(0)
    arguments = [torch.randn(shape, generator=generator) for shape in shapes]
    doubles = [argument.double() for argument in arguments]
    plan = tg.jit(body).compile(*arguments)
    assert len(plan.kernels) == 1
    assert "temporary" not in plan.explain()
    results = (plan(*arguments), arguments)
    torch.testing.assert_close(
        results, (body(*doubles), doubles), rtol=1e-4, atol=1e-4, check_dtype=False
    )


def test_depend_keeps_a_producer_and_ends_fusion():
    def body(x):
        y, unused = x + 1, x.exp()
        tg.depend(y, unused)
        return y * 2

    plan = tg.jit(body).compile(torch.ones(3, 4))
    assert "exp" in "".join(kernel.source for kernel in plan.kernels[:-1])
    assert "exp" not in plan.kernels[-1].source
    assert (plan(torch.ones(3, 4)) == 4).all()


def test_fusion_keeps_each_rounding_and_adds_no_fma():
    x = torch.tensor([1.0, 256.0], dtype=torch.bfloat16)
    assert tg.jit(lambda x: ((x + 1) - x).float())(x).tolist() == [1, 0]
    y = torch.tensor([1 + 2.0**-12])
    assert tg.jit(lambda y: y * y - (1 + 2.0**-11))(y).item() == 0


def test_a_long_program_is_cut_into_kernels_and_repeats_compile_once():
    @tg.jit
    def deep(x):
        for _ in range(3000):
            x = x * 0.5 + 1
        return x

    x = torch.arange(5.0)
    sources = [kernel.source for kernel in deep.compile(x).kernels]
    assert len(sources) > 4 >= len(set(sources))
    assert deep(x).tolist() == [2] * 5


def test_unused_values_are_not_computed():
    plan = tg.jit(lambda x: [x.exp().sum(), x + 1][1]).compile(torch.ones(3, 4))
    assert len(plan.kernels) == 1
    assert "exp" not in plan.kernels[0].source


def test_an_index_may_be_a_reshaped_reduction():
    pick = tg.jit(lambda x, n: x[n.sum(0, keepdim=True).reshape(())])
    assert pick(torch.arange(10) * 2, torch.tensor([1, 2])) == 6


def test_transposed_data_may_have_a_dim_that_is_known_to_be_empty():
    assert tg.jit(lambda x: x.T[:0] + 1)(torch.ones(4, 200)).shape == (0, 4)


def test_the_largest_magnitude_keeps_nan_infinity_and_the_identity():
    nan, inf = float("nan"), float("inf")
    x = torch.tensor([[-3, 2], [-0.0, 0], [1, -inf], [-nan, inf], [-1e-45, 0]])
    function = tg.jit(lambda x: (x.abs().amax(-1), tg.view(x, (5, 2), (0, 2)).abs().amax(-1)))
    expected = (x.abs().amax(-1), torch.full((5,), -inf))
    torch.testing.assert_close(function(x), expected, rtol=0, atol=0, equal_nan=True)


def test_the_halves_of_a_row_are_written_in_one_loop():
    @tg.jit
    def turn(x):
        out = tg.empty_like(x)
        (a, b), (low, high) = x.chunk(2, -1), out.chunk(2, -1)
        low[...], high[...] = a - b, a + b
        return out

    x = torch.randn(9, 128)
    a, b = x.chunk(2, -1)
    assert torch.equal(turn(x), torch.cat([a - b, a + b], -1))
    assert turn.compile(x).kernels[0].source.count("load(") == 2
