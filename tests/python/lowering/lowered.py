"""Runs PyTorch code through the decompositions and the lowering table, and nothing else."""

import functools

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

import tegula as tg
from tegula.torch.lowering import LOWERINGS, decompositions
from tegula.torch.lowering.table import Op, Randomness, UnsupportedError

DECOMPOSITIONS = decompositions()


def graph_of(function, *tensors, mode="real"):
    """The functional graph of `function`. It leaves `tensors` unchanged."""

    def trace(traced):
        copies = [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]
        with enable_python_dispatcher():
            return make_fx(traced, DECOMPOSITIONS, tracing_mode=mode)(*copies)

    graph = trace(function)
    if any(op._schema.is_mutable for op in ops_of(graph)):
        with torch.no_grad():
            graph = trace(torch.func.functionalize(graph))
    return graph


def ops_of(graph):
    return {node.target for node in graph.graph.nodes if isinstance(node.target, Op)}


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, graph, key, constants):
        super().__init__(graph)
        self.extra_traceback = False
        self.randomness = Randomness(key)
        self.constants = constants

    def get_attr(self, target, args, kwargs):
        return self.constants[target]

    def call_function(self, target, args, kwargs):
        if target is torch.ops.aten.sym_size.int:
            return args[0].shape[args[1]]
        if not isinstance(target, Op):
            return target(*args, **kwargs)
        if target not in LOWERINGS:
            raise UnsupportedError(f"no lowering for {target}")
        return LOWERINGS[target].apply(args, kwargs, self.randomness)

    def run_node(self, node):
        result = super().run_node(node)
        for ours, theirs in zip(
            tree_leaves(result), tree_leaves(node.meta.get("val")), strict=False
        ):
            if isinstance(theirs, torch.Tensor):
                assert (ours.dtype, ours.ndim) == (theirs.dtype, theirs.ndim), node.format_node()
        return result


class Lowered:
    """A graph as a jit function. `traces` counts how often Tegula traced it."""

    def __init__(self, graph, dynamic=None, seed=0):
        self.traces = 0
        names = [node.target for node in graph.graph.nodes if node.op == "get_attr"]
        constants = {name: getattr(graph, name) for name in names}
        if not all(isinstance(constant, torch.Tensor) for constant in constants.values()):
            raise UnsupportedError("the graph holds a generator")
        self._extras = torch.tensor(seed), constants

        def run(key, constants, *tensors):
            self.traces += 1
            return tree_leaves(_Interpreter(graph, key, constants).run(*tensors))

        self._function = tg.jit(run, dynamic=dynamic)

    @torch.no_grad()
    def _call(self, method, *tensors):
        return getattr(self._function, method)(*self._extras, *tensors)

    __call__ = functools.partialmethod(_call, "__call__")
    reference = functools.partialmethod(_call, "reference")
    compile = functools.partialmethod(_call, "compile")


def lower(function, *tensors, mode="real", **options):
    return Lowered(graph_of(function, *tensors, mode=mode), **options)


def calculate(function, *tensors, **options):
    """What the table makes of `function(*tensors)`, in the calculator."""
    return lower(function, *tensors, **options).reference(*tensors)
