"""The device's C++, which is built against the user's PyTorch and loaded when this is imported."""

import ctypes
import hashlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import torch

from tegula import _core

SOURCES = Path(__file__).absolute().with_name("shim")
TORCH = Path(torch.__file__).absolute().parent
OLDEST_TORCH = (2, 11)


def _check_torch() -> None:
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_TORCH:
        oldest = ".".join(map(str, OLDEST_TORCH))
        raise ImportError(
            f"the Tegula device needs PyTorch {oldest} or later, but this is {torch.__version__}"
        )
    for part in ("include/torch/library.h", "lib/libtorch_cpu.so"):
        if not (TORCH / part).exists():
            raise ImportError(
                f"the Tegula device is built against PyTorch's headers and libraries, but there is "
                f"no {TORCH / part}. Install PyTorch from PyPI or from pytorch.org."
            )
    if (name := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise ImportError(
            f"PyTorch has room for one out-of-tree device, and '{name}' has taken it. If that was "
            "loaded automatically, set TORCH_DEVICE_BACKEND_AUTOLOAD=0."
        )


def units() -> list[list[Path]]:
    """A folder is compiled as one unit, since most of the time goes to PyTorch's headers."""
    folders = (sorted(folder.glob("*.cpp")) for folder in sorted(SOURCES.glob("*/")))
    return [*filter(None, folders), *([file] for file in sorted(SOURCES.glob("*.cpp")))]


def _fingerprint(files: Iterable[Path]) -> str:
    """Covers the files, the shim's headers that they reach, and this build of PyTorch."""
    texts: dict[Path, bytes] = {}
    waiting = list(files)
    while waiting:
        file = waiting.pop().resolve()
        if file in texts or not file.is_file():
            continue
        texts[file] = file.read_bytes()
        for name in re.findall(r'(?m)^#include "(.+)"', texts[file].decode()):
            waiting += [file.parent / name, SOURCES / name]
    library = (TORCH / "lib/libtorch_cpu.so").stat()
    build = (torch.__version__, torch.version.git_version, library.st_size, library.st_mtime_ns)
    return hashlib.sha256(repr((build, list(texts.values()))).encode()).hexdigest()


def compile_flags() -> list[str]:
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    hidden = ["-fvisibility=hidden", "-fvisibility-inlines-hidden"]
    # Without NDEBUG, PyTorch's headers add checks that its own release builds do not have.
    return ["-std=c++20", "-O2", "-DNDEBUG", "-w", abi, *hidden, "-isystem", str(TORCH / "include")]


def _announce() -> None:
    print(
        f"Building the Tegula device for PyTorch {torch.__version__}. This takes about a minute, "
        "and the result is cached.",
        file=sys.stderr,
        flush=True,
    )


def _load() -> ctypes.CDLL:
    _check_torch()
    title = f"the Tegula device for PyTorch {torch.__version__}"
    handle = _core.load_native_library(
        title,
        [(files, _fingerprint(files)) for files in units()],
        compile_flags(),
        # PyTorch has loaded these already, so no path to them is recorded.
        [f"-L{TORCH / 'lib'}", "-ltorch_cpu", "-lc10", "-pthread", "-s"],
        [SOURCES],
        _announce,
    )
    return ctypes.CDLL(title, handle=handle)


library = _load()


def call(name: str, *arguments: object) -> None:
    """Calls a function that gives null or a message, and raises the message."""
    function = getattr(library, name)
    function.restype = ctypes.c_char_p
    if (message := function(*arguments)) is not None:
        raise RuntimeError(message.decode(errors="replace"))


def ask(name: str) -> bool:
    function = getattr(library, name)
    function.restype = ctypes.c_bool
    return bool(function())
