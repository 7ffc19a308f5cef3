"""PyTorch traces as if no dynamic size were 0 or 1, and notes no branch that a model takes on that.

They matter, as for one token at a time, so the graph is compared with the model at each.
"""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from tegula.torch.backend.sizes import Sizes, expression, tensors_in
from tegula.torch.backend.views import value_of

# How many sizes may be small at once. Each more doubles the trials.
_MOST_TRIED_GROUPS = 4


def _is_close(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """While it is traced, a model may choose other kernels, which round otherwise."""
    if actual.shape != expected.shape or not expected.is_floating_point():
        return torch.equal(actual, expected)
    limit = torch.finfo(expected.dtype).eps ** 0.5
    actual, expected = actual.double(), expected.double()
    scale = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    return torch.allclose(actual, expected, rtol=0, atol=limit * scale, equal_nan=True)


def _joined(kind: Any, conditions: Sequence[sympy.Basic]) -> sympy.Basic:
    """Unsimplified, since SymPy too takes the sizes for positive."""
    return conditions[0] if len(conditions) == 1 else sympy.Basic.__new__(kind, *conditions)


class _IndicesCheckedOnHost(TorchDispatchMode):
    """An index may lie beyond a shrunken tensor, and on a GPU that would end the process's work."""

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = args, kwargs or {}
        if any(x.is_cuda and x.dtype in (torch.int64, torch.bool) for x in tensors_in(call)):
            copies = pytree.tree_map_only(torch.Tensor, lambda x: x.to("cpu", copy=True), call)
            with contextlib.suppress(NotImplementedError):
                op(*copies[0], **copies[1])
        return op(*call[0], **call[1])


class Trials:
    def __init__(
        self,
        model: torch.nn.Module,
        call: tuple[Any, Any],
        graph: fx.GraphModule,
        held: dict[fx.Node, torch.Tensor],
    ) -> None:
        """`held` are the graph's arguments that are not the caller's."""
        self._model, self._graph, self._held = model, graph, held
        self._nodes = graph.graph.find_nodes(op="placeholder")
        leaves, self._call_shape = pytree.tree_flatten(call)
        given = [node for node in self._nodes if node not in held]
        self._given = dict(zip(given, leaves, strict=True))
        self._sizes = Sizes(graph.graph, given)

    def _shrunk(self, node: fx.Node, change: dict[sympy.Symbol, int]) -> Any:
        def shrink(traced: Any) -> int:
            symbolic = expression(traced).subs(change)
            return int(symbolic.subs({s: self._sizes.example_of(s) for s in symbolic.free_symbols}))

        traced, real = value_of(node), self._given[node]
        if isinstance(traced, torch.Tensor):
            return real[tuple(slice(shrink(each)) for each in traced.shape)].clone()
        return shrink(traced) if isinstance(traced, torch.SymInt) else real

    def _call_model(self, given: dict[fx.Node, Any]) -> Any:
        args, kwargs = pytree.tree_unflatten(given.values(), self._call_shape)
        return self._model(*args, **kwargs)

    def _call_graph(self, given: dict[fx.Node, Any]) -> Any:
        return self._graph(*map((self._held | given).get, self._nodes))

    def _effects(
        self, run: Callable[[Any], Any], given: dict[fx.Node, Any], state: Sequence[torch.Tensor]
    ) -> list[torch.Tensor] | None:
        """The results, and all that it may have written, which is put back. None if it fails."""
        saved = [each.clone() for each in state]
        places = [(each._buffers, dict(each._buffers)) for each in self._model.modules()]
        gpus = {x.device for x in tensors_in(list(given.values())) if x.is_cuda}
        try:
            guard: Any = _IndicesCheckedOnHost if gpus else contextlib.nullcontext
            with torch.random.fork_rng(gpus), guard():
                results = tensors_in(run(given))
            buffers = [
                pair
                for now, before in places
                for pair in zip(before.values(), now.values(), strict=False)
            ]
            assigned = {id(old): new for old, new in buffers if new is not old}
            written = [assigned.get(id(each), each) for each in state]
            return [x.clone() for x in tensors_in([results, written, list(given.values())])]
        except Exception:
            return None
        finally:
            for now, before in places:
                now.update(before)
            for each, copy in zip(state, saved, strict=True):
                each.copy_(copy)

    def _agree(self, change: dict[sympy.Symbol, int], state: Sequence[torch.Tensor]) -> bool:
        actual, expected = (
            self._effects(run, {node: self._shrunk(node, change) for node in self._given}, state)
            for run in (self._call_graph, self._call_model)
        )
        if actual is None or expected is None:
            return actual is expected
        return len(actual) == len(expected) and all(map(_is_close, actual, expected))

    def exclusions(
        self, symbols: Collection[sympy.Symbol], state: Sequence[torch.Tensor]
    ) -> Iterator[sympy.Basic]:
        """A condition against each size at which the graph does not do what the model does.

        Sizes that look alike, as the batches of tokens and of their mask, are also tried together.
        """
        groups: dict[object, list[sympy.Symbol]] = {}
        for symbol, (_, dim) in self._sizes.sources.items():
            if symbol in symbols:
                groups.setdefault((dim, self._sizes.example_of(symbol)), []).append(symbol)
        yield from self._joint_exclusions(list(groups.values()), state)
        for group, size in itertools.product(groups.values(), (0, 1)):
            are_small = _joined(sympy.And, [sympy.Eq(each, size, evaluate=False) for each in group])
            for symbol in group if len(group) > 1 else ():
                if not self._agree({symbol: size}, state):
                    yield _joined(sympy.Or, [sympy.Ne(symbol, size, evaluate=False), are_small])

    def _joint_exclusions(
        self, groups: Sequence[Sequence[sympy.Symbol]], state: Sequence[torch.Tensor]
    ) -> Iterator[sympy.Basic]:
        """For each way in which whole groups can be small. What is not tried is excluded."""
        failed: list[dict[sympy.Symbol, int]] = []
        for count in range(1, _MOST_TRIED_GROUPS + 2):
            for chosen, sizes in itertools.product(
                itertools.combinations(groups, count), itertools.product((0, 1), repeat=count)
            ):
                change = {s: n for group, n in zip(chosen, sizes, strict=True) for s in group}
                if any(each.items() <= change.items() for each in failed):
                    continue
                if count > _MOST_TRIED_GROUPS or not self._agree(change, state):
                    failed.append(change)
                    others = [sympy.Ne(s, n, evaluate=False) for s, n in change.items()]
                    yield _joined(sympy.Or, others)
