"""Runs code with NaN in all memory next to its arrays, and checks that none of that changed."""

import dataclasses
import functools

import numpy as np

import tegula as tg

from .numbers import is_float

MARGIN = 512


def fenced(array):
    """A copy of `array` with its strides, and the memory around and between its elements."""
    steps = [stride // array.itemsize for stride in array.strides]
    reaches = [max(size - 1, 0) * step for size, step in zip(array.shape, steps, strict=True)]
    poison = np.nan if is_float(array.dtype.name) else 85
    memory = np.full(sum(map(abs, reaches)) + 2 * MARGIN, poison, array.dtype)
    first = MARGIN - sum(reach for reach in reaches if reach < 0)
    copy = np.ndarray(array.shape, array.dtype, memory, first * array.itemsize, array.strides)
    copy[...] = array
    return copy, memory


@dataclasses.dataclass(frozen=True)
class Fenced:
    """A target that fences the arrays of each call. They must not overlap."""

    target: object
    is_large: bool = False
    """Too large for the calculator."""

    def __str__(self):
        return str(self.target)

    @property
    def repeats_another(self):
        return self.is_large or self.target.repeats_another

    def call(self, function, arguments):
        pairs = {name: fenced(x) for name, x in arguments.items() if isinstance(x, np.ndarray)}
        before = {name: memory.tobytes() for name, (_, memory) in pairs.items()}
        # The fences travel to the target's device and back, but are no arguments.
        given = {"fences": [memory for _, memory in pairs.values()], **arguments}
        given.update({name: copy for name, (copy, _) in pairs.items()})
        try:
            return self.target.call(
                lambda sent: function({k: x for k, x in sent.items() if k != "fences"}), given
            )
        finally:
            for name, (copy, memory) in pairs.items():
                if memory.tobytes() == before[name]:
                    continue
                after = copy.copy()
                copy[...] = arguments[name]
                assert memory.tobytes() == before[name], f"memory next to {name} was written"
                copy[...] = arguments[name][...] = after


@functools.cache
def runs_of(target, body, is_fenced=True):
    """Functions that run `body` on a dict of its arguments: compiled, and in the calculator."""

    def program(arguments: tg.Size):
        return body(**{name: x for name, x in arguments.items() if name != "unused"})

    function = tg.jit(program, dynamic=True)
    compiled = functools.partial((Fenced(target) if is_fenced else target).call, function)
    return [compiled] if target.repeats_another else [compiled, function.reference]
