"""Turns an ATen graph into one that calls plans, with PyTorch's own calls between them."""

import collections
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx

from tegula.torch._dim_order import dim_order_of, is_dense
from tegula.torch._report import Call
from tegula.torch.backend.draws import KEY, draw_key, replay
from tegula.torch.backend.options import Options
from tegula.torch.backend.placement import Place, Placer, Where, device_of
from tegula.torch.backend.plan import Plan
from tegula.torch.backend.sizes import Sizes, evaluate, expression
from tegula.torch.backend.streams import on_stream, stream_of
from tegula.torch.backend.subgraphs import is_subgraph
from tegula.torch.backend.views import value_of, writes


class Partitioned(NamedTuple):
    module: fx.GraphModule
    """Takes a list of arguments and empties it, so that each is freed after its last use."""
    plans: list[Plan]
    library_calls: list[Call]
    fallbacks: list[Call]


def partition(
    module: fx.GraphModule, options: Options, cuts: Collection[fx.Node] = ()
) -> Partitioned:
    """No plan spans one of `cuts`."""
    # Tracing has checked this one already.
    skipped = torch.ops.aten._assert_tensor_metadata.default
    nodes = [node for node in module.graph.nodes if node.target is not skipped]
    placer = Placer(Sizes(module.graph), options)
    for node in nodes:
        placer.place(node)
    while True:
        try:
            return _Partitioner(module, placer.places, options.tune).run(nodes, cuts)
        except _HasGapsError as error:
            node = error.node
            if node.target is operator.getitem:
                node = node.all_input_nodes[0]
            placer.places[node] = Place(Where.FALLBACK, "its result has gaps in memory")
            for user in node.users:
                if user.target is operator.getitem:
                    placer.place(user)


class _HasGapsError(Exception):
    """PyTorch needs a result with strides or an offset that a plan's outputs cannot have."""

    def __init__(self, node: fx.Node) -> None:
        self.node = node


class _Partitioner:
    """Nodes join the open plan until PyTorch needs one of them. So a call that does not depend on
    the plan goes before it, and does not cut it."""

    def __init__(self, module: fx.GraphModule, places: dict[fx.Node, Place], tune: bool) -> None:
        self._tune = tune
        self._module, self._places = module, places
        self._sizes = Sizes(module.graph)
        self._graph = fx.Graph()
        self._graph.set_codegen(fx.graph._BoxedCodeGen())
        self._open: Plan | None = None
        self._owners: dict[fx.Node, Plan] = {}
        self._calls: dict[Plan, fx.Node] = {}
        self._outside: dict[fx.Node | sympy.Symbol, Any] = {}
        self._attributes: dict[str, Any] = {}

    def run(self, nodes: Sequence[fx.Node], cuts: Collection[fx.Node]) -> Partitioned:
        for node in nodes:
            if node in cuts:
                self._close()
            where = self._places[node].where
            if where is Where.PLAN:
                self._add_to_plan(node)
            elif where not in (Where.VIEW, Where.SIZE):
                self._add_call(node)
        module = fx.GraphModule(self._attributes, self._graph)
        calls = self._count(Where.LIBRARY), self._count(Where.FALLBACK)
        return Partitioned(module, list(self._calls), *calls)

    def _count(self, where: Where) -> list[Call]:
        counts = collections.Counter(
            (str(node.target), place.reason)
            for node, place in self._places.items()
            if place.where is where
        )
        return [Call(op, reason, count) for (op, reason), count in counts.items()]

    def _add_call(self, node: fx.Node) -> None:
        if node.op == "output" or _has_effects(node) or (self._open and self._open.writes):
            self._close()
        if node.op == "get_attr":
            name = str(node.target)
            self._attributes[name] = operator.attrgetter(name)(self._module)
        self._outside[node] = self._copy(node)
        self._sizes.add_source(node)

    def _copy(self, node: fx.Node) -> fx.Node:
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._get_outside)
        target: Any = node.target
        if KEY in kwargs:
            target, args = replay, (target, *args)
        launches = self._places[node].where not in (Where.VIEW, Where.SIZE)
        if node.op == "call_function" and launches and stream_of(node) is not None:
            return self._call(stream_of(node), target, *args, **kwargs)
        return self._graph.create_node(node.op, target, args, kwargs, node.name)

    def _call(self, stream: int | None, function: Any, /, *args: Any, **kwargs: Any) -> fx.Node:
        """`function` may be a node."""
        if stream is not None:
            if not isinstance(function, fx.Node):
                function = self._attribute("function", function)
            return self._graph.call_function(on_stream, (stream, function, *args), kwargs)
        if isinstance(function, fx.Node):
            return self._graph.call_method("__call__", (function, *args), kwargs)
        return self._graph.call_function(function, args, kwargs)

    def _attribute(self, kind: str, value: object) -> fx.Node:
        name = f"{kind}_{len(self._attributes)}"
        self._attributes[name] = value
        return self._graph.get_attr(name)

    def _plain_size(self, node: fx.Node) -> sympy.Expr | None:
        """The node's value, if that is an integer which any plan can work out."""
        value = value_of(node)
        if type(value) not in (int, torch.SymInt):
            return None
        return expression(value) if self._sizes.can_evaluate(expression(value)) else None

    def _get_outside(self, node: fx.Node) -> Any:
        """What stands for `node` in the new graph."""
        if node not in self._outside:
            if node in self._owners:
                self._outside[node] = self._take_output(node)
            elif (size := self._plain_size(node)) is not None:
                value = evaluate(size, lambda symbol: fx.Proxy(self._get_symbol(symbol)))
                self._outside[node] = value.node if isinstance(value, fx.Proxy) else value
            else:
                self._outside[node] = self._copy(node)
        return self._outside[node]

    def _get_symbol(self, symbol: sympy.Symbol) -> Any:
        if symbol not in self._outside:
            node, dim = self._sizes.sources[symbol]
            source = self._outside[node]
            self._outside[symbol] = (
                source if dim is None else self._graph.call_method("size", (source, dim))
            )
        return self._outside[symbol]

    def _take_output(self, node: fx.Node) -> Any:
        plan = self._owners[node]
        if plan is self._open:
            self._close()
        if node.target is torch.ops.aten.copy_.default:
            return self._get_outside(node.all_input_nodes[0])
        if isinstance(value_of(node), tuple | list):
            return [self._get_outside(user) for user in node.users]
        if value_of(node) is None:
            return None
        plan.outputs.append((node, self._dim_order(node)))
        # Straight after the call, so that the tuple does not keep the other results alive.
        with self._graph.inserting_after(self._calls[plan]):
            item = (self._calls[plan], len(plan.outputs) - 1)
            return self._graph.call_function(operator.getitem, item)

    def _dim_order(self, node: fx.Node) -> tuple[int, ...]:
        """As eager has it."""
        tensor = value_of(node)
        shape, strides = self._sizes.examples(tensor.shape), self._sizes.examples(tensor.stride())
        if 0 in shape:
            return tuple(range(len(shape)))
        order = dim_order_of(shape, strides)
        if not is_dense(shape, strides, order) or self._sizes.example(tensor.storage_offset()) != 0:
            raise _HasGapsError(node)
        return order

    def _add_to_plan(self, node: fx.Node) -> None:
        if node.target is operator.getitem:
            # Its plan may be closed, but is traced only later.
            plan = self._owners[node.all_input_nodes[0]]
        else:
            # This may close the open plan.
            self._compute_numbers(node)
            place = device_of(node), stream_of(node)
            if self._open is not None and (self._open.device, self._open.stream) != place:
                self._close()
            plan = self._open = self._open or Plan(*place, self._sizes, self._tune)
        self._include(plan, node)
        self._owners[node] = plan

    def _is_view_for(self, node: fx.Node, user: fx.Node) -> bool:
        return self._places[node].where is Where.VIEW and device_of(node) == device_of(user)

    def _compute_numbers(self, user: fx.Node) -> None:
        for node in user.all_input_nodes:
            if self._is_view_for(node, user):
                self._compute_numbers(node)
            elif _is_number(node) and self._plain_size(node) is None:
                self._get_outside(node)

    def _include(self, plan: Plan, user: fx.Node) -> None:
        for node in user.all_input_nodes:
            if node in plan.nodes or is_subgraph(node):
                continue
            if self._is_view_for(node, user):
                self._include(plan, node)
            elif (size := self._plain_size(node)) is not None:
                plan.add_size(size)
            else:
                (plan.numbers if _is_number(node) else plan.tensors)[node] = None
        plan.add(user)

    def _close(self) -> None:
        plan, self._open = self._open, None
        if plan is None:
            return
        arguments = [self._key_for(plan)]
        for node in plan.tensors:
            arguments.append(self._get_outside(node))
            if value_of(node).device != plan.device:
                arguments[-1] = self._call(plan.stream, _moved, arguments[-1], plan.device)
        arguments += map(self._get_outside, plan.numbers)
        arguments += map(self._get_symbol, plan.symbols())
        function = self._attribute("plan", plan.tune_and_call if self._tune else plan.function)
        self._calls[plan] = self._call(plan.stream, function, *arguments)

    def _key_for(self, plan: Plan) -> fx.Node:
        if plan.is_random:
            return self._call(plan.stream, draw_key, plan.device)
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            unused = torch.empty((), dtype=torch.int64, device=plan.device)
        return self._attribute("unused_key", unused)


def _moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    return tensor.to(device)


def _has_effects(node: fx.Node) -> bool:
    """Whether it must come after the work before it, as a write or the record of an event must."""
    if node.op != "call_function":
        return False
    # ATen's other effects are checks of sizes, and draws.
    if getattr(node.target, "namespace", "") == "aten":
        return writes(node)
    return node.is_impure() or value_of(node) is None


def _is_number(node: fx.Node) -> bool:
    return not isinstance(value_of(node), torch.Tensor | tuple | list) and not is_subgraph(node)
