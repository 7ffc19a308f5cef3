"""What the CUDA back end needs from Python. Nothing here loads CUDA."""

import os
import sys
from typing import Any

from tegula.errors import OutOfMemoryError


def library_folders() -> list[str]:
    """Where NVIDIA's PyPI packages have put NVRTC and cuBLASLt, for CUDA 13 and for CUDA 12."""
    folders = (
        os.path.abspath(os.path.join(entry, "nvidia", package, "lib"))
        for entry in sys.path
        if isinstance(entry, str) and entry
        for package in ("cu13", "cuda_nvrtc", "cublas")
    )
    return [folder for folder in folders if os.path.isdir(folder)]


def cupy_empty(device: int, shape: tuple[int, ...], order: tuple[int, ...], dtype: str) -> Any:
    """`order` has the dims from the outermost in memory, or is empty for a contiguous array."""
    cupy = sys.modules["cupy"]
    try:
        with cupy.cuda.Device(device):
            if not order:
                return cupy.empty(shape, dtype)
            memory = cupy.empty(tuple(shape[dim] for dim in order), dtype)
            return memory.transpose([order.index(dim) for dim in range(len(order))])
    except MemoryError as error:
        raise OutOfMemoryError(
            f"CuPy cannot allocate an output of {dtype}{list(shape)}: {error}"
        ) from error
