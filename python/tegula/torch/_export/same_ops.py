"""Whether two traces of a model do the same, though some sizes are numbers in one of them."""

import collections
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from tegula.torch.backend.layouts import storage_of
from tegula.torch.backend.sizes import SYMBOLIC, arguments_of, tensors_in
from tegula.torch.backend.views import value_of, written_by

aten = torch.ops.aten

# Tracing, or the model, leaves these out at sizes where they would change nothing.
_IDLE_AT_THE_SAME_SHAPE = (aten.alias, aten.slice, aten.contiguous, aten.expand)
_ABOUT_METADATA = (
    aten.sym_size,
    aten.sym_numel,
    aten.sym_stride,
    aten.sym_storage_offset,
    aten._assert_tensor_metadata,
)

Substitution = Mapping[sympy.Symbol, sympy.Expr]


class _Value(NamedTuple):
    line: int
    """The one that made it."""
    storages: list[int]


def _storages(node: fx.Node) -> list[int]:
    return list(map(storage_of, tensors_in(value_of(node))))


class _Listing:
    """A graph's ops in order, each with its operands and the shapes of its results.

    An operand comes with the writes that have reached it, since what is a copy at most sizes may be
    a view at a small one.
    """

    def __init__(self, module: fx.GraphModule, sizes: Substitution, unused: set[fx.Node]) -> None:
        self._sizes, self._unused = sizes, unused
        self._values: dict[fx.Node, Any] = {}
        self._writes: dict[int, list[int]] = collections.defaultdict(list)
        """By storage, the lines that wrote to it."""
        self.lines: list[object] = []
        self._add_graph(module)

    def _add_graph(self, module: fx.GraphModule) -> None:
        for node in module.graph.nodes:
            if node not in self._unused:
                self._add(module, node)
        inputs = module.graph.find_nodes(op="placeholder")
        self.lines.append(self._shown([node for node in inputs if node in self._values]))

    def _add(self, module: fx.GraphModule, node: fx.Node) -> None:
        op, operands = getattr(node.target, "overloadpacket", None), node.all_input_nodes
        if node.op == "get_attr":
            self._values[node] = getattr(module, str(node.target))
        elif op in _IDLE_AT_THE_SAME_SHAPE and self._keeps_shape(node):
            self._values[node] = _Value(self._values[operands[0]].line, _storages(node))
        elif node.target is torch.ops.higher_order.cond and self._is_settled(node.args[0]):
            self._add_branch(node)
        elif node.target is operator.getitem and type(self._values.get(operands[0])) is list:
            self._values[node] = self._values[operands[0]][node.args[1]]
        elif op not in _ABOUT_METADATA and tensors_in(list(map(value_of, [node, *operands]))):
            self._add_line(node)
        elif node.op == "output":
            self.lines.append(self._shown(node.args))

    def _keeps_shape(self, node: fx.Node) -> bool:
        return self._shown(value_of(node)) == self._shown(value_of(node.all_input_nodes[0]))

    def _is_settled(self, condition: Any) -> bool:
        return self._shown(condition) in ("True", "False")

    def _add_branch(self, cond: fx.Node) -> None:
        """Tracing too takes the branch, once it knows the size that decides."""
        arguments: Any = cond.args
        branch = self._values[arguments[1 if self._shown(arguments[0]) == "True" else 2]]
        *nodes, output = branch.graph.nodes
        for node, operand in zip(nodes, arguments[3], strict=False):
            self._values[node] = self._values.get(operand)
        for node in nodes[len(arguments[3]) :]:
            self._add(branch, node)
        self._values[cond] = list(map(self._values.get, output.args[0]))

    def _add_line(self, node: fx.Node) -> None:
        arguments: Any = node.args, node.kwargs
        if node.target is aten.slice.Tensor:
            # Tracing spells the bounds in several ways. The result's shape says where it ends.
            given = {"dim": 0, "step": 1} | arguments_of(node)
            arguments = given | {"start": given.get("start") or 0, "end": None}
        target = node.target if node.op == "call_function" else node.op
        self.lines.append(self._shown([target, arguments, value_of(node)]))
        written = written_by(node)
        for storage in (each for operand in written for each in _storages(operand)):
            self._writes[storage].append(len(self.lines))
        is_in_place = len(written) == 1 and _storages(node) == _storages(written[0])
        line = self._values[written[0]].line if is_in_place else len(self.lines)
        self._values[node] = _Value(line, _storages(node))

    def _shown(self, value: Any) -> object:
        if isinstance(value, fx.Node):
            is_number = isinstance(value_of(value), (*SYMBOLIC, int, float))
            return self._shown(value_of(value)) if is_number else self._operand(value)
        if isinstance(value, torch.Tensor):
            return value.dtype, value.device, self._shown(value.shape)
        if isinstance(value, SYMBOLIC):
            symbolic = sympy.sympify(value.node.expr.xreplace(self._sizes))
            return symbolic if symbolic.free_symbols else repr(value.node.pytype(symbolic))
        if isinstance(value, Mapping):
            return {key: self._shown(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._shown, value))
        # As text, since 1 == 1.0 and 0.0 == -0.0, but NaN != NaN.
        return repr(value) if isinstance(value, int | float | complex) else value

    def _operand(self, node: fx.Node) -> object:
        value = self._values.get(node)
        if isinstance(value, fx.GraphModule):
            self._add_graph(value)
            return len(self.lines)
        if isinstance(value, _Value):
            writes = (line for each in value.storages for line in self._writes[each])
            return value.line, [line for line in writes if line > value.line]
        # A subgraph's literal counts as different.
        return value if value is None else object()


def _has_same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first is second or torch.equal(
        *(x.detach().flatten().contiguous().view(torch.uint8) for x in (first, second))
    )


def do_the_same(*traces: tuple[ExportedProgram, Substitution]) -> bool:
    """Takes two programs, each with what its symbols stand for."""
    listings, constants = [], []
    for program, sizes in traces:
        nodes = program.graph.find_nodes(op="placeholder")
        specs = dict(zip(nodes, program.graph_signature.input_specs, strict=True))
        literals = [node for node in nodes if specs[node].kind is InputKind.CONSTANT_TENSOR]
        unused = {node for node in literals if not node.users}
        inputs = [(specs[node].kind, specs[node].target) for node in nodes if node not in unused]
        lines = _Listing(program.graph_module, sizes, unused).lines
        listings.append([inputs, lines, program.call_spec.out_spec])
        constants.append([program.constants[specs[node].target] for node in literals if node.users])
    return listings[0] == listings[1] and all(map(_has_same_bits, *constants))
