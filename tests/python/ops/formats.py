"""The dtypes that are for storage only, from their definitions, in exact arithmetic on codes."""

import functools
import re

import ml_dtypes
import numpy as np

MODES = ["nearest_even", "nearest_away", "floor", "ceil", "trunc", "odd"]
ML_DTYPES = {
    "float8_e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8_e5m2": ml_dtypes.float8_e5m2,
    "float8_e8m0": ml_dtypes.float8_e8m0fnu,
    "float4_e2m1": ml_dtypes.float4_e2m1fn,
    "int4": ml_dtypes.int4,
    "uint4": ml_dtypes.uint4,
}
STORAGE = [*ML_DTYPES, "hifloat8"]
FOUR_BITS = ["float4_e2m1", "int4", "uint4"]

# What would follow the maximum, the code of an overflow, and the code of NaN.
BEYOND = {
    "float8_e4m3fn": (480, 0x7F, 0x7F),
    "float8_e5m2": (65536, 0x7C, 0x7E),
    "float8_e8m0": (2.0**128, 0xFF, 0xFF),
    "float4_e2m1": (8, 0x7, 0),
    "hifloat8": (49152, 0x6F, 0x80),
}


def hifloat8_value(code):
    if code in (0x80, 0x6F, 0xEF):
        return {0x80: np.nan, 0x6F: np.inf, 0xEF: -np.inf}[code]
    bits, sign = f"{code:08b}"[1:], -1 if code & 0x80 else 1
    if bits.startswith("0000"):
        return sign * 2.0 ** (int(bits, 2) - 23) if code else 0.0
    fields = ["11(.)(...)(.)", "10(.)(..)(..)", "01(.)(.)(...)", "001(.)()(...)", "0001()()(...)"]
    s, e, m = next(filter(None, (re.fullmatch(field, bits) for field in fields))).groups()
    exponent = {"": 0, "0": 1, "1": -1}[s] * int("1" + e, 2)
    return sign * 2.0**exponent * int("1" + m, 2) / 2 ** len(m)


def codes_of(dtype):
    return np.arange(16 if dtype in FOUR_BITS else 256, dtype=np.uint8)


@functools.cache
def values_of(dtype):
    """By code."""
    if dtype == "hifloat8":
        return np.array([hifloat8_value(code) for code in range(256)])
    return codes_of(dtype).view(ML_DTYPES[dtype]).astype(np.float64)


@functools.cache
def ladder(dtype):
    """The magnitudes of a float in increasing order, one beyond the maximum, and their codes."""
    values = values_of(dtype)
    codes = np.flatnonzero(np.isfinite(values) & ~np.signbit(values))
    codes = codes[np.argsort(values[codes])]
    return np.append(values[codes], BEYOND[dtype][0]), np.append(codes, BEYOND[dtype][1])


def picks_upper(mode, size, lower, upper, upper_is_odd, negative):
    past_half = 2 * size - lower - upper
    return (size > lower) & {
        "nearest_even": (past_half > 0) | ((past_half == 0) & ~upper_is_odd),
        "nearest_away": past_half >= 0,
        "floor": negative,
        "ceil": ~negative,
        "trunc": False,
        "odd": upper_is_odd,
    }[mode]


def to_nibbles(x, dtype, mode, saturate):
    low, high = (-8, 7) if dtype == "int4" else (0, 15)
    if x.dtype.kind in "biu" and not saturate:
        return x.astype(np.uint8) & 15
    value = np.clip(np.nan_to_num(x.astype(np.float64)), -(2**31), 2**31 - 1)
    size, lower = np.abs(value), np.floor(np.abs(value))
    whole = lower + picks_upper(mode, size, lower, lower + 1, lower % 2 == 0, value < 0)
    whole = np.copysign(whole, value).astype(np.int64)
    return (np.clip(whole, low, high) if saturate else whole).astype(np.uint8) & 15


@np.errstate(all="ignore")
def encode(x, dtype, mode="nearest_even", saturate=False):
    """The code of each element, a byte each."""
    if dtype not in BEYOND:
        return to_nibbles(x, dtype, mode, saturate)
    is_large = x.dtype.kind in "iu" and x.itemsize == 8
    value = x.astype(np.longdouble if is_large else np.float64)
    sizes, codes = ladder(dtype)
    negative = np.signbit(value)
    size = np.clip(np.nan_to_num(np.abs(value)), sizes[0], sizes[-1])
    above = np.maximum(np.searchsorted(sizes, size), 1)
    tie = "nearest_away" if (dtype, mode) == ("float8_e8m0", "nearest_even") else mode
    upper_is_odd = codes[above - 1] % 2 == 0
    upward = picks_upper(tie, size, sizes[above - 1], sizes[above], upper_is_odd, negative)
    rung = above - 1 + (upward | (size == sizes[above]))
    stops = {"trunc": True, "odd": True, "floor": ~negative, "ceil": negative}.get(mode, False)
    rung = np.where(saturate | (stops & np.isfinite(value)), np.minimum(rung, len(sizes) - 2), rung)
    code, invalid = codes[rung], np.isnan(value)
    if dtype == "float8_e8m0":
        invalid |= value < 0
    else:
        signed = negative & ((code != 0) | (dtype != "hifloat8"))
        code = code | signed * (len(values_of(dtype)) // 2)
    return np.where(invalid, BEYOND[dtype][2], code).astype(np.uint8)


def rounded(x, dtype):
    """To nearest even, saturating; as float32."""
    return values_of(dtype)[encode(x, dtype, saturate=True)].astype(np.float32)


def stored(codes, dtype):
    """The bytes that hold them."""
    if dtype not in FOUR_BITS:
        return codes
    even = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
    return even[..., ::2] | even[..., 1::2] << 4


def random_codes(dtype, shape, largest=np.inf, seed=0):
    """Of finite values."""
    usable = np.flatnonzero(np.abs(values_of(dtype)) < largest)
    return np.random.default_rng(seed).choice(usable, shape).astype(np.uint8)
