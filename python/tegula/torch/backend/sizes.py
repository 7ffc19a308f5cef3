"""A graph's symbolic sizes: where each symbol can be read, and arithmetic on them."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from tegula.torch._fake import UNKNOWN_SIZE
from tegula.torch.lowering.operands import ceiled, floored, larger, smaller, truncated

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def expression(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


# By the name of a SymPy class, what it does to its parts, two at a time.
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": smaller,
    "Max": larger,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    "And": operator.and_,
    "Or": operator.or_,
}
# These take all their parts at once.
_FLOAT_OPERATIONS: dict[str, Callable[..., Any]] = {
    "ToFloat": lambda x: x * 1.0,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "CeilToInt": ceiled,
    "FloorToInt": floored,
    "TruncToInt": truncated,
}


def is_arithmetic(size: sympy.Basic, with_floats: bool = False) -> bool:
    """Whether `evaluate` knows all its operations."""
    if size.is_Integer or size.is_Symbol or size in (sympy.true, sympy.false):
        return True
    name, is_power = type(size).__name__, size.is_Pow and size.exp.is_Integer and size.exp > 0
    is_on_floats = with_floats and (size.is_Float or name in _FLOAT_OPERATIONS)
    return (is_power or is_on_floats or name in _OPERATIONS) and all(
        is_arithmetic(part, with_floats) for part in size.args
    )


def evaluate(size: sympy.Basic, value_of: Callable[[sympy.Symbol], Any]) -> Any:
    """In the arithmetic of whatever `value_of` gives."""
    if size.is_Symbol:
        return value_of(size)
    if not size.args:
        return int(size) if size.is_Integer else float(size) if size.is_Float else bool(size)
    parts = [evaluate(part, value_of) for part in size.args]
    if operation := _FLOAT_OPERATIONS.get(type(size).__name__):
        return operation(*parts)
    if size.is_Pow:
        return functools.reduce(operator.mul, parts[:1] * parts[1])
    return functools.reduce(_OPERATIONS[type(size).__name__], parts)


class Sizes:
    def __init__(self, graph: fx.Graph, sources: Iterable[fx.Node] = ()) -> None:
        self.sources: dict[sympy.Symbol, tuple[fx.Node, int | None]] = {}
        """By symbol, a node outside any plan that is it, or that has it as the size of a dim."""
        self._examples: dict[sympy.Symbol, object] = {}
        for node in graph.find_nodes(op="placeholder"):
            for _, size in _sizes_in(node):
                if expression(size).is_Symbol and size.node.hint is not None:
                    self._examples[expression(size)] = size.node.hint
        for node in sources:
            self.add_source(node)

    def add_source(self, node: fx.Node) -> None:
        for dim, size in _sizes_in(node):
            if expression(size).is_Symbol:
                self.sources.setdefault(expression(size), (node, dim))

    def can_evaluate(self, size: sympy.Expr) -> bool:
        return is_arithmetic(size) and size.free_symbols <= self.sources.keys()

    def example_of(self, symbol: sympy.Symbol) -> object:
        return self._examples.get(symbol, UNKNOWN_SIZE)

    def example(self, value: Any) -> Any:
        """A symbolic number as it is in the call being compiled. Anything else stays."""
        if not isinstance(value, SYMBOLIC):
            return value
        number = value.node.hint
        if number is None:
            symbolic = value.node.expr
            number = symbolic.subs({s: self.example_of(s) for s in symbolic.free_symbols})
        return value.node.pytype(number)

    def examples(self, sizes: Any) -> list[int]:
        return [self.example(size) for size in sizes]


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """Those that the call of an operator was given, by name."""
    op: Any = node.target
    return (
        dict(zip((each.name for each in op._schema.arguments), node.args, strict=False))
        | node.kwargs
    )


def _sizes_in(node: fx.Node) -> list[tuple[int | None, torch.SymInt]]:
    value = node.meta.get("val")
    sizes: list[tuple[int | None, object]] = [(None, value)]
    if isinstance(value, torch.Tensor) and not value.is_nested:
        sizes = list(enumerate(value.shape))
    return [(dim, size) for dim, size in sizes if isinstance(size, torch.SymInt)]
