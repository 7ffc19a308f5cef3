"""Keeps the import from changing code that does not use the device.

PyTorch has one accelerator, and an out-of-tree device takes that place from the moment that it has
a name. Libraries then move their work to it if it says that it is available.
"""

import functools
import os

import torch

from tegula.torch.device import _shim

_CONSENT = "TEGULA_REPLACE_CUDA"


def has_cuda() -> bool:
    """This does not start CUDA, which a child that is forked later may want."""
    return torch.cuda.device_count() > 0


def refuse_beside_cuda() -> None:
    if has_cuda() and os.environ.get(_CONSENT) != "1":
        raise ImportError(
            "PyTorch has one accelerator, and the Tegula device would take that place from CUDA. "
            "A backward pass on CUDA tensors would then fail, and libraries would not find the "
            f"GPU. Set {_CONSENT}=1 if this process is to use the GPU only through the device. "
            'tg.jit and torch.compile(backend="tegula") take CUDA tensors without this import.'
        )


def hide_until_used() -> None:
    @functools.wraps(torch.accelerator.is_available)
    def is_available() -> bool:
        return _shim.ask("tegula_is_in_use")

    torch.accelerator.is_available = is_available
