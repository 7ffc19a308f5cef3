"""The operators of blocked storage. Their kernels are in `shim/operators`."""

from typing import Any

import torch

_LIBRARY = torch.library.Library("tegula", "FRAGMENT")


def get_format(x: torch.Tensor) -> str:
    """ "nz" if the storage of `x` is blocked, and else "nd"."""
    return str(torch.ops.tegula.get_format(x))


def format_cast(x: torch.Tensor, format: str) -> torch.Tensor:
    """A copy of `x` in blocked ("nz") or row-major ("nd") storage."""
    copy: torch.Tensor = torch.ops.tegula.format_cast(x, format)
    return copy


def blocks_like(x: torch.Tensor) -> torch.Tensor:
    """A meta tensor that is laid out as the blocked storage of `x`."""
    *batch, rows, columns = x.shape
    width = 32 if x.itemsize == 1 else 16
    return torch.empty(*batch, -(-columns // width), -(-rows // 16), 16, width, device="meta")


def _cast_elsewhere(x: torch.Tensor, format: str) -> torch.Tensor:
    if format != "nd" and not x.is_meta:
        raise ValueError(f"format_cast: 'x' is on {x.device}, whose only format is \"nd\"")
    return x.clone(memory_format=torch.contiguous_format)


def _note_format(ctx: Any, inputs: tuple[torch.Tensor, str], output: torch.Tensor) -> None:
    ctx.format = get_format(inputs[0])


def register() -> None:
    _LIBRARY.define("format_cast(Tensor x, str format) -> Tensor")
    _LIBRARY.define("get_format(Tensor x) -> str")
    _LIBRARY.impl("format_cast", _cast_elsewhere, "CompositeExplicitAutograd")
    _LIBRARY.impl("get_format", lambda x: "nd", "CompositeExplicitAutograd")
    _LIBRARY.impl("get_format", torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_autograd(
        "tegula::format_cast",
        lambda ctx, grad: (format_cast(grad, ctx.format), None),
        setup_context=_note_format,
        lib=_LIBRARY,
    )
