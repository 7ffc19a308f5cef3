"""Swaps the norms of a model for Tegula's."""

import functools
from typing import Any

import torch
from torch import nn

import tegula as tg
from tegula.torch._autocast import FLOATS
from tegula.torch._autograd import in_forward_mode
from tegula.torch._forms import Form, form_of
from tegula.torch._places import is_runnable
from tegula.torch._settings import are_unchanged

_PLAIN = (torch.Tensor, nn.Parameter)
_OWN_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_MAX_RANK = 8


def patch(model: nn.Module) -> list[str]:
    """Makes the model's norms run Tegula's operators, and returns the names of those modules.

    It finds `LayerNorm`, `GroupNorm` and `RMSNorm`, and other modules that behave as the RMS norm
    of Llama, Qwen or Gemma. Each stays the same object, with its parameters and hooks, and still
    runs its own forward for a call that the operator would answer differently.
    """
    if not isinstance(model, nn.Module):
        raise tg.InvalidTypeError(f"[patch] needs a torch.nn.Module, got a {type(model).__name__}")
    swapped = []
    module: Any
    for name, module in model.named_modules():
        form = None if isinstance(module, FusedNorm) else form_of(module)
        if form is not None:
            module.__class__ = _fused_class(module.__class__, form)
            swapped.append(name)
    return swapped


class FusedNorm(nn.Module):
    """Comes before the module's own class in its new one."""

    _own_class: type[nn.Module]
    _form: Form

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and _is_plain(args[0]):
            y = _run(self, self._form, args[0])
            if y is not None:
                return y
        return super().forward(*args, **kwargs)

    def _get_name(self) -> str:
        return "Fused" + self._own_class.__name__

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        state = self.__getstate__()  # type: ignore[no-untyped-call]
        return restore, (self._own_class, *vars(self._form).values()), state


def restore(own_class: Any, *form: Any) -> nn.Module:
    """Pickles name this function, so its place and its parameters are fixed."""
    return object.__new__(_fused_class(own_class, Form(*form)))


@functools.cache
def _fused_class(own_class: Any, form: Form) -> type[nn.Module]:
    # Libraries pick out norms by the names of their classes.
    members = {"_own_class": own_class, "_form": form, "__module__": __name__}
    return type(own_class.__name__, (FusedNorm, own_class), members)


def _is_plain(x: Any) -> bool:
    if type(x) not in _PLAIN or x.dtype not in FLOATS or not (x.is_cpu or is_runnable(x.device)):
        return False
    if x.is_nested or x.layout != torch.strided or not 1 <= x.ndim <= _MAX_RANK:
        return False
    if in_forward_mode() or torch._C._are_functorch_transforms_active():
        return False
    # What autocast makes of a half-precision norm depends on the device and the form.
    return x.dtype is torch.float32 or not torch.is_autocast_enabled(
        "cpu" if x.is_cpu else x.device.type
    )


def _run(module: Any, form: Form, x: torch.Tensor) -> Any:
    """None if the operator would give another dtype, layout or error than the module."""
    weight, bias = module.weight, None if form.kind == "rms" else module.bias
    eps, is_own = getattr(module, form.eps_attribute), isinstance(module, _OWN_NORMS)
    if not is_own and (weight is None or eps is None or weight.ndim != 1):
        return None
    if not are_unchanged(module, form.settings) or isinstance(eps, torch.Tensor):
        return None
    if form.kind == "group":
        shape, given = (module.num_channels,), x.shape[1:2]
    else:
        shape = tuple(module.normalized_shape if is_own else weight.shape)
        given = x.shape[-len(shape) :]
    if given != shape or (eps is not None and not eps >= 0):
        return None
    for each in (weight, bias):
        if each is not None and not (
            type(each) in _PLAIN
            and each.dtype is x.dtype
            and each.device == x.device
            and each.shape == shape
        ):
            return None

    ops = torch.ops.tegula
    if form.kind == "layer":
        return ops.layer_norm.default(x, weight, bias, shape=shape, eps=eps)[0]
    # These two keep the order of their input's strides.
    if not x.is_contiguous():
        return None
    if form.kind == "group":
        return ops.group_norm.default(x, module.num_groups, weight, bias, eps=eps)[0]
    return ops.rms_norm.default(
        x,
        x.new_ones(shape) if weight is None else weight,
        eps=torch.finfo(torch.float32).eps if eps is None else eps,
        unit_offset=form.unit_offset,
    )[0]
