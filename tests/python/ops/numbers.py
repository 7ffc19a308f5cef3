"""Sample values of every dtype, and the arithmetic on their bits that comparisons need."""

import ml_dtypes
import numpy as np
import torch

from fuzz.arrays import DTYPES, FLOATS, INTEGERS, numpy_dtype

__all__ = ["DTYPES", "FLOATS", "INTEGERS", "numpy_dtype"]

WIDE_UNSIGNED = ["uint16", "uint32", "uint64"]


def is_float(dtype):
    return dtype in FLOATS


def width(dtype):
    return 8 * numpy_dtype(dtype).itemsize


def finfo(dtype):
    return ml_dtypes.finfo(numpy_dtype(dtype))


def limits(dtype):
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def compute_dtype(dtype):
    """Of a float dtype."""
    return "float64" if dtype == "float64" else "float32"


def allowed_ulps(dtype):
    """The bound on functions that take `precision`."""
    return 1 if width(dtype) == 16 else 4


@np.errstate(all="ignore")
def round_to(values, dtype):
    """Rounds once, where ml_dtypes would go from float64 to bfloat16 through float32."""
    values = np.asarray(values).astype(np.float64)
    if dtype == "bfloat16":
        step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 8, -133))
        values = np.asarray(np.rint(values / step) * step)
    return values.astype(numpy_dtype(dtype))


def wrap(integers, dtype):
    """Python ints as an array that keeps their low bits."""
    low_bits = np.asarray(np.asarray(integers, object) % 2**64, np.uint64)
    return low_bits.astype(dtype)


def ulp_distance(a, b):
    sign = np.uint64(1 << (8 * a.itemsize - 1))
    a, b = (x.view(f"u{x.itemsize}").astype(np.uint64) for x in (a, b))
    apart = np.maximum(a, b) - np.minimum(a, b)
    return np.where((a ^ b) & sign, (a & ~sign) + (b & ~sign), apart)


def to_torch(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.copy().view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def from_torch(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def every_code(dtype):
    if dtype == "bool":
        return np.array([False, True])
    return np.arange(2 ** width(dtype)).astype(f"uint{width(dtype)}").view(numpy_dtype(dtype))


def edges(dtype):
    if dtype == "bool":
        return every_code(dtype)
    if is_float(dtype):
        info = finfo(dtype)
        ends = [info.smallest_subnormal, info.smallest_normal, 1 + float(info.eps), info.max]
        sizes = [0, 0.5, 1, 1.5, 2, 2.5, 3, 7, 0.1, 100, np.inf, *map(float, ends)]
        return round_to([np.nan, *sizes, *(-float(size) for size in sizes)], dtype)
    low, high = limits(dtype)
    bits = width(dtype)
    near = [low, low + 1, -7, -2, -1, 0, 1, 2, 3, 6, bits - 1, bits, bits + 1, high // 2 + 1]
    return np.array(sorted({n for n in [*near, high - 1, high] if n >= low}), dtype)


def random(dtype, shape, seed=0):
    """Values of modest size."""
    rng = np.random.default_rng(seed)
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if is_float(dtype):
        return round_to(3 * rng.standard_normal(shape), dtype)
    return np.asarray(rng.integers(max(limits(dtype)[0], -20), 21, shape)).astype(dtype)


def random_bits(dtype, count, seed=0):
    """Values from all over the range."""
    if dtype == "bool":
        return random(dtype, count, seed)
    data = np.random.default_rng(seed).bytes(count * width(dtype) // 8)
    return np.frombuffer(data, numpy_dtype(dtype)).copy()


def samples(dtype, count=200, seed=0):
    """An odd number of values, so that a vector loop has a tail."""
    joined = [edges(dtype), random(dtype, count, seed), random_bits(dtype, count, seed)]
    return odd_length(np.concatenate(joined))


def odd_length(values):
    return values if len(values) % 2 else np.concatenate([values, values[:1]])


def pairs(dtype, count=150):
    """Every pair of edge values, and random pairs."""
    grids = np.meshgrid(edges(dtype), edges(dtype))
    x, y = (
        [grid.ravel(), random(dtype, count, seed), random_bits(dtype, count, seed)]
        for seed, grid in enumerate(grids)
    )
    return odd_length(np.concatenate(x)), odd_length(np.concatenate(y))


def with_edges(dtype, shape, seed=0):
    """An array for ops that only move elements."""
    values = random_bits(dtype, int(np.prod(shape)), seed)
    special = edges(dtype)[: (len(values) + 1) // 2]
    values[: 2 * len(special) : 2] = special
    return values.reshape(shape)
