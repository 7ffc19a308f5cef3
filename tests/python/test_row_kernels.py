"""The main jobs: one kernel each, right on awkward shapes and layouts, and batch invariant."""

import re

import numpy as np
import pytest
import torch

import row_kernels
import tegula as tg
from fuzz.arrays import in_layout, numpy_dtype

WIDTHS = [1, 3, 769, 4096, 200003]
ODD_LAYOUTS = ["transposed", "sliced", "stepped", "reversed", "misaligned", "broadcast"]
EPSILON = float(np.finfo(np.float32).eps)


def normal(seed, shape, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(numpy_dtype(dtype))


def double(array):
    return torch.from_numpy(np.array(array, np.float64))


def check_add_rms_quant(arguments, results):
    x, residual, gamma = map(double, arguments)
    codes, scale, total = map(double, results)
    assert [result.dtype.name for result in results] == ["int8", "float32", "bfloat16"]
    assert torch.equal(total, (x + residual).float().bfloat16().double())
    y = total * torch.rsqrt((total * total).mean(-1, keepdim=True) + 1e-6) * gamma
    expected_scale = (y.abs().amax(-1, keepdim=True) / 127).clamp_min(1e-30)
    torch.testing.assert_close(scale, expected_scale, rtol=16 * EPSILON, atol=0)
    # The nearest code, but for values within rounding error of a half.
    assert ((codes - y / expected_scale).abs() <= 0.5 + 127 * 16 * EPSILON).all()


def check_softmax(arguments, result):
    expected = torch.softmax(double(arguments[0]), -1)
    torch.testing.assert_close(double(result), expected, rtol=16 * EPSILON, atol=0)


def check_layer_norm(arguments, result):
    x, weight, bias = map(double, arguments)
    expected = torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias)
    # Subtracting the mean leaves an error in proportion to the elements, which the norm magnifies.
    spread = (x - x.mean(-1, keepdim=True)).square().mean(-1, keepdim=True).add(1e-5).sqrt()
    size = x.abs().amax(-1, keepdim=True) / spread * weight.abs() + bias.abs()
    assert result.shape == expected.shape
    assert ((double(result) - expected).abs() <= 8 * EPSILON * size).all()


def check_rms_norm_backward(arguments, results):
    dy, x, gamma = map(double, arguments)
    inputs = [x.requires_grad_(), gamma.requires_grad_()]
    y = x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * gamma
    for result, expected in zip(results, torch.autograd.grad(y, inputs, dy), strict=True):
        torch.testing.assert_close(double(result), expected, rtol=1e-5, atol=1e-4)


JOBS = {
    "add_rms_quant": (check_add_rms_quant, "bfloat16", [2, 2, 1]),
    "softmax": (check_softmax, "float32", [2]),
    "layer_norm": (check_layer_norm, "float32", [2, 1, 1]),
}


def arguments_for(job, rows, width, layout="contiguous"):
    _, dtype, ranks = JOBS[job]
    shapes = [(rows, width)[-rank:] for rank in ranks]
    return [in_layout(normal(seed, shape, dtype), layout) for seed, shape in enumerate(shapes)]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def bits(results):
    return [np.ascontiguousarray(result).tobytes() for result in as_tuple(results)]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("width", WIDTHS)
def test_one_kernel_matches_the_calculator_and_pytorch(job, width, isa):
    function = tg.jit(getattr(row_kernels, job))
    for rows in (0, 1, 2 if width > 4096 else 70):
        arguments = arguments_for(job, rows, width)
        JOBS[job][0](arguments, function(*arguments))
    assert len(function.compile(*arguments_for(job, 32, width)).kernels) == 1
    function.verify(*arguments_for(job, 1 if width > 4096 else 5, width))


@pytest.mark.parametrize("job", JOBS)
def test_rows_too_long_to_keep_are_computed_anew(job):
    arguments = arguments_for(job, 2, 2_200_003)
    for dynamic in (True, False):
        function = tg.jit(getattr(row_kernels, job), dynamic=dynamic)
        JOBS[job][0](arguments, function(*arguments))
    assert "kept0 + j" not in function.compile(*arguments).kernels[0].source


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("layout", ODD_LAYOUTS)
def test_strides_change_no_bit(job, layout, isa):
    # The widths after the first are run-time values here, so each layout compiles little.
    plain, general = (tg.jit(getattr(row_kernels, job), dynamic=d) for d in (None, True))
    for width in WIDTHS:
        arguments = arguments_for(job, 2 if width > 4096 else 70, width, layout)
        expected = general(*map(np.ascontiguousarray, arguments))
        for function in (plain, general) if width == 769 else (general,):
            assert width > 4096 or len(function.compile(*arguments).kernels) == 1
            results = function(*arguments)
            JOBS[job][0](arguments, results)
            assert bits(results) == bits(expected)
    plain.verify(*arguments_for(job, 5, 769, layout))


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("width", [3, 769, 9000])
def test_a_row_has_the_same_bits_alone_in_any_batch_and_on_any_threads(job, width, threads):
    function = tg.jit(getattr(row_kernels, job))
    arguments = arguments_for(job, 1000, width)
    threads(1)
    whole = as_tuple(function(*arguments))
    with tg.no_compile():
        for count in (2, 3, 7):
            threads(count)
            assert bits(function(*arguments)) == bits(whole)
        for rows in (slice(0, 1), slice(999, 1000), slice(5, 8), slice(300, 317)):
            part = [argument[rows] if argument.ndim == 2 else argument for argument in arguments]
            assert bits(function(*part)) == bits(tuple(result[rows] for result in whole))


def test_one_summation_order_serves_every_schedule(isa, threads):
    """Along rows, along columns, split into chunks, and as partial totals beside row work."""
    threads(3)
    rows = normal(0, (40, 9001)) * 100
    columns = np.ascontiguousarray(rows.T)
    expected = tg.sum.reference(rows, -1)
    schedules = [
        tg.jit(lambda x: x.sum(-1))(rows),
        tg.jit(lambda x: x.sum(-1))(columns.T),
        tg.jit(lambda x: x.sum(0))(columns),
        tg.jit(lambda x: x.sum(0), dynamic=True)(columns),
        tg.jit(lambda x: (x.sum(0), x.amax(1)))(columns)[0],
        np.array(list(map(tg.jit(lambda x: x.sum(), dynamic=True), rows))),
    ]
    for result in schedules:
        assert bits(result) == bits(expected)
    np.testing.assert_allclose(expected, rows.astype(np.float64).sum(-1), atol=0.05)


@pytest.mark.parametrize("width", [5, 1100])
def test_a_column_sum_beside_row_work_has_the_same_bits_for_any_rows(width, isa):
    function = tg.jit(lambda x: (x.amax(1), (x + 1).sum(0)))
    for rows in (0, 1, 33, 255, 256, 4096, 4099):
        x = normal(rows, (rows, width)) * 100
        assert bits(function(x)[1:]) == bits((tg.sum.reference(x + np.float32(1), 0),))
    function.verify(x[:40])


def test_only_a_sum_of_many_rows_leaves_partial_totals():
    function = tg.jit(lambda x: (x.amax(1), (x + 1).sum(0)), dynamic=False)
    plans = [function.compile(normal(0, (rows, 1100))) for rows in (8, 4096)]
    assert ["temporary" in plan.explain() for plan in plans] == [False, True]


@pytest.mark.parametrize("width", [5, 300])
def test_columns_of_any_length_share_two_launches(width, isa):
    function = tg.jit(lambda x: (x.sum(0), (x > 300).any(0)), dynamic=True)
    for rows in (0, 1, 131, 4096, 4097):
        x = normal(rows, (rows, width)) * 100
        before = tg.stats().launches
        total, is_large = function(x)
        assert tg.stats().launches - before <= 2
        assert bits(total) == bits(tg.sum.reference(x, 0))
        assert np.array_equal(is_large, (x > 300).any(0))
    assert "totals the partial results" in tg.jit(function).compile(x[:, :5].copy()).explain()


def test_rows_that_are_overwritten_are_not_read_again():
    def normalize(x):
        totals = x.sum(0)
        x /= x.amax(1, keepdim=True)
        return totals

    x = normal(0, (9, 70))
    expected = tg.sum.reference(x, 0)
    assert np.array_equal(tg.jit(normalize)(x), expected)


@pytest.mark.parametrize("shape", [(0, 64), (1, 769), (37, 769), (4200, 96), (3, 50, 256)])
def test_rms_norm_backward_is_two_launches_and_reads_its_inputs_once(shape, isa):
    function = tg.jit(row_kernels.rms_norm_backward)
    arguments = [normal(0, shape), normal(1, shape), normal(2, shape[-1])]
    plan = function.compile(*arguments)
    first, second = re.findall(r" reads .*", plan.explain())
    assert len(plan.kernels) == 2
    assert all(f"argument {position}" in first for position in range(3))
    assert "argument" not in second

    before = tg.stats().launches
    results = function(*arguments)
    assert tg.stats().launches - before == (2 if shape[0] else 1)
    check_rms_norm_backward(arguments, results)
    function.verify(*arguments)


def test_outputs_too_large_for_the_cache_are_streamed_and_right(isa):
    x = normal(0, (2050, 4096))
    function = tg.jit(lambda x: (x * 2, x.to(tg.float64), x[:, 1:] + 1))
    assert any("store_or_stream" in kernel.source for kernel in function.compile(x).kernels)
    for result, expected in zip(
        function(x), (x * 2, x.astype(np.float64), x[:, 1:] + 1), strict=True
    ):
        assert np.array_equal(result, expected)


def test_indices_go_past_two_to_the_31():
    count = 2**31 + 77
    # Untouched zero pages cost no memory.
    data = np.zeros(count, np.uint8)
    data[[5, count - 3]] = [1, 9]
    assert tg.jit(lambda x: x.amax())(data) == 9
    assert tg.jit(lambda x: x[-4:] + x[4:8])(data).tolist() == [0, 10, 0, 0]
    far_apart = np.lib.stride_tricks.as_strided(data[5:], (2,), (count - 8,))
    assert tg.add(far_apart, 1).tolist() == [2, 10]
    tg.jit(lambda x: tg.copy_(x[-2:], 7))(data)
    assert data[-3:].tolist() == [9, 7, 7]
