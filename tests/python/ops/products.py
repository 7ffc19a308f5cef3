"""What sums of products must come to."""

import numpy as np
import torch

from .harness import Near
from .numbers import compute_dtype, finfo, is_float, round_to

PAIRS = [(name, name) for name in ["float16", "bfloat16", "float32", "float64"]]
PAIRS += [(left, right) for left in ["int8", "uint8"] for right in ["int8", "uint8"]]


def long_sum(target):
    """A K that takes more than one block."""
    return 150 if target.is_simulated else 1700


def wide(array):
    return np.asarray(array).astype(np.float64)


def exactly(true, dtype):
    """For operands that are small integers. A sum of zeros may have either sign."""
    if is_float(dtype):
        return Near(np.asarray(true), dtype, any_zero=True)
    return np.asarray(true).astype(np.int64).astype(dtype)


def bounded(true, magnitudes, terms, operand_dtype, dtype=None):
    """Within the bound on a sum of `terms` products, whose sizes add up to `magnitudes`."""
    if not is_float(operand_dtype):
        return exactly(true, dtype or "int32")
    eps = float(finfo(compute_dtype(operand_dtype)).eps)
    slack = (terms + 4) * eps * np.asarray(magnitudes)
    return Near(np.asarray(true), dtype or operand_dtype, ulps=1, slack=slack)


def product(a, b, dtype=None):
    with np.errstate(invalid="ignore"):
        true, magnitudes = wide(a) @ wide(b), abs(wide(a)) @ abs(wide(b))
    return bounded(true, magnitudes, a.shape[-1], a.dtype.name, dtype)


def operand(dtype, shape, seed=0):
    """Floats with all their bits in use, or bytes from all of their range."""
    rng = np.random.default_rng(seed)
    if is_float(dtype):
        return round_to(rng.standard_normal(shape), dtype)
    return np.asarray(rng.integers(0, 256, shape)).astype(dtype)


def convolved(x, weight, padding=0, **options):
    """PyTorch's convolution in f64, with padding that may differ at the two ends."""
    count = weight.ndim - 2
    sides = [padding] * count if isinstance(padding, int) else padding
    pairs = [(side, side) if isinstance(side, int) else side for side in sides]
    padded = np.pad(wide(x), [(0, 0)] * (x.ndim - count) + pairs)
    convolve = getattr(torch.nn.functional, f"conv{count}d")
    return convolve(torch.from_numpy(padded), torch.from_numpy(wide(weight)), **options).numpy()


def convolution(x, weight, dtype=None, **options):
    true = convolved(x, weight, **options)
    magnitudes = convolved(abs(wide(x)), abs(wide(weight)), **options)
    return bounded(true, magnitudes, weight[0].size, x.dtype.name, dtype)
