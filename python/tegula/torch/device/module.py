"""`torch.tegula`. Its names follow those of `torch.cuda`."""

import torch
from torch import Event as Event
from torch import Stream as Stream
from torch.accelerator import empty_cache as empty_cache
from torch.accelerator import set_stream as set_stream

from tegula.torch.device._devices import current_device as current_device
from tegula.torch.device._devices import current_stream as current_stream
from tegula.torch.device._devices import default_stream as default_stream
from tegula.torch.device._devices import device as device
from tegula.torch.device._devices import device_count as device_count
from tegula.torch.device._devices import is_available as is_available
from tegula.torch.device._devices import memory_kind as memory_kind
from tegula.torch.device._devices import set_device as set_device
from tegula.torch.device._devices import stream as stream
from tegula.torch.device._devices import synchronize as synchronize
from tegula.torch.device._dispatch.fallbacks import fallbacks as fallbacks
from tegula.torch.device._dispatch.formats import format_cast as format_cast
from tegula.torch.device._dispatch.formats import get_format as get_format
from tegula.torch.device._dispatch.records import record_calls as record_calls
from tegula.torch.device._dispatch.registry import implementations as implementations
from tegula.torch.device._dispatch.registry import implements as implements
from tegula.torch.device._dispatch.registry import machine as machine
from tegula.torch.device._machine import Machine as Machine
from tegula.torch.device._memory import max_memory_allocated as max_memory_allocated
from tegula.torch.device._memory import max_memory_reserved as max_memory_reserved
from tegula.torch.device._memory import mem_get_info as mem_get_info
from tegula.torch.device._memory import memory_allocated as memory_allocated
from tegula.torch.device._memory import memory_reserved as memory_reserved
from tegula.torch.device._memory import memory_stats as memory_stats
from tegula.torch.device._memory import (
    reset_accumulated_memory_stats as reset_accumulated_memory_stats,
)
from tegula.torch.device._memory import reset_peak_memory_stats as reset_peak_memory_stats
from tegula.torch.device._options import get_option as get_option
from tegula.torch.device._options import set_option as set_option
from tegula.torch.device._random import get_rng_state as get_rng_state
from tegula.torch.device._random import initial_seed as initial_seed
from tegula.torch.device._random import manual_seed as manual_seed
from tegula.torch.device._random import manual_seed_all as manual_seed_all
from tegula.torch.device._random import seed as seed
from tegula.torch.device._random import set_rng_state as set_rng_state

# PyTorch looks up the rest by name.

_initialized = True
"""Checkpointing saves the device's random state only if this is set."""


def _lazy_init() -> None:
    """Without this, PyTorch 2.11 never counts the device as started, and skips `synchronize`."""


def _is_in_bad_fork() -> bool:
    """Seeding, which is what asks, never touches CUDA."""
    return False


def is_initialized() -> bool:
    """Always true: the device needs no start of its own."""
    return True


def get_amp_supported_dtype() -> list[torch.dtype]:
    """The dtypes that autocast may use."""
    return [torch.float16, torch.bfloat16]
