"""The hardware that the conditions of implementations see."""

import re
from typing import NamedTuple

from tegula import _core
from tegula.errors import InvalidValueError

_NAME = re.compile(r"cpu:(\w+)|cuda:sm_([0-9]+)(?:@([0-9]+)\.([0-9]+))?")
_OLDEST_DRIVER = (12, 0)


class Machine(NamedTuple):
    """What runs the device's kernels."""

    kind: str
    """ "cpu" or "cuda"."""
    generation: int = 0
    """Of a GPU, as 90 for sm_90."""
    driver: tuple[int, int] = (0, 0)
    """The newest CUDA that a GPU's driver supports, as (12, 4)."""
    features: frozenset[str] = frozenset()
    """Of a CPU, as "avx512f"."""


def machine_named(name: str) -> Machine:
    """From "cpu:zen4", "cuda:sm_90", or with the driver's version "cuda:sm_90@12.4"."""
    match = _NAME.fullmatch(name)
    if match is None:
        raise InvalidValueError(
            f"unknown machine {name!r}: name one as 'cpu:zen4', 'cuda:sm_90' or 'cuda:sm_90@12.4'"
        )
    processor, generation, major, minor = match.groups()
    if processor:
        return Machine("cpu", features=frozenset(_core.cpu_features(processor)))
    return Machine("cuda", int(generation), (int(major), int(minor)) if major else _OLDEST_DRIVER)


def machine_for(gpu: int, name: str) -> Machine:
    """For CUDA's GPU of that number, or -1 for host memory. `name` is the option's value."""
    if name != "auto":
        named = machine_named(name)
        if gpu >= 0 and named.kind != "cuda":
            raise InvalidValueError(f"the option 'machine' is {name!r}, but the memory is a GPU's")
        return named
    if gpu < 0:
        return Machine("cpu", features=frozenset(_core.cpu_features("")))
    generation, driver = _core.gpu_versions(gpu)
    return Machine("cuda", generation, (driver // 1000, driver % 1000 // 10))
