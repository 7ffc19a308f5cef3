"""Where kernels run for the tensors of one of PyTorch's devices."""

from collections.abc import Sequence

import torch

from tegula import _core


def is_runnable(device: torch.device) -> bool:
    return device.type in ("cpu", "tegula") or (device.type == "cuda" and not torch.version.hip)


def gpu_of(device: torch.device) -> int:
    """CUDA's number for it, or -1 if its memory is the host's."""
    is_gpu = device.type == "cuda" or (
        device.type == "tegula" and torch.get_device_module(device).memory_kind() == "cuda"
    )
    return device.index or 0 if is_gpu else -1


def placeholder(
    dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int], device: torch.device
) -> _core.Placeholder:
    on_device = device.type == "tegula"
    return _core.Placeholder(dtype, shape, strides, gpu_of(device), on_device=on_device)
