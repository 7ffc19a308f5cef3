"""Each CUDA schedule gives the right answer and the same bits, and compiles to good code."""

import re

import numpy as np
import pytest

import row_kernels
import tegula as tg
from cuda_assembly import NO_SPILLS, assemble
from fuzz.arrays import in_layout
from gpu_calls import on_gpu
from test_row_kernels import (
    JOBS,
    ODD_LAYOUTS,
    WIDTHS,
    arguments_for,
    as_tuple,
    bits,
    check_rms_norm_backward,
    normal,
)

pytestmark = pytest.mark.cuda


def steps_for_many_rows(function, job, width, architecture="sm_90"):
    """With the plan. A few long rows are split among blocks, and so take more kernels."""
    few = arguments_for(job, 2, width)
    many = [np.empty((1024, width), x.dtype) if x.ndim == 2 else x for x in few]
    plan = function.compile(*many, target=f"cuda:{architecture}")
    return plan, plan.steps(*many)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("width", [*WIDTHS, 64, 16384])
def test_one_kernel_matches_the_calculator_and_pytorch(job, width):
    function = tg.jit(getattr(row_kernels, job))
    assert len(steps_for_many_rows(function, job, width)[1]) == 1
    for rows in (0, 1, 2 if width > 4096 else 70):
        arguments = arguments_for(job, rows, width)
        JOBS[job][0](arguments, on_gpu(function, *arguments))
    on_gpu(function.verify, *arguments_for(job, 1 if width > 4096 else 5, width))


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("width", [24, 769, 4096])
def test_a_rows_bits_depend_on_neither_batch_strides_nor_schedule(job, width):
    plain, general = (tg.jit(getattr(row_kernels, job), dynamic=d) for d in (None, True))
    arguments = arguments_for(job, 70, width)
    whole = as_tuple(on_gpu(plain, *arguments))
    for rows in (slice(0, 1), slice(69, 70), slice(5, 8)):
        part = [argument[rows] if argument.ndim == 2 else argument for argument in arguments]
        assert bits(on_gpu(plain, *part)) == bits(tuple(result[rows] for result in whole))
    assert bits(on_gpu(plain, *(in_layout(x, "misaligned") for x in arguments))) == bits(whole)
    for layout in ODD_LAYOUTS:
        odd = [in_layout(argument, layout) for argument in arguments]
        assert bits(on_gpu(general, *odd)) == bits(on_gpu(plain, *map(np.ascontiguousarray, odd)))


@pytest.mark.parametrize("length", [5, 300, 5000, 70001])
def test_one_summation_order_serves_every_schedule(length):
    rows = normal(0, (40, length)) * 100
    columns = np.ascontiguousarray(rows.T)
    expected = on_gpu(tg.sum.reference, rows, -1)
    whole = tg.jit(lambda x: x.sum(), dynamic=True)
    schedules = [
        on_gpu(tg.jit(lambda x: x.sum(-1)), rows),
        on_gpu(tg.jit(lambda x: x.sum(-1)), columns.T),
        on_gpu(tg.jit(lambda x: x.sum(0)), columns),
        on_gpu(tg.jit(lambda x: x.sum(0), dynamic=True), columns),
        on_gpu(tg.jit(lambda x: (x.sum(0), x.amax(1))), columns)[0],
        np.array([on_gpu(whole, row) for row in rows]),
    ]
    for result in schedules:
        assert bits(result) == bits(expected)
    np.testing.assert_allclose(expected, rows.astype(np.float64).sum(-1), atol=0.05)


@pytest.mark.parametrize("shape", [(0, 64), (37, 769), (2100, 96), (3, 50, 256)])
def test_rms_norm_backward_is_at_most_two_kernels(shape):
    function = tg.jit(row_kernels.rms_norm_backward)
    arguments = [normal(0, shape), normal(1, shape), normal(2, shape[-1])]
    assert len(function.compile(*arguments, target="cuda:sm_90").steps(*arguments)) <= 2
    check_rms_norm_backward(arguments, on_gpu(function, *arguments))
    on_gpu(function.verify, *arguments)


def test_a_transpose_goes_through_shared_memory():
    function = tg.jit(lambda x: x.mT + 1)
    x = normal(0, (2, 130, 200))
    assert "(shared + " in on_gpu(function.compile, x).kernels[0].source
    assert np.array_equal(on_gpu(function, x), x.transpose(0, 2, 1) + 1)


def test_a_grid_may_pass_65535_blocks():
    x = np.broadcast_to(np.arange(66000, dtype=np.int32)[:, None], (66000, 1))
    function = tg.jit(lambda x: x.sum(-1), dynamic=True)
    assert np.array_equal(on_gpu(function, x), x[:, 0])


def test_exact_ops_give_the_cpus_bits():
    @tg.jit
    def exact(x, y):
        half = (x * y + x).to(tg.bfloat16) / y.to(tg.float16)
        codes = tg.cast(half * 50, tg.int8, rounding="nearest_even", saturate=True)
        return half, codes, tg.rsqrt(x.abs()), x % y, codes // 3, x.amax(-1), x.argmin(-1)

    x, y = normal(0, (2, 33, 1000))
    assert bits(on_gpu(exact, x, y)) == bits(exact(x, y))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_a_warp_finds_the_extremes_of_integers(dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (6, 256), dtype)
    # In some rows only the low bits differ.
    x[:3] = x[:3, :1] ^ (x[:3] & dtype(0xFFFF))
    x[5, 77], x[5, 200] = limits.min, limits.max
    largest, least = on_gpu(tg.jit(lambda x: (x.amax(-1), x.amin(-1))), x)
    assert (largest.tolist(), least.tolist()) == (x.max(-1).tolist(), x.min(-1).tolist())


@pytest.mark.parametrize("width", [64, 1000])
def test_the_tree_decides_which_zero_is_largest(width):
    x = np.random.default_rng(0).choice(np.float32([0.0, -0.0, -1.0]), (40, width))
    x[0, 7], x[1, 9] = np.nan, 3
    largest = tg.jit(lambda x: x.amax(-1))
    result = on_gpu(largest, x)
    np.testing.assert_array_equal(result, x.max(-1))
    assert bits(result[1:]) == bits(on_gpu(largest.reference, x)[1:])


@pytest.mark.parametrize(("architecture", "has_it"), [("sm_86", False), ("sm_89", True)])
def test_fp8_is_rounded_by_the_hardware_where_it_can_be(architecture, has_it):
    plan = tg.jit(lambda x: tg.quantize_mx(x)).compile(
        normal(0, (4, 256)), target=f"cuda:{architecture}"
    )
    assert (
        "cvt.rn.satfinite.e4m3x2" in assemble(plan.kernels[0].source, architecture)[0]
    ) == has_it


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("width", [128, 4096, 16384, 131072])
def test_row_kernels_load_16_bytes_at_a_time_and_do_not_spill(job, width):
    architecture = "sm_80" if width == 128 else "sm_90"
    function = tg.jit(getattr(row_kernels, job))
    plan, (_,) = steps_for_many_rows(function, job, width, architecture)
    kernel = plan.kernels[0]
    ptx, report = assemble(kernel.source, architecture)
    assert kernel.binary.startswith(b"\x7fELF")
    # Only a load through the read-only path can be issued before an earlier store.
    assert re.search(r"ld\.global\.nc\.(v4\.[bfu]32|v2\.[bfu]64)", ptx)
    assert re.search(r"st\.global\.(v4\.[bfu]32|v2\.[bfu]64)", ptx)
    assert NO_SPILLS in report
    assert "scratch" not in kernel.source
    if width <= 4096:
        assert re.search(r"F32 kept\d+\[\d+\]", kernel.source), "the row is not in registers"
