"""The allocator's statistics. `torch.accelerator` has them, but takes no `device=`."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from torch import accelerator

from tegula.torch.device._devices import Device, index_of

Result_co = TypeVar("Result_co", covariant=True)


class OfDevice(Protocol[Result_co]):
    def __call__(self, device: Device = None) -> Result_co: ...


def _of_device(function: Callable[[int], Result_co]) -> OfDevice[Result_co]:
    def of_device(device: Device = None) -> Result_co:
        return function(index_of(device))

    of_device.__name__ = of_device.__qualname__ = function.__name__
    of_device.__doc__ = function.__doc__
    return of_device


memory_allocated = _of_device(accelerator.memory_allocated)
max_memory_allocated = _of_device(accelerator.max_memory_allocated)
memory_reserved = _of_device(accelerator.memory_reserved)
max_memory_reserved = _of_device(accelerator.max_memory_reserved)
memory_stats = _of_device(accelerator.memory_stats)
reset_peak_memory_stats = _of_device(accelerator.reset_peak_memory_stats)
reset_accumulated_memory_stats = _of_device(accelerator.reset_accumulated_memory_stats)
mem_get_info = _of_device(accelerator.get_memory_info)
