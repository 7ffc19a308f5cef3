"""Devices and streams. PyTorch's generic classes do the work, through the shim's guard."""

import contextlib
import ctypes
from contextlib import AbstractContextManager
from typing import Any

import torch

from tegula.errors import InvalidValueError
from tegula.torch.device import _shim

Device = torch.device | str | int | None


def _survey() -> tuple[int, bool]:
    count, is_gpu = ctypes.c_int(), ctypes.c_bool()
    _shim.call("tegula_count_devices", ctypes.byref(count), ctypes.byref(is_gpu))
    return count.value, is_gpu.value


def is_available() -> bool:
    """Always true, since the host's memory serves where there is no GPU."""
    return True


def device_count() -> int:
    """The number of GPUs, or 1 on host memory."""
    return _survey()[0]


def memory_kind() -> str:
    """Where the device's tensors are: "host" or "cuda"."""
    return "cuda" if _survey()[1] else "host"


def current_device() -> int:
    """The index of this thread's current device."""
    return torch.accelerator.current_device_index()


def index_of(device: Device) -> int:
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device) and device.type == "tegula":
        device = device.index
    if device is None:
        return current_device()
    if not isinstance(device, int):
        raise InvalidValueError(f"expected a Tegula device, but got {device!r}")
    if not 0 <= device < (count := device_count()):
        raise InvalidValueError(f"there is no device tegula:{device}: this process has {count}")
    return device


def set_device(device: Device) -> None:
    """Makes a device this thread's current one, and `torch.accelerator` available."""
    torch.accelerator.set_device_index(index_of(device))
    _shim.library.tegula_note_use()


def device(device: Device) -> AbstractContextManager[Any]:
    """A context in which a device is this thread's current one. None and -1 change nothing."""
    return torch.accelerator.device_index(None if device in (None, -1) else index_of(device))


def synchronize(device: Device = None) -> None:
    """Waits for all of a device's streams, and raises the first error of their work."""
    torch.accelerator.synchronize(index_of(device))


def current_stream(device: Device = None) -> torch.Stream:
    """This thread's current stream on a device."""
    return torch.accelerator.current_stream(index_of(device))


def default_stream(device: Device = None) -> torch.Stream:
    """The stream that every thread starts on."""
    like = current_stream(device)
    return torch.Stream(stream_id=0, device_index=like.device_index, device_type=like.device_type)


def stream(stream: torch.Stream | None) -> AbstractContextManager[Any]:
    """A context in which a stream is this thread's current one. None changes nothing."""
    return contextlib.nullcontext() if stream is None else stream
