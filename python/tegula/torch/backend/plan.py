"""A run of nodes as one jit function."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._pytree import tree_map_only

import tegula as tg
from tegula import _core
from tegula.torch._places import placeholder
from tegula.torch.backend.draws import KEY
from tegula.torch.backend.in_place import MUST_ALIAS
from tegula.torch.backend.sizes import Sizes, evaluate, expression
from tegula.torch.backend.subgraphs import apply_lowering, is_subgraph
from tegula.torch.backend.views import is_view, value_of, writes, written_bases
from tegula.torch.lowering.operators import lowering_for
from tegula.torch.lowering.products import TF32_OPS
from tegula.torch.lowering.table import Randomness

_FRAME = re.compile(r'File "(.*)", line (\d+)')


class Plan:
    """Its arguments are a key, `tensors`, `numbers` and `symbols()`; its results, `outputs`.

    The key is an int64 on the plan's device, and seeds its random numbers if it has any.
    """

    def __init__(self, device: torch.device, stream: int | None, sizes: Sizes, tune: bool) -> None:
        self.device, self.stream = device, stream
        self.nodes: dict[fx.Node, None] = {}
        self.tensors: dict[fx.Node, None] = {}
        self.numbers: dict[fx.Node, None] = {}
        self.outputs: list[tuple[fx.Node, tuple[int, ...]]] = []
        """Each with the order in which its dims are to lie in memory."""
        self.is_random = False
        self.writes = False
        self.listing: list[tg.Plan] | None = None
        """Where `tune_and_call` is yet to put what it compiles."""
        self._sizes = sizes
        # Dynamo compiles again when the setting changes.
        precision = torch.backends.cuda.matmul.fp32_precision
        self._allows_tf32 = device.type == "cuda" and precision == "tf32"
        self._symbols: set[sympy.Symbol] = set()

        def graph(key: tg.Tensor, *arguments: tg.Size) -> Any:
            return self._trace(key, arguments)

        # Sizes are fixed or tied together just where PyTorch has them so.
        self.function = tg.jit(graph, dynamic=True, tune=tune)

    def tune_and_call(self, *arguments: Any) -> Any:
        if self.listing is not None:
            self.listing.append(self.function.compile(*arguments))
            self.listing = None
        return self.function(*arguments)

    def add(self, node: fx.Node) -> None:
        self.nodes[node] = None
        self.writes |= writes(node)
        lowering = lowering_for(node.target)
        self.is_random |= lowering is not None and lowering.is_random and KEY not in node.kwargs

    def add_size(self, size: sympy.Expr) -> None:
        self._symbols |= size.free_symbols

    def symbols(self) -> list[sympy.Symbol]:
        """Those that the plan needs and cannot read off its tensors."""
        sizes = [expression(size) for node in self.tensors for size in value_of(node).shape]
        wanted = self._symbols.union(
            *(s.free_symbols for s in sizes if self._sizes.can_evaluate(s))
        )
        return sorted(wanted.difference(sizes), key=str)

    def example_arguments(self) -> list[Any]:
        """With no memory behind them."""
        examples = self._sizes.examples
        tensors = [
            placeholder(t.dtype, examples(t.shape), examples(t.stride()), self.device)
            for t in map(value_of, self.tensors)
        ]
        sources = [self._sizes.sources[symbol] for symbol in self.symbols()]
        numbers = [
            *map(value_of, self.numbers),
            *(
                value_of(node) if dim is None else value_of(node).shape[dim]
                for node, dim in sources
            ),
        ]
        return [placeholder(torch.int64, [], [], self.device), *tensors, *examples(numbers)]

    def _trace(self, key: tg.Tensor, arguments: Sequence[Any]) -> Any:
        inputs = [*self.tensors, *self.numbers]
        values = dict(zip(inputs, arguments, strict=False))
        symbols = dict(zip(self.symbols(), arguments[len(inputs) :], strict=True))
        self._tie_sizes(values, symbols)
        # Each is stored as soon as it is final, so that what it is made from can be released.
        orders, stored = dict(self.outputs), {}
        written = written_bases(self.nodes)

        def store(node: fx.Node) -> None:
            if node in orders and node not in written:
                stored[node] = tg.with_dim_order(values[node], orders[node])

        self.lower_nodes(key, values, symbols, store)
        return tuple(
            stored[node] if node in stored else tg.with_dim_order(values[node], order)
            for node, order in self.outputs
        )

    def lower_nodes(
        self,
        key: tg.Tensor,
        values: dict[fx.Node, Any],
        symbols: dict[sympy.Symbol, Any],
        after: Callable[[fx.Node], None] = lambda _: None,
    ) -> None:
        """Adds each node's value to those of the inputs."""

        def value(node: fx.Node) -> Any:
            if node in values:
                return values[node]
            if is_subgraph(node):
                return value_of(node)
            return evaluate(expression(value_of(node)), symbols.__getitem__)

        randomness = Randomness(key)
        for node in self.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), value)
            with _core.blaming(*origin_of(node)):
                values[node] = self._lower(node, args, kwargs, randomness)
                after(node)

    def _tie_sizes(self, values: dict[fx.Node, Any], symbols: dict[sympy.Symbol, Any]) -> None:
        """Adds the symbols that are sizes of `tensors` to `symbols`."""
        pairs = [
            (expression(size), traced)
            for node in self.tensors
            for size, traced in zip(value_of(node).shape, values[node].shape, strict=True)
        ]
        for size, traced in pairs:
            if size.is_Symbol:
                symbols.setdefault(size, traced)
        for size, traced in pairs:
            if size.is_Symbol or self._sizes.can_evaluate(size):
                expected = evaluate(size, symbols.__getitem__)
                tg.check(
                    traced == expected, "a tensor's size is not the one that it was compiled for"
                )

    def _lower(self, node: fx.Node, args: Any, kwargs: Any, randomness: Randomness) -> Any:
        lowering = lowering_for(node.target)
        if lowering is None:
            return apply_lowering(node, args, kwargs)
        if self._allows_tf32 and node.target in TF32_OPS:
            kwargs = {**kwargs, "allow_tf32": True}
        if MUST_ALIAS in node.meta and lowering.function is tg.reshape:
            kwargs = {**kwargs, "alias": True}
        if KEY in kwargs:
            randomness = Randomness(kwargs[KEY])
        result = lowering.apply(args, kwargs, randomness)
        if self.writes and not writes(node) and not is_view(node):
            # A lowering may give a view of its operand, which would show the later write.
            return tree_map_only(tg.Tensor, tg.clone, result)
        return result


def origin_of(node: fx.Node) -> tuple[str, str, int]:
    """The op, and the line of the model that called it."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    file, line = frames[-1] if frames else ("", 0)
    return str(node.target), file, int(line)


def compile_when_called(plans: Sequence[Plan]) -> list[tg.Plan]:
    """Tuning needs data, so the list is empty until then."""
    listing: list[tg.Plan] = []
    for plan in plans:
        plan.listing = listing
    return listing


def compile_together(plans: Sequence[Plan]) -> list[tg.Plan]:
    """Side by side, as each may have only a kernel or two to build."""
    examples = [plan.example_arguments() for plan in plans]

    def compile_one(plan: Plan, arguments: Sequence[Any]) -> tg.Plan:
        return plan.function.compile(*arguments)

    if len(plans) < 2:
        return list(map(compile_one, plans, examples))
    with ThreadPoolExecutor(tg.get_num_threads()) as pool:
        return list(pool.map(compile_one, plans, examples))
