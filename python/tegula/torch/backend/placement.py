"""Decides where each node of a graph runs."""

import enum
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves

import tegula as tg
from tegula import _core
from tegula.torch._dtypes import storage_dtype
from tegula.torch._fake import SymbolicSizes
from tegula.torch._operator import OPERATORS
from tegula.torch._places import gpu_of, is_runnable
from tegula.torch.backend.draws import draw_key
from tegula.torch.backend.in_place import MUST_ALIAS
from tegula.torch.backend.libraries import is_library_op, library_reason
from tegula.torch.backend.options import Options
from tegula.torch.backend.sizes import SYMBOLIC, Sizes, tensors_in
from tegula.torch.backend.subgraphs import is_subgraph
from tegula.torch.backend.views import is_view, value_of, view_within
from tegula.torch.lowering.operators import lowering_for
from tegula.torch.lowering.scatters import UNREPEATABLE, is_unrepeatable_on_gpu
from tegula.torch.lowering.table import Lowering, Randomness, UnsupportedError

aten = torch.ops.aten

_SIZE_QUERIES = (aten.sym_size, aten.sym_numel, aten.sym_stride, aten.sym_storage_offset)
_ON_HOST = (aten._local_scalar_dense.default, draw_key, view_within)


class Where(enum.Enum):
    PLAN = enum.auto()
    """In a plan's kernels."""
    VIEW = enum.auto()
    """Made again wherever it is used, in a plan or in PyTorch, so it is never copied."""
    SIZE = enum.auto()
    """Arithmetic on numbers, which is also made wherever it is used."""
    HOST = enum.auto()
    """In PyTorch, where it computes nothing: an input, a check, a read or a move of data."""
    LIBRARY = enum.auto()
    FALLBACK = enum.auto()


class Place(NamedTuple):
    where: Where
    reason: str = ""


def device_of(node: fx.Node) -> torch.device:
    """Of the result, or else of the first operand."""
    values = [value_of(each) for each in (node, *node.all_input_nodes)]
    return tensors_in(values)[0].device


class Placer:
    def __init__(self, sizes: Sizes, options: Options) -> None:
        self._sizes, self._options = sizes, options
        self.places: dict[fx.Node, Place] = {}
        # Repeated layers make the same calls.
        self._objections: dict[str, str] = {}

    def place(self, node: fx.Node) -> None:
        """After the nodes before it."""
        self.places[node] = self._decide(node)

    def _decide(self, node: fx.Node) -> Place:
        op = node.target
        if node.op != "call_function" or op in _ON_HOST:
            return Place(Where.HOST)
        if op is operator.getitem:
            whole = self.places[node.all_input_nodes[0]].where
            return Place(whole if whole in (Where.PLAN, Where.VIEW) else Where.HOST)
        operands = tensors_in([value_of(each) for each in node.all_input_nodes])
        results = tensors_in(value_of(node))
        if isinstance(op, torch._ops.HigherOrderOperator) and lowering_for(op):
            objection = _objection_to_tensors([*operands, *results]) or self._objection_to_whole(
                node
            )
            return Place(Where.FALLBACK, objection) if objection else Place(Where.PLAN)
        if not isinstance(op, torch._ops.OpOverload):
            if operands or results:
                return Place(Where.FALLBACK, "it is not a plain operator")
            is_number = isinstance(value_of(node), (*SYMBOLIC, int, float))
            return Place(Where.SIZE if is_number else Where.HOST)
        if op.overloadpacket in _SIZE_QUERIES:
            return Place(Where.SIZE)
        if not operands and not results:
            return Place(Where.HOST)

        device = device_of(node)
        moved = [t for t in operands if t.device != device and (t.dim() > 0 or not t.is_cpu)]
        if moved and op in (aten._to_copy.default, aten.copy.default, aten.copy_.default):
            return Place(Where.HOST)
        if self._options.libraries and op in OPERATORS and isinstance(OPERATORS[op].run, tg.Tuned):
            return Place(Where.LIBRARY, "it is tuned by itself")
        may_choose = self._options.libraries or lowering_for(op) is None
        if may_choose and (reason := self._library_reason(node, op)):
            return Place(Where.LIBRARY, reason)
        objection = (
            ("its operands are on several devices" if moved else "")
            or _objection_to_tensors([*operands, *results])
            or self._objection_to_call(node, op)
        )
        if op is aten.diagonal.default and MUST_ALIAS in node.meta:
            # Its lowering gives a value.
            return Place(Where.HOST)
        if is_view(node):
            return Place(Where.HOST if objection else Where.VIEW)
        return Place(Where.FALLBACK, objection) if objection else Place(Where.PLAN)

    def _library_reason(self, node: fx.Node, op: torch._ops.OpOverload) -> str:
        if not is_library_op(op):
            return ""
        if self._options.prefers_libraries:
            return 'the mode is "lite"'
        return library_reason(op, device_of(node), self._described(node.args))

    def _describe(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return _Described(value.dtype, self._sizes.examples(value.shape))
        return self._sizes.example(value)

    def _described(self, arguments: Any) -> Any:
        return map_aggregate(fx.map_arg(arguments, value_of), self._describe)

    def _objection_to_whole(self, node: fx.Node) -> str:
        """Of a higher-order op. Its graphs run in the plan, and so call no library."""
        tensors = tensors_in([value_of(each) for each in (node, *node.all_input_nodes)])
        if any(tensor.device != tensors[0].device for tensor in tensors):
            return "its operands are on several devices"
        for subgraph in map(value_of, filter(is_subgraph, node.all_input_nodes)):
            graph = subgraph.module.graph
            inner = Placer(Sizes(graph), self._options._replace(libraries=False))
            for each in graph.nodes:
                inner.place(each)
                where, reason = inner.places[each]
                is_call = each.op == "call_function" and tensors_in(value_of(each))
                if is_call and where not in (Where.PLAN, Where.VIEW):
                    return f"it holds {each.target}: {reason or 'that runs on the host'}"
        return self._objection_to_call(node, node.target)

    def _objection_to_call(self, node: fx.Node, op: Any) -> str:
        lowering = lowering_for(op)
        if lowering is None:
            return "it has no lowering"
        if node.kwargs.get("pin_memory"):
            return "its result is pinned"
        operands = tensors_in([value_of(each) for each in node.all_input_nodes])
        if gpu_of(device_of(node)) >= 0 and is_unrepeatable_on_gpu(op, operands):
            return UNREPEATABLE
        call = self._described((node.args, node.kwargs))
        expected = [self._describe(each) for each in tree_leaves(value_of(node))]
        key = repr((op, call, expected))
        if key not in self._objections:
            self._objections[key] = _probe(str(op), lowering, call, expected)
        return self._objections[key]


class _Described:
    def __init__(self, dtype: torch.dtype, shape: Sequence[int]) -> None:
        self.dtype, self.shape = dtype, list(shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{self.shape}"


def _objection_to_tensors(tensors: Sequence[torch.Tensor]) -> str:
    for tensor in tensors:
        if not is_runnable(tensor.device):
            return f"Tegula does not run on {tensor.device.type}"
        if tensor.layout != torch.strided or tensor.is_nested:
            return "a tensor is not dense"
        if not _core.is_dtype(tensor.dtype) or tensor.dtype == torch.float4_e2m1fn_x2:
            return f"Tegula does not compute with {tensor.dtype}"
    return ""


class _KnownSizes(SymbolicSizes):
    @staticmethod
    def unknown() -> torch.SymInt:
        raise UnsupportedError("the size of its result depends on data")


def _probe(name: str, lowering: Lowering, call: Any, expected: Sequence[Any]) -> str:
    """Traces the lowering without data. Says what is wrong, unless it gives PyTorch's results."""
    operands = [each for each in tree_leaves(call) if isinstance(each, _Described)]
    present: list[bool] = []

    def body(traced: Sequence[tg.Tensor], _: object) -> Any:
        stand_ins = dict(zip(operands, traced, strict=True))
        args, kwargs = map_aggregate(
            call, lambda x: stand_ins[x] if isinstance(x, _Described) else x
        )
        results = tree_leaves(
            lowering.apply(args, kwargs, Randomness(tg.zeros((), dtype=tg.int64)))
        )
        present.extend(result is not None for result in results)
        return _core.unaliased([result for result in results if result is not None])

    try:
        arrays = [(each.dtype, each.shape) for each in operands]
        outlined = iter(_core.outline(name, body, arrays, [], _KnownSizes))
    except (UnsupportedError, tg.Error) as error:
        return str(error).partition("\n")[0]
    given = [next(outlined) if is_there else None for is_there in present]
    described = [each and _Described(storage_dtype(each[0]), each[1]) for each in given]
    if repr([each for each in described if each]) == repr([each for each in expected if each]):
        return ""
    return f"its lowering gives {described}, where PyTorch gives {expected}"
