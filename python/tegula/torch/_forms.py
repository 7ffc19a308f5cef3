"""Which norm a module computes, if any."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from tegula.torch._settings import Settings, note_reads, settings_of


@dataclasses.dataclass(frozen=True)
class Form:
    kind: Literal["layer", "group", "rms"]
    eps_attribute: str = "eps"
    unit_offset: bool = False
    settings: Settings = ()
    """The form holds only while the module has these."""


_OWN_FORMS: dict[type[nn.Module], Form] = {
    nn.LayerNorm: Form("layer"),
    nn.GroupNorm: Form("group"),
    nn.RMSNorm: Form("rms"),
}
_EPS_ATTRIBUTES = ("eps", "variance_epsilon", "epsilon")

# What an RMS norm can be written with. These leave no room for a branch on the input, a clamp or
# a dropout, which no set of samples could rule out.
_ARITHMETIC = frozenset(
    "add div dtype float mean mul pow reciprocal rms_norm rsqrt sqrt square to truediv "
    "type_as".split()
)


def form_of(module: nn.Module) -> Form | None:
    # A wrapper around one instance's forward, or a parametrisation, relies on the class it found.
    if "forward" in vars(module) or next(module.children(), None) is not None:
        return None
    for own, form in _OWN_FORMS.items():
        if isinstance(module, own):
            return form if type(module).forward is own.forward else None
    if not _could_be_rms_norm(module):
        return None
    for attribute in _EPS_ATTRIBUTES:
        if isinstance(vars(module).get(attribute), float):
            for unit_offset in (False, True):
                form = Form("rms", attribute, unit_offset)
                read: set[str] = set()
                if _behaves_as(module, form, read):
                    settings = settings_of(module, read - {"weight", "training", attribute})
                    return (
                        None if settings is None else Form("rms", attribute, unit_offset, settings)
                    )
    return None


def _could_be_rms_norm(module: nn.Module) -> bool:
    parameters = dict(module.named_parameters())
    if list(parameters) != ["weight"] or next(module.buffers(), None) is not None:
        return False
    weight = parameters["weight"]
    if nn.parameter.is_lazy(weight) or weight.ndim != 1:
        return False
    forward = inspect.getattr_static(type(module), "forward")
    if not inspect.isfunction(forward):
        return False
    # Self and the input. A gate would be one more.
    kinds = [each.kind for each in inspect.signature(forward).parameters.values()]
    return kinds == [inspect.Parameter.POSITIONAL_OR_KEYWORD] * 2


class _OnlyArithmetic(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        named = getattr(func, "__self__", func) if func.__name__ == "__get__" else func
        name = named.__name__.strip("_")
        is_weight_shape = name == "shape" and isinstance(args[0], nn.Parameter)
        if not ({name, name.removeprefix("r")} & _ARITHMETIC or is_weight_shape):
            raise NotImplementedError(name)
        return func(*args, **(kwargs or {}))


def _behaves_as(module: nn.Module, form: Form, read: set[str]) -> bool:
    """Tries a copy of the module with a weight and an eps of our choosing, so that its own dtype,
    device and values do not matter. No hook runs, and PyTorch's generator is left alone.
    `read` gains the attributes that it used."""
    width = len(module.get_parameter("weight"))
    generator = torch.Generator().manual_seed(0)

    def sample(dtype: torch.dtype, *shape: int) -> torch.Tensor:
        values = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
        return (values + 0.5).to(dtype)

    def agrees(dtype: torch.dtype, leading: tuple[int, ...], eps: float, training: bool) -> bool:
        x = sample(dtype, *leading, width).requires_grad_()
        weight = nn.Parameter(sample(dtype, width))
        probe = copy.copy(module)
        vars(probe).update({"_parameters": module._parameters | {"weight": weight}})
        vars(probe).update({form.eps_attribute: eps, "training": training})
        note_reads(probe, read)
        with _OnlyArithmetic():
            y = probe.forward(x)
        h = x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
        expected = (h * (weight.float() + form.unit_offset)).to(dtype)
        if y.dtype != dtype or y.shape != x.shape:
            return False
        # Forms differ in where they round, so only float32 can be compared closely.
        if dtype != torch.float32:
            return torch.allclose(y, expected, rtol=0.05, atol=0.05)
        dy = sample(dtype, *x.shape)
        ours, theirs = ([r, *torch.autograd.grad(r, (x, weight), dy)] for r in (expected, y))
        return all(torch.allclose(a, b, 1e-5, 1e-5) for a, b in zip(ours, theirs, strict=True))

    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            return (
                agrees(torch.float32, (3,), 0.5, training=True)
                and agrees(torch.float32, (2, 2, 3), 1e-9, training=False)
                and agrees(torch.bfloat16, (2, 3), 0.25, training=False)
                and agrees(torch.float16, (2, 3), 0.25, training=True)
            )
    except Exception:
        # Whatever it is, it is not this norm.
        return False
