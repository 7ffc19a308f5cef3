"""The gradient of every op against PyTorch's in f64, with ties and edges."""

import math
import re

import pytest
import torch

import tegula as tg
from tegula import _core

from .compare import (
    assert_all_close,
    assert_same_gradients,
    function_of,
    gradients_apart,
    gradients_by_autograd,
    leaves,
    randn,
)

ARGUMENTS = {
    "x": randn(4, 6),
    "y": randn(4, 6, seed=1),
    "row": randn(6),
    "cube": randn(2, 3, 4),
    "unit": randn(4, 6).sigmoid(),
    # Zeros, and ties within and between them.
    "whole": (randn(4, 6, seed=2) * 1.5).round(),
    "other": (randn(4, 6, seed=3) * 1.5).round(),
    "edges": torch.tensor([0, -0.0, 1, -1, 0.5, 2, 30, -30, 700, -700, 1e4, -1e4]).double(),
    "square": randn(6, 6),
    "images": randn(2, 4, 7, 6),
    "flat": randn(2, 2, 7, 6).round(),
    "filters": randn(6, 4, 3, 3),
    "deep": randn(2, 16, 5, 5),
    "many": randn(16, 16, 3, 3),
    "i": torch.tensor([[3, 0, 0, 2, 1, 3]] * 2 + [[1, 1, 2, 0, 3, 3]]),
    "j": torch.tensor([2, 0, 2, 3, 1, 2, 2, 0, 1, 1]),
    "distinct": torch.tensor([3, 0, 2]),
    "m": randn(4, 6, seed=4) > 0,
}


def same(names, *arguments, module="torch"):
    return [
        (f"tg.{name}({each})", f"{module}.{name}({each})")
        for name in names.split()
        for each in arguments
    ]


def alike(*codes):
    return [(code, code) for code in codes]


SMOOTH = [
    *same("exp exp2 expm1 erf erfc sigmoid sin cos tan atan sinh cosh tanh asinh", "x"),
    *same("log log2 log10 log1p sqrt rsqrt reciprocal asin acos atanh", "unit"),
    *same("acosh", "unit + 1"),
    *same("abs neg square relu sign floor ceil trunc round clone", "x"),
    *same("silu gelu leaky_relu", "x", module="F"),
    *same("gelu", "x, approximate='tanh'", module="F"),
    *same("prelu", "x, row", module="F"),
    *same("add sub mul div atan2 hypot maximum minimum copysign fmod remainder", "x, row"),
    *same("add sub", "x, y, alpha=3"),
    *same("pow", "unit, x", "x, 2", "x, 3", "x, 0", "unit, 0.5", "unit, -0.5", "x, -1", "2, x"),
    *same("clamp", "x, -0.5, 0.5", "x, y, row", "x, max=y", "x, min=y"),
    *same("where", "m, x, row"),
    *same("masked_fill", "x, m, 2"),
    ("tg.exp_diff(x, y)", "(x - y).exp()"),
    ("tg.floor_divide(x, y) * x", "(x / y).floor() * x"),
    ("tg.combine([x, y, unit], 'prod')", "x * y * unit"),
    ("tg.cast(tg.cast(whole, tg.int32), tg.float64) * whole", "whole.detach() * whole"),
    ("tg.stop_gradient(x) * x", "x.detach() * x"),
    *same("sum mean prod amax amin logsumexp var", "cube, 1", "cube, -1, keepdim=True"),
    *same("sum mean amax amin logsumexp var", "cube, (0, 2)"),
    *same("sum prod max min", "cube"),
    ("tg.sum(x, 1, expand=True)", "x.sum(1, True).expand_as(x)"),
    *same("softmax log_softmax cumsum cumprod logcumsumexp", "cube, 1", "x, -1"),
    *[(f"tg.{name}(x, 1).values", f"x.{name}(1).values") for name in ("cummax", "cummin")],
    ("tg.associative_scan(tg.mul, whole, 1)", "whole.cumprod(1)"),
    ("tg.reduce(tg.add, x, 0, 2)", "x.sum(0) + 2"),
    ("tg.max(x, 0).values", "x.max(0).values"),
    ("tg.min_with_index(x, 1, index_offset=5).values", "x.min(1).values"),
    ("tg.max_with_index(x).values", "x.max()"),
    ("tg.merge_argmax(x[:3], i, y[:3], i + 1).values", "torch.maximum(x[:3], y[:3])"),
    ("tg.merge_argmin(x[:3], i, y[:3], i + 1).values", "torch.minimum(x[:3], y[:3])"),
    ("tg.merge_runs(*tg.sort_runs(x, 3), 3).values", "x.sort(1, True).values"),
    (
        "tg.topk_merge([tg.topk(x, 2), tg.topk(y, 2)], 2).values",
        "torch.cat([x, y], 1).topk(2).values",
    ),
    ("tg.sort(x, 0, True).values", "x.sort(0, True).values"),
    ("tg.topk(x * 2, 2).values", "(x * 2).topk(2).values"),
    ("tg.sort_runs(x, 3).values", "x.view(4, 2, 3).sort(-1, True).values.view(4, 6)"),
    # Views, and ops that move data.
    *alike("x[1]", "x[1:, ::2]", "x[-1, 2]", "x[None, :, 1:4]", "x.T @ x", "cube.mT * 2", "x[:0]"),
    ("x[::-2, 4:0:-3]", "x.flip(0)[::2, [4, 1]]"),
    *same("permute", "cube, (2, 0, 1)"),
    *same("transpose", "cube, 0, 2"),
    *same("reshape", "cube, (4, 6)", "x.T, (3, 8)", "x[:, 1:5], (2, 2, 4)"),
    ("tg.reshape(cube, (4, 6), alias=True)[1:, ::2]", "cube.view(4, 6)[1:, ::2]"),
    ("tg.reshape(cube, (24,), alias=True)[3:20:4]", "cube.view(24)[3:20:4]"),
    *same("flatten", "cube, 1"),
    *same("flip", "cube, (0, 2)"),
    *same("squeeze", "x[:1], 0"),
    *same("unsqueeze", "x, 1"),
    *same("triu tril", "x, 1"),
    *same("repeat_interleave", "x, 3, 1", "x, 20, 0"),
    *same("cat stack", "[x, y * x], 1", "[x, y, x, unit, y, x], 0"),
    ("tg.expand(x[:, None], (2, 4, 3, 6))", "x[:, None].expand(2, 4, 3, 6)"),
    ("tg.block_broadcast(x, 2)", "x[..., None].expand(4, 6, 2)"),
    ("tg.pad(x, (1, 2, 0, 3), 5)", "F.pad(x, (1, 2, 0, 3), value=5)"),
    ("a, b = tg.chunk(x, 2, 1); a * b", "a, b = x.chunk(2, 1); a * b"),
    ("sum(a * a for a in tg.split(x, 1, 1))", "sum(a * a for a in x.split(1, 1))"),
    ("tg.fill_pad(tg.view(x, (3, 4), (2, 3)) * 2)", "F.pad(x[2:, 3:] * 2, (0, 1, 0, 1))"),
    ("tg.compact(tg.view(x, (3, 4), (2, 3)))", "x[2:, 3:]"),
    ("tg.with_dim_order(x * y, (1, 0))", "x * y"),
    ("tg.from_blocked(tg.to_blocked(x, (3, 4)) * 2, (4, 6))", "x * 2"),
    ("tg.gather_pattern(x, 2, 1)", "x[:, 1::2]"),
    # Gathers, scatters and writes.
    *same("gather", "x, 0, i", "x * y, 0, i[:1]", "x.T, 1, i.T"),
    *same("index_select", "x, 0, j", "x * y, 1, j", "x, 1, distinct"),
    ("tg.index(x, [j, j + 1])", "x[j, j + 1]"),
    ("tg.index(tg.reshape(x, (24,), alias=True), [j * 7])", "x.view(24)[j * 7]"),
    ("tg.index_select(x, 0, j, mask=j > 0)", "x[j] * (j > 0)[:, None]"),
    (
        "tg.paged_gather(x, distinct, distinct[1:] // 2, 2)",
        "x[distinct[1:][distinct // 2] // 2 * 2 + distinct % 2]",
    ),
    ("tg.bincount(i[0], 5, weights=row)", "row.new_zeros(5).index_add(0, i[0], row)"),
    *same("index_add", "x, 0, i[0], square, alpha=2"),
    ("tg.scatter(x, 0, i, y, reduce='add')", "x.scatter_add(0, i, y[:3])"),
    ("tg.scatter(x, 0, i, y, reduce='multiply')", "x.scatter_reduce(0, i, y[:3], 'prod')"),
    ("tg.scatter(x, 0, i[:1], y) * x", "x.scatter(0, i[:1], y[:1]) * x"),
    ("tg.index_put(x, [distinct], row)", "x.index_put([distinct], row)"),
    # Of the values that share a place, only the last has an effect.
    ("tg.index_put(x, [i[0]], square)", "square[[2, 4, 3, 5]] + x * 0"),
    *alike(
        "z = x * 1; z[1:3] = y[:2] * 2; z * z",
        "z = x * 2; z[:, ::2] += y[:, :3]; z[0] = 1.0; z.sin()",
        "z = x + y; z[0] = z[1] + 1; z[1] = row; z[2] *= 2; z[3, 1] = x[0, 0]; z[:, 5] = 0; z * x",
    ),
    ("tg.copy_(x * 1, row) * x", "row * x"),
    ("tg.scatter_(x * 1, 0, i[:1], y) * x", "x.scatter(0, i[:1], y[:1]) * x"),
    ("tg.index_put_(x * 1, [i[0]], square, True)", "x.index_put([i[0]], square, True)"),
    ("tg.index_add_(x * 1, 0, i[0], square)", "x.index_add(0, i[0], square)"),
    (
        "tg.scatter_update_(x[None] * 1, distinct[None], y[None, :3])",
        "x.index_copy(0, distinct, y[:3])[None]",
    ),
    ("tg.assemble_(x * 1, y[:2, :2], (1, 3))", "z = x * 1; z[1:3, 3:5] = y[:2, :2]; z"),
    (
        "tg.atomic_(x * 1, y[:2], (1, 0), 'max')",
        "torch.cat([x[:1], torch.maximum(x[1:3], y[:2]), x[3:]])",
    ),
    # Products.
    *same("matmul", "x, square", "x, row", "row, square", "row, row", "cube, x", "x.T, cube.mT"),
    ("tg.matmul(x, y, trans_b=True, bias=row[:4], relu=True)", "(x @ y.T + row[:4]).relu()"),
    ("tg.matmul(x, square, acc=y, scale=row)", "(x @ square + y) * row"),
    (
        "tg.head_matmul(cube, images[0, :3, :4])",
        "torch.einsum('mhk,hkn->mhn', cube, images[0, :3, :4])",
    ),
    ("tg.requantize(x, tg.float64, bias=row, scale=y)", "(x + row) * y"),
    ("tg.conv(images, filters, bias=row, padding=1)", "F.conv2d(images, filters, row, padding=1)"),
    ("tg.conv(images[0], filters, stride=2)", "F.conv2d(images[0], filters, stride=2)"),
    ("tg.conv(images, filters, dilation=2, padding=5)", "F.conv2d(images, filters, None, 1, 5, 2)"),
    ("tg.conv(images, filters[:, :2], groups=2)", "F.conv2d(images, filters[:, :2], groups=2)"),
    (
        "tg.conv(images, filters[:4, :1], groups=4, stride=(2, 1), padding=1)",
        "F.conv2d(images, filters[:4, :1], None, (2, 1), 1, 1, 4)",
    ),
    (
        "tg.conv(images, filters, stride=3, dilation=2, padding=4)",
        "F.conv2d(images, filters, None, 3, 4, 2)",
    ),
    (
        "tg.conv(images, filters[..., :1, :2], stride=4)",
        "F.conv2d(images, filters[..., :1, :2], None, 4)",
    ),
    ("tg.conv(deep, many, padding=1)", "F.conv2d(deep, many, padding=1)"),
    (
        "tg.conv(deep, many, stride=2, padding=[(0, 1)])",
        "F.conv2d(F.pad(deep, [0, 1] * 2), many, None, 2)",
    ),
    ("tg.conv(images[:, :, 0], filters[:, :, 0])", "F.conv1d(images[:, :, 0], filters[:, :, 0])"),
    (
        "tg.conv(images[:, None], filters[:, None, 1:])",
        "F.conv3d(images[:, None], filters[:, None, 1:])",
    ),
    ("tg.max_pool(images, 2)", "F.max_pool2d(images, 2)"),
    ("tg.max_pool(images, 3, 2, 1)", "F.max_pool2d(images, 3, 2, 1)"),
    ("tg.max_pool(images, 5, 1, 2)", "F.max_pool2d(images, 5, 1, 2)"),
]

EDGES = [
    *same("sigmoid tanh abs relu erf erfc exp sign atan asinh log1p", "edges"),
    *same("sqrt rsqrt log reciprocal", "edges.abs()", "whole * whole"),
    *same("asin acos atanh", "edges[:5]"),
    *same("silu gelu leaky_relu", "edges", module="F"),
    *same("gelu", "edges, approximate='tanh'", module="F"),
    *same("maximum minimum copysign atan2", "whole, other"),
    *same("hypot", "whole, other"),
    *same("pow", "whole.abs(), other.abs()", "whole, 2", "unit * (whole > 0), 0.5"),
    *same("clamp", "whole, -1, 1", "whole, 0", "whole, other, other + 1", "whole, other, -other"),
    *same("prod cumprod logcumsumexp amax amin", "whole, 0", "whole, 1"),
    *same("amax amin", "flat, (2, 3)"),
    *same("max min prod", "whole"),
    *same(
        "softmax log_softmax logsumexp", "edges, 0", "x.masked_fill(m & (x < x.amax(0)), -inf), 0"
    ),
    *same("where", "whole > 0, whole.sqrt(), 0.0"),
    ("tg.cummax(whole, 1).values", "whole.cummax(1).values"),
    ("tg.max(whole, 1).values", "whole.max(1).values"),
    ("tg.sort(whole, 1, True).values", "whole.sort(dim=1, descending=True, stable=True).values"),
    ("tg.max_pool(flat, 3, 2, 1)", "F.max_pool2d(flat, 3, 2, 1)"),
    ("tg.max_pool(flat - inf, 3, 1, 1)", "F.max_pool2d(flat - inf, 3, 1, 1)"),
    (
        "tg.scatter(whole, 0, i, other, reduce='multiply')",
        "whole.scatter_reduce(0, i, other[:3], 'prod')",
    ),
]

# They give no floats, make them from nothing, or work on 8- and 4-bit codes.
WITHOUT_GRADIENTS = """
all allclose any arange argmax argmin argsort bitcast bitwise_and bitwise_left_shift bitwise_not
bitwise_or bitwise_right_shift bitwise_xor ceil_div check depend dump empty empty_like eq full
full_like gcd ge gt isfinite isinf isnan le logical_and logical_not logical_or logical_xor lt
matmul_mx ne one_hot ones ones_like pack_mask print print_if quantize quantize_mx dequantize_mx
dequantize searchsorted signbit uniform unpack_mask zeros zeros_like
""".split()


def prepared(ours, theirs):
    names = [name for name in ARGUMENTS if re.search(rf"(?<![.\w]){name}\b", ours)]
    return function_of(names, ours), function_of(names, theirs), [ARGUMENTS[n] for n in names]


def check(ours, theirs, order):
    function, reference, arguments = prepared(ours, theirs)
    assert_same_gradients(function, reference, arguments, order)


@pytest.mark.parametrize("ours, theirs", SMOOTH, ids=[each[0] for each in SMOOTH])
def test_first_and_second_derivatives(ours, theirs):
    check(ours, theirs, order=1 if "'multiply'" in ours else 2)


@pytest.mark.parametrize("ours, theirs", EDGES, ids=[each[0] for each in EDGES])
def test_ties_and_edges(ours, theirs):
    check(ours, theirs, order=1)


@pytest.mark.parametrize("ours, theirs", SMOOTH + EDGES, ids=[each[0] for each in SMOOTH + EDGES])
def test_a_forward_and_a_backward_apart(ours, theirs):
    function, reference, arguments = prepared(ours, theirs)
    expected = gradients_by_autograd(reference, leaves(arguments))
    assert_all_close(gradients_apart(tg.jit(function), arguments), expected)


def test_every_op_has_a_case():
    used = set(re.findall(r"tg\.(\w+)\(", " ".join(ours for ours, _ in SMOOTH)))
    assert set(_core.ops) - used - set(WITHOUT_GRADIENTS) == set()


@pytest.mark.parametrize("name", ["silu", "gelu", "sigmoid", "tanh"])
def test_activations_are_finite_far_from_zero_in_f32(name):
    x = torch.tensor([-3e38, -1e20, -1e4, -104, -89, -20, 0, 20, 89, 1e4, 1e20])
    options = {"approximate": "tanh"} if name == "gelu" else {}
    gradient = tg.grad(lambda x: getattr(tg, name)(x, **options).sum())(x)
    wide = x.double().requires_grad_()
    getattr(torch.nn.functional, name)(wide, **options).sum().backward()
    torch.testing.assert_close(gradient.double(), wide.grad, rtol=1e-5, atol=1e-7)
    assert gradient[6] == {"sigmoid": 0.25, "tanh": 1}.get(name, 0.5)


def test_nan_gets_the_gradient_of_an_extreme():
    x = torch.tensor([[1, math.nan, 3, math.nan]] * 2, dtype=torch.float64)[None]
    for ours, theirs in [
        (tg.max, torch.max),
        (lambda x: tg.max(x, 2).values, lambda x: x.max(2).values),
        (lambda x: tg.max_pool(x, 4), lambda x: torch.nn.functional.max_pool1d(x, 4)),
    ]:
        actual = tg.grad(lambda x, f=ours: f(x).sum()).reference(x)
        assert torch.equal(actual, torch.func.grad(lambda x, f=theirs: f(x).sum())(x))
