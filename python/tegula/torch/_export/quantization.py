"""Stores the weights of linear layers as codes and scales, which the products' kernels decode."""

from typing import Any, NamedTuple

import torch
from torch import fx

import tegula as tg
from tegula import Tensor
from tegula.torch.backend.views import add_evaluated, value_of
from tegula.torch.lowering.operands import dtype_of

aten = torch.ops.aten

_PRODUCTS = (aten.mm.default, aten.addmm.default)
_TRANSPOSES: dict[object, list[Any]] = {
    aten.transpose.int: [(0, 1), (1, 0), (-1, -2), (-2, -1)],
    aten.permute.default: [([1, 0],)],
}
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


@tg.jit(dynamic=True)
def _to_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    scales = tg.cast(tg.amax(tg.abs(weight).to(tg.float32), 1) / 127, weight.dtype)
    return tg.quantize(weight, tg.where(scales == 0, 1, scales), dim=0), scales


@tg.jit(dynamic=True)
def _to_int4(weight: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """A group's largest weight gets the code -8, whatever its sign, so all 16 codes are used."""
    groups = tg.reshape(weight.to(tg.float32), (weight.shape[0], weight.shape[1] // group, group))
    high, low = tg.amax(groups, -1), tg.amin(groups, -1)
    scales = tg.cast(tg.where(high > -low, high, low) / -8, weight.dtype)
    codes = tg.quantize(groups, tg.where(scales == 0, 1, scales)[..., None], dtype=tg.int4)
    return tg.bitcast(tg.reshape(codes, weight.shape), tg.uint8), scales


def _is_second_operand(node: fx.Node) -> bool:
    return bool(node.users) and all(
        user.target in _PRODUCTS and user.args.index(node) == len(user.args) - 1
        for user in node.users
    )


def separate_look_ups(graph: fx.Graph) -> None:
    """Gives each embedding a table of its own. Of one that nothing else reads, a plan decodes only
    the rows that are picked."""
    for node in graph.find_nodes(op="call_function", target=aten.embedding.default):
        node.update_arg(0, add_evaluated(node, aten.clone.default, node.args[0]))


def _is_looked_up(copy: fx.Node) -> bool:
    return copy.target is aten.clone.default and all(
        user.target is aten.embedding.default for user in copy.users
    )


def _depth_dim(node: fx.Node) -> int | None:
    """The dim that products sum over, if they and look-ups of its rows are all that use it."""
    if _is_second_operand(node):
        return 0
    others = [user for user in node.users if not _is_looked_up(user)]
    is_linear = all(
        user.args[1:] in _TRANSPOSES.get(user.target, ()) and _is_second_operand(user)
        for user in others
    )
    return 1 if others and is_linear else None


class Quantized(NamedTuple):
    codes: torch.Tensor
    scales: torch.Tensor
    depth_dim: int
    group: int | None
    """None for int8."""

    def decode(self, codes: Tensor, scales: Tensor) -> Tensor:
        """The weight again, from these two as a trace has them."""
        dtype = dtype_of(self.scales.dtype)
        if self.group is None:
            weight = tg.dequantize(codes, scales, dtype=dtype, dim=0)
        else:
            weight = tg.dequantize(
                tg.bitcast(codes, tg.int4), scales, dtype=dtype, block_size=self.group
            )
        return weight if self.depth_dim == 1 else weight.T


class Quantization(NamedTuple):
    group: int | None
    """None for int8."""

    @staticmethod
    def parse(kind: Any, group: Any) -> "Quantization | None":
        if kind not in (None, "int8", "int4"):
            raise tg.InvalidValueError(
                f'[export] quantize must be "int8", "int4" or None, got {kind!r}'
            )
        if type(group) is not int or group < 2 or group % 2 != 0:
            raise tg.InvalidValueError(
                f"[export] group_size must be even and positive, got {group!r}"
            )
        return kind and Quantization(group if kind == "int4" else None)

    def apply(self, node: fx.Node, name: str, weight: torch.Tensor) -> Quantized | None:
        """None unless it is a linear layer's. One that the groups do not divide gets int8."""
        dim = _depth_dim(node) if weight.ndim == 2 and weight.dtype in _DTYPES else None
        if dim is None or weight.numel() == 0 or value_of(node).shape != weight.shape:
            return None
        rows = weight if dim == 1 else weight.T
        group = self.group if self.group and rows.shape[1] % self.group == 0 else None
        codes, scales = _to_int8(rows) if group is None else _to_int4(rows, group)
        if not scales.isfinite().all():
            raise tg.InvalidValueError(f"[export] {name} is not finite, so it cannot be quantised")
        return Quantized(codes, scales, dim, group)
