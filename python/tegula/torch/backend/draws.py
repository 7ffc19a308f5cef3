"""Random ops that the backward graph repeats. Each takes a key, so it gives its numbers again."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensorMode

from tegula.torch.backend.sizes import arguments_of, tensors_in

KEY = "replay_key"
"""The keyword under which a node has its key. No operator takes it."""


def draw_key(device: torch.device) -> torch.Tensor:
    return torch.empty((), dtype=torch.int64, device=device).random_()


def replay(op: torch._ops.OpOverload, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's own kernel, seeded by the key. The generator is left as it was."""
    key = kwargs.pop(KEY)
    module: Any = torch if key.is_cpu else torch.get_device_module(key.device)
    place = () if key.is_cpu else (key.device,)
    state = module.get_rng_state(*place)
    module.set_rng_state(torch.Generator(key.device).manual_seed(int(key)).get_state(), *place)
    try:
        return op(*args, **kwargs)
    finally:
        module.set_rng_state(state, *place)


def is_draw(node: fx.Node) -> bool:
    op = node.target
    if (
        not isinstance(op, torch._ops.OpOverload)
        or torch.Tag.nondeterministic_seeded not in op.tags
    ):
        return False
    # Attention has the tag even with no dropout.
    has_dropout = any(each.name == "dropout_p" for each in op._schema.arguments)
    return not has_dropout or bool(arguments_of(node).get("dropout_p"))


def give_keys(joint: fx.Graph, draws: Iterable[fx.Node]) -> None:
    """The keys are inputs for now, since no memory budget recomputes an input."""
    for node in draws:
        like = tensors_in(node.meta["val"])[0]
        with joint.inserting_after(joint.find_nodes(op="placeholder")[-1]):
            key = joint.placeholder(f"primals_key_of_{node.name}")
        with detect_fake_mode([like]) or FakeTensorMode():
            key.meta["val"] = torch.empty((), dtype=torch.int64, device=like.device)
        key.meta[KEY] = {"custom": node.meta.get("custom", {})}
        op: Any = node.target
        node.args, node.kwargs = (op, *node.args), {**node.kwargs, KEY: key}
        node.target = replay


def settle_keys(forward: fx.Graph, backward: fx.Graph) -> None:
    """Makes the forward graph draw the keys, and gives the nodes their own ops back."""
    for key in forward.find_nodes(op="placeholder"):
        if KEY in key.meta:
            with forward.inserting_before(min(key.users, default=forward.output_node())):
                drawn = forward.call_function(draw_key, (key.meta["val"].device,))
            drawn.meta.update(key.meta[KEY], val=key.meta["val"])
            key.replace_all_uses_with(drawn)
            forward.erase_node(key)
    for graph in (forward, backward):
        for node in graph.find_nodes(op="call_function", target=replay):
            node.target, node.args = node.args[0], node.args[1:]
