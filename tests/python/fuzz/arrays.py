"""Random arrays, in every dtype and memory layout, from a description that prints as code."""

import ml_dtypes
import numpy as np

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
LAYOUTS = ["contiguous", "transposed", "sliced", "stepped", "reversed", "misaligned", "broadcast"]


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def values(rng, shape, name):
    dtype = numpy_dtype(name)
    if name == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if name in INTEGERS:
        limits = np.iinfo(dtype)
        plain = rng.integers(max(limits.min, -9), 10, shape).astype(dtype)
        special = np.array([limits.min, limits.max, 0, 1], dtype)
    else:
        plain = (rng.standard_normal(shape) * 3).astype(dtype)
        tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
        special = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, 0.5, 2.5, 300.0]).astype(
            dtype
        )
    # Mostly none: one NaN in a row would hide everything else that its reduction does.
    share = rng.choice([0, 0, 0.05])
    return np.where(rng.random(shape) < share, rng.choice(special, shape), plain).astype(dtype)


def in_layout(data, layout):
    """An array equal to `data` in the given layout. Broadcasting repeats its first row."""
    if layout == "misaligned":
        memory = np.zeros(data.nbytes + 1, np.uint8)
        result = np.ndarray(data.shape, data.dtype, memory, offset=1)
    elif data.ndim == 0 or layout == "contiguous":
        result = np.empty(data.shape, data.dtype)
    elif layout == "broadcast":
        return np.broadcast_to(data[:1].copy(), data.shape)
    elif layout == "transposed":
        result = np.empty(data.shape[::-1], data.dtype).T
    elif layout == "reversed":
        result = np.empty(data.shape, data.dtype)[(slice(None, None, -1),) * data.ndim]
    else:
        step = 2 if layout == "stepped" else 1
        whole = np.ones([step * size + 3 for size in data.shape], data.dtype)
        result = whole[tuple(slice(1, 1 + step * size, step) for size in data.shape)]
    result[...] = data
    return result


def array(seed, shape, dtype, layout):
    return in_layout(values(np.random.default_rng(seed), shape, dtype), layout)


def any_bits(seed, shape, dtype, layout="contiguous"):
    """Integers from all of their range."""
    data = np.random.default_rng(seed).integers(0, 2**32, shape).astype(dtype)
    return in_layout(data, layout)


def small(seed, shape, dtype, layout="contiguous"):
    """Integers so small that sums of their products are exact, in any order and any dtype."""
    least = 0 if dtype.startswith("u") else -4
    data = np.random.default_rng(seed).integers(least, 5, shape)
    return in_layout(np.asarray(data).astype(numpy_dtype(dtype)), layout)
