"""The least time that this processor could take for a product, from the loops in peak.cpp."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch


@functools.cache
def _library() -> ctypes.CDLL:
    flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("peak.cpp"), f"{folder}/peak.so"
        compiler = shlex.split(os.environ.get("CXX", "g++"))
        subprocess.run([*compiler, *flags, "-shared", source, "-o", built], check=True)
        return ctypes.CDLL(built)


def multiplier(dtype: torch.dtype) -> Callable[[], int]:
    """Runs the widest multiply-add for `dtype` on all threads, and says how many it did."""
    function = getattr(_library(), f"multiply_{str(dtype).removeprefix('torch.')}")
    function.restype = ctypes.c_int64
    return function  # type: ignore[no-any-return]


def reader(count: int) -> Callable[[], object]:
    """Reads `count` bytes on all threads."""
    data = torch.ones(count, dtype=torch.uint8)
    return lambda: _library().read_memory(ctypes.c_void_p(data.data_ptr()), ctypes.c_int64(count))
