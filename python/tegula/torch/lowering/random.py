"""Random ops. Their streams are Tegula's, so only the distributions are PyTorch's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tegula as tg
from tegula import Tensor
from tegula.torch._dtypes import storage_dtype
from tegula.torch.lowering.operands import (
    DType,
    Number,
    Operand,
    Size,
    aten,
    convert,
    dtype_of,
    filled,
    limits,
    promoted,
    widened,
    wrapped,
)
from tegula.torch.lowering.sorting import topk
from tegula.torch.lowering.table import Function, Op, Randomness, UnsupportedError, lowers

Shape = Sequence[Size]


def _refuse(generator: Any) -> None:
    if generator is not None:
        raise UnsupportedError("Tegula cannot draw from an explicit generator")


def _draws(*ops: Op) -> Callable[[Function], Function]:
    """Lowers ops to a function that takes no generator, and of the tensor options just a dtype."""

    def register(function: Function) -> Function:
        def lowering(*args: Any, generator: Any = None, **options: Any) -> Any:
            _refuse(generator)
            return function(*args, **{name: options[name] for name in options.keys() & {"dtype"}})

        lowers(*ops, is_random=True)(lowering)
        return function

    return register


def _like(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`function` with a tensor for its shape and default dtype, before its other arguments."""

    def like(randomness: Randomness, x: Tensor, *args: Any, dtype: DType | None = None) -> Tensor:
        return function(randomness, *args, x.shape, dtype=dtype_of(dtype, x.dtype))

    return like


def _fractions(randomness: Randomness, shape: Shape, dtype: tg.DType) -> Tensor:
    """Values in [0, 1), in the float dtype that suits a result of `dtype`."""
    return randomness.uniform(shape, dtype if dtype == tg.float64 else tg.float32)


def _exponentials(randomness: Randomness, shape: Shape, dtype: tg.DType) -> Tensor:
    """Values of mean 1, never 0: a fraction of 0 stands for the middle of its interval."""
    fractions = _fractions(randomness, shape, dtype)
    least = 2.0**-54 if dtype == tg.float64 else 2.0**-25
    return -tg.log1p(-tg.maximum(fractions, least))


def _normals(randomness: Randomness, shape: Shape, dtype: tg.DType) -> Tensor:
    """The Box-Muller transform."""
    radius = tg.sqrt(2 * _exponentials(randomness, shape, dtype))
    return radius * tg.cos(2 * math.pi * _fractions(randomness, shape, dtype))


def _bits(randomness: Randomness, shape: Shape) -> Tensor:
    high, low = (tg.cast(randomness.uniform(shape, tg.float64) * 2**32, tg.uint64) for _ in "hl")
    return high << 32 | low


@_draws(aten.rand.default, aten.rand.generator)
def rand(randomness: Randomness, shape: Shape, dtype: DType | None = None) -> Tensor:
    return randomness.uniform(shape, dtype_of(dtype))


@_draws(aten.randn.default, aten.randn.generator)
def randn(randomness: Randomness, shape: Shape, dtype: DType | None = None) -> Tensor:
    return convert(_normals(randomness, shape, dtype_of(dtype)), dtype_of(dtype))


def _largest_whole(dtype: tg.DType) -> int:
    """Up to here, `dtype` holds every integer."""
    if dtype.is_floating_point:
        return int(2 / torch.finfo(storage_dtype(dtype)).eps)
    return min(int(limits(dtype)[1]), 2**63 - 1)


@_draws(aten.randint.low, aten.randint.low_generator)
def randint(
    randomness: Randomness, low: Size, high: Size, shape: Shape, dtype: DType | None = None
) -> Tensor:
    kind = dtype_of(dtype, tg.int64)
    largest = _largest_whole(kind)
    tg.check(low < high, "random integers need low < high")
    lowest = -largest if kind.is_floating_point else limits(kind)[0]
    fits = (low >= lowest) & (high - 1 <= largest)
    if kind.is_floating_point and not fits:
        raise UnsupportedError(f"{kind.name} does not hold every integer of the range")
    tg.check(fits, f"the range is out of bounds for {kind.name}")
    start, end = (wrapped(bound, tg.uint64) for bound in (low, high))
    return convert(tg.cast(start + _bits(randomness, shape) % (end - start), tg.int64), kind)


@_draws(aten.randint.default, aten.randint.generator)
def randint_below(
    randomness: Randomness, high: Size, shape: Shape, dtype: DType | None = None
) -> Tensor:
    return randint(randomness, 0, high, shape, dtype)


_draws(aten.rand_like.default, aten.rand_like.generator)(_like(rand))
_draws(aten.randn_like.default, aten.randn_like.generator)(_like(randn))
_draws(aten.randint_like.default, aten.randint_like.generator, aten.random.to)(_like(randint_below))
_draws(aten.randint_like.low_dtype, aten.randint_like.low_generator_dtype)(_like(randint))


@_draws(aten.random.default, getattr(aten.random, "from"))
def random(randomness: Randomness, x: Tensor, low: Size = 0, high: Size | None = None) -> Tensor:
    end = min(_largest_whole(x.dtype) + 1, 2**63 - 1) if high is None else high
    return randint(randomness, low, end, x.shape, x.dtype)


@_draws(aten.randperm.default, aten.randperm.generator)
def randperm(randomness: Randomness, count: Size, dtype: DType | None = None) -> Tensor:
    kind = dtype_of(dtype, tg.int64)
    tg.check(count - 1 <= _largest_whole(kind), f"n is too large for {kind.name}")
    return convert(tg.argsort(randomness.uniform([count], tg.float64)), kind)


@_draws(aten.uniform.default)
def uniform(randomness: Randomness, x: Tensor, low: Number = 0, high: Number = 1) -> Tensor:
    tg.check(low <= high, "uniform needs from <= to")
    values = convert(_fractions(randomness, x.shape, x.dtype) * (high - low) + low, x.dtype)
    # Rounding must not reach the open end.
    return tg.where(values == high, wrapped(low, x.dtype), values)


@_draws(aten.normal.float_float)
def normal(
    randomness: Randomness, mean: Operand, std: Operand, shape: Shape, dtype: DType | None = None
) -> Tensor:
    tg.check(std >= 0, "normal needs std >= 0")
    return convert(_normals(randomness, shape, dtype_of(dtype)) * std + mean, dtype_of(dtype))


@_draws(aten.normal.Tensor_Tensor, aten.normal.Tensor_float, aten.normal.float_Tensor)
def normal_around(randomness: Randomness, mean: Operand, std: Operand = 1) -> Tensor:
    return normal(randomness, mean, std, tg.add(mean, std).shape, promoted(mean, std))


@_draws(aten.normal_functional.default)
def normal_like(randomness: Randomness, x: Tensor, mean: Number = 0, std: Number = 1) -> Tensor:
    return normal(randomness, mean, std, x.shape, x.dtype)


@_draws(aten.log_normal.default)
def log_normal(randomness: Randomness, x: Tensor, mean: Number = 1, std: Number = 2) -> Tensor:
    tg.check(std > 0, "log_normal needs std > 0")
    return convert(tg.exp(normal_like(randomness, widened(x), mean, std)), x.dtype)


@_draws(aten.exponential.default)
def exponential(randomness: Randomness, x: Tensor, rate: Number = 1) -> Tensor:
    tg.check(rate > 0, "exponential needs lambda > 0")
    return convert(_exponentials(randomness, x.shape, x.dtype) / rate, x.dtype)


@_draws(aten.geometric.default)
def geometric(randomness: Randomness, x: Tensor, p: Number) -> Tensor:
    tg.check((p > 0) & (p < 1), "geometric needs 0 < p < 1")
    rate = -tg.log1p(-wrapped(p, tg.float64))
    return convert(tg.ceil(_exponentials(randomness, x.shape, tg.float64) / rate), x.dtype)


@_draws(aten.cauchy.default)
def cauchy(randomness: Randomness, x: Tensor, median: Number = 0, sigma: Number = 1) -> Tensor:
    tg.check(sigma > 0, "cauchy needs sigma > 0")
    angles = math.pi * (_fractions(randomness, x.shape, x.dtype) - 0.5)
    return convert(median + sigma * tg.tan(angles), x.dtype)


@_draws(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor)
def bernoulli(randomness: Randomness, x: Tensor, p: Operand | None = None) -> Tensor:
    p = x if p is None else p
    tg.check((p >= 0) & (p <= 1), "bernoulli needs 0 <= p <= 1")
    return convert(_fractions(randomness, x.shape, x.dtype) < p, x.dtype)


@_draws(aten.native_dropout.default)
def dropout(randomness: Randomness, x: Tensor, p: Number, train: bool | None) -> tuple[Tensor, ...]:
    if train is False:
        return tg.clone(x), filled(x.shape, True, tg.bool)
    tg.check((p >= 0) & (p <= 1), "dropout needs 0 <= p <= 1")
    is_kept = randomness.uniform(x.shape) >= p
    scale = (p != 1) / (1 - p + (p == 1))
    return convert(widened(x) * is_kept * scale, x.dtype), is_kept


@_draws(aten.rrelu_with_noise_functional.default)
def rrelu(
    randomness: Randomness,
    x: Tensor,
    noise: Tensor,
    low: Number = 1 / 8,
    high: Number = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> tuple[Tensor, Tensor]:
    _refuse(generator)
    if not training:
        return tg.leaky_relu(x, (low + high) / 2), tg.clone(noise)
    slopes = tg.where(x <= 0, uniform(randomness, x, low, high), 1)
    return x * slopes, slopes


@_draws(aten.multinomial.default)
def multinomial(
    randomness: Randomness, weights: Tensor, count: Any, replacement: bool = False
) -> Tensor:
    tg.check(tg.isfinite(weights) & (weights >= 0), "probabilities must be finite and not negative")
    tg.check(tg.any(weights, -1), "probabilities must not all be 0")
    if replacement:
        ends = tg.cumsum(weights, -1, dtype=tg.float64)
        points = randomness.uniform((*weights.shape[:-1], count), tg.float64) * ends[..., -1:]
        return tg.searchsorted(ends, points, right=True)
    # Each category arrives after an exponential wait, and the first to come are drawn.
    speeds = weights / _exponentials(randomness, weights.shape, weights.dtype)
    return topk(speeds, count)[1]
