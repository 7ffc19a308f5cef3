"""conv and max_pool, against PyTorch in f64."""

import numpy as np
import pytest
import torch

import tegula as tg
from fuzz.arrays import in_layout, small

from .fences import Fenced
from .harness import Near, check
from .numbers import edges, is_float, random
from .products import PAIRS, convolution, convolved, exactly, operand, wide


def call(op, options):
    return f"tg.{op}, {', '.join(f'{name}={value}' for name, value in options.items())})"


@pytest.mark.parametrize(
    ("shape", "weight", "options"),
    [
        ((2, 3, 70), (5, 3, 4), {}),
        ((4, 37), (6, 2, 3), {"stride": 3, "padding": [(4, 0)], "dilation": 2, "groups": 2}),
        ((2, 5, 9, 11), (7, 5, 1, 1), {}),
        ((1, 3, 23, 20), (8, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((2, 4, 9, 12), (6, 4, 2, 3),
         {"stride": (1, 2), "padding": (1, (0, 5)), "dilation": (3, 1)}),
        ((2, 6, 8, 19), (12, 1, 3, 3), {"padding": 1, "groups": 6}),
        ((1, 2, 2, 3), (3, 2, 4, 5), {"padding": 1}),
        ((2, 4, 5, 6, 7), (6, 2, 2, 3, 2),
         {"stride": (2, 1, 1), "padding": (1, 0, (2, 1)), "groups": 2}),
        ((1, 200, 5, 6), (40, 200, 3, 3), {"padding": 1}),
        ((0, 3, 5, 5), (2, 3, 2, 2), {}),
    ],
    ids=str,
)  # fmt: skip
def test_stride_padding_dilation_and_groups(target, shape, weight, options):
    x, w = small(0, shape, "float32"), small(1, weight, "float32")
    expected = {call("conv(x, w", options): exactly(convolved(x, w, **options), "float32")}
    check(Fenced(target), expected, {"x": x, "w": w})


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


@pytest.mark.parametrize("layout", [np.array, channels_last])
@pytest.mark.parametrize(
    ("dtype", "shape", "weight", "options"),
    [
        ("float32", (2, 21, 10, 19), (21, 1, 7, 7), {"padding": 3, "groups": 21}),
        ("bfloat16", (1, 12, 9, 20), (12, 4, 3, 3), {"padding": 1, "stride": 2, "groups": 3}),
        ("int8", (2, 6, 11, 9), (12, 1, 5, 4), {"padding": (2, (0, 3)), "groups": 6}),
        ("bfloat16", (2, 3, 13, 11), (20, 3, 7, 7), {"padding": 3, "stride": 2}),
        ("float16", (2, 34, 30), (32, 17, 3), {"padding": 2, "dilation": 2, "groups": 2}),
        ("float32", (3, 16, 5, 6), (19, 16, 1, 1), {}),
    ],
    ids=str,
)
def test_each_form_in_both_layouts(target, layout, dtype, shape, weight, options):
    x, w = layout(operand(dtype, shape)), layout(operand(dtype, weight, 1))
    expected = {call("conv(x, w", options): convolution(x, w, **options)}
    check(Fenced(target, is_large=True), expected, {"x": x, "w": w})


@pytest.mark.every_product_unit
@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_windows_are_read_in_place_at_any_image_size(target, dtype):
    w = channels_last(operand(dtype, (35, 160, 3, 3), 1))
    for shape in [(1, 160, 1, 1), (2, 160, 5, 7)] + [(1, 160, 30, 29)] * (not target.is_simulated):
        x = channels_last(operand(dtype, shape))
        expected = {"tg.conv(x, w, padding=1)": convolution(x, w, padding=1)}
        check(Fenced(target, is_large=True), expected, {"x": x, "w": w}, dynamic=True)


def test_a_channels_last_layer_is_one_kernel_with_its_epilogue():
    @tg.jit
    def layer(x, w, shift):
        return tg.with_dim_order(tg.relu(tg.conv(x, w, padding=1) + shift), (0, 2, 3, 1))

    x, w = (channels_last(np.ones(s, np.float32)) for s in [(2, 32, 9, 9), (48, 32, 3, 3)])
    (kernel,) = layer.compile(x, w, np.ones((48, 1, 1), np.float32)).kernels
    assert "in_runs" in kernel.source


@pytest.mark.every_isa
def test_every_remainder_of_the_places(target):
    w = small(1, (7, 3, 3, 3), "float32")
    sizes = [(1, width) for width in range(1, 131)] + [(height, 7) for height in range(1, 20)]
    for height, width in [*sizes[:: 5 if target.is_simulated else 1], (23, 67), (3, 600)]:
        x = small(width, (2, 3, height, width), "float32")
        expected = {"tg.conv(x, w, padding=1)": exactly(convolved(x, w, 1), "float32")}
        check(Fenced(target, is_large=width > 9), expected, {"x": x, "w": w}, dynamic=True)


def test_every_remainder_of_the_channels(target):
    """Channels specialise a kernel, but their valid extents do not."""
    code = (
        "part = tg.view(w, w.shape, (0, 0, 0), valid_shape=(outputs, inputs, 3)); "
        "tg.fill_pad(tg.conv(x, part, padding=1))"
    )
    x, w = small(0, (1, 23, 19), "int8"), small(1, (40, 23, 3), "int8")
    for outputs in range(41):
        inputs, kept = outputs % 24, np.zeros_like(w)
        kept[:outputs, :inputs] = w[:outputs, :inputs]
        given = {"x": x, "w": w, "outputs": outputs, "inputs": inputs}
        check(Fenced(target), {code: exactly(convolved(x, kept, 1), "int32")}, given)


def test_no_input_channels_sum_to_zero(target):
    given = {"x": np.ones((2, 0, 5), np.float32), "w": np.ones((3, 0, 2), np.float32)}
    check(target, {"tg.conv(x, w, bias=2)": np.full((2, 3, 4), 2, np.float32)}, given)


@pytest.mark.parametrize(
    ("dtypes", "layout"),
    [(PAIRS[0], "transposed"), (PAIRS[1], "sliced"), (PAIRS[3], "reversed"), (PAIRS[6], "stepped")],
    ids=str,
)
def test_dtypes_and_strides_within_the_bound(target, dtypes, layout):
    x = in_layout(operand(dtypes[0], (2, 5, 9, 11)), layout)
    w = in_layout(operand(dtypes[1], (7, 5, 3, 2), 1), layout)
    expected = {"tg.conv(x, w, padding=1)": convolution(x, w, padding=1)}
    check(Fenced(target), expected, {"x": x, "w": w})


def test_bias_and_scale_go_by_channel(target):
    x, w = operand("uint8", (2, 4, 6, 6)), operand("int8", (6, 2, 3, 3), 1)
    bias, scale = 999 * random("int32", 6), abs(operand("float32", 6)) / 300
    sums = convolved(x, w, 1, groups=2).astype(np.int32) + bias[:, None, None]
    scaled = sums.astype(np.float32) * scale[:, None, None]
    code = "tg.conv(x, w, padding=1, groups=2, bias=bias, scale=scale{})"
    expected = {
        code.format(""): scaled,
        code.format(", relu=True, out_dtype=tg.int8"): np.rint(scaled).clip(0, 127).astype(np.int8),
    }
    check(Fenced(target), expected, {"x": x, "w": w, "bias": bias, "scale": scale})


def test_nan_reaches_only_the_windows_that_hold_it(target):
    x, w = small(0, (2, 3, 9, 9), "float32"), small(1, (7, 3, 3, 3), "float32")
    true = convolved(x, w, 1)
    x[0, 2, 4, 8], true[0, :, 3:6, 7:] = np.nan, np.nan
    expected = {"tg.conv(x, w, padding=1)": exactly(true, "float32")}
    check(Fenced(target), expected, {"x": x, "w": w}, dynamic=True)


def pooled(x, **options):
    pool = getattr(torch.nn.functional, f"max_pool{x.ndim - 2}d")
    true = pool(torch.from_numpy(wide(x)), **options).numpy()
    return (
        Near(true, x.dtype.name, any_zero=True) if is_float(x.dtype.name) else true.astype(x.dtype)
    )


def test_a_ragged_image_ends_at_its_valid_extent(target):
    x, w = small(0, (1, 2, 9, 12), "float32"), small(1, (3, 2, 3, 3), "float32")
    tile = "t = tg.view(x, (2, 2, 8, 16), (0, 0, 4, 3)); "
    expected = {
        f"{tile}tg.compact(tg.conv(t, w, padding=1, stride=2))": exactly(
            convolved(x[..., 4:, 3:], w, 1, stride=2), "float32"
        ),
        f"{tile}tg.compact(tg.max_pool(t, 2))": pooled(x[..., 4:, 3:], kernel_size=2),
    }
    check(Fenced(target), expected, {"x": x, "w": w})


@pytest.mark.parametrize(
    ("dtype", "shape", "cases"),
    [
        ("float32", (2, 3, 70), [(1, None, 0), (4, None, 2), (3, 5, 1), (70, 1, 0)]),
        ("bfloat16", (2, 3, 9, 37), [(2, None, 0), (3, 2, 1), ((2, 5), (1, 3), (1, 2))]),
        ("int8", (1, 2, 5, 6, 7), [(2, None, 1), ((1, 3, 2), 1, (0, 1, 0))]),
        ("uint8", (3, 1, 4, 4), [(3, 1, 1)]),
    ],
)
def test_max_pool_propagates_nan_and_padding_never_wins(target, dtype, shape, cases):
    x = -abs(random(dtype, shape)) - np.ones((), dtype)
    x.reshape(-1)[: 3 * len(edges(dtype)) : 3] = edges(dtype)
    x[-1, -1] = -np.inf if is_float(dtype) else np.iinfo(dtype).min
    options = [dict(zip(["kernel_size", "stride", "padding"], case, strict=True)) for case in cases]
    expected = {call("max_pool(x", given): pooled(x, **given) for given in options}
    check(Fenced(target), expected, {"x": x})


def test_max_pool_of_any_size_with_one_kernel(target):
    for height, width in [(1, 1), (2, 33), (7, 64), (30, 35)]:
        x = random("float32", (2, 2, height, width))
        expected = {"tg.max_pool(x, 3, 2, 1)": pooled(x, kernel_size=3, stride=2, padding=1)}
        check(Fenced(target), expected, {"x": x}, dynamic=True)
