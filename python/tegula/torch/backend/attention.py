"""Attention in inference. It joins the plan, and reads the keys and the mask that the model has,
rather than the copies that models make of them for PyTorch's kernels."""

import math
import operator
from typing import Any

import torch
from torch import fx
from torch.nn import functional

import tegula as tg
from tegula import _core
from tegula.torch.backend.sizes import Sizes, arguments_of, expression
from tegula.torch.backend.views import add_call, value_of
from tegula.torch.lowering.attention import attention_options
from tegula.torch.lowering.table import lowers

aten = torch.ops.aten

_ON_CPU = aten._scaled_dot_product_flash_attention_for_cpu.default
# A GPU's op joins only for one query, and this gives the most bytes of keys. The tuned kernels are
# expected to read more faster, by more than it costs to cut the plan. The efficient one gives each
# head a single block.
_ON_GPU = {
    aten._scaled_dot_product_flash_attention.default: 8 << 20,
    aten._scaled_dot_product_cudnn_attention.default: 8 << 20,
    aten._scaled_dot_product_efficient_attention.default: math.inf,
}

_LIBRARY = torch.library.Library("tegula_inference", "DEF")
_LIBRARY.define(
    "attention(Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale, "
    "bool takes_any_length) -> Tensor"
)
_ATTENTION = torch.ops.tegula_inference.attention.default


@torch.library.impl(_LIBRARY, "attention", "CompositeExplicitAutograd")
def _in_pytorch(q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: Any, _: bool) -> Any:
    options: Any = {"is_causal": causal, "scale": scale, "enable_gqa": True}
    return functional.scaled_dot_product_attention(q, k, v, mask, **options)


@lowers(_ATTENTION)
def _in_a_plan(
    q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: Any, any_length: bool
) -> tg.Tensor:
    options = attention_options(q, k, v, mask, causal, scale)
    return _core.attend(q, k, v, takes_any_length=any_length, **options)[0]


def _operand(node: Any, *ops: object) -> Any:
    """The first, if the node is a call of one of `ops`."""
    return node.args[0] if getattr(node, "target", None) in ops else None


def _shape(node: fx.Node) -> list[Any]:
    return list(map(expression, value_of(node).shape))


def _unrepeated(heads: fx.Node) -> fx.Node:
    """The tensor of which this repeats each head, by `x[:, :, None].expand(...).reshape(...)`."""
    repeated = _operand(heads, aten.view.default, aten._unsafe_view.default)
    repeated = _operand(repeated, aten.clone.default) or repeated
    widened = _operand(repeated, aten.expand.default)
    while whole := _operand(widened, aten.slice.Tensor, aten.alias.default):
        if _shape(whole) != _shape(widened):
            break
        widened = whole
    source: fx.Node | None = _operand(widened, aten.unsqueeze.default)
    if source is None or len(_shape(source)) != 4:
        return heads
    (batch, count, *rest), times = _shape(source), _shape(repeated)[-3]
    shapes = [[batch, count, n, *rest] for n in (1, times)] + [[batch, count * times, *rest]]
    return source if list(map(_shape, (widened, repeated, heads))) == shapes else heads


def _as_bools(mask: Any) -> Any:
    """The bools that PyTorch made this mask from, or else the mask."""
    if _operand(mask, aten.where.self) is None:
        return mask
    condition, *choices = mask.args
    numbers = [_operand(each, aten.scalar_tensor.default) for each in choices]
    is_made = all(isinstance(each, float | int) for each in numbers) and numbers == [0, -math.inf]
    return condition if is_made and value_of(condition).dtype == torch.bool else mask


def _suits(node: fx.Node, given: dict[str, Any]) -> bool:
    mask = given.get("attn_bias", given.get("attn_mask"))
    return (
        not given.get("dropout_p")
        and (mask is None or value_of(mask).ndim in (2, 4))
        # The other results are for the backward.
        and all(
            user.target is operator.getitem and (user.args[1] == 0 or not user.users)
            for user in node.users
        )
    )


def _is_decoding(node: fx.Node, given: dict[str, Any], keys: fx.Node, sizes: Sizes) -> bool:
    key_bytes = math.prod(sizes.examples(value_of(keys).shape)) * value_of(keys).element_size()
    is_lone = _shape(given["query"])[2] == 1 and not given.get("is_causal")
    return is_lone and key_bytes <= _ON_GPU[node.target]  # type: ignore[index]


def _drop_if_unused(node: fx.Node) -> None:
    if not node.users and node.op == "call_function" and not node._erased:
        operands = node.all_input_nodes
        node.graph.erase_node(node)
        for each in operands:
            _drop_if_unused(each)


def lower_attention(graph: fx.Graph, is_export: bool = False) -> None:
    """An export has no library to call, and no second trace for another length."""
    sizes = Sizes(graph)
    for node in [each for each in graph.nodes if each.target is _ON_CPU or each.target in _ON_GPU]:
        given = arguments_of(node)
        k, v = _unrepeated(given["key"]), _unrepeated(given["value"])
        if _shape(k)[1] != _shape(v)[1]:
            k, v = given["key"], given["value"]
        joins = is_export or node.target is _ON_CPU or _is_decoding(node, given, k, sizes)
        if not joins or not _suits(node, given):
            continue
        mask = _as_bools(given.get("attn_bias", given.get("attn_mask")))
        options = bool(given.get("is_causal")), given.get("scale"), is_export
        joined = add_call(node, _ATTENTION, given["query"], k, v, mask, *options)
        joined.meta["val"] = value_of(node)[0]
        for user in list(node.users):
            user.replace_all_uses_with(joined)
            graph.erase_node(user)
        _drop_if_unused(node)
