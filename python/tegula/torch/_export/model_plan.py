"""A whole graph as one plan, whose last arguments are its weights and its state."""

import collections
from typing import Any

import sympy
import torch
from torch import fx

import tegula as tg
from tegula import _core
from tegula.torch._dim_order import dim_order_of, is_dense
from tegula.torch._export.capture import Captured
from tegula.torch._export.quantization import Quantization, Quantized, separate_look_ups
from tegula.torch._export.repacking import repack_int4
from tegula.torch.backend.draws import draw_key
from tegula.torch.backend.options import Options
from tegula.torch.backend.overlap import overlap_test
from tegula.torch.backend.passes import prepare
from tegula.torch.backend.placement import Placer, Where
from tegula.torch.backend.plan import Plan, origin_of
from tegula.torch.backend.sizes import Sizes, evaluate, expression, is_arithmetic
from tegula.torch.backend.subgraphs import runs_on_scalars
from tegula.torch.backend.views import is_view, value_of, written_bases
from tegula.torch.lowering.operators import lowering_for

aten = torch.ops.aten

# Tracing has checked the first, and the checks that follow the others repeat them.
_SKIPPED = (
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    order = dim_order_of(tensor.shape, tensor.stride())
    return tensor if is_dense(tensor.shape, tensor.stride(), order) else tensor.contiguous()


def _is_all_zero_bits(tensor: torch.Tensor) -> bool:
    return not tensor.contiguous().view(-1).view(torch.uint8).any()


def _guard(condition: Any) -> None:
    """The plan refuses a call for which this does not hold."""
    tg.check(condition, "the example does not have the sizes that PyTorch traced")


def _with_shape(tensor: Any, shape: Any) -> Any:
    for traced, size in zip(tensor.shape, shape, strict=True):
        _guard(traced == size)
    return tensor


class ModelPlan:
    def __init__(self, captured: Captured, quantization: Quantization | None) -> None:
        self._captured, graph = captured, captured.module.graph
        options = Options(libraries=False)
        repack_int4(captured.constants)
        prepare(captured.module, "export", options)
        self._sizes = Sizes(graph)
        if not any(isinstance(value_of(node), torch.Tensor) for node in captured.arguments):
            raise tg.InvalidValueError("[export] the model must take at least one tensor")
        if quantization:
            separate_look_ups(graph)
        self._plan = self._plan_of(graph, Placer(self._sizes, options))
        written = written_bases(graph.nodes)
        self._require_apart(written)
        self._stored: list[tuple[str, torch.Tensor]] = []
        """Each key with its tensor. State that starts as zeros has no key."""
        self._parts: dict[fx.Node, Quantized | None] = {}
        for node, (name, tensor) in captured.constants.items():
            if node.users:
                self._store(node, name, _dense(tensor), node in written, quantization)
        if quantization and not any(self._parts.values()):
            raise tg.InvalidValueError("[export] the model has no linear layer to quantise")
        if self._plan.is_random:
            self._stored.append(("random.key", draw_key(self._plan.device)))

    def _plan_of(self, graph: fx.Graph, placer: Placer) -> Plan:
        tensors = filter(torch.is_tensor, map(value_of, self._captured.arguments))
        plan = Plan(next(tensors).device, None, self._sizes, tune=False)
        problems: collections.Counter[str] = collections.Counter()
        for node in graph.nodes:
            placer.place(node)
            self._sizes.add_source(node)
            if node.op != "call_function" or node.target in _SKIPPED:
                continue
            where, reason = placer.places[node]
            # A view whose size comes from data may fail its trial, on a made-up size.
            is_plain_view = is_view(node) and lowering_for(node.target)
            if where in (Where.PLAN, Where.VIEW) or is_plain_view or runs_on_scalars(node):
                plan.add(node)
            # What takes the results of such an op apart is not to blame.
            elif where is not Where.HOST or hasattr(node.target, "namespace"):
                op, file, line = origin_of(node)
                place = f"{file}:{line}: " if file else ""
                problems[f"{place}{op}: {reason or 'it runs only in PyTorch'}"] += 1
        if problems:
            listed = "".join(
                f"\n  {each}{f' ({n} times)' if n > 1 else ''}" for each, n in problems.items()
            )
            raise tg.CompileError(f"[export] these ops cannot be exported:{listed}")
        return plan

    def _require_apart(self, written: set[fx.Node]) -> None:
        """Each is stored by itself, so a write to one would not show in the other."""
        used = {node: each for node, each in self._captured.constants.items() if node.users}
        tensors = [tensor for _, tensor in used.values()]
        test = overlap_test(tensors, [place for place, node in enumerate(used) if node in written])
        if test and test(tensors):
            raise tg.CompileError("[export] a buffer that the model writes overlaps another")

    def _store(
        self,
        node: fx.Node,
        name: str,
        tensor: torch.Tensor,
        is_state: bool,
        quantization: Quantization | None,
    ) -> None:
        # A 0-d tensor on the host may serve a GPU's op.
        tensor = tensor.to(self._plan.device)
        parts = quantization.apply(node, name, tensor) if quantization and not is_state else None
        self._parts[node] = parts
        if parts is not None:
            self._stored += [(f"{name}.codes", parts.codes), (f"{name}.scales", parts.scales)]
        else:
            self._stored.append(("" if is_state and _is_all_zero_bits(tensor) else name, tensor))

    def _results(self) -> list[tuple[fx.Node, str]]:
        """Without Python's constants."""
        results: Any = self._captured.module.graph.output_node().args[0]
        named = zip(results, self._captured.result_names, strict=True)
        return [(node, name) for node, name in named if isinstance(node, fx.Node)]

    def _trace(self, *arguments: tg.Size) -> tuple[Any, ...]:
        given = iter(arguments)
        values: dict[fx.Node, Any] = {node: next(given) for node in self._captured.arguments}
        symbols = self._symbols_of(values)
        for node, parts in self._parts.items():
            stored: Any = next(given)
            if parts is not None:
                _with_shape(stored, parts.codes.shape)
                stored = parts.decode(stored, _with_shape(next(given), parts.scales.shape))
            values[node] = _with_shape(stored, value_of(node).shape)
        for condition in self._captured.conditions:
            self._require(condition, symbols)
        state: Any = next(given, None)
        key = tg.zeros((), dtype=tg.int64) if state is None else tg.clone(state)
        self._plan.lower_nodes(key, values, symbols)
        if state is not None:
            state += 1
        results = [values[node] for node, _ in self._results()]
        # A result is never the plan's own memory.
        return tuple(tg.clone(x) if isinstance(x, tg.Tensor) else x for x in results)

    def _symbols_of(self, values: dict[fx.Node, Any]) -> dict[sympy.Symbol, Any]:
        """Reads them off the arguments, and ties each size to them."""
        sizes: list[tuple[sympy.Expr, Any]] = []
        for node in self._captured.arguments:
            if isinstance(value_of(node), torch.SymInt):
                sizes.append((expression(value_of(node)), values[node]))
            else:
                sizes += zip(map(expression, value_of(node).shape), values[node].shape, strict=True)
        symbols: dict[sympy.Symbol, Any] = {}
        # A size may also be a multiple of a symbol, plus a number.
        for size, traced in sorted(sizes, key=lambda each: not each[0].is_Symbol):
            for symbol in size.free_symbols - symbols.keys():
                symbols[symbol] = (traced - int(size.subs(symbol, 0))) // int(size.coeff(symbol))
        for size, traced in sizes:
            _guard(traced == evaluate(size, symbols.__getitem__))
        return symbols

    def _require(self, condition: sympy.Basic, symbols: dict[sympy.Symbol, Any]) -> None:
        # Any other is about strides, which a plan reads for itself, or is checked in the graph.
        if not condition.free_symbols <= symbols.keys():
            return
        if is_arithmetic(condition, with_floats=True):
            _guard(evaluate(condition, symbols.__getitem__))
            return
        for symbol in condition.free_symbols:
            _guard(symbols[symbol] == self._sizes.example_of(symbol))

    def export(self, folder: str | bytes) -> None:
        device = self._plan.device
        gpu, examples = device.index or 0 if device.type == "cuda" else -1, self._sizes.examples

        def placeholder(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return self._sizes.example(x)
            return _core.Placeholder(x.dtype, examples(x.shape), examples(x.stride()), gpu)

        keys, tensors = [key for key, _ in self._stored], [x for _, x in self._stored]
        arguments = map(placeholder, [*map(value_of, self._captured.arguments), *tensors])
        plan = tg.jit(self._trace, dynamic=True).compile(*arguments)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        names = list(self._captured.arguments.values()), [name for _, name in self._results()]
        plan._export_model(folder, *names, keys, tensors)
