"""One call of the user's, as one op of the trace."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

import tegula as tg
from tegula import _core
from tegula._torch_calls import is_autocast, leaves_of
from tegula.torch.functions.dispatch import Lower
from tegula.torch.functions.stand_ins import (
    StandIn,
    as_pytorchs,
    as_traced,
    mapped,
    with_fixed_sizes,
)
from tegula.torch.lowering.table import UnsupportedError

NO_GRAPH = (
    "a traced tensor is no node of PyTorch's autograd graph. Ask or do this in the caller, outside "
    "the jit function"
)
_NO_MEMORY = (
    "a traced tensor has no memory, and Tegula chooses how it lies. Leave this out, or do it in "
    "the caller"
)
# A stand-in would answer these for itself, and not for the tensor.
_REFUSED = {
    **dict.fromkeys(
        """backward register_hook register_post_accumulate_grad_hook requires_grad_ retain_grad
        detach_ is_inference""".split(),
        NO_GRAPH,
    ),
    **dict.fromkeys(
        """apply_ as_subclass const_data_ptr data_ptr dim_order is_contiguous is_pinned is_set_to
        is_shared map_ map2_ pin_memory record_stream share_memory_ storage storage_offset
        storage_type stride untyped_storage""".split(),
        _NO_MEMORY,
    ),
}
_OURS = {
    IndexError: tg.OutOfRangeError,
    TypeError: tg.InvalidTypeError,
    Exception: tg.InvalidValueError,
}


def refusal(op: str, message: str, kind: type[tg.Error] = tg.TraceError) -> tg.Error:
    op, file, line = _core.here(op)
    return kind(f"[{op}] {message}\n  at {file}:{line}")


def _require_traced(name: str, leaves: Sequence[object]) -> None:
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            what = (
                "a module's parameter" if isinstance(leaf, torch.nn.Parameter) else "a real tensor"
            )
            raise refusal(
                name,
                f"got {what} ({leaf.dtype}{list(leaf.shape)}) that is no argument of the jit "
                "function. A trace cannot follow later changes to it: pass it as an argument, as "
                'in F.linear(x, weight), or give the module to torch.compile(backend="tegula")',
            )


def _lowered(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    _core.depend_on(torch.get_default_dtype)
    args, kwargs = mapped(as_pytorchs, (args, kwargs))
    for leaf in leaves_of((args, kwargs)):
        if isinstance(leaf, StandIn):
            leaf.is_users = True
    if kwargs.get("requires_grad"):
        raise UnsupportedError(NO_GRAPH)
    with Lower(is_autocast()).running():
        result = Lower.with_any_sizes([function], args, kwargs)
    return mapped(as_traced, result)


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = str(getattr(function, "__name__", function))
    leaves = list(leaves_of((args, kwargs)))
    has_tensors = any(isinstance(leaf, tg.Tensor) for leaf in leaves)
    if not has_tensors and any(isinstance(leaf, torch.Tensor) for leaf in leaves):
        args, kwargs = mapped(with_fixed_sizes, (args, kwargs))
        return function(*args, **kwargs)
    _require_traced(name, leaves)
    if name in _REFUSED:
        raise refusal(name, _REFUSED[name])
    if function in (torch.tensor, torch.as_tensor) and args:
        # PyTorch would ask for their values.
        if isinstance(args[0], tg.Scalar):
            function, args = torch.full, ((), *args)
        elif has_tensors and isinstance(args[0], list | tuple):
            raise refusal(name, "got a list of traced tensors. Use torch.stack")
    with (
        _core.blaming(*_core.here(name)),
        torch._C.DisableTorchFunction(),
        _disable_current_modes(),
    ):
        try:
            result = _lowered(function, args, kwargs)
            return (
                tg.clone(tg.stop_gradient(result)) if name in ("tensor", "new_tensor") else result
            )
        except tg.Error:
            raise
        except UnsupportedError as error:
            raise refusal(name, str(error)) from None
        except Exception as error:
            kind = next(ours for theirs, ours in _OURS.items() if isinstance(error, theirs))
            raise refusal(name, str(error), kind) from error


def call_method(tensor: tg.Tensor, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    result = call(getattr(torch.Tensor, name), (tensor, *args), kwargs)
    # These give the tensor itself or a copy, as its layout has it.
    has_format = kwargs.get("memory_format") not in (None, torch.preserve_format)
    if result is tensor and (name == "contiguous" or has_format):
        return _core.as_itself_or_copy(tensor)
    return result
