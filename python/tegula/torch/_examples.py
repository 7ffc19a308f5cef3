"""Real tensors in place of PyTorch's stand-ins, for what has to be timed."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils._python_dispatch import _disable_current_modes

from tegula import _core
from tegula.torch._fake import SymbolicSizes

Result = TypeVar("Result")


def _example(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        shape = list(map(SymbolicSizes.example, leaf.shape))
        return torch.zeros(shape, dtype=leaf.dtype, device=leaf.device)
    return leaf.node.hint if isinstance(leaf, torch.SymInt | torch.SymFloat) else leaf


def on_examples(function: Callable[..., Result], args: Any, kwargs: Any) -> Result:
    """Calls it on zeros, out of sight of whatever is tracing."""
    with (
        _disable_current_modes(),
        temporarily_clear_interpreter_stack(),
        torch._C.DisableTorchFunction(),
    ):
        leaves = list(map(_example, _core.leaves_of((args, kwargs))))
        args, kwargs = _core.with_leaves((args, kwargs), leaves)
        return function(*args, **kwargs)
