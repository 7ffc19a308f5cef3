"""Attention of one query on a GPU. It joins the plan, where its keys are split among blocks."""

import math
import operator
from typing import Any

import torch
from torch import fx
from torch.nn import functional

import tegula as tg
from tegula.torch.backend.placement import value_of
from tegula.torch.backend.sizes import Sizes, arguments_of
from tegula.torch.lowering.attention import attention
from tegula.torch.lowering.table import lowers

aten = torch.ops.aten

# By op, the most bytes of keys. The tuned kernels are expected to read more than this faster, by
# more than it costs to cut the plan. The efficient one gives each head a single block.
_ATTENTION = {
    aten._scaled_dot_product_flash_attention.default: 8 << 20,
    aten._scaled_dot_product_cudnn_attention.default: 8 << 20,
    aten._scaled_dot_product_efficient_attention.default: math.inf,
}

_LIBRARY = torch.library.Library("tegula_decoding", "DEF")
_LIBRARY.define("attention(Tensor q, Tensor k, Tensor v, Tensor? mask, float? scale) -> Tensor")
_DECODE = torch.ops.tegula_decoding.attention.default


@torch.library.impl(_LIBRARY, "attention", "CompositeExplicitAutograd")
def _in_pytorch(q: Any, k: Any, v: Any, mask: Any, scale: float | None) -> torch.Tensor:
    return functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)


@lowers(_DECODE)
def _in_a_plan(q: Any, k: Any, v: Any, mask: Any, scale: float | None) -> tg.Tensor:
    return attention(q, k, v, attn_mask=mask, scale=scale)[0]


def _decodes(node: fx.Node, given: dict[str, Any]) -> bool:
    queries, mask = value_of(given["query"]).shape[2], given.get("attn_bias")
    return (
        isinstance(queries, int)
        and queries == 1
        and not (given.get("dropout_p") or given.get("is_causal"))
        and (mask is None or value_of(mask).ndim in (2, 4))
        # The other results are for the backward.
        and all(
            user.target is operator.getitem and (user.args[1] == 0 or not user.users)
            for user in node.users
        )
    )


def lower_decoding(graph: fx.Graph) -> None:
    sizes = Sizes(graph)
    for op, most_bytes in _ATTENTION.items():
        for node in graph.find_nodes(op="call_function", target=op):
            given = arguments_of(node)
            keys = value_of(given["key"])
            key_bytes = math.prod(sizes.examples(keys.shape)) * keys.element_size()
            if key_bytes > most_bytes or not _decodes(node, given):
                continue
            operands = tuple(map(given.get, ("query", "key", "value", "attn_bias", "scale")))
            with graph.inserting_before(node):
                decoded = graph.call_function(_DECODE, operands)
            decoded.meta = {**node.meta, "val": value_of(node)[0]}
            for user in list(node.users):
                user.replace_all_uses_with(decoded)
                graph.erase_node(user)
            graph.erase_node(node)
