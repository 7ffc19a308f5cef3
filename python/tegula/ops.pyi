# Written by tools/describe_ops.py from python/bindings/ops.cpp.
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from tegula._core import Array, DType, Scalar, Tensor
from tegula.results import ValuesAndIndices

Number: TypeAlias = float | np.number[Any] | Scalar | Tensor
Integer: TypeAlias = int | np.integer[Any] | Scalar | Tensor
Operand: TypeAlias = Number | Array
# NumPy's and PyTorch's dtypes serve too.
DTypeLike: TypeAlias = DType | Any
Rounding: TypeAlias = Literal["nearest_even", "nearest_away", "floor", "ceil", "trunc", "odd"]
Precision: TypeAlias = Literal["high", "fast"]

def full(
    shape: Integer | Sequence[Integer],
    value: Operand,
    *,
    dtype: DTypeLike | None = None,
    valid_shape: Integer | Sequence[Integer] | None = None,
) -> Any:
    """`value` everywhere. The dtype is by default bool, int64 or float32, after `value`."""

@overload
def zeros(
    shape: Integer | Sequence[Integer],
    *,
    dtype: DTypeLike | None = None,
    valid_shape: Integer | Sequence[Integer] | None = None,
) -> Any:
    """Zeros, by default float32."""

@overload
def zeros(
    *shape: Integer,
    dtype: DTypeLike | None = None,
    valid_shape: Integer | Sequence[Integer] | None = None,
) -> Any: ...
@overload
def ones(
    shape: Integer | Sequence[Integer],
    *,
    dtype: DTypeLike | None = None,
    valid_shape: Integer | Sequence[Integer] | None = None,
) -> Any:
    """Ones, by default float32."""

@overload
def ones(
    *shape: Integer,
    dtype: DTypeLike | None = None,
    valid_shape: Integer | Sequence[Integer] | None = None,
) -> Any: ...
@overload
def empty(
    shape: Integer | Sequence[Integer],
    *,
    dtype: DTypeLike | None = None,
    valid_shape: Integer | Sequence[Integer] | None = None,
) -> Any:
    """Unwritten elements, by default float32. The calculator refuses to read one."""

@overload
def empty(
    *shape: Integer,
    dtype: DTypeLike | None = None,
    valid_shape: Integer | Sequence[Integer] | None = None,
) -> Any: ...
@overload
def full_like(x: Tensor, value: Operand, *, dtype: DTypeLike | None = None) -> Tensor:
    """`value` everywhere, in the shape and dtype of `x`."""

@overload
def full_like(x: Operand, value: Operand, *, dtype: DTypeLike | None = None) -> Any: ...
@overload
def zeros_like(x: Tensor, *, dtype: DTypeLike | None = None) -> Tensor:
    """Zeros in the shape and dtype of `x`."""

@overload
def zeros_like(x: Operand, *, dtype: DTypeLike | None = None) -> Any: ...
@overload
def ones_like(x: Tensor, *, dtype: DTypeLike | None = None) -> Tensor:
    """Ones in the shape and dtype of `x`."""

@overload
def ones_like(x: Operand, *, dtype: DTypeLike | None = None) -> Any: ...
@overload
def empty_like(x: Tensor, *, dtype: DTypeLike | None = None) -> Tensor:
    """Unwritten elements in the shape and dtype of `x`."""

@overload
def empty_like(x: Operand, *, dtype: DTypeLike | None = None) -> Any: ...
def arange(
    start: Number, end: Number | None = None, step: Number = 1, *, dtype: DTypeLike | None = None
) -> Any:
    """`start + i * step` up to `end`, in int64 or float64 and then cast. `arange(end)` starts
    at 0."""

@overload
def cast(
    x: Tensor, dtype: DTypeLike, *, rounding: Rounding | None = None, saturate: bool = False
) -> Tensor:
    """Rounds each exact value once: by default toward zero to integers, else to nearest even
    (away for hifloat8). `saturate` clamps to the finite range."""

@overload
def cast(
    x: Operand, dtype: DTypeLike, *, rounding: Rounding | None = None, saturate: bool = False
) -> Any: ...
@overload
def bitcast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """The same bytes as another dtype. With another width, the last dim rescales."""

@overload
def bitcast(x: Operand, dtype: DTypeLike) -> Any: ...
def uniform(
    shape: Integer | Sequence[Integer],
    key: Operand,
    counter: Operand | Sequence[Operand] = (0, 0),
    *,
    rounds: int = 10,
    dtype: DTypeLike | None = None,
    within: Integer | Sequence[Integer] | None = None,
    offsets: Integer | Sequence[Integer] | None = None,
) -> Any:
    """Philox4x32 values in [0, 1), by default float32. With `within`, the window at `offsets`
    of a tensor of that shape."""

@overload
def exp(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """e to the power x. Integers give float32."""

@overload
def exp(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def exp2(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """2 to the power x. Integers give float32."""

@overload
def exp2(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def expm1(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """exp(x) - 1, accurate near 0. Integers give float32."""

@overload
def expm1(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def log(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The natural logarithm. Integers give float32."""

@overload
def log(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def log2(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The base-2 logarithm. Integers give float32."""

@overload
def log2(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def log10(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The base-10 logarithm. Integers give float32."""

@overload
def log10(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def log1p(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """log(1 + x), accurate near 0. Integers give float32."""

@overload
def log1p(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def sqrt(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The square root, correctly rounded. Integers give float32."""

@overload
def sqrt(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def rsqrt(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """1 / sqrt(x). Integers give float32."""

@overload
def rsqrt(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def reciprocal(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """1 / x, correctly rounded. Integers give float32."""

@overload
def reciprocal(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def erf(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The error function. Integers give float32."""

@overload
def erf(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def erfc(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """1 - erf(x), accurate for large x. Integers give float32."""

@overload
def erfc(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def sigmoid(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """1 / (1 + exp(-x)). Integers give float32."""

@overload
def sigmoid(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def sin(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The sine. Integers give float32."""

@overload
def sin(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def cos(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The cosine. Integers give float32."""

@overload
def cos(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def tan(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The tangent. Integers give float32."""

@overload
def tan(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def asin(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The inverse sine. Integers give float32."""

@overload
def asin(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def acos(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The inverse cosine. Integers give float32."""

@overload
def acos(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def atan(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The inverse tangent. Integers give float32."""

@overload
def atan(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def sinh(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The hyperbolic sine. Integers give float32."""

@overload
def sinh(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def cosh(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The hyperbolic cosine. Integers give float32."""

@overload
def cosh(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def tanh(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The hyperbolic tangent. Integers give float32."""

@overload
def tanh(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def asinh(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The inverse hyperbolic sine. Integers give float32."""

@overload
def asinh(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def acosh(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The inverse hyperbolic cosine. Integers give float32."""

@overload
def acosh(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def atanh(x: Tensor, *, precision: Precision = "high") -> Tensor:
    """The inverse hyperbolic tangent. Integers give float32."""

@overload
def atanh(x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def abs(x: Tensor) -> Tensor:
    """The magnitude. The lowest integer stays as it is."""

@overload
def abs(x: Operand) -> Any: ...
@overload
def neg(x: Tensor) -> Tensor:
    """-x."""

@overload
def neg(x: Operand) -> Any: ...
@overload
def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1; 0 for NaN."""

@overload
def sign(x: Operand) -> Any: ...
@overload
def signbit(x: Tensor) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0."""

@overload
def signbit(x: Operand) -> Any: ...
@overload
def ceil(x: Tensor) -> Tensor:
    """Rounds up to a whole number."""

@overload
def ceil(x: Operand) -> Any: ...
@overload
def floor(x: Tensor) -> Tensor:
    """Rounds down to a whole number."""

@overload
def floor(x: Operand) -> Any: ...
@overload
def trunc(x: Tensor) -> Tensor:
    """Rounds toward zero to a whole number."""

@overload
def trunc(x: Operand) -> Any: ...
@overload
def square(x: Tensor) -> Tensor:
    """x * x."""

@overload
def square(x: Operand) -> Any: ...
@overload
def isfinite(x: Tensor) -> Tensor:
    """Whether x is neither infinite nor NaN."""

@overload
def isfinite(x: Operand) -> Any: ...
@overload
def isnan(x: Tensor) -> Tensor:
    """Whether x is NaN."""

@overload
def isnan(x: Operand) -> Any: ...
@overload
def isinf(x: Tensor) -> Tensor:
    """Whether x is infinite."""

@overload
def isinf(x: Operand) -> Any: ...
@overload
def bitwise_not(x: Tensor) -> Tensor:
    """Flips every bit of an integer or bool."""

@overload
def bitwise_not(x: Operand) -> Any: ...
@overload
def logical_not(x: Tensor) -> Tensor:
    """Whether x is zero."""

@overload
def logical_not(x: Operand) -> Any: ...
@overload
def relu(x: Tensor) -> Tensor:
    """max(x, 0); NaN passes through."""

@overload
def relu(x: Operand) -> Any: ...
@overload
def silu(x: Tensor) -> Tensor:
    """x * sigmoid(x)."""

@overload
def silu(x: Operand) -> Any: ...
@overload
def round(x: Tensor, decimals: int = 0) -> Tensor:
    """Rounds to `decimals` places, ties to even."""

@overload
def round(x: Operand, decimals: int = 0) -> Any: ...
@overload
def leaky_relu(x: Tensor, negative_slope: Number = 0.01) -> Tensor:
    """x where it is positive, else x * negative_slope."""

@overload
def leaky_relu(x: Operand, negative_slope: Number = 0.01) -> Any: ...
@overload
def prelu(x: Tensor, weight: Operand) -> Tensor:
    """`leaky_relu` with one slope, or one for each entry of dim 1."""

@overload
def prelu(x: Operand, weight: Operand) -> Any: ...
@overload
def gelu(x: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """x times the normal distribution function of x, or its 'tanh' approximation."""

@overload
def gelu(x: Operand, approximate: Literal["none", "tanh"] = "none") -> Any: ...
@overload
def add(x: Tensor, y: Operand, *, alpha: Number = 1) -> Tensor:
    """x + alpha * y."""

@overload
def add(x: Operand, y: Operand, *, alpha: Number = 1) -> Any: ...
@overload
def sub(x: Tensor, y: Operand, *, alpha: Number = 1) -> Tensor:
    """x - alpha * y."""

@overload
def sub(x: Operand, y: Operand, *, alpha: Number = 1) -> Any: ...
@overload
def div(x: Tensor, y: Operand, *, precision: Precision = "high") -> Tensor:
    """x / y, correctly rounded. Integers give float32."""

@overload
def div(x: Operand, y: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def fmod(x: Tensor, y: Operand, *, precision: Precision = "high") -> Tensor:
    """The remainder with the sign of x."""

@overload
def fmod(x: Operand, y: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def remainder(x: Tensor, y: Operand, *, precision: Precision = "high") -> Tensor:
    """The remainder with the sign of y."""

@overload
def remainder(x: Operand, y: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def pow(x: Tensor, y: Operand, *, precision: Precision = "high") -> Tensor:
    """x to the power y. An integer to a negative power is 0, unless it is 1 or -1."""

@overload
def pow(x: Operand, y: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def hypot(x: Tensor, y: Operand, *, precision: Precision = "high") -> Tensor:
    """sqrt(x * x + y * y), without overflow on the way."""

@overload
def hypot(x: Operand, y: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def exp_diff(x: Tensor, y: Operand, *, precision: Precision = "high") -> Tensor:
    """exp(x - y), with the difference kept in the compute dtype."""

@overload
def exp_diff(x: Operand, y: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def atan2(y: Tensor, x: Operand, *, precision: Precision = "high") -> Tensor:
    """The angle of the point (x, y)."""

@overload
def atan2(y: Operand, x: Operand, *, precision: Precision = "high") -> Any: ...
@overload
def mul(x: Tensor, y: Operand) -> Tensor:
    """x * y."""

@overload
def mul(x: Operand, y: Operand) -> Any: ...
@overload
def floor_divide(x: Tensor, y: Operand) -> Tensor:
    """The quotient rounded down, as Python's //."""

@overload
def floor_divide(x: Operand, y: Operand) -> Any: ...
@overload
def ceil_div(x: Tensor, y: Operand) -> Tensor:
    """The quotient of integers, rounded up."""

@overload
def ceil_div(x: Operand, y: Operand) -> Any: ...
@overload
def maximum(x: Tensor, y: Operand) -> Tensor:
    """The larger; NaN propagates."""

@overload
def maximum(x: Operand, y: Operand) -> Any: ...
@overload
def minimum(x: Tensor, y: Operand) -> Tensor:
    """The smaller; NaN propagates."""

@overload
def minimum(x: Operand, y: Operand) -> Any: ...
@overload
def copysign(x: Tensor, y: Operand) -> Tensor:
    """The magnitude of x with the sign of y."""

@overload
def copysign(x: Operand, y: Operand) -> Any: ...
@overload
def gcd(x: Tensor, y: Operand) -> Tensor:
    """The greatest common divisor of integers."""

@overload
def gcd(x: Operand, y: Operand) -> Any: ...
@overload
def bitwise_and(x: Tensor, y: Operand) -> Tensor:
    """x & y, of integers or bools."""

@overload
def bitwise_and(x: Operand, y: Operand) -> Any: ...
@overload
def bitwise_or(x: Tensor, y: Operand) -> Tensor:
    """x | y, of integers or bools."""

@overload
def bitwise_or(x: Operand, y: Operand) -> Any: ...
@overload
def bitwise_xor(x: Tensor, y: Operand) -> Tensor:
    """x ^ y, of integers or bools."""

@overload
def bitwise_xor(x: Operand, y: Operand) -> Any: ...
@overload
def bitwise_left_shift(x: Tensor, y: Operand) -> Tensor:
    """x << y; 0 if y is negative or at least the width."""

@overload
def bitwise_left_shift(x: Operand, y: Operand) -> Any: ...
@overload
def bitwise_right_shift(x: Tensor, y: Operand) -> Tensor:
    """x >> y; only sign bits if y is negative or at least the width."""

@overload
def bitwise_right_shift(x: Operand, y: Operand) -> Any: ...
@overload
def logical_and(x: Tensor, y: Operand) -> Tensor:
    """Whether both are non-zero."""

@overload
def logical_and(x: Operand, y: Operand) -> Any: ...
@overload
def logical_or(x: Tensor, y: Operand) -> Tensor:
    """Whether either is non-zero."""

@overload
def logical_or(x: Operand, y: Operand) -> Any: ...
@overload
def logical_xor(x: Tensor, y: Operand) -> Tensor:
    """Whether just one is non-zero."""

@overload
def logical_xor(x: Operand, y: Operand) -> Any: ...
@overload
def clamp(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """x held within the bounds; NaN propagates, and min > max gives max."""

@overload
def clamp(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Any: ...
def combine(tensors: Sequence[Operand], op: Literal["sum", "prod", "max", "min"] = "sum") -> Any:
    """Joins same-shaped tensors from left to right, using those that are valid at each
    place."""

@overload
def eq(x: Tensor, y: Operand, *, packed: bool = False) -> Tensor:
    """x == y. With `packed`, its `pack_mask`."""

@overload
def eq(x: Operand, y: Operand, *, packed: bool = False) -> Any: ...
@overload
def ne(x: Tensor, y: Operand, *, packed: bool = False) -> Tensor:
    """x != y. With `packed`, its `pack_mask`."""

@overload
def ne(x: Operand, y: Operand, *, packed: bool = False) -> Any: ...
@overload
def lt(x: Tensor, y: Operand, *, packed: bool = False) -> Tensor:
    """x < y. With `packed`, its `pack_mask`."""

@overload
def lt(x: Operand, y: Operand, *, packed: bool = False) -> Any: ...
@overload
def le(x: Tensor, y: Operand, *, packed: bool = False) -> Tensor:
    """x <= y. With `packed`, its `pack_mask`."""

@overload
def le(x: Operand, y: Operand, *, packed: bool = False) -> Any: ...
@overload
def gt(x: Tensor, y: Operand, *, packed: bool = False) -> Tensor:
    """x > y. With `packed`, its `pack_mask`."""

@overload
def gt(x: Operand, y: Operand, *, packed: bool = False) -> Any: ...
@overload
def ge(x: Tensor, y: Operand, *, packed: bool = False) -> Tensor:
    """x >= y. With `packed`, its `pack_mask`."""

@overload
def ge(x: Operand, y: Operand, *, packed: bool = False) -> Any: ...
@overload
def pack_mask(m: Tensor) -> Tensor:
    """Packs bools eight to a uint8 along the last dim, the first in the lowest bit."""

@overload
def pack_mask(m: Operand) -> Any: ...
@overload
def unpack_mask(bits: Tensor, n: Number) -> Tensor:
    """The `n` bools that `pack_mask` packed."""

@overload
def unpack_mask(bits: Operand, n: Number) -> Any: ...
@overload
def where(cond: Tensor, x: Operand, y: Operand, *, packed: bool = False) -> Tensor:
    """x where `cond` holds, else y. With `packed`, `cond` is a packed mask."""

@overload
def where(cond: Operand, x: Operand, y: Operand, *, packed: bool = False) -> Any: ...
@overload
def masked_fill(x: Tensor, mask: Operand, value: Operand) -> Tensor:
    """x, with `value` where `mask` holds."""

@overload
def masked_fill(x: Operand, mask: Operand, value: Operand) -> Any: ...
@overload
def sum(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    dtype: DTypeLike | None = None,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Tensor:
    """The sum over `dim`, by default all dims. Integers and bools give int64."""

@overload
def sum(
    x: Operand,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    dtype: DTypeLike | None = None,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def prod(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    dtype: DTypeLike | None = None,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Tensor:
    """The product over `dim`, by default all dims. Integers and bools give int64."""

@overload
def prod(
    x: Operand,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    dtype: DTypeLike | None = None,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def mean(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    dtype: DTypeLike | None = None,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Tensor:
    """The mean of floats over `dim`, by default all dims."""

@overload
def mean(
    x: Operand,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    dtype: DTypeLike | None = None,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def var(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    *,
    keepdim: bool = False,
    expand: bool = False,
    correction: Number = 1,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Tensor:
    """The squared deviations from the mean, summed and divided by max(0, n - correction)."""

@overload
def var(
    x: Operand,
    dim: int | Sequence[int] | None = None,
    *,
    keepdim: bool = False,
    expand: bool = False,
    correction: Number = 1,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def amax(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Tensor:
    """The largest element over `dim`; NaN propagates."""

@overload
def amax(
    x: Operand,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def amin(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Tensor:
    """The smallest element over `dim`; NaN propagates."""

@overload
def amin(
    x: Operand,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def any(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Tensor:
    """Whether some element over `dim` is non-zero."""

@overload
def any(
    x: Operand,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def all(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Tensor:
    """Whether every element over `dim` is non-zero."""

@overload
def all(
    x: Operand,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def logsumexp(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Tensor:
    """log(sum(exp(x))) over `dim`, without overflow."""

@overload
def logsumexp(
    x: Operand,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def argmax(
    x: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | None = ...,
    keepdims: bool = ...,
) -> Tensor:
    """The index of the first NaN, or else of the first largest element."""

@overload
def argmax(
    x: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def argmin(
    x: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | None = ...,
    keepdims: bool = ...,
) -> Tensor:
    """The index of the first NaN, or else of the first smallest element."""

@overload
def argmin(
    x: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    axis: int | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def max_with_index(
    x: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    index_offset: Number = 0,
    axis: int | None = ...,
    keepdims: bool = ...,
) -> ValuesAndIndices:
    """(`amax`, `argmax` + index_offset)."""

@overload
def max_with_index(
    x: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    index_offset: Number = 0,
    axis: int | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def min_with_index(
    x: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    index_offset: Number = 0,
    axis: int | None = ...,
    keepdims: bool = ...,
) -> ValuesAndIndices:
    """(`amin`, `argmin` + index_offset)."""

@overload
def min_with_index(
    x: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    expand: bool = False,
    index_offset: Number = 0,
    axis: int | None = ...,
    keepdims: bool = ...,
) -> Any: ...
@overload
def merge_argmax(v1: Tensor, i1: Operand, v2: Operand, i2: Operand) -> ValuesAndIndices:
    """The winner of two partial results of `max_with_index`."""

@overload
def merge_argmax(v1: Operand, i1: Operand, v2: Operand, i2: Operand) -> Any: ...
@overload
def merge_argmin(v1: Tensor, i1: Operand, v2: Operand, i2: Operand) -> ValuesAndIndices:
    """The winner of two partial results of `min_with_index`."""

@overload
def merge_argmin(v1: Operand, i1: Operand, v2: Operand, i2: Operand) -> Any: ...
def max(
    x: Operand, dim: Any = None, keepdim: bool = False, *, axis: Any = ..., keepdims: bool = ...
) -> Any:
    """The largest element; with a dim, (values, indices); with a second tensor, `maximum`."""

def min(
    x: Operand, dim: Any = None, keepdim: bool = False, *, axis: Any = ..., keepdims: bool = ...
) -> Any:
    """The smallest element; with a dim, (values, indices); with a second tensor, `minimum`."""

@overload
def softmax(x: Tensor, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
    """exp(x), scaled to sum to 1 along `dim`."""

@overload
def softmax(x: Operand, dim: int, *, dtype: DTypeLike | None = None) -> Any: ...
@overload
def log_softmax(x: Tensor, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
    """x - logsumexp(x) along `dim`."""

@overload
def log_softmax(x: Operand, dim: int, *, dtype: DTypeLike | None = None) -> Any: ...
@overload
def permute(x: Tensor, dims: int | Sequence[int]) -> Tensor:
    """A view with the dims in the given order."""

@overload
def permute(x: Tensor, *dims: int) -> Tensor: ...
@overload
def permute(x: Operand, dims: int | Sequence[int]) -> Any: ...
@overload
def permute(x: Operand, *dims: int) -> Any: ...
@overload
def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dims swapped."""

@overload
def transpose(x: Operand, dim0: int, dim1: int) -> Any: ...
@overload
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """A view with a new dim of size 1."""

@overload
def unsqueeze(x: Operand, dim: int) -> Any: ...
@overload
def squeeze(
    x: Tensor, dim: int | Sequence[int] | None = None, *, axis: int | Sequence[int] | None = ...
) -> Tensor:
    """A view without those of the given dims, by default all, that have size 1."""

@overload
def squeeze(
    x: Operand, dim: int | Sequence[int] | None = None, *, axis: int | Sequence[int] | None = ...
) -> Any: ...
@overload
def view(
    x: Tensor,
    shape: Integer | Sequence[Integer],
    offsets: Integer | Sequence[Integer],
    *,
    valid_shape: Integer | Sequence[Integer] | None = None,
) -> Tensor:
    """The window of `shape` at `offsets`. What overhangs x is not valid, and is never
    touched."""

@overload
def view(
    x: Operand,
    shape: Integer | Sequence[Integer],
    offsets: Integer | Sequence[Integer],
    *,
    valid_shape: Integer | Sequence[Integer] | None = None,
) -> Any: ...
@overload
def split(x: Tensor, sizes: Any, dim: int = 0, *, axis: int = ...) -> tuple[Tensor, ...]:
    """Views of consecutive pieces: of one size, the last perhaps shorter, or of each listed
    size."""

@overload
def split(x: Operand, sizes: Any, dim: int = 0, *, axis: int = ...) -> Any: ...
@overload
def chunk(x: Tensor, chunks: int, dim: int = 0, *, axis: int = ...) -> tuple[Tensor, ...]:
    """Views of at most `chunks` equal pieces, the last perhaps shorter."""

@overload
def chunk(x: Operand, chunks: int, dim: int = 0, *, axis: int = ...) -> Any: ...
@overload
def reshape(
    x: Tensor,
    shape: Integer | Sequence[Integer],
    *,
    valid_shape: Integer | Sequence[Integer] | None = None,
    alias: bool = False,
) -> Tensor:
    """The same elements in row-major order; one size may be -1. Only with `alias` may the
    result be written."""

@overload
def reshape(
    x: Tensor,
    *shape: Integer,
    valid_shape: Integer | Sequence[Integer] | None = None,
    alias: bool = False,
) -> Tensor: ...
@overload
def reshape(
    x: Operand,
    shape: Integer | Sequence[Integer],
    *,
    valid_shape: Integer | Sequence[Integer] | None = None,
    alias: bool = False,
) -> Any: ...
@overload
def reshape(
    x: Operand,
    *shape: Integer,
    valid_shape: Integer | Sequence[Integer] | None = None,
    alias: bool = False,
) -> Any: ...
@overload
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """A reshape that joins a run of dims."""

@overload
def flatten(x: Operand, start_dim: int = 0, end_dim: int = -1) -> Any: ...
@overload
def clone(x: Tensor) -> Tensor:
    """A copy."""

@overload
def clone(x: Operand) -> Any: ...
@overload
def stop_gradient(x: Tensor) -> Tensor:
    """`x`, but no gradient flows back through it. A view inside jit, and a copy outside."""

@overload
def stop_gradient(x: Operand) -> Any: ...
@overload
def with_dim_order(x: Tensor, order: int | Sequence[int]) -> Tensor:
    """A copy whose dims lie in memory in `order`, from the outermost, also when it is
    returned."""

@overload
def with_dim_order(x: Tensor, *order: int) -> Tensor: ...
@overload
def with_dim_order(x: Operand, order: int | Sequence[int]) -> Any: ...
@overload
def with_dim_order(x: Operand, *order: int) -> Any: ...
@overload
def expand(
    x: Tensor,
    shape: Integer | Sequence[Integer],
    *,
    valid_shape: Integer | Sequence[Integer] | None = None,
) -> Tensor:
    """x broadcast to `shape`, where -1 keeps a size."""

@overload
def expand(
    x: Tensor, *shape: Integer, valid_shape: Integer | Sequence[Integer] | None = None
) -> Tensor: ...
@overload
def expand(
    x: Operand,
    shape: Integer | Sequence[Integer],
    *,
    valid_shape: Integer | Sequence[Integer] | None = None,
) -> Any: ...
@overload
def expand(
    x: Operand, *shape: Integer, valid_shape: Integer | Sequence[Integer] | None = None
) -> Any: ...
@overload
def block_broadcast(x: Tensor, width: Number) -> Tensor:
    """A new last dim holding `width` copies of each element."""

@overload
def block_broadcast(x: Operand, width: Number) -> Any: ...
@overload
def repeat_interleave(
    x: Tensor, repeats: Number, dim: int | None = None, *, axis: int | None = ...
) -> Tensor:
    """Each entry of `dim` repeated in place. Without a dim, x is flattened first."""

@overload
def repeat_interleave(
    x: Operand, repeats: Number, dim: int | None = None, *, axis: int | None = ...
) -> Any: ...
@overload
def flip(x: Tensor, dims: int | Sequence[int] | None) -> Tensor:
    """x with the given dims reversed."""

@overload
def flip(x: Tensor, *dims: int) -> Tensor: ...
@overload
def flip(x: Operand, dims: int | Sequence[int] | None) -> Any: ...
@overload
def flip(x: Operand, *dims: int) -> Any: ...
def cat(tensors: Sequence[Operand], dim: int = 0, *, axis: int = ...) -> Any:
    """The tensors joined along `dim`."""

def stack(tensors: Sequence[Operand], dim: int = 0, *, axis: int = ...) -> Any:
    """Same-shaped tensors joined along a new dim."""

@overload
def pad(x: Tensor, pad: Integer | Sequence[Integer], value: Number = 0) -> Tensor:
    """x with `value` around it. `pad` holds a (before, after) pair for each of the last dims,
    last dim first."""

@overload
def pad(x: Operand, pad: Integer | Sequence[Integer], value: Number = 0) -> Any: ...
@overload
def triu(x: Tensor, diagonal: Number = 0) -> Tensor:
    """Zero below the given diagonal of the last two dims."""

@overload
def triu(x: Operand, diagonal: Number = 0) -> Any: ...
@overload
def tril(x: Tensor, diagonal: Number = 0) -> Tensor:
    """Zero above the given diagonal of the last two dims."""

@overload
def tril(x: Operand, diagonal: Number = 0) -> Any: ...
@overload
def fill_pad(x: Tensor, value: Number = 0) -> Tensor:
    """x with `value` outside its valid box; the result is wholly valid."""

@overload
def fill_pad(x: Operand, value: Number = 0) -> Any: ...
@overload
def compact(x: Tensor) -> Tensor:
    """A copy of the valid box of x."""

@overload
def compact(x: Operand) -> Any: ...
@overload
def copy_(dst: Tensor, src: Operand) -> Tensor:
    """Writes `src`, broadcast and cast, to `dst`, as if `src` were read first. Returns
    `dst`."""

@overload
def copy_(dst: Operand, src: Operand) -> Any: ...
@overload
def gather(
    x: Tensor, dim: int, index: Operand, *, mask: Operand | None = None, fill: Number = 0
) -> Tensor:
    """x along `dim` at `index`, which has one entry for each element of the result."""

@overload
def gather(
    x: Operand, dim: int, index: Operand, *, mask: Operand | None = None, fill: Number = 0
) -> Any: ...
@overload
def index_select(
    x: Tensor, dim: int, index: Operand, *, mask: Operand | None = None, fill: Number = 0
) -> Tensor:
    """The slices of `dim` at `index`, which may have any rank."""

@overload
def index_select(
    x: Operand, dim: int, index: Operand, *, mask: Operand | None = None, fill: Number = 0
) -> Any: ...
@overload
def index(
    x: Tensor, indices: Sequence[Operand], *, mask: Operand | None = None, fill: Number = 0
) -> Tensor:
    """NumPy's `x[tuple(indices)]`, for integer tensors that broadcast. Negative ones count from
    the end."""

@overload
def index(
    x: Operand, indices: Sequence[Operand], *, mask: Operand | None = None, fill: Number = 0
) -> Any: ...
@overload
def gather_pattern(x: Tensor, period: Number, phase: Number = 0) -> Tensor:
    """A copy of `x[..., phase::period]`."""

@overload
def gather_pattern(x: Operand, period: Number, phase: Number = 0) -> Any: ...
@overload
def paged_gather(
    pool: Tensor,
    index: Operand,
    block_table: Operand,
    block_size: int,
    *,
    dim: int = 0,
    width: Number | None = None,
    transpose: bool = False,
    paged: bool = False,
    mask: Operand | None = None,
    fill: Number = 0,
    axis: int = ...,
) -> Tensor:
    """`index_select` at `block_table[p // block_size] * block_size + p % block_size` for each p
    of `index`. With `paged`, `pool` is laid out as `scatter_update_` writes it."""

@overload
def paged_gather(
    pool: Operand,
    index: Operand,
    block_table: Operand,
    block_size: int,
    *,
    dim: int = 0,
    width: Number | None = None,
    transpose: bool = False,
    paged: bool = False,
    mask: Operand | None = None,
    fill: Number = 0,
    axis: int = ...,
) -> Any: ...
@overload
def one_hot(x: Tensor, num_classes: Number, *, dtype: DTypeLike | None = None) -> Tensor:
    """A new last dim with 1 at each class and 0 elsewhere, by default in int64."""

@overload
def one_hot(x: Operand, num_classes: Number, *, dtype: DTypeLike | None = None) -> Any: ...
@overload
def searchsorted(sorted_sequence: Tensor, values: Operand, *, right: bool = False) -> Tensor:
    """Where each value would go in the sorted last dim: before its equals, or with `right`
    after them."""

@overload
def searchsorted(sorted_sequence: Operand, values: Operand, *, right: bool = False) -> Any: ...
@overload
def scatter(
    x: Tensor,
    dim: int,
    index: Operand,
    src: Operand,
    *,
    reduce: Literal["add", "multiply"] | None = None,
    mask: Operand | None = None,
    unique: bool = False,
) -> Tensor:
    """A copy of x with `src` written along `dim` at `index`, or joined to what is there by
    `reduce`."""

@overload
def scatter(
    x: Operand,
    dim: int,
    index: Operand,
    src: Operand,
    *,
    reduce: Literal["add", "multiply"] | None = None,
    mask: Operand | None = None,
    unique: bool = False,
) -> Any: ...
@overload
def scatter_(
    x: Tensor,
    dim: int,
    index: Operand,
    src: Operand,
    *,
    reduce: Literal["add", "multiply"] | None = None,
    mask: Operand | None = None,
    unique: bool = False,
) -> Tensor:
    """As `scatter`, in place. Returns x."""

@overload
def scatter_(
    x: Operand,
    dim: int,
    index: Operand,
    src: Operand,
    *,
    reduce: Literal["add", "multiply"] | None = None,
    mask: Operand | None = None,
    unique: bool = False,
) -> Any: ...
@overload
def index_put(
    x: Tensor,
    indices: Sequence[Operand],
    values: Operand,
    accumulate: bool = False,
    *,
    mask: Operand | None = None,
    unique: bool = False,
) -> Tensor:
    """A copy of x with `values` written, or added, at `x[tuple(indices)]`."""

@overload
def index_put(
    x: Operand,
    indices: Sequence[Operand],
    values: Operand,
    accumulate: bool = False,
    *,
    mask: Operand | None = None,
    unique: bool = False,
) -> Any: ...
@overload
def index_put_(
    x: Tensor,
    indices: Sequence[Operand],
    values: Operand,
    accumulate: bool = False,
    *,
    mask: Operand | None = None,
    unique: bool = False,
) -> Tensor:
    """As `index_put`, in place. Returns x."""

@overload
def index_put_(
    x: Operand,
    indices: Sequence[Operand],
    values: Operand,
    accumulate: bool = False,
    *,
    mask: Operand | None = None,
    unique: bool = False,
) -> Any: ...
@overload
def index_add(
    x: Tensor,
    dim: int,
    index: Operand,
    source: Operand,
    *,
    alpha: Number = 1,
    mask: Operand | None = None,
    unique: bool = False,
) -> Tensor:
    """A copy of x with the slices of `alpha * source` added to those of `dim` at `index`."""

@overload
def index_add(
    x: Operand,
    dim: int,
    index: Operand,
    source: Operand,
    *,
    alpha: Number = 1,
    mask: Operand | None = None,
    unique: bool = False,
) -> Any: ...
@overload
def index_add_(
    x: Tensor,
    dim: int,
    index: Operand,
    source: Operand,
    *,
    alpha: Number = 1,
    mask: Operand | None = None,
    unique: bool = False,
) -> Tensor:
    """As `index_add`, in place. Returns x."""

@overload
def index_add_(
    x: Operand,
    dim: int,
    index: Operand,
    source: Operand,
    *,
    alpha: Number = 1,
    mask: Operand | None = None,
    unique: bool = False,
) -> Any: ...
@overload
def scatter_update_(
    cache: Tensor,
    index: Operand,
    src: Operand,
    *,
    dim: int = -2,
    paged: bool = False,
    chunk: int = 1,
    mask: Operand | None = None,
    unique: bool = False,
    axis: int = ...,
) -> Tensor:
    """Writes token s of `src[b]` to position `p = index[b, s // chunk] + s % chunk` of
    `cache[b]`, or with `paged` to slot `p % P` of `cache[p // P]`, where P is the size of
    the token dim, `dim`. An index of -1 skips its tokens. Returns `cache`."""

@overload
def scatter_update_(
    cache: Operand,
    index: Operand,
    src: Operand,
    *,
    dim: int = -2,
    paged: bool = False,
    chunk: int = 1,
    mask: Operand | None = None,
    unique: bool = False,
    axis: int = ...,
) -> Any: ...
@overload
def bincount(x: Tensor, length: Number, *, weights: Operand | None = None) -> Tensor:
    """How often each of 0 to `length - 1` occurs in the 1-D x, or the sum of its weights."""

@overload
def bincount(x: Operand, length: Number, *, weights: Operand | None = None) -> Any: ...
@overload
def cumsum(x: Tensor, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
    """The running sum along `dim`, with dtypes as `sum` has them."""

@overload
def cumsum(x: Operand, dim: int, *, dtype: DTypeLike | None = None) -> Any: ...
@overload
def cumprod(x: Tensor, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
    """The running product along `dim`, with dtypes as `prod` has them."""

@overload
def cumprod(x: Operand, dim: int, *, dtype: DTypeLike | None = None) -> Any: ...
@overload
def cummax(x: Tensor, dim: int) -> ValuesAndIndices:
    """The running maximum along `dim`, and its indices. NaN wins, and of equals the last."""

@overload
def cummax(x: Operand, dim: int) -> Any: ...
@overload
def cummin(x: Tensor, dim: int) -> ValuesAndIndices:
    """As `cummax`, for the minimum."""

@overload
def cummin(x: Operand, dim: int) -> Any: ...
@overload
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(x), dim)) without overflow. It is computed in float64."""

@overload
def logcumsumexp(x: Operand, dim: int) -> Any: ...
@overload
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, *, axis: int = ...
) -> ValuesAndIndices:
    """The sorted values, and their indices. Always stable."""

@overload
def sort(x: Operand, dim: int = -1, descending: bool = False, *, axis: int = ...) -> Any: ...
@overload
def argsort(x: Tensor, dim: int = -1, descending: bool = False, *, axis: int = ...) -> Tensor:
    """The indices of `sort`."""

@overload
def argsort(x: Operand, dim: int = -1, descending: bool = False, *, axis: int = ...) -> Any: ...
@overload
def topk(
    x: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    *,
    index_offset: Number = 0,
    algorithm: Literal["auto", "merge", "select"] = "auto",
    axis: int = ...,
) -> ValuesAndIndices:
    """The best k values in order, and their indices plus `index_offset`. `algorithm` is only a
    hint for speed."""

@overload
def topk(
    x: Operand,
    k: int,
    dim: int = -1,
    largest: bool = True,
    *,
    index_offset: Number = 0,
    algorithm: Literal["auto", "merge", "select"] = "auto",
    axis: int = ...,
) -> Any: ...
@overload
def sort_runs(
    x: Tensor,
    run: int = 32,
    *,
    dim: int = -1,
    descending: bool = True,
    index_offset: Number = 0,
    axis: int = ...,
) -> ValuesAndIndices:
    """Sorts each `run` neighbours. The indices are positions in x, plus `index_offset`."""

@overload
def sort_runs(
    x: Operand,
    run: int = 32,
    *,
    dim: int = -1,
    descending: bool = True,
    index_offset: Number = 0,
    axis: int = ...,
) -> Any: ...
@overload
def merge_runs(
    v: Tensor,
    i: Operand,
    run: int,
    *,
    ways: int = 2,
    k: int | None = None,
    dim: int = -1,
    descending: bool = True,
    axis: int = ...,
) -> ValuesAndIndices:
    """Merges each `ways` neighbouring sorted runs of values and indices into one, and keeps the
    first k of each."""

@overload
def merge_runs(
    v: Operand,
    i: Operand,
    run: int,
    *,
    ways: int = 2,
    k: int | None = None,
    dim: int = -1,
    descending: bool = True,
    axis: int = ...,
) -> Any: ...
def topk_merge(
    parts: Sequence[Sequence[Operand]],
    k: int,
    *,
    dim: int = -1,
    largest: bool = True,
    axis: int = ...,
) -> Any:
    """The best k, or all if there are fewer, of a list of sorted (values, indices)."""

def associative_scan(combine: Any, tensors: Any, dim: int, *, reverse: bool = False) -> Any:
    """The running totals along `dim` of a tuple of tensors of one shape, by an associative and
    elementwise `combine(left, right)`. That takes two tuples of 0-d tensors, of which
    `left` comes earlier in the scan, and returns one. A lone tensor may stand for each
    tuple."""

def reduce(
    combine: Any,
    tensors: Any,
    dim: int | Sequence[int] | None,
    initial: Any,
    keepdim: bool = False,
    *,
    keepdims: bool = ...,
) -> Any:
    """The totals over `dim` by a `combine` as in `associative_scan`, which must be commutative
    too; `verify` checks that. `initial` has a number for each tensor, and is joined in
    once."""

@overload
def assemble_(
    dst: Tensor,
    src: Any,
    offsets: Integer | Sequence[Integer] | None = None,
    *,
    parallel: bool = False,
) -> Tensor:
    """Writes the valid box of `src` to `dst` at `offsets`, without any overhang. Or `src` is a
    list of (src, offsets), of which later ones win; `parallel` promises that they do not
    overlap. Returns `dst`."""

@overload
def assemble_(
    dst: Operand,
    src: Any,
    offsets: Integer | Sequence[Integer] | None = None,
    *,
    parallel: bool = False,
) -> Any: ...
@overload
def atomic_(
    dst: Tensor,
    src: Operand,
    offsets: Integer | Sequence[Integer],
    op: Literal["add", "max", "min"] = "add",
) -> Tensor:
    """As `assemble_`, but joins each element to what is there, so parallel iterations may
    overlap. Returns `dst`."""

@overload
def atomic_(
    dst: Operand,
    src: Operand,
    offsets: Integer | Sequence[Integer],
    op: Literal["add", "max", "min"] = "add",
) -> Any: ...
def check(cond: Operand, message: str) -> Any:
    """Raises a ValueError unless the scalar, or all of the tensor, holds."""

@overload
def depend(tensors: Any) -> Any:
    """Makes the tensors complete in memory before anything later starts, so nothing fuses
    across it."""

@overload
def depend(*tensors: Any) -> Any: ...
@overload
def print_if(cond: Operand, fmt: str, args: Any = ()) -> Any:
    """If the scalar `cond` holds, prints the line `fmt`, with each {} replaced by a scalar or a
    tensor's valid box."""

@overload
def print_if(cond: Operand, fmt: str, *args: Any) -> Any: ...
@overload
def dump(x: Operand, path: Any, args: Any = (), *, cond: Operand = True) -> Any:
    """If the scalar `cond` holds, writes the valid box of x as a .npy file. The scalars in
    `args` fill each {} in `path`."""

@overload
def dump(x: Operand, path: Any, *args: Any, cond: Operand = True) -> Any: ...
def allclose(
    a: Operand, b: Operand, rtol: Number = 1e-05, atol: Number = 1e-08, equal_nan: bool = False
) -> Any:
    """Whether every a is within atol + rtol * abs(b) of b: a Python bool, or inside `jit` a
    run-time scalar."""

@overload
def matmul(
    a: Tensor,
    b: Operand,
    *,
    out_dtype: DTypeLike | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    acc: Operand | None = None,
    bias: Operand | None = None,
    scale: Operand | None = None,
    post_bias: Operand | None = None,
    relu: bool = False,
    out_layout: Literal["nd", "nz"] = "nd",
    allow_tf32: bool = False,
) -> Tensor:
    """`acc + a @ b`, summed in float32, float64 or int32, and passed through `requantize`.
    `out_layout='nz'` applies `to_blocked`."""

@overload
def matmul(
    a: Operand,
    b: Operand,
    *,
    out_dtype: DTypeLike | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    acc: Operand | None = None,
    bias: Operand | None = None,
    scale: Operand | None = None,
    post_bias: Operand | None = None,
    relu: bool = False,
    out_layout: Literal["nd", "nz"] = "nd",
    allow_tf32: bool = False,
) -> Any: ...
@overload
def head_matmul(a: Tensor, b: Operand, *, out_dtype: DTypeLike | None = None) -> Tensor:
    """One product for each head: [m, heads, k] by [heads, k, n] gives [m, heads, n]."""

@overload
def head_matmul(a: Operand, b: Operand, *, out_dtype: DTypeLike | None = None) -> Any: ...
@overload
def requantize(
    acc: Tensor,
    dtype: DTypeLike,
    *,
    bias: Operand | None = None,
    scale: Operand | None = None,
    post_bias: Operand | None = None,
    relu: bool = False,
) -> Tensor:
    """In order: adds `bias`, multiplies by `scale` in float32 (float64 stays), adds
    `post_bias`, applies relu, and casts to nearest even, saturating to integers and to 8-
    and 4-bit floats."""

@overload
def requantize(
    acc: Operand,
    dtype: DTypeLike,
    *,
    bias: Operand | None = None,
    scale: Operand | None = None,
    post_bias: Operand | None = None,
    relu: bool = False,
) -> Any: ...
@overload
def conv(
    x: Tensor,
    weight: Operand,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int | Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    out_dtype: DTypeLike | None = None,
    bias: Operand | None = None,
    scale: Operand | None = None,
    relu: bool = False,
) -> Tensor:
    """PyTorch's conv1d, conv2d or conv3d, then `requantize` by channel. A dim's padding may be
    (before, after)."""

@overload
def conv(
    x: Operand,
    weight: Operand,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int | Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    out_dtype: DTypeLike | None = None,
    bias: Operand | None = None,
    scale: Operand | None = None,
    relu: bool = False,
) -> Any: ...
@overload
def max_pool(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
) -> Tensor:
    """The largest of each window of [N, C, ...], in 1 to 3 dims. NaN propagates."""

@overload
def max_pool(
    x: Operand,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
) -> Any: ...
@overload
def to_blocked(x: Tensor, block: Integer | Sequence[Integer] | None = None) -> Tensor:
    """[..., M, N] as [..., ceil(N / c), ceil(M / r), r, c], padded with zeros. The block (r, c)
    is by default (16, 16), (16, 32) for 8-bit dtypes and (16, 64) for 4-bit ones."""

@overload
def to_blocked(x: Operand, block: Integer | Sequence[Integer] | None = None) -> Any: ...
@overload
def from_blocked(y: Tensor, shape: Integer | Sequence[Integer]) -> Tensor:
    """Undoes `to_blocked`; `shape` is (M, N). A matmul reads through it without a copy."""

@overload
def from_blocked(y: Operand, shape: Integer | Sequence[Integer]) -> Any: ...
@overload
def quantize(
    x: Tensor,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
    dim: int | None = None,
    block_size: int | None = None,
    axis: int | None = ...,
) -> Tensor:
    """`x / scale` in float32, rounded to nearest even, plus `zero_point`, saturated; by default
    to int8. Those two broadcast, lie along `dim`, or serve `block_size` elements of it
    each."""

@overload
def quantize(
    x: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
    dim: int | None = None,
    block_size: int | None = None,
    axis: int | None = ...,
) -> Any: ...
@overload
def dequantize(
    q: Tensor,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
    dim: int | None = None,
    block_size: int | None = None,
    axis: int | None = ...,
) -> Tensor:
    """`(q - zero_point) * scale` in float32, the default dtype. The rest is as in
    `quantize`."""

@overload
def dequantize(
    q: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
    dim: int | None = None,
    block_size: int | None = None,
    axis: int | None = ...,
) -> Any: ...
@overload
def quantize_mx(
    x: Tensor,
    dtype: DTypeLike | None = None,
    *,
    dim: int = -1,
    scale_rounding: Literal["floor", "ceil"] = "floor",
    return_stats: bool = False,
    precision: Precision = "high",
    axis: int = ...,
) -> tuple[Tensor, ...]:
    """`(q, scales)`, with a float8_e8m0 scale for each 32 elements of `dim`; `q` is by default
    float8_e4m3fn. `return_stats` adds each block's largest magnitude and reciprocal
    scale."""

@overload
def quantize_mx(
    x: Operand,
    dtype: DTypeLike | None = None,
    *,
    dim: int = -1,
    scale_rounding: Literal["floor", "ceil"] = "floor",
    return_stats: bool = False,
    precision: Precision = "high",
    axis: int = ...,
) -> Any: ...
@overload
def dequantize_mx(
    q: Tensor, scales: Operand, *, dim: int = -1, dtype: DTypeLike | None = None, axis: int = ...
) -> Tensor:
    """Each element times its block's scale, by default as float32."""

@overload
def dequantize_mx(
    q: Operand, scales: Operand, *, dim: int = -1, dtype: DTypeLike | None = None, axis: int = ...
) -> Any: ...
@overload
def matmul_mx(
    a: Tensor,
    a_scale: Operand,
    b: Operand,
    b_scale: Operand,
    *,
    trans_a_scale: bool = False,
    trans_b_scale: bool = False,
    out_dtype: DTypeLike | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    acc: Operand | None = None,
    bias: Operand | None = None,
    scale: Operand | None = None,
    post_bias: Operand | None = None,
    relu: bool = False,
    out_layout: Literal["nd", "nz"] = "nd",
    allow_tf32: bool = False,
) -> Tensor:
    """`matmul` of MX operands, by default to float32. After their own transposes, the scales
    are [..., M, ceil(K / 32)] and [..., ceil(K / 32), N]."""

@overload
def matmul_mx(
    a: Operand,
    a_scale: Operand,
    b: Operand,
    b_scale: Operand,
    *,
    trans_a_scale: bool = False,
    trans_b_scale: bool = False,
    out_dtype: DTypeLike | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    acc: Operand | None = None,
    bias: Operand | None = None,
    scale: Operand | None = None,
    post_bias: Operand | None = None,
    relu: bool = False,
    out_layout: Literal["nd", "nz"] = "nd",
    allow_tf32: bool = False,
) -> Any: ...

class _TensorMethods:
    def full_like(self, value: Operand, *, dtype: DTypeLike | None = None) -> Tensor:
        """`value` everywhere, in the shape and dtype of `x`."""
    def zeros_like(self, *, dtype: DTypeLike | None = None) -> Tensor:
        """Zeros in the shape and dtype of `x`."""
    def ones_like(self, *, dtype: DTypeLike | None = None) -> Tensor:
        """Ones in the shape and dtype of `x`."""
    def empty_like(self, *, dtype: DTypeLike | None = None) -> Tensor:
        """Unwritten elements in the shape and dtype of `x`."""
    def cast(
        self, dtype: DTypeLike, *, rounding: Rounding | None = None, saturate: bool = False
    ) -> Tensor:
        """Rounds each exact value once: by default toward zero to integers, else to nearest even
        (away for hifloat8). `saturate` clamps to the finite range."""
    def bitcast(self, dtype: DTypeLike) -> Tensor:
        """The same bytes as another dtype. With another width, the last dim rescales."""
    def exp(self, *, precision: Precision = "high") -> Tensor:
        """e to the power x. Integers give float32."""
    def exp2(self, *, precision: Precision = "high") -> Tensor:
        """2 to the power x. Integers give float32."""
    def expm1(self, *, precision: Precision = "high") -> Tensor:
        """exp(x) - 1, accurate near 0. Integers give float32."""
    def log(self, *, precision: Precision = "high") -> Tensor:
        """The natural logarithm. Integers give float32."""
    def log2(self, *, precision: Precision = "high") -> Tensor:
        """The base-2 logarithm. Integers give float32."""
    def log10(self, *, precision: Precision = "high") -> Tensor:
        """The base-10 logarithm. Integers give float32."""
    def log1p(self, *, precision: Precision = "high") -> Tensor:
        """log(1 + x), accurate near 0. Integers give float32."""
    def sqrt(self, *, precision: Precision = "high") -> Tensor:
        """The square root, correctly rounded. Integers give float32."""
    def rsqrt(self, *, precision: Precision = "high") -> Tensor:
        """1 / sqrt(x). Integers give float32."""
    def reciprocal(self, *, precision: Precision = "high") -> Tensor:
        """1 / x, correctly rounded. Integers give float32."""
    def erf(self, *, precision: Precision = "high") -> Tensor:
        """The error function. Integers give float32."""
    def erfc(self, *, precision: Precision = "high") -> Tensor:
        """1 - erf(x), accurate for large x. Integers give float32."""
    def sigmoid(self, *, precision: Precision = "high") -> Tensor:
        """1 / (1 + exp(-x)). Integers give float32."""
    def sin(self, *, precision: Precision = "high") -> Tensor:
        """The sine. Integers give float32."""
    def cos(self, *, precision: Precision = "high") -> Tensor:
        """The cosine. Integers give float32."""
    def tan(self, *, precision: Precision = "high") -> Tensor:
        """The tangent. Integers give float32."""
    def asin(self, *, precision: Precision = "high") -> Tensor:
        """The inverse sine. Integers give float32."""
    def acos(self, *, precision: Precision = "high") -> Tensor:
        """The inverse cosine. Integers give float32."""
    def atan(self, *, precision: Precision = "high") -> Tensor:
        """The inverse tangent. Integers give float32."""
    def sinh(self, *, precision: Precision = "high") -> Tensor:
        """The hyperbolic sine. Integers give float32."""
    def cosh(self, *, precision: Precision = "high") -> Tensor:
        """The hyperbolic cosine. Integers give float32."""
    def tanh(self, *, precision: Precision = "high") -> Tensor:
        """The hyperbolic tangent. Integers give float32."""
    def asinh(self, *, precision: Precision = "high") -> Tensor:
        """The inverse hyperbolic sine. Integers give float32."""
    def acosh(self, *, precision: Precision = "high") -> Tensor:
        """The inverse hyperbolic cosine. Integers give float32."""
    def atanh(self, *, precision: Precision = "high") -> Tensor:
        """The inverse hyperbolic tangent. Integers give float32."""
    def abs(self) -> Tensor:
        """The magnitude. The lowest integer stays as it is."""
    def neg(self) -> Tensor:
        """-x."""
    def sign(self) -> Tensor:
        """-1, 0 or 1; 0 for NaN."""
    def signbit(self) -> Tensor:
        """Whether the sign bit is set, as it is in -0.0."""
    def ceil(self) -> Tensor:
        """Rounds up to a whole number."""
    def floor(self) -> Tensor:
        """Rounds down to a whole number."""
    def trunc(self) -> Tensor:
        """Rounds toward zero to a whole number."""
    def square(self) -> Tensor:
        """x * x."""
    def isfinite(self) -> Tensor:
        """Whether x is neither infinite nor NaN."""
    def isnan(self) -> Tensor:
        """Whether x is NaN."""
    def isinf(self) -> Tensor:
        """Whether x is infinite."""
    def bitwise_not(self) -> Tensor:
        """Flips every bit of an integer or bool."""
    def logical_not(self) -> Tensor:
        """Whether x is zero."""
    def relu(self) -> Tensor:
        """max(x, 0); NaN passes through."""
    def silu(self) -> Tensor:
        """x * sigmoid(x)."""
    def round(self, decimals: int = 0) -> Tensor:
        """Rounds to `decimals` places, ties to even."""
    def leaky_relu(self, negative_slope: Number = 0.01) -> Tensor:
        """x where it is positive, else x * negative_slope."""
    def prelu(self, weight: Operand) -> Tensor:
        """`leaky_relu` with one slope, or one for each entry of dim 1."""
    def gelu(self, approximate: Literal["none", "tanh"] = "none") -> Tensor:
        """x times the normal distribution function of x, or its 'tanh' approximation."""
    def add(self, y: Operand, *, alpha: Number = 1) -> Tensor:
        """x + alpha * y."""
    def sub(self, y: Operand, *, alpha: Number = 1) -> Tensor:
        """x - alpha * y."""
    def div(self, y: Operand, *, precision: Precision = "high") -> Tensor:
        """x / y, correctly rounded. Integers give float32."""
    def fmod(self, y: Operand, *, precision: Precision = "high") -> Tensor:
        """The remainder with the sign of x."""
    def remainder(self, y: Operand, *, precision: Precision = "high") -> Tensor:
        """The remainder with the sign of y."""
    def pow(self, y: Operand, *, precision: Precision = "high") -> Tensor:
        """x to the power y. An integer to a negative power is 0, unless it is 1 or -1."""
    def hypot(self, y: Operand, *, precision: Precision = "high") -> Tensor:
        """sqrt(x * x + y * y), without overflow on the way."""
    def exp_diff(self, y: Operand, *, precision: Precision = "high") -> Tensor:
        """exp(x - y), with the difference kept in the compute dtype."""
    def atan2(self, x: Operand, *, precision: Precision = "high") -> Tensor:
        """The angle of the point (x, y)."""
    def mul(self, y: Operand) -> Tensor:
        """x * y."""
    def floor_divide(self, y: Operand) -> Tensor:
        """The quotient rounded down, as Python's //."""
    def ceil_div(self, y: Operand) -> Tensor:
        """The quotient of integers, rounded up."""
    def maximum(self, y: Operand) -> Tensor:
        """The larger; NaN propagates."""
    def minimum(self, y: Operand) -> Tensor:
        """The smaller; NaN propagates."""
    def copysign(self, y: Operand) -> Tensor:
        """The magnitude of x with the sign of y."""
    def gcd(self, y: Operand) -> Tensor:
        """The greatest common divisor of integers."""
    def bitwise_and(self, y: Operand) -> Tensor:
        """x & y, of integers or bools."""
    def bitwise_or(self, y: Operand) -> Tensor:
        """x | y, of integers or bools."""
    def bitwise_xor(self, y: Operand) -> Tensor:
        """x ^ y, of integers or bools."""
    def bitwise_left_shift(self, y: Operand) -> Tensor:
        """x << y; 0 if y is negative or at least the width."""
    def bitwise_right_shift(self, y: Operand) -> Tensor:
        """x >> y; only sign bits if y is negative or at least the width."""
    def logical_and(self, y: Operand) -> Tensor:
        """Whether both are non-zero."""
    def logical_or(self, y: Operand) -> Tensor:
        """Whether either is non-zero."""
    def logical_xor(self, y: Operand) -> Tensor:
        """Whether just one is non-zero."""
    def clamp(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """x held within the bounds; NaN propagates, and min > max gives max."""
    def eq(self, y: Operand, *, packed: bool = False) -> Tensor:
        """x == y. With `packed`, its `pack_mask`."""
    def ne(self, y: Operand, *, packed: bool = False) -> Tensor:
        """x != y. With `packed`, its `pack_mask`."""
    def lt(self, y: Operand, *, packed: bool = False) -> Tensor:
        """x < y. With `packed`, its `pack_mask`."""
    def le(self, y: Operand, *, packed: bool = False) -> Tensor:
        """x <= y. With `packed`, its `pack_mask`."""
    def gt(self, y: Operand, *, packed: bool = False) -> Tensor:
        """x > y. With `packed`, its `pack_mask`."""
    def ge(self, y: Operand, *, packed: bool = False) -> Tensor:
        """x >= y. With `packed`, its `pack_mask`."""
    def pack_mask(self) -> Tensor:
        """Packs bools eight to a uint8 along the last dim, the first in the lowest bit."""
    def unpack_mask(self, n: Number) -> Tensor:
        """The `n` bools that `pack_mask` packed."""
    def where(self, x: Operand, y: Operand, *, packed: bool = False) -> Tensor:
        """x where `cond` holds, else y. With `packed`, `cond` is a packed mask."""
    def masked_fill(self, mask: Operand, value: Operand) -> Tensor:
        """x, with `value` where `mask` holds."""
    def sum(
        self,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        dtype: DTypeLike | None = None,
        axis: int | Sequence[int] | None = ...,
        keepdims: bool = ...,
    ) -> Tensor:
        """The sum over `dim`, by default all dims. Integers and bools give int64."""
    def prod(
        self,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        dtype: DTypeLike | None = None,
        axis: int | Sequence[int] | None = ...,
        keepdims: bool = ...,
    ) -> Tensor:
        """The product over `dim`, by default all dims. Integers and bools give int64."""
    def mean(
        self,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        dtype: DTypeLike | None = None,
        axis: int | Sequence[int] | None = ...,
        keepdims: bool = ...,
    ) -> Tensor:
        """The mean of floats over `dim`, by default all dims."""
    def var(
        self,
        dim: int | Sequence[int] | None = None,
        *,
        keepdim: bool = False,
        expand: bool = False,
        correction: Number = 1,
        axis: int | Sequence[int] | None = ...,
        keepdims: bool = ...,
    ) -> Tensor:
        """The squared deviations from the mean, summed and divided by max(0, n - correction)."""
    def amax(
        self,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        axis: int | Sequence[int] | None = ...,
        keepdims: bool = ...,
    ) -> Tensor:
        """The largest element over `dim`; NaN propagates."""
    def amin(
        self,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        axis: int | Sequence[int] | None = ...,
        keepdims: bool = ...,
    ) -> Tensor:
        """The smallest element over `dim`; NaN propagates."""
    def any(
        self,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        axis: int | Sequence[int] | None = ...,
        keepdims: bool = ...,
    ) -> Tensor:
        """Whether some element over `dim` is non-zero."""
    def all(
        self,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        axis: int | Sequence[int] | None = ...,
        keepdims: bool = ...,
    ) -> Tensor:
        """Whether every element over `dim` is non-zero."""
    def logsumexp(
        self,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        axis: int | Sequence[int] | None = ...,
        keepdims: bool = ...,
    ) -> Tensor:
        """log(sum(exp(x))) over `dim`, without overflow."""
    def argmax(
        self,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        axis: int | None = ...,
        keepdims: bool = ...,
    ) -> Tensor:
        """The index of the first NaN, or else of the first largest element."""
    def argmin(
        self,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        axis: int | None = ...,
        keepdims: bool = ...,
    ) -> Tensor:
        """The index of the first NaN, or else of the first smallest element."""
    def max_with_index(
        self,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        index_offset: Number = 0,
        axis: int | None = ...,
        keepdims: bool = ...,
    ) -> ValuesAndIndices:
        """(`amax`, `argmax` + index_offset)."""
    def min_with_index(
        self,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        expand: bool = False,
        index_offset: Number = 0,
        axis: int | None = ...,
        keepdims: bool = ...,
    ) -> ValuesAndIndices:
        """(`amin`, `argmin` + index_offset)."""
    def merge_argmax(self, i1: Operand, v2: Operand, i2: Operand) -> ValuesAndIndices:
        """The winner of two partial results of `max_with_index`."""
    def merge_argmin(self, i1: Operand, v2: Operand, i2: Operand) -> ValuesAndIndices:
        """The winner of two partial results of `min_with_index`."""
    def max(
        self, dim: Any = None, keepdim: bool = False, *, axis: Any = ..., keepdims: bool = ...
    ) -> Any:
        """The largest element; with a dim, (values, indices); with a second tensor, `maximum`."""
    def min(
        self, dim: Any = None, keepdim: bool = False, *, axis: Any = ..., keepdims: bool = ...
    ) -> Any:
        """The smallest element; with a dim, (values, indices); with a second tensor, `minimum`."""
    def softmax(self, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
        """exp(x), scaled to sum to 1 along `dim`."""
    def log_softmax(self, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
        """x - logsumexp(x) along `dim`."""
    @overload
    def permute(self, dims: int | Sequence[int]) -> Tensor:
        """A view with the dims in the given order."""
    @overload
    def permute(self, *dims: int) -> Tensor: ...
    def transpose(self, dim0: int, dim1: int) -> Tensor:
        """A view with two dims swapped."""
    def unsqueeze(self, dim: int) -> Tensor:
        """A view with a new dim of size 1."""
    def squeeze(
        self, dim: int | Sequence[int] | None = None, *, axis: int | Sequence[int] | None = ...
    ) -> Tensor:
        """A view without those of the given dims, by default all, that have size 1."""
    def split(self, sizes: Any, dim: int = 0, *, axis: int = ...) -> tuple[Tensor, ...]:
        """Views of consecutive pieces: of one size, the last perhaps shorter, or of each listed
        size."""
    def chunk(self, chunks: int, dim: int = 0, *, axis: int = ...) -> tuple[Tensor, ...]:
        """Views of at most `chunks` equal pieces, the last perhaps shorter."""
    @overload
    def reshape(
        self,
        shape: Integer | Sequence[Integer],
        *,
        valid_shape: Integer | Sequence[Integer] | None = None,
        alias: bool = False,
    ) -> Tensor:
        """The same elements in row-major order; one size may be -1. Only with `alias` may the
        result be written."""
    @overload
    def reshape(
        self,
        *shape: Integer,
        valid_shape: Integer | Sequence[Integer] | None = None,
        alias: bool = False,
    ) -> Tensor: ...
    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        """A reshape that joins a run of dims."""
    def clone(self) -> Tensor:
        """A copy."""
    def stop_gradient(self) -> Tensor:
        """`x`, but no gradient flows back through it. A view inside jit, and a copy outside."""
    @overload
    def with_dim_order(self, order: int | Sequence[int]) -> Tensor:
        """A copy whose dims lie in memory in `order`, from the outermost, also when it is
        returned."""
    @overload
    def with_dim_order(self, *order: int) -> Tensor: ...
    @overload
    def expand(
        self,
        shape: Integer | Sequence[Integer],
        *,
        valid_shape: Integer | Sequence[Integer] | None = None,
    ) -> Tensor:
        """x broadcast to `shape`, where -1 keeps a size."""
    @overload
    def expand(
        self, *shape: Integer, valid_shape: Integer | Sequence[Integer] | None = None
    ) -> Tensor: ...
    def block_broadcast(self, width: Number) -> Tensor:
        """A new last dim holding `width` copies of each element."""
    def repeat_interleave(
        self, repeats: Number, dim: int | None = None, *, axis: int | None = ...
    ) -> Tensor:
        """Each entry of `dim` repeated in place. Without a dim, x is flattened first."""
    @overload
    def flip(self, dims: int | Sequence[int] | None) -> Tensor:
        """x with the given dims reversed."""
    @overload
    def flip(self, *dims: int) -> Tensor: ...
    def pad(self, pad: Integer | Sequence[Integer], value: Number = 0) -> Tensor:
        """x with `value` around it. `pad` holds a (before, after) pair for each of the last dims,
        last dim first."""
    def triu(self, diagonal: Number = 0) -> Tensor:
        """Zero below the given diagonal of the last two dims."""
    def tril(self, diagonal: Number = 0) -> Tensor:
        """Zero above the given diagonal of the last two dims."""
    def fill_pad(self, value: Number = 0) -> Tensor:
        """x with `value` outside its valid box; the result is wholly valid."""
    def compact(self) -> Tensor:
        """A copy of the valid box of x."""
    def copy_(self, src: Operand) -> Tensor:
        """Writes `src`, broadcast and cast, to `dst`, as if `src` were read first. Returns
        `dst`."""
    def gather(
        self, dim: int, index: Operand, *, mask: Operand | None = None, fill: Number = 0
    ) -> Tensor:
        """x along `dim` at `index`, which has one entry for each element of the result."""
    def index_select(
        self, dim: int, index: Operand, *, mask: Operand | None = None, fill: Number = 0
    ) -> Tensor:
        """The slices of `dim` at `index`, which may have any rank."""
    def index(
        self, indices: Sequence[Operand], *, mask: Operand | None = None, fill: Number = 0
    ) -> Tensor:
        """NumPy's `x[tuple(indices)]`, for integer tensors that broadcast. Negative ones count from
        the end."""
    def gather_pattern(self, period: Number, phase: Number = 0) -> Tensor:
        """A copy of `x[..., phase::period]`."""
    def paged_gather(
        self,
        index: Operand,
        block_table: Operand,
        block_size: int,
        *,
        dim: int = 0,
        width: Number | None = None,
        transpose: bool = False,
        paged: bool = False,
        mask: Operand | None = None,
        fill: Number = 0,
        axis: int = ...,
    ) -> Tensor:
        """`index_select` at `block_table[p // block_size] * block_size + p % block_size` for each p
        of `index`. With `paged`, `pool` is laid out as `scatter_update_` writes it."""
    def one_hot(self, num_classes: Number, *, dtype: DTypeLike | None = None) -> Tensor:
        """A new last dim with 1 at each class and 0 elsewhere, by default in int64."""
    def searchsorted(self, values: Operand, *, right: bool = False) -> Tensor:
        """Where each value would go in the sorted last dim: before its equals, or with `right`
        after them."""
    def scatter(
        self,
        dim: int,
        index: Operand,
        src: Operand,
        *,
        reduce: Literal["add", "multiply"] | None = None,
        mask: Operand | None = None,
        unique: bool = False,
    ) -> Tensor:
        """A copy of x with `src` written along `dim` at `index`, or joined to what is there by
        `reduce`."""
    def scatter_(
        self,
        dim: int,
        index: Operand,
        src: Operand,
        *,
        reduce: Literal["add", "multiply"] | None = None,
        mask: Operand | None = None,
        unique: bool = False,
    ) -> Tensor:
        """As `scatter`, in place. Returns x."""
    def index_put(
        self,
        indices: Sequence[Operand],
        values: Operand,
        accumulate: bool = False,
        *,
        mask: Operand | None = None,
        unique: bool = False,
    ) -> Tensor:
        """A copy of x with `values` written, or added, at `x[tuple(indices)]`."""
    def index_put_(
        self,
        indices: Sequence[Operand],
        values: Operand,
        accumulate: bool = False,
        *,
        mask: Operand | None = None,
        unique: bool = False,
    ) -> Tensor:
        """As `index_put`, in place. Returns x."""
    def index_add(
        self,
        dim: int,
        index: Operand,
        source: Operand,
        *,
        alpha: Number = 1,
        mask: Operand | None = None,
        unique: bool = False,
    ) -> Tensor:
        """A copy of x with the slices of `alpha * source` added to those of `dim` at `index`."""
    def index_add_(
        self,
        dim: int,
        index: Operand,
        source: Operand,
        *,
        alpha: Number = 1,
        mask: Operand | None = None,
        unique: bool = False,
    ) -> Tensor:
        """As `index_add`, in place. Returns x."""
    def scatter_update_(
        self,
        index: Operand,
        src: Operand,
        *,
        dim: int = -2,
        paged: bool = False,
        chunk: int = 1,
        mask: Operand | None = None,
        unique: bool = False,
        axis: int = ...,
    ) -> Tensor:
        """Writes token s of `src[b]` to position `p = index[b, s // chunk] + s % chunk` of
        `cache[b]`, or with `paged` to slot `p % P` of `cache[p // P]`, where P is the size of
        the token dim, `dim`. An index of -1 skips its tokens. Returns `cache`."""
    def bincount(self, length: Number, *, weights: Operand | None = None) -> Tensor:
        """How often each of 0 to `length - 1` occurs in the 1-D x, or the sum of its weights."""
    def cumsum(self, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
        """The running sum along `dim`, with dtypes as `sum` has them."""
    def cumprod(self, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
        """The running product along `dim`, with dtypes as `prod` has them."""
    def cummax(self, dim: int) -> ValuesAndIndices:
        """The running maximum along `dim`, and its indices. NaN wins, and of equals the last."""
    def cummin(self, dim: int) -> ValuesAndIndices:
        """As `cummax`, for the minimum."""
    def logcumsumexp(self, dim: int) -> Tensor:
        """log(cumsum(exp(x), dim)) without overflow. It is computed in float64."""
    def sort(self, dim: int = -1, descending: bool = False, *, axis: int = ...) -> ValuesAndIndices:
        """The sorted values, and their indices. Always stable."""
    def argsort(self, dim: int = -1, descending: bool = False, *, axis: int = ...) -> Tensor:
        """The indices of `sort`."""
    def topk(
        self,
        k: int,
        dim: int = -1,
        largest: bool = True,
        *,
        index_offset: Number = 0,
        algorithm: Literal["auto", "merge", "select"] = "auto",
        axis: int = ...,
    ) -> ValuesAndIndices:
        """The best k values in order, and their indices plus `index_offset`. `algorithm` is only a
        hint for speed."""
    def sort_runs(
        self,
        run: int = 32,
        *,
        dim: int = -1,
        descending: bool = True,
        index_offset: Number = 0,
        axis: int = ...,
    ) -> ValuesAndIndices:
        """Sorts each `run` neighbours. The indices are positions in x, plus `index_offset`."""
    def merge_runs(
        self,
        i: Operand,
        run: int,
        *,
        ways: int = 2,
        k: int | None = None,
        dim: int = -1,
        descending: bool = True,
        axis: int = ...,
    ) -> ValuesAndIndices:
        """Merges each `ways` neighbouring sorted runs of values and indices into one, and keeps the
        first k of each."""
    def assemble_(
        self,
        src: Any,
        offsets: Integer | Sequence[Integer] | None = None,
        *,
        parallel: bool = False,
    ) -> Tensor:
        """Writes the valid box of `src` to `dst` at `offsets`, without any overhang. Or `src` is a
        list of (src, offsets), of which later ones win; `parallel` promises that they do not
        overlap. Returns `dst`."""
    def atomic_(
        self,
        src: Operand,
        offsets: Integer | Sequence[Integer],
        op: Literal["add", "max", "min"] = "add",
    ) -> Tensor:
        """As `assemble_`, but joins each element to what is there, so parallel iterations may
        overlap. Returns `dst`."""
    def check(self, message: str) -> Any:
        """Raises a ValueError unless the scalar, or all of the tensor, holds."""
    @overload
    def print_if(self, fmt: str, args: Any = ()) -> Any:
        """If the scalar `cond` holds, prints the line `fmt`, with each {} replaced by a scalar or a
        tensor's valid box."""
    @overload
    def print_if(self, fmt: str, *args: Any) -> Any: ...
    @overload
    def dump(self, path: Any, args: Any = (), *, cond: Operand = True) -> Any:
        """If the scalar `cond` holds, writes the valid box of x as a .npy file. The scalars in
        `args` fill each {} in `path`."""
    @overload
    def dump(self, path: Any, *args: Any, cond: Operand = True) -> Any: ...
    def allclose(
        self, b: Operand, rtol: Number = 1e-05, atol: Number = 1e-08, equal_nan: bool = False
    ) -> Any:
        """Whether every a is within atol + rtol * abs(b) of b: a Python bool, or inside `jit` a
        run-time scalar."""
    def matmul(
        self,
        b: Operand,
        *,
        out_dtype: DTypeLike | None = None,
        trans_a: bool = False,
        trans_b: bool = False,
        acc: Operand | None = None,
        bias: Operand | None = None,
        scale: Operand | None = None,
        post_bias: Operand | None = None,
        relu: bool = False,
        out_layout: Literal["nd", "nz"] = "nd",
        allow_tf32: bool = False,
    ) -> Tensor:
        """`acc + a @ b`, summed in float32, float64 or int32, and passed through `requantize`.
        `out_layout='nz'` applies `to_blocked`."""
    def head_matmul(self, b: Operand, *, out_dtype: DTypeLike | None = None) -> Tensor:
        """One product for each head: [m, heads, k] by [heads, k, n] gives [m, heads, n]."""
    def requantize(
        self,
        dtype: DTypeLike,
        *,
        bias: Operand | None = None,
        scale: Operand | None = None,
        post_bias: Operand | None = None,
        relu: bool = False,
    ) -> Tensor:
        """In order: adds `bias`, multiplies by `scale` in float32 (float64 stays), adds
        `post_bias`, applies relu, and casts to nearest even, saturating to integers and to 8-
        and 4-bit floats."""
    def conv(
        self,
        weight: Operand,
        *,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int | Sequence[int]] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        out_dtype: DTypeLike | None = None,
        bias: Operand | None = None,
        scale: Operand | None = None,
        relu: bool = False,
    ) -> Tensor:
        """PyTorch's conv1d, conv2d or conv3d, then `requantize` by channel. A dim's padding may be
        (before, after)."""
    def max_pool(
        self,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
    ) -> Tensor:
        """The largest of each window of [N, C, ...], in 1 to 3 dims. NaN propagates."""
    def to_blocked(self, block: Integer | Sequence[Integer] | None = None) -> Tensor:
        """[..., M, N] as [..., ceil(N / c), ceil(M / r), r, c], padded with zeros. The block (r, c)
        is by default (16, 16), (16, 32) for 8-bit dtypes and (16, 64) for 4-bit ones."""
    def from_blocked(self, shape: Integer | Sequence[Integer]) -> Tensor:
        """Undoes `to_blocked`; `shape` is (M, N). A matmul reads through it without a copy."""
    def quantize(
        self,
        scale: Operand,
        zero_point: Operand | None = None,
        *,
        dtype: DTypeLike | None = None,
        dim: int | None = None,
        block_size: int | None = None,
        axis: int | None = ...,
    ) -> Tensor:
        """`x / scale` in float32, rounded to nearest even, plus `zero_point`, saturated; by default
        to int8. Those two broadcast, lie along `dim`, or serve `block_size` elements of it
        each."""
    def dequantize(
        self,
        scale: Operand,
        zero_point: Operand | None = None,
        *,
        dtype: DTypeLike | None = None,
        dim: int | None = None,
        block_size: int | None = None,
        axis: int | None = ...,
    ) -> Tensor:
        """`(q - zero_point) * scale` in float32, the default dtype. The rest is as in
        `quantize`."""
    def quantize_mx(
        self,
        dtype: DTypeLike | None = None,
        *,
        dim: int = -1,
        scale_rounding: Literal["floor", "ceil"] = "floor",
        return_stats: bool = False,
        precision: Precision = "high",
        axis: int = ...,
    ) -> tuple[Tensor, ...]:
        """`(q, scales)`, with a float8_e8m0 scale for each 32 elements of `dim`; `q` is by default
        float8_e4m3fn. `return_stats` adds each block's largest magnitude and reciprocal
        scale."""
    def dequantize_mx(
        self, scales: Operand, *, dim: int = -1, dtype: DTypeLike | None = None, axis: int = ...
    ) -> Tensor:
        """Each element times its block's scale, by default as float32."""
    def matmul_mx(
        self,
        a_scale: Operand,
        b: Operand,
        b_scale: Operand,
        *,
        trans_a_scale: bool = False,
        trans_b_scale: bool = False,
        out_dtype: DTypeLike | None = None,
        trans_a: bool = False,
        trans_b: bool = False,
        acc: Operand | None = None,
        bias: Operand | None = None,
        scale: Operand | None = None,
        post_bias: Operand | None = None,
        relu: bool = False,
        out_layout: Literal["nd", "nz"] = "nd",
        allow_tf32: bool = False,
    ) -> Tensor:
        """`matmul` of MX operands, by default to float32. After their own transposes, the scales
        are [..., M, ceil(K / 32)] and [..., ceil(K / 32), N]."""
