"""Run-time scalars as PyTorch's symbolic numbers.

PyTorch leaves all work on such a number to its node. Here that is the scalar's own arithmetic, so
whatever PyTorch's code asks about a size becomes a guard of the trace.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tegula as tg
from tegula import _core
from tegula.torch.lowering.operands import ceiled, floored, larger, smaller, truncated

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class _Node:
    # Without these, PyTorch guards where it would otherwise try a proof.
    shape_env = expr = _hint = constant = None

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def pytype(self) -> type:
        kind: type = self.value.__class__
        return kind

    @property
    def hint(self) -> Any:
        return example(self.value)

    def has_hint(self) -> bool:
        """With one, PyTorch would guard just to learn a layout."""
        return False

    def is_int(self) -> bool:
        return self.pytype is int

    def is_float(self) -> bool:
        return self.pytype is float

    def is_bool(self) -> bool:
        return self.pytype is bool

    def is_nested_int(self) -> bool:
        return False

    def is_constant(self) -> bool:
        return not isinstance(self.value, tg.Scalar)

    def is_symbolic(self) -> bool:
        return not self.is_constant()

    def maybe_as_int(self) -> Any:
        return self.value if self.is_constant() else None

    def statically_known_true(self, *place: object) -> bool:
        return self.value is True

    def guard_int(self, *place: object) -> int:
        return int(self.value)

    def guard_float(self, *place: object) -> float:
        return float(self.value)

    def guard_bool(self, *place: object) -> bool:
        return bool(self.value)

    def guard_or_false(self, file: str = "", line: int = 0) -> bool:
        """Whether a size is 0 or 1 changes nothing about a stand-in's layout."""
        if file.endswith("Contiguity.h"):
            return bool(self.hint)
        return self.guard_bool()

    def wrap_int(self, value: Any) -> "_Node":
        return _Node(value)

    def is_contiguous(self, sizes: Sequence["_Node"], strides: Sequence["_Node"]) -> "_Node":
        """Every stand-in is."""
        return _Node(True)

    def is_channels_last_strides_2d(self, *layout: Sequence["_Node"]) -> "_Node":
        return _Node(False)

    def __repr__(self) -> str:
        return str(self.hint)

    maybe_as_float = maybe_as_bool = maybe_as_int
    int_ = guard_int
    bool_ = expect_true = guard_size_oblivious = guard_or_true = guard_bool
    wrap_float = wrap_bool = wrap_int
    is_non_overlapping_and_dense = is_contiguous
    is_channels_last_strides_3d = is_channels_last_strides_2d
    is_channels_last_contiguous_2d = is_channels_last_contiguous_3d = is_channels_last_strides_2d
    _graph_repr = __repr__


def _on_values(operation: Callable[..., Any]) -> Callable[..., _Node]:
    return lambda *nodes: _Node(operation(*(node.value for node in nodes)))


def _extreme(of_integers: Callable[..., Any], of_floats: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: (of_floats if float in (a.__class__, b.__class__) else of_integers)(a, b)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul mod neg pos abs".split()},
    **{name: getattr(operator, name) for name in "eq ne lt le gt ge lshift rshift".split()},
    **dict.fromkeys(("truediv", "int_truediv", "float_truediv"), operator.truediv),
    **dict.fromkeys(("floordiv", "int_floordiv"), operator.floordiv),
    **dict.fromkeys(("pow", "float_pow", "pow_by_natural"), operator.pow),
    **dict.fromkeys(("sym_and", "and_", "bitwise_and"), operator.and_),
    **dict.fromkeys(("sym_or", "or_", "bitwise_or"), operator.or_),
    **dict.fromkeys(("trunc", "sym_int"), truncated),
    "sym_not": lambda x: x ^ True,
    "sym_min": _extreme(smaller, min),
    "sym_max": _extreme(larger, max),
    "sym_ite": lambda condition, a, b: a if condition else b,
    "sym_float": lambda x: x * 1.0,
    "sym_sqrt": math.sqrt,
    "is_integer": lambda x: x.is_integer(),
    "clone": lambda x: x,
    "floor": floored,
    "ceil": ceiled,
}
for _name, _operation in _OPERATIONS.items():
    setattr(_Node, _name, _on_values(_operation))
_Node.str = _Node.__repr__  # type: ignore[attr-defined]


def example(number: Any) -> Any:
    """Its value in the call being traced, with no guard. None if that depends on data."""
    return _core.example_of(number) if isinstance(number, tg.Scalar) else number


def symbolic(number: tg.Scalar) -> Any:
    node: Any = _Node(number)
    if node.is_bool():
        return bool(number)
    return torch.SymInt(node) if node.is_int() else torch.SymFloat(node)


def scalar_of(number: Any) -> Any:
    return number.node.value
