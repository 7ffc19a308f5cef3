"""PyTorch traces as if no dynamic size were 0 or 1, and notes no branch that a model takes on that.

They matter, as for one token at a time, so the model is traced again at each. The first graph may
serve a small size if that trace has the same ops, and then under that trace's conditions too.
"""

import contextlib
import itertools
import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from tegula.torch._export.same_ops import do_the_same
from tegula.torch._export.tracer import Tracer
from tegula.torch.backend.sizes import Sizes, expression, is_arithmetic
from tegula.torch.backend.views import value_of

# Enough for every way in which three sizes can be small. The ways beyond these are refused.
_MOST_CASES = 26

Case = dict[sympy.Symbol, sympy.Integer]
"""The sizes that are small. All others are not."""


def _joined(kind: Any, parts: Sequence[sympy.Basic]) -> sympy.Basic:
    """Unsimplified, since SymPy too takes the sizes for positive."""
    return parts[0] if len(parts) == 1 else sympy.Basic.__new__(kind, *parts)


def _given(program: ExportedProgram) -> list[fx.Node]:
    nodes = program.graph.find_nodes(op="placeholder")
    specs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [node for node, spec in specs if spec.kind is InputKind.USER_INPUT]


def _sizes_of(node: fx.Node) -> list[sympy.Expr]:
    value = value_of(node)
    if isinstance(value, torch.Tensor):
        return list(map(expression, value.shape))
    return [expression(value)] if type(value) in (int, torch.SymInt) else []


def _environment(program: ExportedProgram) -> Any:
    nodes = program.graph.find_nodes(op="placeholder")
    mode = detect_fake_mode(list(map(value_of, nodes)))
    return mode and mode.shape_env


def _assumptions(program: ExportedProgram) -> list[sympy.Basic]:
    """What tracing has noted of the sizes so far."""
    environment = _environment(program)
    if environment is None:
        return []
    conditions = [environment.replace(guard.expr) for guard in environment.guards]
    for size, limits in program.range_constraints.items():
        conditions += [sympy.Ge(size, limits.lower, evaluate=False)] * bool(limits.lower > 2)
        conditions += [sympy.Le(size, limits.upper, evaluate=False)] * limits.upper.is_Integer
    return conditions


def _updated(condition: sympy.Basic, environment: Any) -> sympy.Basic:
    """Without the symbols that tracing has replaced since. It stays unsimplified."""
    if condition.is_Symbol:
        return environment.replace(condition)
    if not condition.free_symbols & environment.replacements.keys():
        return condition
    return sympy.Basic.__new__(type(condition), *(_updated(x, environment) for x in condition.args))


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """PyTorch warns of each small size, and logs each op that fails on one."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


class SizeConditions:
    def __init__(
        self, program: ExportedProgram, tracer: Tracer, call: Any, dynamic_shapes: Any
    ) -> None:
        """`program` was traced from the others, and is as it was then."""
        self._program, self._tracer, self._call = program, tracer, call
        self._given = _given(program)
        self._sizes = Sizes(program.graph, self._given)
        self._assumed = _assumptions(program)
        self._symbols = {
            symbol: dim
            for node in self._given
            for dim, size in enumerate(_sizes_of(node))
            for symbol in size.free_symbols
            if _environment(program).var_to_range[symbol].lower == 2
        }
        """Those that may be small, each with a dim that has it."""
        if hasattr(dynamic_shapes, "dynamic_shapes"):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(tracer.model, *call)
        # Any other kind of dim is an error once its size turns out to be fixed.
        self._dynamic_shapes = pytree.tree_map_only(
            (Dim, type(Dim.AUTO)), lambda x: x if x == Dim.STATIC else Dim.AUTO, dynamic_shapes
        )
        self._on_small_sizes = list(self._trace_small_sizes())

    def all(self) -> list[sympy.Basic]:
        """While these hold, the program does what the model does. Passes over it may add some."""
        environment = _environment(self._program)
        conditions = _assumptions(self._program) + self._on_small_sizes
        return [_updated(each, environment) for each in conditions]

    def _trace_small_sizes(self) -> Iterator[sympy.Basic]:
        cases = list(itertools.islice(self._cases(), _MOST_CASES))
        for case in cases:
            is_another = [each.negated for each in self._tests_for(case)]
            try:
                needs = self._needs_of(case) if self._is_possible(case) else []
            except ZeroDivisionError:
                needs = [sympy.false]
            for need in needs:
                yield _joined(sympy.Or, [*is_another, need])
        if len(cases) < 3 ** len(self._symbols) - 1:
            # They exclude each other, and a sum stays short where a disjunction is multiplied out.
            ways = [_joined(sympy.And, self._tests_for(case)) for case in [{}, *cases]]
            yield sympy.Basic.__new__(sympy.Eq, _joined(sympy.Add, ways), sympy.S.One)

    def _cases(self) -> Iterator[Case]:
        """The likely ones first: ones before zeros, and sizes that look alike, as of tokens and
        their mask, together before apart."""
        alike: dict[object, list[sympy.Symbol]] = {}
        for symbol, dim in self._symbols.items():
            alike.setdefault((dim, self._sizes.example_of(symbol)), []).append(symbol)
        apart = [[symbol] for symbol in self._symbols]
        seen: list[Case] = []
        for values, parts in itertools.product(((1,), (1, 0)), (list(alike.values()), apart)):
            for count in range(1, len(parts) + 1):
                for chosen in itertools.combinations(parts, count):
                    for sizes in itertools.product(map(sympy.Integer, values), repeat=count):
                        case = {s: n for part, n in zip(chosen, sizes, strict=True) for s in part}
                        if case not in seen:
                            seen.append(case)
                            yield case

    def _tests_for(self, case: Case) -> list[Any]:
        return [
            sympy.Eq(symbol, case[symbol], evaluate=False)
            if symbol in case
            else sympy.Ge(symbol, 2, evaluate=False)
            for symbol in self._symbols
        ]

    def _is_possible(self, case: Case) -> bool:
        return all(each.xreplace(case) != sympy.false for each in self._assumed)

    def _shrunk(self, node: fx.Node, example: Any, case: Case) -> Any:
        examples = {s: sympy.Integer(self._sizes.example_of(s)) for s in self._symbols} | case
        sizes = [size.xreplace(examples) for size in _sizes_of(node)]
        if not isinstance(example, torch.Tensor):
            return int(sizes[0]) if sizes and sizes[0].is_Integer else example
        return example[tuple(slice(int(n) if n.is_Integer else None) for n in sizes)].clone()

    def _needs_of(self, case: Case) -> list[sympy.Basic]:
        """What else must hold for the program to serve these small sizes."""
        leaves, shape = pytree.tree_flatten(self._call)
        shrunk = [self._shrunk(*each, case) for each in zip(self._given, leaves, strict=True)]
        call = pytree.tree_unflatten(shrunk, shape)
        try:
            with _silenced():
                other = self._tracer.trace(call, self._dynamic_shapes)
        except Exception:
            return [sympy.false]
        sizes = [
            (ours.xreplace(case), theirs)
            for nodes in zip(self._given, _given(other), strict=True)
            for ours, theirs in zip(*map(_sizes_of, nodes), strict=True)
        ]
        meanings = {theirs: ours for ours, theirs in sizes if theirs.is_Symbol}
        # Any other is about strides, or is checked in the graph.
        noted = [each for each in _assumptions(other) if each.free_symbols <= meanings.keys()]
        needs = [each.xreplace(meanings) for each in noted]
        needs += [sympy.Eq(ours, theirs.xreplace(meanings)) for ours, theirs in sizes]
        known = {sympy.true, *(each.xreplace(case) for each in self._assumed)}
        needs = [each for each in needs if each not in known]
        can_check = all(is_arithmetic(each, with_floats=True) for each in needs)
        is_served = can_check and do_the_same((self._program, case), (other, meanings))
        return needs if is_served else [sympy.false]
