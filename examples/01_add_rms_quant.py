"""Residual add, RMS norm and int8 quantisation, written as tensor code and run as one kernel."""

import timeit
from typing import Any

import ml_dtypes
import numpy as np

import tegula as tg


@tg.jit
def add_rms_quant(
    x: tg.Tensor, residual: tg.Tensor, gamma: tg.Tensor, eps: float = 1e-6
) -> tuple[tg.Tensor, tg.Tensor, tg.Tensor]:
    s = x + residual
    h = tg.cast(s, tg.float32)
    y = h * tg.rsqrt(tg.mean(h * h, dim=-1, keepdim=True) + eps) * gamma
    scale = tg.maximum(tg.amax(tg.abs(y), dim=-1, keepdim=True) / 127, 1e-30)
    return tg.cast(y / scale, tg.int8, rounding="nearest_even", saturate=True), scale, s


def in_numpy(x: Any, residual: Any, gamma: Any) -> tuple[Any, Any, Any]:
    s = x + residual
    h = s.astype(np.float32)
    y = h / np.sqrt(np.mean(h * h, axis=-1, keepdims=True) + 1e-6) * gamma.astype(np.float32)
    scale = np.maximum(np.abs(y).max(axis=-1, keepdims=True) / 127, 1e-30)
    return np.rint(y / scale).astype(np.int8), scale, s


random = np.random.default_rng(0)
x, residual = random.standard_normal((2, 512, 4096), np.float32).astype(ml_dtypes.bfloat16)
gamma = random.standard_normal(4096, np.float32).astype(ml_dtypes.bfloat16)

plan = add_rms_quant.compile(x, residual, gamma)
for kernel in plan.kernels:
    print(kernel.source)
print(plan.explain())

# The row count is a run-time value, so these few rows go through the very same kernel.
add_rms_quant.verify(x[:8], residual[:8], gamma)
print("Every pass and the compiled kernel match the calculator, bit for bit.")

# NumPy sums in another order, which can move a value across a rounding boundary.
codes = add_rms_quant(x, residual, gamma)[0]
assert np.abs(codes.astype(np.int32) - in_numpy(x, residual, gamma)[0]).max() <= 1

ours = min(timeit.repeat(lambda: add_rms_quant(x, residual, gamma), number=1, repeat=20))
theirs = min(timeit.repeat(lambda: in_numpy(x, residual, gamma), number=1, repeat=5))
print(
    f"512x4096 bf16: Tegula {ours * 1e3:.2f} ms, NumPy {theirs * 1e3:.2f} ms ({theirs / ours:.0f}x)"
)
