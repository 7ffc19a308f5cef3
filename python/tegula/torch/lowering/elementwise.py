"""Ops that work on each element by itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import (
    HALVES,
    Number,
    Operand,
    as_float,
    aten,
    convert,
    dtype_of,
    fitted,
    is_constant,
    is_float,
    larger,
    limits,
    promoted,
    smaller,
    widened,
    wrapped,
)
from tegula.torch.lowering.table import Op, lowers

_TO_FLOATS = """acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 log log10 log1p
    log2 reciprocal rsqrt sigmoid sin sinh sqrt tan tanh""".split()
_UNARY = """abs bitwise_not ceil floor gelu isinf isnan leaky_relu logical_not neg relu round sign
    signbit silu trunc""".split()
_BINARY = """bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor floor_divide
    fmod gcd maximum minimum remainder""".split()


def _overloads(name: str) -> list[Op]:
    """The forms of a binary op, which differ in where they take numbers."""
    packet = getattr(aten, name)
    forms = ("default", "Tensor", "Scalar", "Tensor_Scalar", "Scalar_Tensor")
    ops = [getattr(packet, form) for form in forms if form in packet.overloads()]
    return [op for op in ops if "Tensor" in str(op._schema.returns[0].type)]


def _operands(x: Operand, y: Operand, dtype: tg.DType | None = None) -> tuple[Any, Any]:
    """Both in their common dtype. Beside floats a number stays, and so keeps its precision."""
    common = dtype or promoted(x, y)
    keeps_numbers = common.is_floating_point and (isinstance(x, Tensor) or isinstance(y, Tensor))
    left, right = (
        side if keeps_numbers and not isinstance(side, Tensor) else wrapped(side, common)
        for side in (x, y)
    )
    return left, right


def _float_dtype(x: Operand, y: Operand) -> tg.DType:
    dtype = promoted(x, y)
    return dtype if dtype.is_floating_point else dtype_of(None)


def _of_floats(function: Callable[..., Tensor], x: Tensor) -> Tensor:
    return function(as_float(x))


def _binary(function: Callable[..., Tensor], x: Operand, y: Operand, **options: Any) -> Tensor:
    return function(*_operands(x, y), **options)


def _binary_of_floats(function: Callable[..., Tensor], x: Operand, y: Operand) -> Tensor:
    return function(*_operands(x, y, _float_dtype(x, y)))


def _compare(function: Callable[..., Tensor], x: Tensor, y: Operand) -> Tensor:
    dtype = promoted(x, y)
    return function(convert(x, dtype), wrapped(y, dtype))


for _name in _TO_FLOATS:
    lowers(getattr(aten, _name).default)(partial(_of_floats, getattr(tg, _name)))
for _name in (*_UNARY, "logical_and", "logical_or", "logical_xor"):
    lowers(getattr(aten, _name).default)(getattr(tg, _name))
for _name in _BINARY:
    lowers(*_overloads(_name))(partial(_binary, getattr(tg, _name)))
for _name in ("atan2", "copysign", "hypot"):
    lowers(*_overloads(_name))(partial(_binary_of_floats, getattr(tg, _name)))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _packet = getattr(aten, _name)
    lowers(_packet.Tensor, _packet.Scalar)(partial(_compare, getattr(tg, _name)))
lowers(aten.round.decimals)(tg.round)
lowers(aten.__lshift__.Tensor, aten.__lshift__.Scalar)(partial(_binary, tg.bitwise_left_shift))
lowers(aten.__rshift__.Tensor, aten.__rshift__.Scalar)(partial(_binary, tg.bitwise_right_shift))


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(x: Operand, y: Operand, alpha: Number = 1) -> Tensor:
    return _binary(tg.add, x, y, alpha=alpha)


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def sub(x: Operand, y: Operand, alpha: Number = 1) -> Tensor:
    return _binary(tg.sub, x, y, alpha=alpha)


def _scale(function: Callable[..., Tensor], x: Operand, y: Operand, dtype: tg.DType) -> Tensor:
    """In a product or a quotient of halves, a 0-d factor keeps its precision as a number does."""
    if dtype in HALVES and isinstance(y, Tensor) and y.ndim == 0:
        return convert(function(widened(wrapped(x, dtype)), convert(y, tg.float32)), dtype)
    return function(*_operands(x, y, dtype))


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def mul(x: Operand, y: Operand) -> Tensor:
    return _scale(tg.mul, x, y, promoted(x, y))


def fma(x: Tensor, factor: Operand, term: Tensor) -> Tensor:
    """What Dynamo makes of the in-place updates of optimisers."""
    if not isinstance(factor, Tensor):
        return add(term, x, factor)
    return convert(add(widened(term), mul(widened(x), factor)), promoted(x, factor, term))


@lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
@lowers(aten.true_divide.Tensor, aten.true_divide.Scalar)
def div(x: Operand, y: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return _scale(tg.div, x, y, _float_dtype(x, y))
    if rounding_mode == "floor":
        return _binary(tg.floor_divide, x, y)
    if is_float(x) or is_float(y):
        return tg.trunc(_binary(tg.div, x, y))
    dividend, divisor = _operands(x, y)
    quotient: Tensor = (dividend - tg.fmod(dividend, divisor)) // divisor
    return quotient


@lowers(aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(x: Operand, y: Operand) -> Tensor:
    return _binary(tg.pow, x, y)


@lowers(aten.pow.Tensor_Scalar)
def power_of_number(x: Tensor, exponent: Number) -> Tensor:
    dtype = promoted(x, exponent)
    if dtype == tg.bool:
        return x | tg.logical_not(wrapped(exponent, dtype))
    x = convert(x, dtype)
    if not dtype.is_floating_point:
        tg.check(exponent >= 0, "integers to negative integer powers are not allowed")
        return tg.pow(x, exponent)
    # These differ from the power at -0 and -inf.
    if is_constant(exponent, 0.5):
        return tg.sqrt(x)
    return tg.rsqrt(x) if is_constant(exponent, -0.5) else tg.pow(x, exponent)


def _ignoring_nan(function: Callable[..., Tensor], x: Tensor, y: Tensor) -> Tensor:
    x, y = _operands(x, y)
    return function(tg.where(x != x, y, x), tg.where(y != y, x, y))


lowers(aten.fmax.default)(partial(_ignoring_nan, tg.maximum))
lowers(aten.fmin.default)(partial(_ignoring_nan, tg.minimum))


@lowers(aten.clamp.default, aten.clamp.Tensor)
def clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    dtype = promoted(x, *(bound for bound in (low, high) if bound is not None))
    if not dtype.is_floating_point and dtype != tg.bool and dtype.itemsize < 8:
        # A number that no element could pass need not fit.
        least, most = map(int, limits(dtype))
        low = low if low is None or isinstance(low, Tensor) else larger(low, least)
        high = high if high is None or isinstance(high, Tensor) else smaller(high, most)
    low, high = (None if bound is None else fitted(bound, dtype) for bound in (low, high))
    return tg.clamp(convert(x, dtype), low, high)


@lowers(aten.where.self)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return tg.where(convert(condition, tg.bool), x, y)


@lowers(aten.hardshrink_backward.default)
def hardshrink_backward(grad: Tensor, x: Tensor, limit: Number) -> Tensor:
    return tg.where(tg.abs(x) <= limit, 0, grad)


@lowers(aten._assert_async.default, aten._assert_async.msg)
def assert_async(condition: Tensor, message: str = "expected a non-zero value") -> None:
    tg.check(convert(condition, tg.bool), message)
