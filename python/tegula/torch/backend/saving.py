"""Splits a joint graph into its forward and its backward, and so chooses what is saved.

PyTorch's partitioner recomputes what it can from the inputs. That is right only if they still hold
the same values when the backward runs, and if the ops give the same results again.
"""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute

from tegula.torch.backend import draws
from tegula.torch.backend.views import base_of, readers_of, value_of, writes
from tegula.torch.lowering.operators import lowering_for

aten = torch.ops.aten


def split_joint(
    buffers: Collection[int],
    joint: fx.GraphModule,
    inputs: Any,
    *,
    num_fwd_outputs: int,
    static_lifetime_input_indices: Sequence[int] | None = None,
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """`buffers` are places among the arguments of Dynamo's graph."""
    placeholders = joint.graph.find_nodes(op="placeholder")
    changing = {node.name for node in placeholders if _may_change(node, buffers)}
    # The partitioner takes these to be free to save.
    lasting = [
        place
        for place in static_lifetime_input_indices or ()
        if placeholders[place].name not in changing
    ]
    # PyTorch would repeat a checkpoint's draws with its own kernels.
    repeated = [
        node
        for node in joint.graph.nodes
        if must_recompute(node) and draws.is_draw(node) and lowering_for(node.target)
    ]
    while True:
        draws.give_keys(joint.graph, repeated)
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, static_lifetime_input_indices=lasting
        )
        twice = _names_of_draws(forward) & _names_of_draws(backward)
        repeated = [node for node in joint.graph.nodes if node.name in twice]
        if not repeated:
            break
    draws.settle_keys(forward.graph, backward.graph)
    _save_copies(changing, forward.graph, backward.graph, num_fwd_outputs)
    return forward, backward


def _names_of_draws(module: fx.GraphModule) -> set[str]:
    return {node.name for node in module.graph.nodes if draws.is_draw(node)}


def _may_change(placeholder: fx.Node, buffers: Collection[int]) -> bool:
    """Whether an input may be written before the backward, where eager would not mind."""
    value, readers = value_of(placeholder), readers_of(placeholder)
    if not isinstance(value, torch.Tensor):
        return False
    if any(writes(node) and node.args[0] is placeholder for node in readers):
        return not any(writes(node) and _is_in_backward(node) for node in readers)
    if any(_is_in_backward(node) or must_recompute(node) for node in readers):
        return False
    # A running average is often updated through `data`, which autograd does not notice.
    is_buffer = getattr(placeholder.meta.get("desc"), "idx", None) in buffers
    # With a memory format, it would stand for `contiguous` or `reshape`.
    is_cloned = any(node.target is aten.clone.default and not node.kwargs for node in readers)
    return is_cloned or (is_buffer and value.is_floating_point())


def _is_in_backward(node: fx.Node) -> bool:
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def _save_copies(
    changing: Collection[str], forward: fx.Graph, backward: fx.Graph, first_saved: int
) -> None:
    output = forward.output_node()
    results: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    received = {node.name: node for node in backward.find_nodes(op="placeholder")}
    first_write = next(filter(writes, forward.nodes), output)
    for place, node in enumerate(results[first_saved:], first_saved):
        if isinstance(node, fx.Node) and base_of(node).name in changing:
            with forward.inserting_before(max(first_write, node.next)):
                results[place] = forward.call_function(aten.clone.default, (node,))
            with value_of(node).fake_mode:
                copy = value_of(node).clone()
            results[place].meta["val"] = received[node.name].meta["val"] = copy
    output.args = (tuple(results),)
