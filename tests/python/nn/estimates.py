"""True values in f64, with how far arithmetic in f32 may stray from them."""

import dataclasses

import numpy as np
import torch

from ops.formats import encode, values_of
from ops.harness import Near

# Enough for a summation tree and a few functions of 4 ULP. It is 1/500 of a step of float16, so a
# result that was rounded to 16 bits on the way fails.
NOISE = 16 * float(np.finfo(np.float32).eps)
UNDERFLOW = 16 * float(np.finfo(np.float32).smallest_subnormal)
LARGEST_CODE = {"int8": 127, "float8_e4m3fn": 448, "float8_e5m2": 57344, "hifloat8": 32768}


def double(array, absent=0.0):
    return torch.from_numpy(np.asarray(absent if array is None else array).astype(np.float64))


def finite(tensor):
    return tensor.detach().nan_to_num(0, 0, 0)


def nearest_code(values, format):
    """Its value."""
    if format == "int8":
        return np.clip(np.rint(np.nan_to_num(values)), -128, 127)
    mode = "nearest_away" if format == "hifloat8" else "nearest_even"
    return values_of(format)[encode(values, format, mode, saturate=True)]


def decoded(codes, format):
    return codes.astype(np.float64) if format == "int8" else values_of(format)[codes.view(np.uint8)]


@dataclasses.dataclass
class Codes(Near):
    """The nearest code of `format` to some value within `slack` of `true`."""

    format: str = "int8"

    def accepts(self, actual):
        got = decoded(actual, self.format)
        low, high = (nearest_code(self.true + s, self.format) for s in (-self.slack, self.slack))
        return np.where(np.isnan(low), np.isnan(got), (low <= got) & (got <= high))


@dataclasses.dataclass
class Estimate:
    """The error is at most `NOISE * size`. Operands that are plain tensors are exact."""

    true: torch.Tensor
    size: torch.Tensor

    def __add__(self, other):
        return Estimate(self.true + other, self.size + abs(other))

    def __mul__(self, other):
        return Estimate(self.true * other, self.size * abs(other))

    def reshape(self, shape):
        return Estimate(self.true.reshape(shape), self.size.reshape(shape))

    def sum_to(self, shape):
        return Estimate(self.true.sum_to_size(shape), self.size.sum_to_size(shape))

    def to(self, dtype="float32"):
        slack = NOISE * finite(self.size).numpy() + UNDERFLOW
        return Near(self.true.detach().numpy(), str(dtype), slack=slack)

    def codes(self, format):
        near = self.to("uint8" if format == "hifloat8" else format)
        return Codes(**vars(near), format=format)
