"""A schema has no place for a quantiser, so each is four arguments."""

import torch

import tegula as tg
from tegula.torch._operator import Arguments
from tegula.torch._schema import REQUIRED, Parameter

_MODES = ("divide", "multiply", "dynamic")


def parameters_for(prefix: str, is_required: bool) -> list[Parameter]:
    return [
        Parameter(f"{prefix}_{name}", kind, default, keyword_only=True)
        for name, kind, default in (
            ("mode", "str", REQUIRED) if is_required else ("mode", "str?", None),
            ("scale", "Tensor?", None),
            ("zero_point", "Tensor?", None),
            ("dtype", "ScalarType", torch.int8),
        )
    ]


def pop_quantizer(
    operator: str, prefix: str, arguments: Arguments
) -> tg.nn.Static | tg.nn.Dynamic | None:
    def refuse(rule: str) -> tg.Error:
        return tg.InvalidValueError(f"[{operator}] {prefix}_{rule}")

    mode, scale, zero_point, dtype = (
        arguments.pop(each.name) for each in parameters_for(prefix, is_required=False)
    )
    if mode is None:
        if scale is not None or zero_point is not None or dtype is not torch.int8:
            raise refuse("mode is None, but the quantiser's other arguments were given")
        return None
    if mode not in _MODES:
        raise refuse(f"mode must be one of {', '.join(_MODES)}, got {mode!r}")
    # PyTorch has no hifloat8, and holds its codes in bytes.
    dtype = tg.hifloat8 if dtype is torch.uint8 else dtype
    if mode == "dynamic":
        if zero_point is not None:
            raise refuse("zero_point must be None in dynamic mode")
        return tg.nn.Dynamic(scale, dtype=dtype)
    if scale is None:
        raise refuse(f"scale is needed in {mode} mode")
    return tg.nn.Static(scale, zero_point, div_mode=mode == "divide", dtype=dtype)
