"""Makes the updates of a part of an argument writes again, so that each costs what it writes.

Tracing turns `cache[i] = x` into a new value of the whole cache, and copies the last such version
to the argument at the end. If nothing reads a version after the next one is made, the argument's
own memory can hold them all.
"""

import math
import operator
from typing import Any, NamedTuple

import torch
from torch import fx

from tegula.torch.backend.custom_writes import FOR_A_WRITE
from tegula.torch.backend.sizes import Sizes, expression, tensors_in
from tegula.torch.backend.views import add_call, base_of, is_view, readers_of, value_of, writes
from tegula.torch.lowering.in_place import IN_PLACE

aten = torch.ops.aten

MUST_ALIAS = "tegula_must_alias"
"""Marks a view that is written, for the lowerings that would otherwise give a value."""

# By the op that puts a part back, the view of that part.
_PARTS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
}
_WRITABLE_VIEWS = (
    *_PARTS.values(),
    *(aten.alias.default, aten.detach.default, aten.view.default, aten._unsafe_view.default),
    *(aten.permute.default, aten.transpose.int, aten.split_with_sizes.default, operator.getitem),
    *(aten.unsqueeze.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
)


class _Place(NamedTuple):
    """A view of the argument."""

    fake: Any
    parent: "_Place | None" = None
    op: Any = None
    args: tuple[Any, ...] = ()
    kwargs: Any = None

    def view(self, op: Any, args: tuple[Any, ...], kwargs: Any) -> "_Place":
        """Raises a `RuntimeError` or a `ValueError` if the argument's strides do not allow it."""
        if op not in _WRITABLE_VIEWS:
            raise ValueError(op)
        values, options = fx.map_arg((args, kwargs), value_of)
        with tensors_in(self.fake)[0].fake_mode:  # type: ignore[attr-defined]
            return _Place(op(self.fake, *values, **options), self, op, args, kwargs)

    def is_same(self, other: "_Place") -> bool:
        def geometry(x: Any) -> object:
            if not isinstance(x, torch.Tensor):
                return id(x)
            dims = zip(map(expression, x.shape), map(expression, x.stride()), strict=True)
            return expression(x.storage_offset()), [(n, n != 1 and step) for n, step in dims]

        return bool(geometry(self.fake) == geometry(other.fake))


class _Version(NamedTuple):
    """A node that holds all of the argument's elements at some time, and where they lie."""

    node: fx.Node
    place: _Place


class _Write(NamedTuple):
    version: _Version
    target: _Place
    """Of the part that changes."""
    source: fx.Node
    """That part's new value."""
    is_by_index: bool


def _writes_between(first: fx.Node, last: fx.Node) -> bool:
    while first.op != "placeholder" and first < last and not writes(first):
        first = first.next
    return first < last


class _Argument:
    def __init__(self, node: fx.Node, sizes: Sizes) -> None:
        self._node, self._sizes = node, sizes
        self._whole = _Place(value_of(node))

    def _count(self, tensor: torch.Tensor) -> int:
        return math.prod(self._sizes.examples(tensor.shape))

    def _writes_by_index(self, node: fx.Node) -> bool:
        """And to so few places that finding them is the cheaper way."""
        if node.target not in IN_PLACE or value_of(node).ndim == 0:
            return False
        indices = tensors_in(fx.map_arg(node.args[1:3], value_of))
        if node.target is aten.index_put.default:
            indices = tensors_in(fx.map_arg(node.args[1], value_of))
            if any(each.dtype in (torch.bool, torch.uint8) for each in indices):
                return False
        return 0 < max(map(self._count, indices[:1])) < self._count(value_of(node))

    def _is_update(self, node: fx.Node) -> bool:
        return node.target in _PARTS or self._writes_by_index(node) or FOR_A_WRITE in node.meta

    def _locate(self, node: fx.Node, version: _Version) -> _Place:
        """Where a view of the version lies."""
        if node is version.node:
            return version.place
        if not is_view(node):
            raise ValueError(node)
        parent = self._locate(node.all_input_nodes[0], version)
        place = parent.view(node.target, node.args[1:], node.kwargs)
        return self._whole if place.is_same(self._whole) else place

    def _narrowed(self, update: _Version, previous: _Version) -> _Write:
        """Follows the update inward, to the smallest part that holds all the change."""
        node, place = update
        while node.target in _PARTS:
            part = place.view(_PARTS[node.target], node.args[2:], node.kwargs)
            source: Any = node.args[1]
            inner = base_of(source)
            is_movable = not _writes_between(inner, update.node)
            if not is_movable or not self._updates_part(inner, source, part, previous):
                return _Write(update, part, source, is_by_index=False)
            node, place = inner, self._locate(inner.all_input_nodes[0], previous)
        return _Write(update, place, node, is_by_index=FOR_A_WRITE not in node.meta)

    def _updates_part(
        self, inner: fx.Node, source: fx.Node, part: _Place, previous: _Version
    ) -> bool:
        """Whether `source`, a view of `inner`, is the part with only what `inner` changes."""
        if inner is previous.node or FOR_A_WRITE in inner.meta or not self._is_update(inner):
            return False
        try:
            place = self._locate(inner.all_input_nodes[0], previous)
            covers = self._locate(source, _Version(inner, place)).is_same(part)
        except (RuntimeError, ValueError):
            return False
        return covers and expression(place.fake.numel()) == expression(part.fake.numel())

    def writes_for(self, copy: fx.Node, may_return: bool) -> list[_Write]:
        """Those that stand for the final copy. Empty if there are none such."""
        last: Any = copy.args[1]
        updates = [base_of(last)]
        while self._is_update(updates[-1]):
            updates.append(base_of(updates[-1].all_input_nodes[0]))
        if updates.pop() is not self._node:
            return []
        previous, found = _Version(self._node, self._whole), []
        try:
            for node in reversed(updates):
                readers = [x for x in readers_of(previous.node) if not is_view(x) and x is not copy]
                if any(reader > node for reader in readers):
                    return []
                version = _Version(node, self._locate(node.all_input_nodes[0], previous))
                found.append(self._narrowed(version, previous))
                previous = version
            covers = self._locate(last, previous).is_same(self._whole)
        except (RuntimeError, ValueError):
            return []
        is_returned = any(reader.op == "output" for reader in readers_of(previous.node))
        return found if covers and (may_return or not is_returned) else []

    def _node_at(self, place: _Place, before: fx.Node) -> fx.Node:
        """New views each time, since a plan may take an earlier one for a value."""
        if place.parent is None:
            return self._node
        parent = self._node_at(place.parent, before)
        node = add_call(before, place.op, parent, *place.args, **place.kwargs)
        node.meta |= {"val": place.fake, MUST_ALIAS: True}
        return node

    def _apart(self, operand: fx.Node, before: fx.Node) -> fx.Node:
        """PyTorch's kernels refuse an operand that overlaps what they write."""
        if base_of(operand) is not self._node:
            return operand
        copy = add_call(before, aten.clone.default, operand)
        with value_of(operand).fake_mode:
            copy.meta["val"] = value_of(operand).clone()
        return copy

    def apply(self, write: _Write) -> None:
        node, source = write.version.node, write.source
        if FOR_A_WRITE not in node.meta:
            op = IN_PLACE[source.target] if write.is_by_index else aten.copy_.default  # type: ignore[index]
            operands = (source.args[1:], source.kwargs) if write.is_by_index else ((source,), {})
            args, kwargs = fx.map_arg(operands, lambda each: self._apart(each, node))
            call = add_call(node, op, self._node_at(write.target, node), *args, **kwargs)
            call.meta["val"] = write.target.fake
        node.replace_all_uses_with(self._node_at(write.version.place, node))


def _drop_unused(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        is_update = node.target in _PARTS or node.target in IN_PLACE or FOR_A_WRITE in node.meta
        if not node.users and (is_update or is_view(node)):
            graph.erase_node(node)


def write_in_place(graph: fx.Graph, returns_only_aliases: bool) -> None:
    """With `returns_only_aliases`, a result that views a version views the argument in eager too.
    Otherwise it may be saved for a backward, and must keep its value."""
    sizes = Sizes(graph)
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target: Any = copy.args[0]
        if target.op != "placeholder" or type(value_of(target)) is not torch._subclasses.FakeTensor:
            continue
        argument = _Argument(target, sizes)
        if found := argument.writes_for(copy, returns_only_aliases):
            for write in found:
                argument.apply(write)
            copy.replace_all_uses_with(target)
            graph.erase_node(copy)
    _drop_unused(graph)
