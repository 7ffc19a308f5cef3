"""PyTorch's random ops in a jit function. Each call draws a key, which is one more argument."""

import threading
from typing import Any

import torch

import tegula as tg
from tegula import _core
from tegula._variations import Values, variation
from tegula.errors import KeyNeededError
from tegula.torch.lowering.table import Randomness

_traced = threading.local()


def current_randomness(op: str) -> Randomness:
    randomness: Randomness | None = getattr(_traced, "randomness", None)
    if randomness is None:
        op, file, line = _core.here(op)
        raise KeyNeededError(
            f"[{op}] draws from PyTorch's generator, which only a direct call of a jit function on "
            "PyTorch's tensors can reach. Elsewhere pass a key, and use tg.uniform(shape, key)\n"
            f"  at {file}:{line}"
        )
    return randomness


def call(function: tg.Function, values: Values) -> Any:
    def with_key(values: Values) -> Any:
        outer, _traced.randomness = getattr(_traced, "randomness", None), Randomness(values[-1])
        try:
            return function._call(values[:-1])
        finally:
            _traced.randomness = outer

    tensors = [leaf for leaf in _core.leaves_of(values) if isinstance(leaf, torch.Tensor)]
    if not tensors:
        plain = variation(function, "plain", lambda: function._variation(False), function._call)
        return plain._call(values)
    key = torch.randint(2**63 - 1, (), device=tensors[0].device)
    return variation(function, "keyed", function._keyed, with_key)._call((*values, key))
