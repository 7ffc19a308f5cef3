"""`mode="reduce-overhead"`: a whole graph, library calls included, replayed as a CUDA graph.

A CUDA graph has its addresses built in. So a capture serves only calls whose arguments lie where
its own did, but for small ones that keep moving, which are copied in. Results are copied out.
What a forward saves is lent instead, and that capture waits until it is all given back.
"""

import contextlib
import gc
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols

import tegula as tg
from tegula import _core
from tegula.torch._dim_order import dim_order_of, is_dense
from tegula.torch.backend.draws import KEY
from tegula.torch.backend.sizes import tensors_in
from tegula.torch.backend.streams import stream_of
from tegula.torch.backend.views import is_view, value_of, written_by
from tegula.torch.lowering.operators import lowering_for

aten = torch.ops.aten

Function = Callable[[list[Any]], Sequence[Any]]

# Copying this much takes about as long as a launch.
_MOST_COPIED_BYTES = 4 << 20
# The layers of a model may share a graph, each with its own weights. Past this, calls that no
# capture serves run as usual.
_MOST_CAPTURES = 256
_MOST_REMEMBERED = 1024
_MOST_AWAITING_BACKWARD = 4


class Gpu:
    """All that capturing needs of CUDA."""

    TYPE = "cuda"

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def stream(self) -> int | None:
        """The current one, unless the caller is capturing it."""
        if _core.has_gpu_fault(self._device.index):
            tg.synchronize()
        if torch.cuda.is_current_stream_capturing():
            return None
        return torch._C._cuda_getCurrentRawStream(self._device.index)

    def record(self, function: Function, arguments: list[Any], sibling: Any) -> tuple[Any, Any]:
        """The graph, which shares its memory with `sibling`, and its results. Nothing runs."""
        current, side = torch.cuda.current_stream(self._device), torch.cuda.Stream(self._device)
        # Beginning makes and fills the generator's state, which all graphs share.
        side.wait_stream(current)
        with contextlib.ExitStack() as ending:
            ending.callback(current.wait_stream, side)
            ending.enter_context(torch.cuda.stream(side))
            # A graph that is destroyed meanwhile would spoil the capture.
            if gc.isenabled():
                gc.disable()
                ending.callback(gc.enable)
            with torch.inference_mode(False):
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(sibling and sibling.pool(), capture_error_mode="thread_local")
            ending.callback(graph.capture_end)
            return graph, function(arguments)


def _tensors_of(graph: fx.Graph) -> list[torch.Tensor]:
    return tensors_in([value_of(node) for node in graph.nodes])


def _bases_of(node: Any) -> list[Any]:
    """It, and each node that the one before is a view of."""
    is_alias = isinstance(node, fx.Node) and (is_view(node) or node.target is aten.copy_.default)
    return [node, *_bases_of(node.args[0])] if is_alias else [node]


def objection_to_capture(graph: fx.Graph, fallbacks: Sequence[object]) -> str:
    """A replay repeats only the work of one GPU, and cannot wait for it."""
    devices = {tensor.device for tensor in _tensors_of(graph)}
    if len(devices) != 1 or devices.pop().type != Gpu.TYPE:
        return "its tensors are not all on one GPU"
    if fallbacks:
        return "a fallback may do work on the host"
    for node in graph.nodes:
        op = node.target
        if stream_of(node) is not None:
            return "it chooses streams"
        if op is aten._local_scalar_dense.default or (
            KEY in node.kwargs and lowering_for(op) is None
        ):
            return "it reads a tensor on the host"
        if getattr(op, "namespace", "aten") not in ("aten", "prims") and not lowering_for(op):
            return f"{op} may do work on the host"
    results = graph.output_node().all_input_nodes
    if any(base.target is aten.view.dtype for result in results for base in _bases_of(result)):
        return "a result is a view in another dtype"
    return ""


class _View(NamedTuple):
    """Where a result lies in another tensor, which this does not keep alive."""

    source: int
    offset: int
    shape: Sequence[int]
    strides: Sequence[int]

    @staticmethod
    def of(tensor: torch.Tensor, source: int, base: torch.Tensor) -> "_View | int":
        offset = int(tensor.storage_offset() - base.storage_offset())
        return source if tensor is base else _View(source, offset, tensor.shape, tensor.stride())

    def taken(self, sources: Sequence[torch.Tensor]) -> torch.Tensor:
        base = sources[self.source]
        return base.as_strided(self.shape, self.strides, base.storage_offset() + self.offset)


def _whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself, if it is dense and all that there is."""
    count = tensor.untyped_storage().nbytes() // tensor.itemsize
    shape, strides = tensor.shape, tensor.stride()
    if tensor.numel() == count and is_dense(shape, strides, dim_order_of(shape, strides)):
        return tensor
    return tensor.as_strided((count,), (1,), 0)


class _Capture:
    def __init__(
        self, owner: "Captures", arguments: Sequence[Any], copied: Sequence[int], sibling: Any
    ) -> None:
        self._copied, recorded = copied, list(arguments)
        for place in copied:
            given = arguments[place]
            recorded[place] = given.new_empty_strided(given.shape, given.stride()).copy_(given)
        self._stand_ins = [recorded[place] for place in copied]
        self.graph, results = owner.gpu.record(owner.forward, recorded.copy(), sibling)

        # Each result is taken from the arguments, followed by these.
        self._kept: list[Any] = []
        self._recipes: list[_View | int] = []
        self._to_copy: list[int] = []
        self._to_lend: list[int] = []
        wholes: dict[int, int] = {}
        for number, (result, viewed) in enumerate(zip(results, owner.viewed, strict=True)):
            if viewed is not None and isinstance(result, torch.Tensor):
                self._recipes.append(_View.of(result, viewed, recorded[viewed]))
            elif isinstance(result, torch.Tensor) and number < owner.first_saved:
                kept = wholes.setdefault(result.untyped_storage()._cdata, len(self._kept))
                if kept == len(self._kept):
                    self._to_copy.append(kept)
                    self._kept.append(_whole_storage(result))
                self._recipes.append(_View.of(result, len(arguments) + kept, self._kept[kept]))
            else:
                if isinstance(result, torch.Tensor):
                    self._to_lend.append(len(self._kept))
                self._recipes.append(len(arguments) + len(self._kept))
                self._kept.append(result)
        self._lent = [self._kept[kept].untyped_storage() for kept in self._to_lend]
        self._own_uses: list[int] | None = None

    def _uses(self) -> list[int]:
        return [torch._C._storage_Use_Count(storage._cdata) for storage in self._lent]

    def is_idle(self) -> bool:
        return self._own_uses is None or self._uses() == self._own_uses

    def replay(self, arguments: list[Any]) -> tuple[Any, ...]:
        if self._own_uses is None:
            self._own_uses = self._uses()
        if self._copied:
            torch._foreach_copy_(self._stand_ins, [arguments[place] for place in self._copied])
        self.graph.replay()
        own = self._kept.copy()
        for kept in self._to_lend:
            own[kept] = own[kept].detach()
        for kept in self._to_copy:
            own[kept] = torch.empty_like(own[kept])
        if self._to_copy:
            copies, originals = ([each[k] for k in self._to_copy] for each in (own, self._kept))
            torch._foreach_copy_(copies, originals)
        sources = arguments + own
        arguments.clear()
        return tuple(sources[r] if isinstance(r, int) else r.taken(sources) for r in self._recipes)


class Captures:
    """Stands for `forward`, which is `graph` as partitioned. A call is captured when it has come
    before. The results from `first_saved` on are for the backward."""

    def __init__(self, forward: Function, graph: fx.Graph, first_saved: int | None) -> None:
        inputs = graph.find_nodes(op="placeholder")
        places = {node: place for place, node in enumerate(inputs)}
        results: Any = graph.output_node().args[0]
        self.forward, self.gpu = forward, Gpu(_tensors_of(graph)[0].device)
        self.viewed = [places.get(_bases_of(result)[-1]) for result in results]
        """For each result, the place of the argument that it is a view of."""
        self.first_saved = len(results) if first_saved is None else first_saved

        self._tensors = [places[n] for n in inputs if isinstance(value_of(n), torch.Tensor)]
        self._others = sorted(set(places.values()).difference(self._tensors))
        self._varying = [place for place in self._tensors if free_symbols(value_of(inputs[place]))]
        self._may_move = set(self._tensors).difference(
            places.get(_bases_of(each)[-1]) for node in graph.nodes for each in written_by(node)
        )
        # It can reach what lies beside its operand.
        if any("as_strided" in str(node.target) for node in graph.nodes):
            self._may_move.clear()
        self._moving: list[int] = []
        self._last_addresses: dict[int, int] = {}
        self._seen: set[Hashable] = set()
        self._captures: dict[tuple[Hashable, ...], list[_Capture]] = {}
        self._siblings: dict[int, Any] = {}
        self._allowance = _MOST_CAPTURES
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        stream = self.gpu.stream()
        if stream is not None and self._lock.acquire(blocking=False):
            try:
                if capture := self._capture_for(stream, arguments):
                    return capture.replay(arguments)
            finally:
                self._lock.release()
        return self.forward(arguments)

    def _capture_for(self, stream: int, arguments: Sequence[Any]) -> _Capture | None:
        addresses = {place: arguments[place].data_ptr() for place in self._tensors}
        key, copied = self._key_of(stream, arguments, addresses)
        captures = self._captures.get(key, ())
        for capture in captures:
            if capture.is_idle():
                return capture
        if self._allowance == 0 or len(captures) >= _MOST_AWAITING_BACKWARD:
            return None
        if self._notice_moves(arguments, addresses):
            key, copied = self._key_of(stream, arguments, addresses)
        if key in self._seen:
            return self._add(key, stream, arguments, copied)
        if len(self._seen) >= _MOST_REMEMBERED:
            self._seen.clear()
        self._seen.add(key)
        return None

    def _key_of(
        self, stream: int, arguments: Sequence[Any], addresses: dict[int, int]
    ) -> tuple[tuple[Hashable, ...], list[int]]:
        """With the places of the arguments to copy. PyTorch's guards fix what it leaves out."""
        copied = [place for place in self._moving if arguments[place].nbytes <= _MOST_COPIED_BYTES]
        sizes = (
            *(repr(arguments[place]) for place in self._others),
            *((arguments[place].shape, arguments[place].stride()) for place in self._varying),
        )
        fixed = addresses | dict.fromkeys(copied, -1)
        return (sizes, stream, torch.is_inference_mode_enabled(), *fixed.values()), copied

    def _notice_moves(self, arguments: Sequence[Any], addresses: dict[int, int]) -> bool:
        last, self._last_addresses = self._last_addresses, addresses
        moved = [
            place
            for place in self._may_move
            if last.get(place, addresses[place]) != addresses[place]
            and not isinstance(arguments[place], torch.nn.Parameter)
            and 0 not in arguments[place].stride()
            and arguments[place].nbytes <= _MOST_COPIED_BYTES
        ]
        if moved:
            self._may_move.difference_update(moved)
            self._moving += moved
            self._captures.clear()
        return bool(moved)

    def _add(
        self, key: tuple[Hashable, ...], stream: int, arguments: Sequence[Any], copied: list[int]
    ) -> _Capture | None:
        # Attention that was not captured saves its seed on the host.
        if any(arguments[place].device.type != Gpu.TYPE for place in self._tensors):
            return None
        # What is lent needs memory of its own, which is kept for one set of sizes at a time.
        lends = self.first_saved < len(self.viewed)
        if lends:
            self._captures = {k: v for k, v in self._captures.items() if k[0] == key[0]}
        self._allowance -= 1
        try:
            capture = _Capture(self, arguments, copied, self._siblings.get(stream))
        except (RuntimeError, tg.Error) as error:
            # Nothing has run. If the call itself is at fault, it raises again.
            warnings.warn(f"Tegula cannot capture a CUDA graph: {error}", RuntimeWarning, 1)
            self._allowance = 0
            return None
        if not lends:
            self._siblings.setdefault(stream, capture.graph)
        self._captures.setdefault(key, []).append(capture)
        return capture
