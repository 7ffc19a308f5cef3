"""`tegula.torch.export`."""

import os
from collections.abc import Mapping
from typing import Any, Literal

import torch

import tegula as tg


def export(
    model: torch.nn.Module,
    args: tuple[Any, ...],
    folder: str | bytes | os.PathLike[str] | os.PathLike[bytes],
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    quantize: Literal["int8", "int4"] | None = None,
    group_size: int = 32,
) -> None:
    """Writes the model to a folder, as one plan and its weights.

    `tg.Plan.load` and the C API run it on the model's own arguments, with no PyTorch and no
    compiler. `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`. Buffers that
    the model writes, such as a KV cache, become state that lasts from call to call.

    `quantize` stores the weights of its linear layers as "int8", with a scale for each output, or
    as "int4", with one for each `group_size` weights.
    """
    # These import Dynamo, which takes long.
    from tegula.torch._export.capture import capture
    from tegula.torch._export.model_plan import ModelPlan
    from tegula.torch._export.quantization import Quantization
    from tegula.torch.backend.writes import NotFunctionalError

    quantization = Quantization.parse(quantize, group_size)
    folder = os.fspath(folder)
    try:
        plan = ModelPlan(capture(model, args, dict(kwargs or {}), dynamic_shapes), quantization)
    except NotFunctionalError as error:
        raise tg.CompileError(f"[export] the model cannot be exported: {error.reason}") from None
    plan.export(folder)
