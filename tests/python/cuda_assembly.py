"""What NVRTC and its assembler make of a kernel's source."""

import ctypes
import functools
from pathlib import Path

from cuda_device import real_nvrtc

PRELUDE = Path(__file__).parents[2] / "src/cuda/prelude"
NO_SPILLS = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"


@functools.cache
def assemble(source, architecture):
    """The PTX of a kernel, and what the assembler says of it."""
    nvrtc, program = ctypes.CDLL(real_nvrtc()), ctypes.c_void_p()
    unit = f'#include "prelude.h"\nnamespace tegula::simt {{{source}}}'
    flags = ["-std=c++17", "--fmad=false", "-default-device", f"-arch={architecture}"]
    flags += [f"-I{PRELUDE}", "-DTEGULA_KERNEL_NAME=kernel", "--ptxas-options=-v"]
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), unit.encode(), None, 0, None, None) == 0
    options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
    assert nvrtc.nvrtcCompileProgram(program, len(flags), options) == 0
    texts = []
    for what in ("PTX", "ProgramLog"):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        texts.append(buffer.value.decode())
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return texts
