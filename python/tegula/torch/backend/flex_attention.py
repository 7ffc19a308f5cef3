"""`flex_attention`: the user's score and mask functions, traced on whole tiles."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_map_only

import tegula as tg
from tegula import Tensor, _core
from tegula.torch.backend.subgraphs import Subgraph, apply_lowering
from tegula.torch.backend.views import value_of
from tegula.torch.lowering.attention import attention_options
from tegula.torch.lowering.operands import convert, filled
from tegula.torch.lowering.table import UnsupportedError, lowers

aten = torch.ops.aten

_HIDDEN, _PARTLY_SEEN, _SEEN = range(3)
# Beside the pointwise ops, those that mean the same on a tile as on each of its numbers.
_TILEWISE = (aten._to_copy, aten.alias, aten.clone, aten.full_like, aten.floor_divide)


def _on_tiles(function: Subgraph, arguments: Sequence[Any], tiles: Sequence[Tensor]) -> Tensor:
    """`tiles` are those of the arguments that stand for one number each."""
    placeholders = function.module.graph.find_nodes(op="placeholder")
    given = zip(placeholders, arguments, strict=True)
    tiled = {node for node, argument in given if any(argument is each for each in tiles)}

    def apply(node: fx.Node, args: Any, kwargs: Any) -> Any:
        if tiled.isdisjoint(node.all_input_nodes):
            return apply_lowering(node, args, kwargs)
        is_look_up = node.target is aten.index.Tensor and node.args[0] not in tiled
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        is_pointwise |= getattr(node.target, "overloadpacket", None) in _TILEWISE
        if not (is_look_up or is_pointwise) or value_of(node).ndim > 0:
            raise UnsupportedError(f"{node.target} in its function does not work on one number")
        tiled.add(node)
        # A 0-d tensor would count for less in promotion than the tiles beside it.
        args = tree_map_only(Tensor, lambda x: x if x.ndim else x[None, None], args)
        return apply_lowering(node, args, kwargs)

    result: Tensor = function.trace(arguments, apply)
    return result


def _listed(counts: Tensor, columns: Tensor, width: Any) -> Tensor:
    """By block, whether its row lists it."""
    is_used = tg.arange(columns.shape[-1]) < counts[..., None]
    none = filled((*counts.shape, width), False, tg.bool)
    return tg.scatter(none, -1, convert(columns, tg.int64), True, mask=is_used)


class _Blocks:
    """What `_core.attend` takes as `blocks`."""

    def __init__(
        self,
        lengths: Any,
        score: Subgraph,
        block_mask: Sequence[Any],
        score_extras: Any,
        mask_extras: Any,
    ) -> None:
        counts, columns, full_counts, full_columns = block_mask[2:6]
        self.queries, self.keys = map(int, block_mask[-3:-1])
        self._score, self._mask = score, block_mask[-1]
        self._score_extras, self._mask_extras, self._lengths = score_extras, mask_extras, lengths
        width = (lengths[1] + self.keys - 1) // self.keys
        kinds = tg.where(_listed(counts, columns, width), _PARTLY_SEEN, _HIDDEN)
        if full_counts is not None:
            kinds = tg.where(_listed(full_counts, full_columns, width), _SEEN, kinds)
        self._kinds = convert(kinds, tg.int32)
        self._varies = [bool(size != 1) for size in kinds.shape[:2]]

    def _kind(self, place: Any) -> Tensor:
        b, h = (at if varies else 0 for at, varies in zip(place, self._varies, strict=False))
        return self._kinds[b, h, place[2] // self.queries, place[3] // self.keys]

    def shows(self, place: Any) -> Tensor:
        shown: Tensor = self._kind(place) != _HIDDEN
        return shown

    def change(self, scores: Tensor, place: Any) -> Tensor:
        b, h = (tg.full((), at, dtype=tg.int64) for at in place[:2])
        # The overhang of a ragged tile must not index the user's tensors beyond their ends.
        i, j = (
            tg.minimum(tg.arange(count) + first, length - 1)
            for count, first, length in zip(scores.shape, place[2:], self._lengths, strict=True)
        )
        i, j = i[:, None], j[None]
        changed = _on_tiles(self._score, [scores, b, h, i, j, *self._score_extras], [scores, i, j])
        result: Tensor = tg.empty_like(scores)
        tg.copy_(result, convert(changed, scores.dtype))
        with tg.when(self._kind(place) == _PARTLY_SEEN):
            is_seen = _on_tiles(self._mask, [b, h, i, j, *self._mask_extras], [i, j])
            tg.copy_(result, tg.where(is_seen, result, -math.inf))
        return result


@lowers(torch.ops.higher_order.flex_attention)
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score: Subgraph,
    block_mask: Sequence[Any],
    scale: float,
    kernel_options: dict[str, Any],
    score_extras: Sequence[Any] = (),
    mask_extras: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the result, the log-sum-exp in base 2, and room for the largest scores."""
    if kernel_options.get("OUTPUT_MAX"):
        raise UnsupportedError("it returns the largest scores")
    k, v = (tg.expand(x, (q.shape[0], *x.shape[1:])) for x in (k, v))
    blocks = _Blocks((q.shape[2], k.shape[2]), score, block_mask, score_extras, mask_extras)
    y, lse = _core.attend(q, k, v, blocks=blocks, **attention_options(q, k, v, None, False, scale))
    lse = convert(lse / math.log(2), tg.float32)
    return y, lse, tg.zeros_like(lse)
