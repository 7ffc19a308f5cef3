"""Ops that tracing decomposes before any backend sees them, into something that eager does not do.

Each has a twin that PyTorch cannot look into. The twin is traced, and becomes the op again after.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tegula.torch.lowering.table import Op

aten: Any = torch.ops.aten

_LIBRARY = torch.library.Library("tegula_whole", "DEF")
TWINS: dict[Op, Op] = {}

_UPSAMPLERS = {
    "nearest": "upsample_nearest{}d",
    "nearest-exact": "_upsample_nearest_exact{}d",
    "linear": "upsample_linear{}d",
    "bilinear": "upsample_bilinear{}d",
    "trilinear": "upsample_trilinear{}d",
    "bicubic": "upsample_bicubic{}d",
}


def _add_twin(op: Op, fake: Callable[..., Any]) -> Op:
    name = _LIBRARY.define(str(op._schema).removeprefix("aten::"))
    _LIBRARY.impl(name, op, "CompositeExplicitAutograd")
    TWINS[op] = getattr(torch.ops.tegula_whole, name).default
    torch.library.register_fake(TWINS[op], fake, lib=_LIBRARY)
    return TWINS[op]


def _empty(like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    order = torch._prims_common.suggest_memory_format(like)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=order)


def _add_upsampler(name: str) -> None:
    forward = _add_twin(
        getattr(aten, name).default, lambda x, sizes, *options: _empty(x, (*x.shape[:2], *sizes))
    )
    backward = _add_twin(
        getattr(aten, f"{name}_backward").default,
        lambda grad, sizes, shape, *options: _empty(grad, shape),
    )

    def save(ctx: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
        x, sizes, *options = inputs
        ctx.arguments = sizes, x.shape, *options

    def differentiate(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        return backward(grad, *ctx.arguments), *[None] * (len(ctx.arguments) - 1)

    torch.library.register_autograd(forward, differentiate, setup_context=save, lib=_LIBRARY)


def _add_margin_loss() -> None:
    def fake(x: torch.Tensor, target: torch.Tensor, reduction: int) -> tuple[torch.Tensor, ...]:
        return x.new_empty(() if reduction else x.shape[:-1]), x.new_empty(target.shape)

    forward = _add_twin(aten.multilabel_margin_loss_forward.default, fake)
    backward = _add_twin(
        aten.multilabel_margin_loss_backward.default, lambda grad, x, *rest: x.new_empty(x.shape)
    )

    def save(ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
        ctx.save_for_backward(*inputs[:2], output[1])
        ctx.reduction = inputs[2]

    def differentiate(ctx: Any, grad: torch.Tensor, _: object) -> tuple[Any, ...]:
        x, target, is_target = ctx.saved_tensors
        return backward(grad, x, target, ctx.reduction, is_target), None, None

    torch.library.register_autograd(forward, differentiate, setup_context=save, lib=_LIBRARY)


_UPSAMPLER_NAMES = [
    name
    for pattern in _UPSAMPLERS.values()
    for name in map(pattern.format, (1, 2, 3))
    if hasattr(aten, name)
]
for _name in _UPSAMPLER_NAMES:
    _add_upsampler(_name)
_add_margin_loss()


def _has_shortcuts(x: torch.Tensor) -> bool:
    """Of the CPU's nearest kernel for this layout, which the lowering does not see."""
    channels_last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim)
    if x.is_cuda or channels_last is None:
        return False
    return x.is_contiguous(memory_format=channels_last) and x.shape[1] > 3


def _unless_shortcut(scale: float | None, size: int, count: int) -> float | None:
    return None if scale and not scale.is_integer() and count in (size, 2 * size) else scale


def _upsample(
    name: str, like: torch.Tensor, x: torch.Tensor, align_corners: object, scales: Any
) -> Any:
    """`like` has the result's shape, and the dtype that autocast has chosen."""
    scales = scales if isinstance(scales, list | tuple) else [scales] * (x.ndim - 2)
    options = [each and float(each) for each in scales]
    if name.startswith("upsample_nearest") and _has_shortcuts(x):
        sizes = zip(options, x.shape[2:], like.shape[2:], strict=True)
        options = [_unless_shortcut(*each) for each in sizes]
    if "nearest" not in name:
        options.insert(0, bool(align_corners))
    return TWINS[getattr(aten, name).default](x.to(like.dtype), like.shape[2:], *options)


def _interpolate(like: torch.Tensor, given: dict[str, Any]) -> Any:
    x, scales = given["input"], None if given["recompute_scale_factor"] else given["scale_factor"]
    name = _UPSAMPLERS[given["mode"]].format(x.ndim - 2)
    return _upsample(name, like, x, given["align_corners"], scales)


def _call_upsampler(name: str, like: torch.Tensor, args: Any, kwargs: Any) -> Any:
    """The scales come as one list, or as an argument for each dim."""
    names = [each.name for each in getattr(aten, name).default._schema.arguments]
    given = dict(zip(names, args, strict=False)) | kwargs
    scales = [given.get(each) for each in names if each.startswith("scale")]
    listed = given.get("scale_factors", scales[0])
    x = given.get("self", given.get("input"))
    scales = list(listed) if isinstance(listed, list | tuple) else scales
    return _upsample(name, like, x, given.get("align_corners"), scales)


def _margin_loss(like: torch.Tensor, given: dict[str, Any]) -> Any:
    legacy = given["size_average"], given["reduce"]
    reductions = torch.nn._reduction
    name = given["reduction"] if legacy == (None, None) else reductions.legacy_get_string(*legacy)
    twin = TWINS[aten.multilabel_margin_loss_forward.default]
    return twin(given["input"].to(like.dtype), given["target"], reductions.get_enum(name))[0]


def _named(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", "")).partition(".")[0]


def may_need_twin(name: str) -> bool:
    return "upsample" in name or name in ("interpolate", "multilabel_margin_loss")


class KeepWhole(TorchFunctionMode):
    """Calls the twins in place of their ops."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        twin: Callable[[torch.Tensor], Any] | None = None
        if func is functional.interpolate:
            given = _named(func, args, kwargs)
            if given["mode"] in _UPSAMPLERS and not given["antialias"]:
                twin = functools.partial(_interpolate, given=given)
        elif func is functional.multilabel_margin_loss:
            twin = functools.partial(_margin_loss, given=_named(func, args, kwargs))
        elif name_of(func) in _UPSAMPLER_NAMES and "out" not in kwargs:
            twin = functools.partial(_call_upsampler, name_of(func), args=args, kwargs=kwargs)
        result = func(*args, **kwargs)
        # Nothing uses the decomposed result then, so it leaves the graph.
        return twin(result) if twin else result


def restore_ops(graph: fx.Graph) -> None:
    for op, twin in TWINS.items():
        for node in graph.find_nodes(op="call_function", target=twin):
            node.target = op
