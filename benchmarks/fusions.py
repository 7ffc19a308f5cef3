"""Seeded random fusions, as source that means the same to Tegula and to PyTorch."""

import math
import random
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

Tensor = torch.Tensor

LEAST_BYTES, MOST_BYTES = 1 << 20, 64 << 20
UNARY = ["lib.tanh(t)", "lib.sigmoid(t)", "lib.relu(t)", "t * t", "t * 0.5 + 1", "lib.abs(t)"]
UNARY += ["t * lib.sigmoid(t)", "lib.exp(-lib.abs(t))", "lib.where(t > 0, t, t * 0.1)"]
NORMS = [
    "lib.softmax(t, {dim})",
    "t - t.mean({dim}, keepdim=True)",
    "t * lib.rsqrt((t * t).mean({dim}, keepdim=True) + 1e-3)",
    "t / (t.abs().amax({dim}, keepdim=True) + 1)",
]


class Fusion:
    """Two to five lines, each of which rebinds `t`, on a first argument of 1 to 64 MB."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self.dtype = self._random.choice([torch.float32, torch.float32, torch.bfloat16])
        self.shape = self._first_shape()
        self.lines: list[str] = []
        self.descriptions: list[str] = []
        self._makers: list[Callable[[], Tensor]] = []
        self._data(self.shape)
        kinds = [self._unary, self._binary, self._norm, self._reduce, self._transpose]
        kinds += [self._gather, self._scatter, self._scan, self._top]
        count = self._random.randint(2, 5)
        while len(self.lines) < count or all("transpose" in line for line in self.lines):
            if line := self._random.choices(kinds, [3, 3, 3, 3, 2, 1.5, 1, 1, 0.7])[0]():
                self.lines.append(line)

    def __str__(self) -> str:
        lines = "; ".join(self.lines).replace("lib.", "")
        return f"{str(self.dtype).removeprefix('torch.')} {', '.join(self.descriptions)}: {lines}"

    def arguments(self) -> list[Tensor]:
        torch.manual_seed(0)
        return [make() for make in self._makers]

    def function(self, library: ModuleType) -> Callable[..., Any]:
        names = ", ".join(f"x{number}" for number in range(len(self._makers)))
        body = "".join(f"    t = {line}\n" for line in ["x0", *self.lines])
        if library is not torch:
            body = re.sub(r"scatter_add\((.*)\)", r"scatter(\1, reduce='add')", body)
        scope: dict[str, Any] = {"lib": library}
        exec(f"def fusion({names}):\n{body}    return t\n", scope)
        function: Callable[..., Any] = scope["fusion"]
        return function

    def _log_uniform(self, low: float, high: float) -> float:
        return math.exp(self._random.uniform(math.log(low), math.log(high)))

    def _first_shape(self) -> list[int]:
        left = self._log_uniform(LEAST_BYTES, MOST_BYTES) / self.dtype.itemsize
        shape = []
        for others in range(self._random.randint(1, 3), 0, -1):
            size = self._log_uniform(3, left / 3**others)
            shape.append(2 ** int(math.log2(size)) if self._random.random() < 0.4 else int(size))
            left /= shape[-1]
        shape.append(int(left))
        self._random.shuffle(shape)
        return shape

    def _add(self, description: str, make: Callable[[], Tensor]) -> str:
        self.descriptions.append(description)
        self._makers.append(make)
        return f"x{len(self._makers) - 1}"

    def _data(self, shape: list[int]) -> str:
        """Contiguous, with its dims in another order, or cut from wider rows."""
        order, margin = list(range(len(shape))), 0
        if (layout := self._random.random()) < 0.4:
            self._random.shuffle(order)
        elif layout < 0.5:
            margin = self._random.randint(1, 16)
        stored = [shape[dim] for dim in order]

        def make() -> Tensor:
            wide = torch.randn(*stored[:-1], stored[-1] + margin).to(self.dtype)
            return wide[..., : stored[-1]].permute([order.index(dim) for dim in sorted(order)])

        how = " sliced" if margin else "" if order == sorted(order) else f" in order {order}"
        return self._add(f"{'x'.join(map(str, shape))}{how}", make)

    def _indices(self, shape: list[int], limit: int) -> str:
        return self._add(f"{'x'.join(map(str, shape))} ids", lambda: torch.randint(limit, shape))

    def _dim(self) -> int:
        return self._random.randrange(len(self.shape))

    def _resized(self, dim: int, size: int) -> None:
        self.shape = [size if other == dim else old for other, old in enumerate(self.shape)]

    def _unary(self) -> str:
        return self._random.choice(UNARY)

    def _binary(self) -> str:
        is_whole = self._random.random() < 0.5
        shape = [size if is_whole or self._random.random() < 0.5 else 1 for size in self.shape]
        return f"t {self._random.choice('+-*')} {self._data(shape)}"

    def _norm(self) -> str:
        return self._random.choice(NORMS).format(dim=self._dim())

    def _reduce(self) -> str | None:
        if len(self.shape) == 1:
            return None
        dims = sorted({self._dim() for _ in range(2 if self._random.random() < 0.25 else 1)})
        if len(dims) == len(self.shape):
            dims.pop()
        self.shape = [size for dim, size in enumerate(self.shape) if dim not in dims]
        return f"t.{self._random.choice(['sum', 'mean', 'amax'])}({tuple(dims)})"

    def _transpose(self) -> str | None:
        first, second = self._dim(), self._dim()
        shape = list(self.shape)
        shape[first], shape[second] = shape[second], shape[first]
        self.shape = shape
        return f"t.transpose({first}, {second})" if first != second else None

    def _gather(self) -> str:
        dim = self._dim()
        limit = self.shape[dim]
        self._resized(dim, max(int(limit * self._random.uniform(0.25, 1)), 1))
        if self._random.random() < 0.6:
            return f"t.index_select({dim}, {self._indices([self.shape[dim]], limit)})"
        return f"t.gather({dim}, {self._indices(self.shape, limit)})"

    def _scatter(self) -> str:
        dim, shape = self._dim(), self.shape
        if (kind := self._random.random()) < 0.6:
            index = self._indices([shape[dim]], shape[dim])
            return f"lib.zeros_like(t).index_add({dim}, {index}, t)"
        if kind < 0.8:
            index = self._indices(shape, shape[dim])
            return f"lib.zeros_like(t).scatter_add({dim}, {index}, t)"
        # PyTorch leaves open which of two writes to one place stays, so these are permutations.
        index = self._add("permutations", lambda: torch.rand(shape).argsort(dim))
        return f"lib.zeros_like(t).scatter({dim}, {index}, t)"

    def _scan(self) -> str:
        return f"t.cumsum({self._dim()})"

    def _top(self) -> str:
        dim = self._dim()
        self._resized(dim, max(int(self._log_uniform(1, min(self.shape[dim], 100))), 1))
        return f"t.topk({self.shape[dim]}, {dim})[0]"
