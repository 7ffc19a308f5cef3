"""Custom operators that write to their arguments.

Tracing hides such a call in a wrapper, which copies all that it writes. Here the copies and the
call become nodes of their own, so that needless copies can go, and Tegula's operators join a plan.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops import auto_functionalize as wrapped
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.utils._pytree import tree_leaves

from tegula.torch.backend.layouts import hint
from tegula.torch.backend.views import (
    add_call,
    add_evaluated,
    base_of,
    is_view,
    readers_of,
    value_of,
    view_within,
)
from tegula.torch.backend.writes import NotFunctionalError, require_apart

aten = torch.ops.aten

FOR_A_WRITE = "tegula_for_a_write"
"""Marks the copy that an operator is about to write."""


def _is_plain(node: fx.Node) -> bool:
    """A copy of a tensor with gaps has other strides, which a view by strides would not survive."""
    bases: Any = node.kwargs.get("_all_bases")
    by_strides = any(name.endswith("_storage_offset") for name in node.kwargs)
    return (
        isinstance(node.args[0], torch._ops.OpOverload)
        and bool(bases)
        and (
            not by_strides or all(is_non_overlapping_and_dense_or_false(value_of(x)) for x in bases)
        )
    )


def _is_done_with(base: fx.Node, writer: fx.Node) -> bool:
    """Whether the graph made the tensor, and nothing reads it from the writer on."""
    if base.op != "call_function" or is_view(base):
        return False
    uses: list[fx.Node] = []
    fx.map_arg(writer.kwargs, uses.append)
    aliases = [base, *filter(is_view, readers_of(base))]
    return sum(map(uses.count, aliases)) == 1 and all(each <= writer for each in readers_of(base))


def _view_for(node: fx.Node, view: Any, targets: list[fx.Node]) -> Any:
    if view is None or isinstance(view, list):
        return view and [_view_for(node, each, targets) for each in view]
    target = targets[view.base_index]
    if isinstance(view, wrapped.SliceViewInfo):
        return add_evaluated(node, aten.slice.Tensor, target, view.dim, view.start, view.end)
    if not isinstance(view, wrapped.AsStridedViewInfo):
        return target
    return add_evaluated(node, view_within, target, view.size, view.stride, view.storage_offset)


def _require_true_views(graph: fx.Graph, calls: Sequence[fx.Node]) -> None:
    """PyTorch misplaces the views that it notes, unless their base starts its storage."""
    names = [name for node in calls for name in node.kwargs]
    if not any(name.endswith(("_storage_offset", "_slice_start")) for name in names):
        return
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        if hint(value_of(copy.args[0]).storage_offset()) != 0:
            raise NotFunctionalError("a custom operator writes to a part of a view")


def _require_distinct(node: fx.Node) -> None:
    """The wrapper gives each written argument memory of its own. Tegula's operators do not mind."""
    op, kwargs = node.args[0], dict(node.kwargs)
    if not isinstance(op, torch._ops.OpOverload) or op.namespace == "tegula":
        return
    bases: Any = kwargs.pop("_all_bases", ())
    fakes, values = fx.map_arg((bases, kwargs), value_of)
    views = wrapped.read_view_information_from_args(
        *wrapped.get_mutable_args(op), dict(values), fakes
    )
    read = [each for each in tree_leaves(kwargs) if isinstance(each, fx.Node)]
    for view in filter(None, tree_leaves(views)):
        base = bases[view.base_index]
        for other in (each for each in read if base_of(each) is base_of(base)):
            with value_of(base).fake_mode:
                require_apart([view.regenerate_view(fakes), value_of(other)], 1)


def unwrap_custom_writes(graph: fx.Graph) -> None:
    calls = graph.find_nodes(op="call_function", target=wrapped.auto_functionalized_v2)
    _require_true_views(graph, calls)
    for node in calls:
        _require_distinct(node)
    for node in filter(_is_plain, calls):
        op, kwargs = node.args[0], dict(node.kwargs)
        bases: Any = kwargs.pop("_all_bases")
        targets = list(bases)
        for place, base in enumerate(bases):
            if not _is_done_with(base, node):
                targets[place] = add_evaluated(node, aten.clone.default, base)
                targets[place].meta[FOR_A_WRITE] = True
        views = wrapped.read_view_information_from_args(
            *wrapped.get_mutable_args(op), kwargs, bases
        )
        kwargs |= {name: _view_for(node, view, targets) for name, view in views.items()}
        positional = [each.name for each in op._schema.arguments if not each.kwarg_only]
        call = add_call(node, op, *map(kwargs.pop, positional), **kwargs)
        results = value_of(node)[: -len(bases)]
        call.meta["val"] = results[0] if len(results) == 1 else tuple(results)
        for item in list(node.users):
            place = item.args[1] - len(results)
            if place < 0 and len(results) > 1:
                item.args = (call, item.args[1])
                continue
            item.replace_all_uses_with(call if place < 0 else targets[place])
            graph.erase_node(item)
        graph.erase_node(node)
