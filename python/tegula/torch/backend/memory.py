"""Cuts a training graph into plans, so that it needs no more memory than it would op by op.

A plan allocates all its results when it starts, and keeps its arguments until it ends. A backward
in one plan would thus hold every saved activation beside every gradient.
"""

import bisect
import math

import numpy as np
import torch
from torch import fx

from tegula.torch.backend.in_place import MUST_ALIAS
from tegula.torch.backend.libraries import is_library_op
from tegula.torch.backend.sizes import Sizes, expression
from tegula.torch.backend.streams import stream_of
from tegula.torch.backend.views import add_call, base_of, is_view, readers_of, value_of

aten = torch.ops.aten

# Saving less than this is not worth a cut.
_SLACK_BYTES = 4 << 20
# A workspace also has what a plan stores within a stretch, and gaps.
_WORKSPACE_MARGIN = 3
_WHOLE_VIEWS = (
    aten.view.default,
    aten._unsafe_view.default,
    aten.alias.default,
    aten.transpose.int,
    aten.permute.default,
)


def _starts_a_stretch(node: fx.Node) -> bool:
    """A product starts a kernel anyway, so a cut before it parts little that would be fused."""
    return isinstance(node.target, torch._ops.OpOverload) and is_library_op(node.target)


def _is_pointwise(node: fx.Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def _layout(node: fx.Node) -> object:
    x = value_of(node)
    return x.dtype, x.device, *map(expression, (*x.shape, *x.stride()))


def _bytes_of(node: fx.Node, sizes: Sizes) -> int:
    x = value_of(node)
    return int(math.prod(sizes.examples(x.shape)) * x.element_size()) if torch.is_tensor(x) else 0


def _delay_products(graph: fx.Graph, sizes: Sizes) -> None:
    """Moves a product past the others that come before its first use, unless that keeps more.

    Autograd computes a layer's input gradient before its weight gradient, which frees the input.
    The other way round, the two are not held together, and the first fuses with what follows it.
    """
    for node in [
        each for each in graph.nodes if each.target in (aten.mm.default, aten.bmm.default)
    ]:
        first_use, passed, later = min(node.users, default=node.next), node, node.next
        while (
            later is not first_use and not later.is_impure() and stream_of(later) == stream_of(node)
        ):
            passed = later if _starts_a_stretch(later) else passed
            later = later.next
        kept = [
            base
            for base in map(base_of, node.all_input_nodes)
            if not base.name.startswith("primals") and max(readers_of(base)) < passed
        ]
        if passed is not node and sum(_bytes_of(each, sizes) for each in kept) <= _bytes_of(
            node, sizes
        ):
            passed.append(node)


class _Stretches:
    """The runs of nodes between products. What stays within one is taken to be fused away."""

    def __init__(self, graph: fx.Graph, reuses: bool) -> None:
        self.starts: list[fx.Node] = []
        self.made: dict[fx.Node, int] = {}
        """Arguments are made in stretch -1."""
        used: dict[fx.Node, int] = {}
        for node in graph.nodes:
            is_first = not self.starts and node.op != "placeholder"
            if is_first or _starts_a_stretch(node) or node.op == "output":
                self.starts.append(node)
            self.made[node] = len(self.starts) - 1
            if not is_view(node):
                used |= dict.fromkeys(map(base_of, node.all_input_nodes), self.made[node])
        self.stored = {
            node: last
            for node, last in used.items()
            if isinstance(value_of(node), torch.Tensor) and not value_of(node).is_nested
            # The caller keeps the forward's arguments.
            if not node.name.startswith("primals")
            if last > self.made[node] or _starts_a_stretch(node)
        }
        """Each with the last stretch that uses it."""
        self.donors: dict[fx.Node, fx.Node] = {}
        """An operand from an earlier stretch, which a node may overwrite with its result."""
        self._taken: set[fx.Node] = set()
        for node in self.stored if reuses else ():
            if donor := self._donor_for(node):
                self.donors[node] = donor
                self._taken.add(base_of(donor))

    def _donor_for(self, node: fx.Node) -> fx.Node | None:
        pending, seen = [node], {node}
        while pending:
            user = pending.pop()
            if self.made[user] == self.made[node] and _is_pointwise(user):
                pending += [each for each in user.all_input_nodes if each not in seen]
                seen.update(user.all_input_nodes)
            elif user is not node and self._can_overwrite(user, node):
                return user
        return None

    def _can_overwrite(self, operand: fx.Node, node: fx.Node) -> bool:
        base = operand
        while base.target in _WHOLE_VIEWS:
            base = base.all_input_nodes[0]
        # Another op, such as a collective's wait, may hand on memory that is not the graph's.
        is_own = getattr(base.target, "namespace", "") == "aten" and not is_view(base)
        return (
            is_own
            and base in self.stored
            and base not in self._taken
            and self.made[base] < self.made[node]
            and _layout(operand) == _layout(node)
            and all(is_view(reader) or reader <= node for reader in readers_of(base))
        )


def _choose_cuts(stretches: _Stretches, sizes: Sizes) -> list[int]:
    count = len(stretches.starts)
    rows = [
        (
            stretches.made[node],
            last,
            _bytes_of(node, sizes),
            stretches.made[base_of(stretches.donors[node])] if node in stretches.donors else count,
        )
        for node, last in stretches.stored.items()
    ]
    made, used, size, donor_made = np.array(rows, np.int64).reshape(-1, 4).T

    def most_at_once(firsts: np.ndarray, chosen: np.ndarray) -> int:
        changes = np.zeros(count + 1, np.int64)
        np.add.at(changes, np.maximum(firsts[chosen], 0), size[chosen])
        np.add.at(changes, used[chosen] + 1, -size[chosen])
        return int(changes.cumsum().max())

    def need(first: int, last: int) -> int:
        is_new = (made >= first) & (donor_made >= first)
        is_temporary = is_new & (used <= last)
        is_held = (is_new | (made < first)) & (made <= last) & (used >= first) & ~is_temporary
        return int(size[is_held].sum()) + _WORKSPACE_MARGIN * most_at_once(made, is_temporary)

    limit = most_at_once(made + (donor_made < count), size > 0) + _SLACK_BYTES
    cuts = [0]
    for last in range(1, count - 1):
        if need(cuts[-1], last) > limit:
            cuts.append(last)
    return cuts[1:]


def cut_for_memory(graph: fx.Graph, is_backward: bool) -> set[fx.Node]:
    """Gives the nodes before which a plan must end.

    In a backward, a pointwise result then overwrites an operand that an earlier plan made. A
    forward's results would become views, which their user could tell.
    """
    sizes = Sizes(graph)
    if is_backward:
        _delay_products(graph, sizes)
    stretches = _Stretches(graph, reuses=is_backward)
    cuts = _choose_cuts(stretches, sizes)
    writes = {
        node: add_call(node.next, aten.copy_.default, donor, node)
        for node, donor in stretches.donors.items()
        if bisect.bisect(cuts, stretches.made[base_of(donor)])
        < bisect.bisect(cuts, stretches.made[node])
    }
    for node, write in writes.items():
        write.meta["val"] = value_of(node)
        for user in [each for each in node.users if each > write]:
            user.replace_input_with(node, write)
        view = write.all_input_nodes[0]
        while is_view(view):
            view.meta[MUST_ALIAS] = True
            view = view.all_input_nodes[0]
    return {stretches.starts[cut] for cut in cuts}
