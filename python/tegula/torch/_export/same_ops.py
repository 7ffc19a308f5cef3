"""Whether two traces of a model do the same, though some sizes are numbers in one of them."""

from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from tegula.torch.backend.sizes import SYMBOLIC, tensors_in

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


class _Listing:
    """A graph's ops in order, each with its operands and the shapes of its results."""

    def __init__(self, module: fx.GraphModule, sizes: Substitution) -> None:
        self._sizes = sizes
        self._names: dict[fx.Node, object] = {}
        self.lines: list[object] = []
        for node in module.graph.nodes:
            self._add(module, node)

    def _add(self, module: fx.GraphModule, node: fx.Node) -> None:
        op, value = getattr(node.target, "overloadpacket", None), node.meta.get("val")
        operands = [each.meta.get("val") for each in node.all_input_nodes]
        if node.op == "get_attr":
            self._names[node] = _Listing(getattr(module, str(node.target)), self._sizes).lines
        elif op in _IDLE_AT_THE_SAME_SHAPE and self._shown(value) == self._shown(operands[0]):
            self._names[node] = self._names[node.all_input_nodes[0]]
        elif node.op == "output" or (op not in _ABOUT_METADATA and tensors_in([value, operands])):
            self._names[node] = "line", len(self.lines)
            target = node.target if node.op == "call_function" else node.op
            self.lines.append(self._shown([target, node.args, node.kwargs, value]))

    def _shown(self, value: Any) -> object:
        if isinstance(value, fx.Node):
            known = value.meta.get("val")
            is_number = isinstance(known, (*SYMBOLIC, int, float))
            return self._shown(known) if is_number else self._names.get(value)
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


def _has_same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first is second or torch.equal(
        *(x.detach().flatten().contiguous().view(torch.uint8) for x in (first, second))
    )


def do_the_same(*traces: tuple[ExportedProgram, Substitution]) -> bool:
    """Takes two programs, each with what its symbols stand for."""
    inputs, constants, listings = [], [], []
    for program, sizes in traces:
        specs = program.graph_signature.input_specs
        inputs.append([(each.kind, each.target) for each in specs])
        literals = [each.target for each in specs if each.kind is InputKind.CONSTANT_TENSOR]
        constants.append([program.constants[name] for name in literals])
        listings.append([program.call_spec.out_spec, _Listing(program.graph_module, sizes).lines])
    return (
        inputs[0] == inputs[1]
        and listings[0] == listings[1]
        and all(map(_has_same_bits, *constants))
    )
