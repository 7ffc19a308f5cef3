"""The devices' default generators."""

import ctypes

import torch

from tegula.torch.device import _shim
from tegula.torch.device._devices import Device, index_of


def _generator(device: Device) -> torch.Generator:
    return torch.Generator(torch.device("tegula", index_of(device)))


def _exchange(generator: torch.Generator, *, to_default: bool) -> torch.Generator:
    """Copies a state to the default generator of the same device, or from it."""
    state = (ctypes.c_uint64 * 2)(generator.initial_seed(), generator.get_offset())
    _shim.call("tegula_random_state", generator.device.index, state, ctypes.c_bool(to_default))
    return generator.manual_seed(state[0]).set_offset(state[1])


def manual_seed(seed: int) -> None:
    """Seeds the current device."""
    _exchange(_generator(None).manual_seed(int(seed)), to_default=True)


def manual_seed_all(seed: int) -> None:
    """Seeds every device. `torch.manual_seed` does this too."""
    checked = torch.Generator().manual_seed(int(seed)).initial_seed()
    _shim.library.tegula_seed_all(ctypes.c_uint64(checked))


def seed() -> None:
    """Seeds the current device with a random number."""
    manual_seed(torch.Generator().seed())


def initial_seed() -> int:
    """The current device's seed."""
    return _exchange(_generator(None), to_default=False).initial_seed()


def get_rng_state(device: Device = None) -> torch.Tensor:
    """A device's random state, as bytes on the CPU."""
    return _exchange(_generator(device), to_default=False).get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    """Restores what `get_rng_state` gave."""
    _exchange(_generator(device).set_state(new_state), to_default=True)
