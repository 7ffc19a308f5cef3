"""Work that is shared among blocks, run on the shim with its race finder, against NumPy in f64."""

import ml_dtypes
import numpy as np
import pytest

import tegula as tg
from cuda_device import ON_REAL_GPU
from fuzz.arrays import in_layout
from gpu_calls import on_gpu
from test_cuda_matmul_runtime import launches
from test_cuda_runtime import needs_mock
from test_cuda_tiles import small_integers, wide
from test_row_kernels import bits, normal

pytestmark = pytest.mark.cuda

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def planned(function, *arguments):
    """The mock's GPU has two multiprocessors, but runs a plan for an H100's."""
    if ON_REAL_GPU:
        return on_gpu(function.compile, *arguments)
    return function.compile(*arguments, target="cuda:sm_90")


def steps(function, *arguments):
    return function.compile(*arguments, target="cuda:sm_90").steps(*arguments)


def run(function, *arguments):
    return on_gpu(planned(function, *arguments), *arguments)


@pytest.mark.parametrize("shape", [(1, 151936), (3, 140003)])
def test_a_long_row_is_split_and_keeps_its_bits(shape):
    function, x = tg.jit(lambda x: (x.sum(-1), x.argmax(-1), x.amin(-1))), normal(0, shape)
    assert steps(function, x)[0].blocks > 100
    total, place, least = run(function, x)
    assert bits(total) == bits(on_gpu(function.reference, x)[0])
    np.testing.assert_allclose(total, wide(x).sum(-1), atol=1e-3)
    assert (place.tolist(), least.tolist()) == (x.argmax(-1).tolist(), x.min(-1).tolist())


@pytest.mark.parametrize("shape", [(4099, 136), (40003, 40), (3000, 7), (5, 1032), (2, 700, 96)])
@pytest.mark.parametrize("layout", ["contiguous", "misaligned"])
def test_column_sums_have_the_bits_of_row_sums(shape, layout):
    x = in_layout(normal(0, shape).astype(BF16), layout)
    total = run(tg.jit(lambda x: x.to(tg.float32).sum(-2)), x)
    rows = np.ascontiguousarray(x.swapaxes(-1, -2)).astype(np.float32)
    assert bits(total) == bits(on_gpu(tg.sum.reference, rows, -1))
    np.testing.assert_allclose(total, wide(x).sum(-2), atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("length", [30001, 70000])
def test_a_long_scan_is_split(dtype, length):
    function, x = tg.jit(lambda x: x.cumsum(-1)), (normal(0, (2, length)) * 9).astype(dtype)
    assert len(steps(function, x)) == 3
    np.testing.assert_allclose(run(function, x), wide(x).cumsum(-1), atol=0.02, rtol=0)
    assert bits(run(function, x)) == bits(on_gpu(function.reference, x))


@pytest.mark.parametrize("count", [1, 8, 50])
def test_top_k_of_a_long_row_is_split_and_keeps_the_first_of_equals(count):
    function, x = tg.jit(lambda x: tg.topk(x, count)), np.round(normal(0, (2, 90001)) * 3)
    assert steps(function, x)[0].blocks > 20
    values, places = run(function, x)
    np.testing.assert_array_equal(places, np.argsort(-x, kind="stable")[:, :count])
    np.testing.assert_array_equal(values, np.take_along_axis(x, places, 1))


@pytest.mark.parametrize("width", [8, 50, 768])
@pytest.mark.parametrize("layout", ["contiguous", "misaligned"])
def test_rows_are_gathered_in_packs(width, layout):
    table = in_layout(normal(0, (99, width)).astype(BF16), layout)
    ids = np.random.default_rng(0).integers(0, 99, 37)
    function = tg.jit(lambda table, ids: table.index_select(0, ids))
    np.testing.assert_array_equal(run(function, table, ids), table[ids])
    with pytest.raises(IndexError):
        run(function, table, ids + 60)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int8"])
@pytest.mark.parametrize("is_turned", [False, True])
def test_few_rows_stream_their_weights(dtype, is_turned):
    function = tg.jit(lambda x, w: x @ w)
    w = small_integers(1, (1101, 72), dtype)
    w = np.asfortranarray(w) if is_turned else w
    for rows in (1, 2, 3, 4):
        x = small_integers(rows, (rows, 1101), dtype)
        assert "stream" in steps(function, x, w)[0].schedule
        result = run(function, x, w)
        np.testing.assert_array_equal(result, (wide(x) @ wide(w)).astype(result.dtype))


@pytest.mark.parametrize(("rows", "schedule"), [(1, "stream"), (3, "stream"), (19, "depth split")])
def test_four_bit_weights_are_decoded_where_they_are_multiplied(rows, schedule):
    @tg.jit
    def linear(x, packed, scales):
        weights = tg.dequantize(tg.bitcast(packed, tg.int4), scales, dtype=x.dtype, block_size=128)
        return tg.matmul(x, weights.T, out_dtype=tg.float32)

    codes = np.random.default_rng(0).integers(-8, 8, (40, 2048))
    packed = (codes[:, ::2] & 15 | (codes[:, 1::2] & 15) << 4).astype(np.uint8)
    x, scales = small_integers(0, (rows, 2048), "bfloat16"), small_integers(1, (40, 16), "bfloat16")
    assert schedule in steps(linear, x, packed, scales)[0].schedule
    weights = codes * np.repeat(wide(scales), 128, 1)
    np.testing.assert_array_equal(run(linear, x, packed, scales), wide(x) @ weights.T)


@needs_mock
@pytest.mark.parametrize(("rows", "first"), [(2, "cuLaunchKernel"), (80, "cublasLtMatmul")])
@pytest.mark.parametrize("dtype", [BF16, FP8])
def test_the_library_adds_the_bias_and_scales_fp8(rows, first, dtype, tmp_path):
    @tg.jit
    def layer(x, w, bias, a_scale, b_scale):
        scale = a_scale * b_scale if dtype == FP8 else None
        return tg.matmul(
            x, w.T, scale=scale, post_bias=bias, out_dtype=tg.bfloat16, allow_tf32=True
        )

    x, w = (small_integers(0, (n, 256), "float32").astype(dtype) for n in (rows, 272))
    arguments = [x, w, small_integers(2, (272,), "bfloat16"), *map(np.array, np.float32([0.5, 4]))]
    expected = wide(x) @ wide(w).T * (2 if dtype == FP8 else 1) + wide(arguments[2])
    result, calls = launches(layer, *arguments)
    assert calls == [first]
    np.testing.assert_array_equal(result, expected.astype(BF16))

    on_gpu(layer.compile, *arguments).export(tmp_path / "layer")
    (result,), calls = launches(tg.Plan.load(tmp_path / "layer"), *arguments)
    assert calls == [first]
    np.testing.assert_array_equal(result, expected.astype(BF16))


@pytest.mark.parametrize("rows", [80, 256])
def test_fp8_stays_off_its_own_tensor_cores_unless_that_is_allowed(rows):
    function = tg.jit(lambda x, w: tg.matmul(x, w.T, out_dtype=tg.float32))
    x, w = (small_integers(0, (n, 256), "float32").astype(FP8) for n in (rows, 272))
    calls = [step.schedule for step in steps(function, x, w) if step.kind == "library"]
    assert ["matmul of bfloat16" in call for call in calls] == [True] * (rows >= 256)
    np.testing.assert_array_equal(run(function, x, w), wide(x) @ wide(w).T)


@needs_mock
def test_a_bias_after_rounding_is_left_to_a_kernel():
    a, b = normal(0, (2, 176, 176)).astype(BF16)
    result, calls = launches(tg.jit(lambda a, b: a @ b + a[0]), a, b)
    assert calls == ["cublasLtMatmul", "cuLaunchKernel"]
    np.testing.assert_array_equal(result, on_gpu(tg.jit(lambda a, b: a @ b), a, b) + a[0])


@needs_mock
@pytest.mark.parametrize(("count", "call"), [(65535, "cublasLtMatmul"), (65536, "cuLaunchKernel")])
def test_a_call_that_the_library_refuses_late_runs_our_kernel(count, call):
    a, b = small_integers(0, (2, count, 5, 5), "float32")
    result, calls = launches(tg.jit(lambda a, b: a @ b, dynamic=True), a, b)
    assert calls == [call]
    np.testing.assert_array_equal(result, a @ b)


def write_after(x, w):
    y = x @ w
    w[...] += 1
    x[...] += 1
    return y + w[0]


def write_after_copying(x, w):
    left, right = x.clone(), w.clone()
    w[...] -= 1
    x[...] -= 1
    return left @ right


def write_in_a_loop(x, w):
    left, right = x * 2, w * 2
    for _ in tg.loop(2):
        w[...] += 1
        x[...] += 1
    return left @ right


@pytest.mark.parametrize("function", [write_after, write_after_copying, write_in_a_loop])
@pytest.mark.parametrize("rows", [1, 3, 70])
def test_a_product_reads_its_operands_as_they_were(function, rows):
    x, w = small_integers(0, (rows, 1024), "float32"), small_integers(1, (1024, 64), "float32")
    expected = {
        write_after: x @ w + w[0] + 1,
        write_after_copying: x @ w,
        write_in_a_loop: 4 * x @ w,
    }
    np.testing.assert_array_equal(run(tg.jit(function), x, w), expected[function])


def test_a_product_is_stored_only_after_the_sizes_and_checks_of_its_place():
    @tg.jit
    def placed(a, b, count):
        product = a @ b
        out = tg.empty((a[:count].shape[0], 8, 16))
        out[0] = product
        return out

    @tg.jit(dynamic=True)
    def reshaped(a, b, rows: tg.Size):
        return (a @ b).reshape(rows, 4)

    a, b = small_integers(0, (8, 1024), "float32"), small_integers(1, (1024, 16), "float32")
    np.testing.assert_array_equal(run(placed, a, b, np.array(1)), [a @ b])
    np.testing.assert_array_equal(on_gpu(reshaped, a, b, 32), (a @ b).reshape(32, 4))
    with pytest.raises(IndexError):
        run(placed, a, b, np.array(0))
    with pytest.raises(ValueError, match="reshape"):
        on_gpu(reshaped, a, b, 2)


def test_small_updates_share_a_launch_unless_they_overlap():
    @tg.jit
    def update(weights, slopes):
        for weight, slope in zip(weights, slopes, strict=True):
            weight[...] = weight * 0.5 - slope

    shapes = [(50,), (33, 70), (5000,), (1,), (0,), (64, 64)]
    weights, slopes = ([normal(seed, shape) for shape in shapes] for seed in (0, 1))
    assert len(on_gpu(update.compile, weights, slopes).kernels) == 1
    expected = [weight * 0.5 - slope for weight, slope in zip(weights, slopes, strict=True)]
    on_gpu(update, weights, slopes)
    assert bits(tuple(weights)) == bits(tuple(expected))

    memory, slopes = normal(2, 9000), [normal(3, 5000), normal(4, 4500), normal(5, 70)]
    expected, views = memory.copy(), lambda x: [x[:5000], x[4000:8500], x[:70]]
    update.reference(views(expected), slopes)
    on_gpu(update, views(memory), slopes)
    assert bits(memory) == bits(expected)
