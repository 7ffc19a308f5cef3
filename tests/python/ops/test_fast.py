"""precision="fast": within 1e-5 of f64, and right at the special values."""

import ml_dtypes
import numpy as np
import pytest

import tegula as tg

from .harness import Near, check

FUNCTIONS = {
    "exp(x": lambda x, y: np.exp(x),
    "exp2(x": lambda x, y: np.exp2(x),
    "sigmoid(x": lambda x, y: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "sqrt(x": lambda x, y: np.sqrt(x),
    "rsqrt(x": lambda x, y: 1 / np.sqrt(x),
    "reciprocal(x": lambda x, y: 1 / x,
    "div(x, y": lambda x, y: x / y,
    "exp_diff(x, y": lambda x, y: np.exp((x - y).astype(np.float32).astype(np.float64)),
}


@pytest.mark.every_isa
@np.errstate(all="ignore")
def test_every_binade_and_the_whole_range_of_exp(target):
    rng = np.random.default_rng(0)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 1, -1e30, 128, -150]
    anything = rng.integers(0, 2**32, 4000, np.uint32).view(np.float32)
    x = np.concatenate([special, anything, rng.uniform(-155, 130, 12000)]).astype(np.float32)
    y = rng.permutation(x)
    expected = {}
    for call, function in FUNCTIONS.items():
        true = function(x.astype(np.float64), y.astype(np.float64))
        expected[f"tg.{call}, precision='fast')"] = Near(true, "float32", 1, 1e-5 * abs(true))
    check(target, expected, {"x": x, "y": y})


def test_it_runs_other_code_except_in_f64():
    def source(dtype, precision):
        function = tg.jit(
            lambda x: tg.exp(x, precision=precision) * tg.rsqrt(x, precision=precision)
        )
        x = np.linspace(0, 9, 100).astype(dtype)
        function.verify(x)
        return function.compile(x).kernels[0].source

    for dtype in (np.float32, ml_dtypes.bfloat16):
        assert "fast_exp2" in source(dtype, "fast") and "fast_rsqrt" in source(dtype, "fast")
        assert "fast" not in source(dtype, "high")
    assert source(np.float64, "fast") == source(np.float64, "high")
