"""Products with quantised weights that the user's own lines unpack, against NumPy in f64."""

import numpy as np
import pytest

import tegula as tg
from fuzz.arrays import any_bits, small

from .fences import Fenced
from .harness import check, run_code
from .numbers import round_to
from .packings import AWQ_SHIFTS, PACKINGS, spread
from .products import operand, product, wide


def layer(name, dtype, k, n, group):
    """The code of the weights, what it needs, and their values."""
    packing = PACKINGS[name]
    stored = {
        part: any_bits(seed, shape, kind) if kind else operand(dtype, shape, seed)
        for seed, (part, (shape, kind)) in enumerate(packing.stored(k, n, k // group).items())
    }
    codes, scales = packing.values(**stored)
    weights = round_to(wide(codes) * spread(wide(scales), k), dtype)
    return packing.code.format(k=k, n=n, g=group), {**stored, "shifts": AWQ_SHIFTS}, weights


def check_layer(target, name, dtype, k, n, group, counts=(1, 3, 4, 7, 50)):
    code, stored, weights = layer(name, dtype, k, n, group)
    for rows in counts:
        x = operand(dtype, (rows, k), rows)
        expected = {f"tg.matmul(x, {code}, out_dtype=tg.float32)": product(x, weights, "float32")}
        check(Fenced(target, is_large=rows > 1), expected, {"x": x, **stored}, dynamic=None)


@pytest.mark.parametrize(
    ("name", "dtype", "group"),
    [(name, "bfloat16", 32 if name in ("halves", "MXFP4") else 128) for name in PACKINGS]
    + [("int4", "float16", 64), ("GPTQ", "bfloat16", 32), ("GPTQ", "float32", 128)],
)
def test_each_packing_from_one_row_up(target, name, dtype, group):
    check_layer(target, name, dtype, 256 if target.is_simulated else 1152, 72, group)


@pytest.mark.every_product_unit
@pytest.mark.parametrize(
    ("name", "dtype", "k", "group"),
    [("uint4", "bfloat16", 352, 32), ("int8", "float16", 75, 25), ("GPTQ", "float32", 200, 40)],
)
def test_depths_and_groups_that_fill_no_whole_vectors(target, name, dtype, k, group):
    check_layer(target, name, dtype, k, 19, group, counts=(1, 2, 9))


def test_each_weight_is_rounded_as_written(target):
    code, stored, weights = layer("int4", "bfloat16", 128, 16, 128)
    function = f"tg.matmul(x, {code}, out_dtype=tg.float32)"
    for rows in (slice(5, 6), slice(40, 43), slice(None)):
        x = round_to(np.eye(128)[rows], "bfloat16")
        expected = product(x, weights, "float32")
        expected.slack, expected.ulps = np.zeros(()), 0
        check(target, {function: expected}, {"x": x, **stored}, dynamic=None)


def test_a_nan_scale_reaches_only_its_column(target):
    code, stored, weights = layer("int4", "bfloat16", 96, 7, 32)
    stored["s"][2, 2] = weights[64:, 2] = np.nan
    for rows in (1, 6):
        x = small(rows, (rows, 96), "bfloat16")
        check(
            Fenced(target), {f"x @ {code}": product(x, weights)}, {"x": x, **stored}, dynamic=None
        )


@pytest.mark.parametrize("machine", ["cpu:zen3", "cpu:zen4", "cpu:sapphirerapids"])
@pytest.mark.parametrize("name", ["int4", "GPTQ", "AWQ", "fp8"])
def test_the_weights_are_decoded_in_the_products_own_kernel(name, machine):
    code, stored, _ = layer(name, "bfloat16", 1024, 512, 128)
    function = tg.jit(lambda given: run_code(f"x @ {code}", {"tg": tg, **given}), dynamic=False)
    plan = function.compile({"x": operand("bfloat16", (1, 1024)), **stored}, target=machine)
    (kernel,) = plan.kernels
    assert "decode(" in kernel.source
    assert ("look_up" in kernel.source) == (name != "fp8")


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("joined", ["-1, x.shape[1]", "q.shape[0], -1"])
def test_the_sizes_of_a_packing_become_constants(joined, dynamic):
    weights = f"(tg.cat([q & 15, q >> 4], -1).to(x.dtype) * s).reshape({joined})"
    linear = tg.jit(eval(f"lambda x, q, s: x @ {weights}.T", {"tg": tg}), dynamic=dynamic)
    for groups, group in [(4, 64), (6, 32)]:
        q, s = any_bits(0, (24, groups, group // 2), "uint8"), operand("float32", (24, groups, 1))
        x = operand("float32", (2, groups * group))
        values = round_to(np.concatenate([q & 15, q >> 4], -1) * wide(s), "float32")
        expected = wide(x) @ wide(values).reshape(24, -1).T
        np.testing.assert_allclose(linear(x, q, s), expected, atol=1e-5 * abs(expected).max())
        plan = linear.compile(x, q, s, target="cpu:zen4")
        assert "look_up" in plan.kernels[0].source


def test_the_sizes_of_masked_activations_stay_run_time_values():
    gradient = tg.jit(lambda dy, x, mask: dy @ (x * mask).reshape(-1, x.shape[2]), dynamic=True)
    ones = np.ones((2, 7, 8), np.float32)
    gradient(np.ones((3, 10), np.float32), ones[:, :5].copy(), np.ones((2, 5, 8), np.uint8))
    with tg.no_compile():
        assert (gradient(np.ones((3, 14), np.float32), ones, ones.astype(np.uint8)) == 14).all()
