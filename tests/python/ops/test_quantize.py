"""Quantisation, MX blocks, and products of the narrow formats, against their formulas in NumPy."""

import numpy as np
import pytest
import torch

import tegula as tg

from .formats import FOUR_BITS, ladder, random_codes, rounded, stored, values_of
from .harness import Near, check, check_error, jit_of
from .numbers import edges, numpy_dtype, random, round_to

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MX = ["float8_e4m3fn", "float8_e5m2", "float4_e2m1"]
RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int8": (-128, 127), "uint8": (0, 255)}
RANGES |= {"int16": (-32768, 32767), "uint16": (0, 65535)}


def quantized(x, scale, dtype, zero_point=0):
    """The values, as float32."""
    steps = x.astype(np.float32) / np.asarray(scale).astype(np.float32)
    if dtype not in RANGES:
        return rounded(steps, dtype)
    steps = np.where(np.isnan(steps), 0, steps)
    if np.asarray(zero_point).dtype.kind == "f":
        whole = np.rint(steps + np.float32(zero_point))
    else:
        whole = np.rint(steps).astype(np.float64) + zero_point
    return np.clip(whole, *RANGES[dtype]).astype(np.int32).astype(np.float32)


def per_element(values, block, count, dim=-1):
    return np.repeat(values, block, dim).take(range(count), dim)


def block_maxima(x, block, dim=-1):
    return np.maximum.reduceat(np.abs(x), range(0, x.shape[dim], block), dim)


def mx(x, dtype, rounding="floor", dim=-1):
    """The values of the elements and of the scales, the maxima and the reciprocal scales."""
    x = x.astype(np.float64)
    top, largest = block_maxima(x, 32, dim), ladder(dtype)[0][-2]
    exponent = np.frexp(top)[1] - np.frexp(largest)[1]
    if rounding == "ceil":
        exponent += np.ldexp(top, -exponent) > largest
    scales = np.ldexp(1.0, np.where(top == 0, -127, np.clip(exponent, -127, 127)))
    scales[~np.isfinite(top)] = np.nan
    each = per_element(scales, 32, x.shape[dim], dim)
    q = rounded(np.where(np.isnan(each), 0, x / each), dtype)
    return [array.astype(np.float32) for array in (q, scales, top, 1 / scales)]


def test_quantize_and_dequantize(target):
    x = random("float32", (5, 43)) * 4
    x[0, : len(edges("float32"))] = edges("float32")
    x[1] = np.arange(-21, 22) / 4
    rng = np.random.default_rng(0)
    arguments = {"x": x, "half": x.astype(np.float16), "step": 0.5, "zero": 3}
    arguments |= {"rows": rng.random(5, np.float32), "row_zeros": rng.integers(0, 8, 5)}
    arguments |= {"blocks": rng.random((5, 3)).astype(numpy_dtype("bfloat16"))}
    arguments |= {"block_zeros": rng.integers(0, 8, (5, 3), np.uint8)}
    arguments |= {"tall": rng.random((3, 43), np.float32)}
    rows, row_zeros = arguments["rows"][:, None], arguments["row_zeros"][:, None]
    blocks, block_zeros = (per_element(arguments[n], 16, 43) for n in ("blocks", "block_zeros"))
    forms = [(dtype, "step", 0.5, 0) for dtype in [*RANGES, *MX, "hifloat8"]]
    forms += [(dtype, "0.001, zero", 0.001, 3) for dtype in ("uint4", "int8", "int16")]
    forms += [
        ("int8", "rows, row_zeros, dim=0", rows, row_zeros),
        ("float8_e4m3fn", "rows[:, None]", rows, 0),
        ("uint4", "step, 7.5", 0.5, 7.5),
        ("int8", "step, rows, dim=0", 0.5, rows),
        ("int4", "blocks, block_zeros, block_size=16", blocks, block_zeros),
        ("uint8", "blocks[:1], 7, dim=1, block_size=16", blocks[:1], 7),
        ("float4_e2m1", "tall, dim=0, block_size=2", per_element(arguments["tall"], 2, 5, 0), 0),
    ]
    expected = {"tg.quantize(half, 0.5)": quantized(arguments["half"], 0.5, "int8").astype(np.int8)}
    for dtype, form, scale, zero_point in forms:
        q = quantized(x, scale, dtype, zero_point)
        back = (q - zero_point).astype(np.float32) * np.asarray(scale).astype(np.float32)
        code = f"q = tg.quantize(x, {form}, dtype=tg.{dtype})"
        expected[f"{code}; q.float(), tg.dequantize(q, {form})"] = (q, back)
    arguments["sums"] = np.array([-(2**31), 2**31 - 1, 2**24 + 3], np.int32)
    exact = (arguments["sums"].astype(np.int64) - 2).astype(np.float32)
    expected["tg.dequantize(sums, step, 2, dtype=tg.bfloat16)"] = round_to(exact / 2, "bfloat16")
    for dtype in ("float8_e4m3fn", "float8_e5m2", "int4"):
        wanted = quantized(x, 2.0**-12, dtype)
        expected[f"tg.requantize(x, tg.{dtype}, scale=4096.0).float()"] = wanted
    check(target, expected, arguments)


def mx_input(width):
    """Rows from subnormal to huge, and blocks of zeros, with NaN, with inf, and at the limits."""
    x = np.ldexp(random("float32", (40, width)), np.linspace(-150, 123, 40, dtype=int)[:, None])
    x[20:29] = random("float32", (9, width))
    x[20, :32], x[21, 3], x[22, -1], x[23, 0] = 0, np.nan, -np.inf, np.finfo(np.float32).max
    x[24:29, 5] = [500, 448, np.nextafter(np.float32(448), 500), -96, 57344]
    return x


@pytest.mark.parametrize(("width", "dynamic"), [(96, None), (77, True)])
def test_mx(target, width, dynamic):
    x = mx_input(width)
    expected = {}
    cases = [("x", dtype, rounding, -1) for dtype in MX for rounding in ("floor", "ceil")]
    arguments = {"x": x, "half": x.astype(numpy_dtype("bfloat16"))}
    for name, dtype, rounding, dim in [*cases, ("half", MX[0], "floor", 0)]:
        q, scales, top, reciprocal = mx(arguments[name], dtype, rounding, dim)
        options = f"tg.{dtype}, dim={dim}, scale_rounding={rounding!r}, return_stats=True"
        results = f"(q.float(), s.float(), *stats, tg.dequantize_mx(q, s, dim={dim}))"
        back = q * per_element(scales, 32, x.shape[dim], dim)
        code = f"q, s, *stats = tg.quantize_mx({name}, {options}); {results}"
        expected[code] = (q, scales, top, reciprocal, back)
    check(target, expected, arguments, dynamic=dynamic)


def test_the_documented_mx_block():
    for rounding, code, value in [("floor", 127, 448), ("ceil", 128, 512)]:
        q, scales = tg.quantize_mx.reference(np.float32([500, 1]), scale_rounding=rounding)
        assert scales.view(np.uint8).tolist() == [code]
        assert tg.dequantize_mx.reference(q, scales)[0] == value


@tg.jit
def mx_by_tiles(x):
    out = tg.empty(x.shape)
    for i, j in tg.parallel(x.shape, step=(8, 64)):
        tg.assemble_(out, tg.dequantize_mx(*tg.quantize_mx(tg.view(x, (8, 64), (i, j)))), (i, j))
    return out


def test_mx_in_ragged_tiles(target):
    x = mx_input(77)[:37]
    q, scales = mx(x, MX[0])[:2]
    function = tg.jit(lambda arguments: mx_by_tiles(arguments["x"]))
    np.testing.assert_array_equal(target.call(function, {"x": x}), q * per_element(scales, 32, 77))


NORM = "h = x.float(); y = h * tg.rsqrt((h * h).mean(-1, keepdim=True) + 1e-6) * gamma"
GROUPS = (
    "n = (y.shape[1] + 127) // 128; "
    "groups = tg.pad(y, (0, 128 * n - y.shape[1])).reshape(y.shape[0], n, 128); "
    "scale = groups.abs().amax(-1) / 448; "
    "tg.quantize(y, scale, dtype=tg.float8_e4m3fn, block_size=128), scale"
)


@pytest.mark.parametrize(("width", "dynamic"), [(512, None), (300, None), (300, True)])
@pytest.mark.parametrize("step", ["tg.quantize_mx(y)", GROUPS], ids=["mx", "groups"])
def test_a_norm_and_its_quantisation_are_one_kernel(target, step, width, dynamic):
    code = f"{NORM}; {step}"
    function = jit_of(target, (code,), dynamic)
    compiles = tg.stats().compiles
    for rows in (7, 1, 33):
        arguments = {"x": random("bfloat16", (rows, width)), "gamma": random("bfloat16", width)}
        launches = tg.stats().launches
        q, scales = (result.astype(np.float32) for result in target.call(function, arguments)[code])
        assert tg.stats().launches == launches + 1
        h = arguments["x"].astype(np.float64)
        y = h / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-6) * arguments["gamma"].astype(float)
        each = per_element(scales, 128 if step == GROUPS else 32, width)
        # Half a step of 3 fraction bits, or of a subnormal; MX may clip.
        wanted = np.clip(y / each, -448, 448)
        np.testing.assert_allclose(q, wanted, rtol=1.0001 * 2**-4, atol=1.0001 * 2**-10)
        assert (block_maxima(q, 128 if step == GROUPS else 32) >= 256).all()
    assert tg.stats().compiles <= compiles + 1
    if (width, dynamic) == (300, None):
        target.call(function.verify, arguments)


def summed(a, b):
    slack = (a.shape[-1] + 4) * 2.0**-23 * (np.abs(a) @ np.abs(b))
    return Near(a @ b, "float32", 1, slack)


def operand(name, dtype, shape, arguments):
    """The code that makes it from bytes, and its values."""
    codes = random_codes(dtype, shape, seed=len(arguments))
    arguments[name] = stored(codes, dtype)
    return f"{name}.bitcast(tg.{dtype})", values_of(dtype)[codes]


def test_products_of_narrow_operands(target):
    arguments, expected = {"bytes": random("uint8", (9, 70))}, {}
    pairs = [("float8_e4m3fn", "float8_e5m2"), ("hifloat8", "float4_e2m1"), ("int4", "uint4")]
    for first, second in pairs:
        left, a = operand(f"a_{first}", first, (9, 70), arguments)
        right, b = operand(f"b_{second}", second, (70, 20), arguments)
        expected[f"{left} @ {right}"] = (a @ b).astype(np.int32) if "int" in first else summed(a, b)
    expected[f"tg.matmul(bytes, {left}, trans_b=True, scale=0.5)"] = np.float32(
        arguments["bytes"] @ a.T / 2
    )
    for dtype, result in [("float4_e2m1", np.float32), ("int4", np.int32)]:
        image, x = operand(f"x_{dtype}", dtype, (2, 3, 10), arguments)
        filters, w = operand(f"w_{dtype}", dtype, (4, 3, 2), arguments)
        wanted = torch.nn.functional.conv1d(torch.tensor(x), torch.tensor(w), padding=1)
        expected[f"tg.conv({image}, {filters}, padding=1)"] = wanted.numpy().astype(result)
    check(target, expected, arguments)


def test_matmul_mx(target):
    arguments = {}
    left, a = operand("a", "float8_e4m3fn", (2, 9, 70), arguments)
    right, b = operand("b", "float4_e2m1", (20, 70), arguments)
    for name, values in (("a_scale", a), ("b_scale", b)):
        codes = np.random.default_rng(0).integers(110, 140, (*values.shape[:-1], 3), np.uint8)
        arguments[name] = codes.view("float8_e8m0fnu")
        values *= per_element(np.ldexp(1.0, codes.astype(int) - 127), 32, 70)
    turned = "trans_a=True, trans_a_scale=True, trans_b=True, trans_b_scale=True"
    expected = {
        f"tg.matmul_mx({left}, a_scale, {right}.T, b_scale.T)": summed(a, b.T),
        f"tg.matmul_mx({left}[0].T, a_scale[0].T, {right}, b_scale, {turned})": summed(a[0], b.T),
    }
    check(target, expected, arguments)


@pytest.mark.parametrize("dtype", ["int4", "hifloat8"])
def test_a_dequantize_that_feeds_a_matmul_is_never_stored(target, dtype):
    arguments = {"x": random("float32", (9, 96)), "scale": np.abs(random("float32", (20, 3)))}
    weights, q = operand("q", dtype, (20, 96), arguments)
    zero_point = 2 if dtype in FOUR_BITS else None
    code = f"x @ tg.dequantize({weights}, scale, {zero_point}, block_size=32).T"
    w = np.float32(q - (zero_point or 0)) * per_element(arguments["scale"], 32, 96)
    launches = tg.stats().launches
    check(target, {code: summed(arguments["x"].astype(np.float64), w.T)}, arguments)
    assert tg.stats().launches == launches + 1


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("tg.quantize(x, 1.0, dtype=tg.int32)", TypeError),
        ("tg.quantize(x, 1.0, dtype=tg.float8_e8m0)", TypeError),
        ("tg.quantize(x, 1.0, 0, dtype=tg.float8_e5m2)", TypeError),
        ("tg.quantize(x, 1.0, True)", TypeError),
        ("tg.quantize(x, 1.0, 8, dtype=tg.int4)", OverflowError),
        ("tg.quantize(x, x[0], dim=0)", ValueError),
        ("tg.quantize(x[0], x)", ValueError),
        ("tg.quantize(x, x, block_size=16)", ValueError),
        ("tg.quantize(x, x, block_size=0)", ValueError),
        ("tg.dequantize(x, 1.0)", TypeError),
        ("tg.dequantize(x.to(tg.int8), 1.0, dtype=tg.int32)", TypeError),
        ("tg.quantize_mx(x.to(tg.float64))", TypeError),
        ("tg.quantize_mx(x, tg.hifloat8)", TypeError),
        ("tg.quantize_mx(x, dim=2)", IndexError),
        ("tg.dequantize_mx(x.to(tg.float8_e5m2), x[:, :2])", TypeError),
        ("tg.dequantize_mx(x.to(tg.float8_e5m2), x[:, :1].to(tg.float8_e8m0))", ValueError),
        ("tg.matmul_mx(x, x, x.T, x.T)", TypeError),
        ("tg.matmul(x.to(tg.float8_e5m2), x.T.to(tg.bfloat16))", TypeError),
        ("tg.matmul(x.to(tg.int4), x.T.to(tg.float4_e2m1))", TypeError),
        ("tg.matmul(x.to(tg.float8_e8m0), x.T.to(tg.float8_e8m0))", TypeError),
    ],
)
def test_bad_arguments(target, code, error):
    op = code.removeprefix("tg.").partition("(")[0]
    check_error(target, code, error, op, {"x": np.ones((3, 40), np.float32)})
