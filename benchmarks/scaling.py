"""How compile time and memory grow with the size of a function."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tegula as tg
from harness import duration, print_table

COUNTS = (1_000, 10_000)


def chain(x: tg.Tensor, w: tg.Tensor, step: int) -> tg.Tensor:
    """Each step has constants of its own, so no two kernels are equal."""
    for part in range(5):
        x = tg.maximum(x * (1 + (5 * step + part) / 65536), w[part])
    return x


def layer(x: tg.Tensor, w: tg.Tensor, step: int) -> tg.Tensor:
    h = x * tg.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)
    return x + tg.relu(h @ w) @ w * 0.5


def update(x: tg.Tensor, w: tg.Tensor, step: int) -> tg.Tensor:
    for part in range(5):
        x[(step + part) % 8] += w[part]
    return x


# Each is about ten ops.
BODIES: dict[str, Callable[[tg.Tensor, tg.Tensor, int], tg.Tensor]] = {
    "A chain of elementwise ops": chain,
    "Repeated layers": layer,
    "Writes in place": update,
}


def peak_kilobytes() -> int:
    """Not `ru_maxrss`, which starts at the parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def measure(name: str, count: int) -> list[float]:
    def function(x: tg.Tensor, w: tg.Tensor) -> tg.Tensor:
        for step in range(count // 10):
            x = BODIES[name](x, w, step)
        return x

    x, w = np.ones((8, 64), np.float32), np.ones((64, 64), np.float32)
    tg.exp(x)
    before, start = peak_kilobytes(), time.perf_counter()
    tg.jit(function).compile(x, w)
    grown = peak_kilobytes() - before
    return [time.perf_counter() - start, grown / 1024]


def cold(name: str, count: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, name, str(count)]
        environment = {**os.environ, "TEGULA_CACHE_DIR": folder}
        return list(json.loads(subprocess.check_output(command, env=environment)))


def compile_scaling() -> None:
    rows = []
    for name in BODIES:
        (few, small), (many, large) = (cold(name, count) for count in COUNTS)
        times = [duration(few), duration(many), f"{many / few:.1f}x"]
        rows.append([name, *times, f"{small:.0f} MB", f"{large:.0f} MB", f"{large / small:.1f}x"])
    header = ["Function", "1,000 ops", "10,000 ops", "Growth"]
    print_table("Cold compile time, then memory", [*header, *header[1:]], rows)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
