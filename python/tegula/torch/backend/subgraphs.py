"""The graphs that higher-order ops take, and the lowering of `torch.cond`."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import is_fake, unset_fake_temporarily

import tegula as tg
from tegula import _core
from tegula.torch.backend.sizes import Sizes, evaluate, expression, tensors_in
from tegula.torch.backend.views import value_of
from tegula.torch.lowering.operands import (
    ceiled,
    convert,
    dtype_of,
    floored,
    larger,
    smaller,
    truncated,
)
from tegula.torch.lowering.operators import lowering_for
from tegula.torch.lowering.table import UnsupportedError, lowers

aten = torch.ops.aten

Apply = Callable[[fx.Node, Any, Any], Any]


# Beside Python's operators, what a graph does with sizes.
_ON_SCALARS: dict[object, Callable[..., Any]] = {
    aten.sym_size.int: lambda x, dim: x.shape[dim],
    aten.sym_numel.default: lambda x: x.numel(),
    aten._assert_scalar.default: tg.check,
    aten._local_scalar_dense.default: lambda x: _core.read_integer(tg.reshape(x, ())),
    math.ceil: ceiled,
    math.floor: floored,
    math.trunc: truncated,
    torch.sym_float: lambda x: x * 1.0,
    torch.sym_max: larger,
    torch.sym_min: smaller,
    torch.sym_not: lambda x: x == 0,
    torch.sym_sum: sum,
    torch._sym_sqrt: lambda x: x**0.5,  # type: ignore[attr-defined]
}


def runs_on_scalars(node: fx.Node) -> bool:
    """Whether it is arithmetic on sizes, or a check of them, that `apply_lowering` can do."""
    if tensors_in(value_of(node)):
        return False
    if node.target is aten._local_scalar_dense.default:
        return isinstance(value_of(node), int | torch.SymInt)
    return node.target in _ON_SCALARS or _is_operator(node)


def _is_operator(node: fx.Node) -> bool:
    return getattr(node.target, "__module__", None) == operator.add.__module__


def apply_lowering(node: fx.Node, args: Any, kwargs: Any) -> Any:
    lowering = lowering_for(node.target)
    if lowering is None:
        if not _is_operator(node) and not runs_on_scalars(node):
            raise UnsupportedError(f"it holds {node.target}, which has no lowering")
        return _ON_SCALARS.get(node.target, node.target)(*args)  # type: ignore[operator]
    if lowering.is_random:
        raise UnsupportedError(f"it holds {node.target}, which is random")
    return lowering.apply(args, kwargs, None)


class Subgraph:
    """The value of the node that names one."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.module = module

    def trace(self, arguments: Sequence[Any], apply: Apply = apply_lowering) -> Any:
        graph = self.module.graph
        values = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in graph.nodes:
            if node.op == "get_attr":
                values[node] = value_of(node) if is_subgraph(node) else self._number(node)
            elif (
                node.op == "call_function"
                and node.target is not aten._assert_tensor_metadata.default
            ):
                values[node] = apply(
                    node, *fx.map_arg((node.args, node.kwargs), values.__getitem__)
                )
        return fx.map_arg(graph.output_node().args[0], values.__getitem__)

    def _number(self, node: fx.Node) -> tg.Tensor:
        constant = getattr(self.module, str(node.target))
        if constant.ndim > 0 or is_fake(constant):
            raise UnsupportedError("it holds a constant tensor")
        with unset_fake_temporarily():
            number: tg.Tensor = tg.full((), constant.item(), dtype=dtype_of(constant.dtype))
        return number

    def empty_results(self, arguments: Sequence[Any]) -> list[tg.Tensor]:
        """Of the shapes that it would give, without its work or its checks."""
        graph = self.module.graph
        given = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        sizes = Sizes(graph, given)

        def value(symbol: Any) -> Any:
            node, dim = sizes.sources[symbol]
            return given[node] if dim is None else given[node].shape[dim]

        results: Any = fx.map_arg(graph.output_node().args[0], value_of)
        if not all(isinstance(each, torch.Tensor) for each in results):
            raise UnsupportedError("it gives something other than tensors")
        shapes = [list(map(expression, each.shape)) for each in results]
        if not all(sizes.can_evaluate(size) for shape in shapes for size in shape):
            raise UnsupportedError("the size of its result depends on data")
        return [
            tg.empty([evaluate(size, value) for size in shape], dtype=dtype_of(each.dtype))
            for each, shape in zip(results, shapes, strict=True)
        ]


def is_subgraph(node: fx.Node) -> bool:
    return isinstance(value_of(node), Subgraph)


def mark_subgraphs(module: fx.GraphModule) -> None:
    for node in module.graph.find_nodes(op="get_attr"):
        attribute = operator.attrgetter(str(node.target))(module)
        if isinstance(attribute, fx.GraphModule):
            node.meta["val"] = Subgraph(attribute)
            mark_subgraphs(attribute)


@lowers(torch.ops.higher_order.cond)
def cond(
    predicate: Any, if_true: Subgraph, if_false: Subgraph, operands: Sequence[Any]
) -> tuple[tg.Tensor, ...]:
    results = if_true.empty_results(operands)
    if not isinstance(predicate, tg.Tensor):
        predicate = tg.full((), predicate)
    holds = convert(tg.reshape(predicate, ()), tg.bool)
    for is_taken, branch in ((holds, if_true), (~holds, if_false)):
        with tg.when(is_taken):
            for result, value in zip(results, branch.trace(operands), strict=True):
                tg.copy_(result, value)
    return tuple(results)
