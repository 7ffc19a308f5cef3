"""What a graph's nodes hold, and which of them share memory."""

import contextlib
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode

from tegula.torch.backend.sizes import arguments_of, tensors_in

aten = torch.ops.aten


def value_of(node: fx.Node) -> Any:
    return node.meta.get("val")


def view_within(base: torch.Tensor, shape: Any, strides: Any, offset: int) -> torch.Tensor:
    """`as_strided`, from where `base` starts. That may differ from call to call."""
    return base.as_strided(shape, strides, base.storage_offset() + offset)


def writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def written_by(node: fx.Node) -> list[fx.Node]:
    if not writes(node):
        return []
    given, found = arguments_of(node), list[fx.Node]()
    for each in node.target._schema.arguments:  # type: ignore[union-attr]
        if each.alias_info is not None and each.alias_info.is_write:
            fx.map_arg(given.get(each.name), found.append)
    return found


def is_view(node: fx.Node) -> bool:
    """Of its first operand."""
    op = node.target
    if op is operator.getitem:
        return is_view(node.all_input_nodes[0])
    is_marked = isinstance(op, torch._ops.OpOverload) and op.is_view
    return is_marked or op in (aten._unsafe_view.default, view_within)


def base_of(node: fx.Node) -> fx.Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def written_bases(nodes: Iterable[fx.Node]) -> set[fx.Node]:
    return {base_of(each) for node in nodes for each in written_by(node)}


def readers_of(node: fx.Node) -> list[fx.Node]:
    """Those that use its memory, through any views."""
    return [
        reader
        for user in node.users
        for reader in ([user, *readers_of(user)] if is_view(user) else [user])
    ]


def add_call(before: fx.Node, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """A new node, which errors blame on the line of `before`."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args, kwargs)
    node.meta = {key: before.meta[key] for key in ("stack_trace", "custom") if key in before.meta}
    return node


def add_evaluated(before: fx.Node, target: Any, *args: Any) -> fx.Node:
    """The same with its value, for a view or a copy."""
    node, values = add_call(before, target, *args), fx.map_arg(args, value_of)
    with detect_fake_mode(tensors_in(values)) or contextlib.nullcontext():
        node.meta["val"] = target(*values)
    return node
