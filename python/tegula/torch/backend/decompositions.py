"""The decompositions that graphs are traced with, mended where they differ from eager."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_map_only

from tegula.torch.backend.foreach import foreach_decompositions
from tegula.torch.backend.sizes import tensors_in
from tegula.torch.lowering.decompositions import decompositions
from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.table import Op

# Each gives its result, then the mean and the scale that its backward takes.
_NORMS = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training native_batch_norm native_layer_norm
""".split()
_POOL_BACKWARDS = """
    avg_pool2d_backward avg_pool3d_backward max_pool2d_with_indices_backward
    max_pool3d_with_indices_backward
""".split()
_INDEX_DTYPES = (torch.int16, torch.int32)
_HALVES = (torch.float16, torch.bfloat16)


def _with_wide_statistics(norm: Callable[..., Any], x: torch.Tensor, *args: Any) -> Any:
    """PyTorch's decompositions round them to the input's dtype, even where its kernels do not."""
    if x.dtype not in _HALVES:
        return norm(x, *args)
    y, *others = norm(x.float(), *args)
    return y.to(x.dtype), *others


def _group_norm(x: torch.Tensor, *args: Any) -> Any:
    """Its lowering is used in either case, but tracing expects statistics of the input's dtype."""
    if x.dtype not in _HALVES:
        return NotImplemented
    parameters = (each if each is None else each.float() for each in args[:2])
    return _with_wide_statistics(aten.native_group_norm.default, x, *parameters, *args[2:])


def _pool_backward(op: Op, grad: torch.Tensor, x: torch.Tensor, *options: Any) -> Any:
    """It needs only the shape of its input, so the forward need not save that; and it can save the
    indices of the largest in fewer bits."""
    dims = zip(x.shape, x.stride(), strict=True)
    if all(statically_known_true(step == 0) or statically_known_true(n <= 1) for n, step in dims):
        return NotImplemented
    if isinstance(indices := options[-1], torch.Tensor):
        area = math.prod(x.shape[-3 if "3d" in op.name() else -2 :])
        fitting = [t for t in _INDEX_DTYPES if statically_known_true(area <= torch.iinfo(t).max)]
        options = (
            *options[:-1],
            indices.to(fitting[0] if fitting else indices.dtype).to(indices.dtype),
        )
    stand_in = torch.zeros((), dtype=x.dtype, device=x.device).expand(x.shape)
    order = torch._prims_common.suggest_memory_format(x)
    return op(grad, stand_in, *options).contiguous(memory_format=order)


def _gives_new_tensors(op: Op) -> bool:
    return "unsafe" not in op.name() and all(x.alias_info is None for x in op._schema.returns)


def _unaliased(decomposition: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Some give a view of an operand when they have nothing to do."""
    result = decomposition(*args, **kwargs)
    operands = tensors_in((args, kwargs))

    def own(y: torch.Tensor) -> torch.Tensor:
        is_view = any(torch._C._is_alias_of(x, y) for x in operands)  # type: ignore[attr-defined]
        return y.clone() if is_view else y

    return tree_map_only(torch.Tensor, own, result)


@functools.cache
def mended_decompositions() -> dict[Op, Callable[..., Any]]:
    """Listing PyTorch's takes longer than tracing a small graph."""
    table = decompositions() | foreach_decompositions()
    norms: dict[Any, Any] = get_decompositions([getattr(aten, name) for name in _NORMS])
    for op, norm in norms.items():
        if not any(each.is_out for each in op._schema.arguments):
            table[op] = functools.partial(_with_wide_statistics, norm)
    table[aten.native_group_norm.default] = _group_norm
    for op in (getattr(aten, name).default for name in _POOL_BACKWARDS):
        table[op] = functools.partial(_pool_backward, op)
    # The partitioner recomputes neither as it is, and would save their results beside their inputs.
    table |= get_decompositions([aten._log_softmax.default, aten.detach.default])  # type: ignore[arg-type]
    log_softmax = table[aten._log_softmax.default]
    table[aten._log_softmax.default] = lambda x, *options: (
        log_softmax(x, *options) if x.is_floating_point() else NotImplemented
    )
    return {
        op: functools.partial(_unaliased, function) if _gives_new_tensors(op) else function
        for op, function in table.items()
    }
