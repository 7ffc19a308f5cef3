"""Steps into each call of Dynamo's graph while AOTAutograd traces it, to keep it as in eager."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch._aot_autograd.functional_utils import has_data_mutation
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._pytree import tree_map_only

from tegula.torch.backend.aliases import first_places, has_detached_view
from tegula.torch.backend.layouts import is_traced, laid_out, storage_of
from tegula.torch.backend.rehearsal import RefusedError, Rehearsals
from tegula.torch.backend.sizes import tensors_in
from tegula.torch.backend.whole_ops import KeepWhole, may_need_twin, name_of
from tegula.torch.backend.writes import NotFunctionalError, Writes, check_foreach, write_count

# Their functions do nothing but compute. Any other, such as a collective, must not run twice.
_COMPUTING_MODULES = frozenset(
    """_operator torch torch._C._fft torch._C._linalg torch._C._nn torch._C._special
    torch._ops.aten torch._tensor torch.functional torch.nn.functional""".split()
)

# PyTorch's kernels for packed weights trust their sizes, and crash on those of a rehearsal.
_UNCHECKED = ("_weight_int", "_convert_weight_to_int", "_dyn_quant")


class Tracing:
    def __init__(self) -> None:
        self.written: set[int] = set()
        """The places of the arguments that the graph writes."""
        self.result_places: list[int] = []
        """Where each result first occurs."""
        self.is_in_doubt = False
        """Eager has refused a call on stand-ins, which tracing accepted."""
        self._rehearsals = Rehearsals()
        self._writes = Writes()

    @contextlib.contextmanager
    def watching(self, module: fx.GraphModule) -> Iterator[None]:
        """Changes the graph and its subgraphs for as long as it lasts."""
        modules = [each for each in module.modules() if isinstance(each, fx.GraphModule)]
        originals = {
            node: (node.op, node.target)
            for each in modules
            for node in each.graph.nodes
            if _function_of(node)
        }
        for node in originals:
            node.target, node.op = self._watched(_function_of(node)), "call_function"
        graph, settings = module.graph, contextlib.ExitStack()
        with graph.inserting_before(graph.output_node()):
            ends = graph.find_nodes(op="placeholder"), graph.output_node().args[0]
            end = graph.call_function(self._finisher(settings), ends)
        try:
            for each in modules:
                each.recompile()
            with settings:
                yield
        finally:
            graph.erase_node(end)
            for node, (op, target) in originals.items():
                node.op, node.target = op, target
            for each in modules:
                each.recompile()

    def _finisher(self, settings: contextlib.ExitStack) -> Callable[..., None]:
        def finish(arguments: Sequence[Any], results: Sequence[Any]) -> None:
            if has_detached_view(tensors_in(arguments), tensors_in(results)):
                settings.enter_context(config.patch(view_replay_for_aliased_outputs=False))
            for place, x in enumerate(arguments):
                if isinstance(x, FunctionalTensor) and has_data_mutation(x):
                    self.written.add(place)
                    self._writes.check_argument(x, tensors_in(results))
            self.result_places = first_places(results)

        return finish

    def _watched(self, function: Any) -> Callable[..., Any]:
        name = name_of(function)

        def as_eager(*args: Any, **kwargs: Any) -> Any:
            if torch._C._are_functorch_transforms_active():
                return function(*args, **kwargs)
            operands = tensors_in((args, kwargs))
            counts = list(map(write_count, operands))
            is_kept_whole = may_need_twin(name) and all(map(is_traced, operands))
            try:
                with KeepWhole() if is_kept_whole else contextlib.nullcontext():
                    result = function(*args, **kwargs)
            except RuntimeError:
                # Dynamo has accepted the call, but AOTAutograd bans some of these writes itself.
                for tensor in operands:
                    self._writes.require_reversible(tensor)
                raise
            except ValueError:
                # The new value has the strides of the operands, and perhaps no view as its base.
                if any(x._base is not None for x in tensors_in(kwargs.get("out"))):
                    raise NotFunctionalError("its out= is a view with other strides") from None
                raise
            written = [x for x, n in zip(operands, counts, strict=True) if write_count(x) != n]
            if written or not _only_looks(name, operands, tensors_in(result)):
                result = self._corrected(function, args, kwargs, result, bool(written))
            if written and args and name.startswith("_foreach"):
                check_foreach(args)
            self._writes.note_call(name, operands, tensors_in(result))
            for tensor in written:
                self._writes.note_write(tensor)
            return result

        return as_eager

    def _corrected(self, function: Any, args: Any, kwargs: Any, result: Any, writes: bool) -> Any:
        try:
            layouts = self._rehearsals.corrections(function, args, kwargs, result, writes)
        except RefusedError:
            self.is_in_doubt = True
            return result

        def correct(x: torch.Tensor) -> torch.Tensor:
            return laid_out(x, layouts[id(x)]) if id(x) in layouts else x

        return tree_map_only(torch.Tensor, correct, result) if layouts else result


class _Method:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, self.__name__)(*args, **kwargs)

    def __repr__(self) -> str:
        return f"Tensor.{self.__name__}"


def _function_of(node: fx.Node) -> Callable[..., Any] | None:
    """What the node calls, if that only computes tensors."""
    if not tensors_in(
        [each.meta.get("example_value", each.meta.get("val")) for each in node.all_input_nodes]
    ):
        return None
    if node.op == "call_method":
        return _Method(str(node.target)) if hasattr(torch.Tensor, str(node.target)) else None
    is_computing = getattr(node.target, "__module__", None) in _COMPUTING_MODULES
    is_computing &= not name_of(node.target).startswith(_UNCHECKED)
    return node.target if node.op == "call_function" and is_computing else None  # type: ignore[return-value]


@functools.cache
def _may_give_view(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return name == "getitem"
    return any(getattr(packet, each).is_view for each in packet.overloads())


def _only_looks(name: str, operands: list[torch.Tensor], results: list[torch.Tensor]) -> bool:
    """Views and queries are traced by eager's own code."""
    given = {storage_of(x) for x in operands if is_traced(x)}
    return all(is_traced(x) and storage_of(x) in given and _may_give_view(name) for x in results)
