"""The calls that a lowering must not get, and why an op has none."""

from typing import Any

import torch

import tegula as tg
from tegula import _core
from tegula._torch_calls import leaves_of, traced_device
from tegula.torch.functions.numbers import example
from tegula.torch.functions.stand_ins import mapped, pytorchs_dtype
from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.scatters import UNREPEATABLE, is_unrepeatable_on_gpu
from tegula.torch.lowering.table import LOWERINGS, Op, UnsupportedError

_COPIES = (aten._to_copy.default, aten.clone.default, aten.copy_.default)
_THIN = (*_COPIES, aten.cat.default, aten._softmax.default, aten._log_softmax.default)
_NORMS = (
    aten.native_layer_norm.default,
    aten.native_batch_norm.default,
    aten._native_batch_norm_legit.default,
)


def why_unsupported(op: Op) -> str:
    if torch.Tag.data_dependent_output in op.tags:
        return "it needs a tensor's values, which are not known while its function is traced"
    if torch.Tag.dynamic_output_shape in op.tags:
        return f"the shape that {op} gives depends on data. Use tg.where, which keeps the shape"
    if torch.Tag.inplace_view in op.tags:
        return "it changes a tensor's shape in place. Write x = x.op(...), without the underscore"
    return f"Tegula has no lowering for {op}. Do this outside the jit function"


def _is_here(device: torch.device, is_new: bool) -> bool:
    """A new tensor may be made on the CPU, to be moved later."""
    own = traced_device()
    is_own = device.type == own.type and (own.index is None or device.index in (None, own.index))
    return is_own or (is_new and device.type == "cpu")


def refuse_lowering(op: Op, args: Any, kwargs: Any) -> None:
    tensors = [each for each in leaves_of((args, kwargs)) if isinstance(each, tg.Tensor)]
    if (device := kwargs.get("device")) and not _is_here(device, is_new=not tensors):
        raise UnsupportedError(
            f"all tensors of this jit function are on {traced_device()}, and none can be on "
            f"{device}. Move it outside the function"
        )
    if kwargs.get("pin_memory") or kwargs.get("layout") not in (None, torch.strided):
        raise UnsupportedError("a traced tensor is always dense, and never pinned")
    takes_tiles = op.is_view or torch.Tag.pointwise in op.tags or op in _COPIES
    if op.namespace == "aten" and not takes_tiles and not all(map(_core.is_wholly_valid, tensors)):
        raise UnsupportedError(
            f"a tile may be ragged, and {op} knows nothing of valid shapes. Use Tegula's op, or "
            "tg.fill_pad first"
        )
    if tensors and _core.traced_gpu() is not None:
        _core.depend_on(torch._C._get_deterministic_algorithms)
        if is_unrepeatable_on_gpu(op, [_on_meta(tensors[0], ())]):
            raise UnsupportedError(UNREPEATABLE)


def _on_meta(tensor: tg.Tensor, shape: Any) -> torch.Tensor:
    return torch.empty(shape, dtype=pytorchs_dtype(tensor.dtype), device="meta")


def checks_itself(op: Op) -> bool:
    """Its lowering is little more than Tegula's op. PyTorch's checks would import Dynamo."""
    if op not in LOWERINGS:
        return op.namespace != "aten"
    is_own = isinstance(LOWERINGS[op].function, tg.Function)
    return is_own or torch.Tag.pointwise in op.tags or op in _THIN


def check_by_meta(op: Op, args: Any, kwargs: Any) -> Any:
    """Raises what PyTorch would for these shapes and dtypes, as lowerings take them on trust.

    Gives PyTorch's results without data, or None if it cannot tell.
    """

    def described(value: Any) -> Any:
        if isinstance(value, tg.Tensor):
            return _on_meta(value, mapped(described, value.shape))
        if isinstance(value, tg.Scalar) and example(value) is None:
            raise NotImplementedError
        return torch.device("meta") if isinstance(value, torch.device) else example(value)

    if any(each.name == "device" for each in op._schema.arguments):
        kwargs = kwargs | {"device": torch.device("meta")}
    try:
        args, kwargs = mapped(described, (args, kwargs))
        results = op(*args, **kwargs)
    except NotImplementedError:
        return None
    if op in _NORMS and traced_device().type != "cuda":
        # There the statistics have the dtype of the parameters, or else of the input.
        kept = [each for each in args if isinstance(each, torch.Tensor)][:2][-1].dtype
        return results[0], *(each.to(kept) for each in results[1:])
    return results


def require_expected(op: Op, result: Any, expected: Any) -> None:
    for ours, theirs in zip(leaves_of(result), leaves_of(expected), strict=False):
        if not isinstance(ours, tg.Tensor) or not isinstance(theirs, torch.Tensor):
            continue
        if pytorchs_dtype(ours.dtype) != theirs.dtype or ours.ndim != theirs.ndim:
            raise UnsupportedError(
                f"the lowering of {op} gives {ours}, where PyTorch gives {theirs.dtype}"
                f"{list(theirs.shape)}"
            )
