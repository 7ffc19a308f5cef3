"""The table that takes ATen ops to Tegula's.

A lowering takes what its op takes, with traced tensors for tensors and perhaps run-time scalars
for numbers, and returns what the op returns. Strides, memory formats and devices are its caller's
business. It writes only to the arguments that the op's schema marks.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

import tegula as tg

Op = torch._ops.OpOverload
Function = TypeVar("Function", bound=Callable[..., Any])


class UnsupportedError(Exception):
    """A lowering cannot give PyTorch's result, and says why.

    That may depend on dtypes, ranks and options, but not on sizes, as those vary at run time.
    """


class Randomness:
    """The random numbers of one call. Each draw is a stream of its own."""

    def __init__(self, key: tg.Tensor) -> None:
        """`key` is an int64 that came from PyTorch's generator."""
        self._key = key
        self._draws = 0

    def uniform(self, shape: Sequence[Any], dtype: Any = tg.float32) -> tg.Tensor:
        self._draws += 1
        values: tg.Tensor = tg.uniform(shape, self._key, (0, self._draws), dtype=dtype)
        return values


class Lowering(NamedTuple):
    function: Callable[..., Any]
    is_random: bool = False
    """The function takes a `Randomness` before the op's arguments."""

    def apply(self, args: Sequence[Any], kwargs: Any, randomness: Randomness | None) -> Any:
        return self.function(*((randomness, *args) if self.is_random else args), **kwargs)


LOWERINGS: dict[Op, Lowering] = {}


def lowers(*ops: Any, is_random: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for op in ops:
            assert op not in LOWERINGS, op
            LOWERINGS[op] = Lowering(function, is_random)
        return function

    return register
