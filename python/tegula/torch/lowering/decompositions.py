"""PyTorch's own decompositions, for the ops that the table does not lower."""

from collections.abc import Callable
from typing import Any

from torch._decomp import core_aten_decompositions, get_decompositions

from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.table import LOWERINGS, Op

_BEYOND_CORE = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training batch_norm_backward dist elu
    hardtanh lcm linalg_vector_norm narrow_copy native_batch_norm native_layer_norm
    new_empty_strided permute_copy rrelu_with_noise_backward tril_indices triu_indices unbind_copy
    view_copy
""".split()


def decompositions() -> dict[Op, Callable[..., Any]]:
    """What to give `make_fx` or AOTAutograd, so that their graphs hold the table's ops."""
    table: dict[Any, Callable[..., Any]] = dict(core_aten_decompositions())
    table.update(get_decompositions([getattr(aten, name) for name in _BEYOND_CORE]))
    return {op: function for op, function in table.items() if op not in LOWERINGS}
