"""Arrays on "the GPU": a real one with TEGULA_TEST_GPU=1, and otherwise the mock driver's.

Importing this module points Tegula at the mocks, so it must come before the first use of CUDA.
"""

import contextlib
import ctypes
import functools
import os
import weakref
from ctypes import c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from pathlib import Path

import ml_dtypes
import numpy as np

import tegula as tg
from tegula._cuda import library_folders

ON_REAL_GPU = os.environ.get("TEGULA_TEST_GPU") == "1"
SHIM_DIR = Path(
    os.environ.get("TEGULA_SHIM_DIR") or Path(__file__).parents[2] / "build/dev/tests/cuda_shim"
).resolve()


def real_nvrtc():
    """The file that the wrapper should call, or a bare name for the loader to look for."""
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = library_folders() + [f"{t}/{lib}" for t in toolkits if t for lib in ("lib64", "lib")]
    files = (Path(folder, f"libnvrtc.so.{major}") for folder in folders for major in (13, 12))
    return str(next(filter(Path.exists, files), "libnvrtc.so"))


if not ON_REAL_GPU:
    os.environ["TEGULA_CUDA_DRIVER"] = str(SHIM_DIR / "libcuda_mock.so")
    os.environ["TEGULA_NVRTC"] = str(SHIM_DIR / "libnvrtc_wrapper.so")
    os.environ["TEGULA_CUBLASLT"] = str(SHIM_DIR / "libcublas_mock.so")
    os.environ.setdefault("TEGULA_REAL_NVRTC", real_nvrtc())


@functools.cache
def driver():
    return ctypes.CDLL(os.environ.get("TEGULA_CUDA_DRIVER") or "libcuda.so.1")


def _call(name, *arguments):
    status = getattr(driver(), name)(*arguments)
    if status != 0:
        raise RuntimeError(f"{name} failed with CUDA error {status}")


@functools.cache
def _primary_context(index):
    device, context = c_int32(), c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(device), index)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@contextlib.contextmanager
def _on(index):
    _call("cuCtxPushCurrent_v2", _primary_context(index))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(c_void_p()))


def _copy(index, to, source, count):
    with _on(index):
        if count > 0:
            _call("cuMemcpyAsync", c_void_p(to), c_void_p(source), c_size_t(count), None)
            _call("cuStreamSynchronize", None)


def _free(index, address):
    with _on(index):
        _call("cuMemFree_v2", address)


class Memory:
    """Device memory that is freed with this object."""

    def __init__(self, count, index=0):
        address = c_void_p()
        with _on(index):
            _call("cuMemAlloc_v2", ctypes.byref(address), c_size_t(max(count, 1)))
        self.address, self.index = address.value, index
        weakref.finalize(self, _free, index, address).atexit = False


class _Versioned(ctypes.Structure):
    """DLPack's DLManagedTensorVersioned, with its DLTensor spelt out."""

    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_CUDA = 2
_CAPSULE_NAME = b"dltensor_versioned"
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_CODES |= {"float8_e4m3fn": 10, "float8_e5m2": 12, "float8_e8m0fnu": 14}
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_open_capsule = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def consume(capsule):
    """Takes a capsule over as a consumer would, and gives it back at once."""
    address = _open_capsule(capsule, _CAPSULE_NAME)
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), None)
    ctypes.CFUNCTYPE(None, c_void_p)(_Versioned.from_address(address).deleter)(address)


class GpuArray:
    """A DLPack producer. Its capsules are valid for as long as it lives."""

    def __init__(self, memory, address, dtype, shape, strides, read_only=False):
        self.memory, self.address = memory, address
        self.dtype, self.shape, self.strides = dtype, shape, strides
        self.streams_seen = []
        self._tensor = _Versioned(
            version=(1, 0),
            flags=int(read_only),
            data=address,
            device=(_CUDA, memory.index),
            rank=len(shape),
            code=_CODES.get(dtype.name) or _CODES[dtype.name.rstrip("0123456789")],
            bits=8 * dtype.itemsize,
            lanes=1,
            shape=(c_int64 * len(shape))(*shape),
            strides=(c_int64 * len(shape))(*(stride // dtype.itemsize for stride in strides)),
        )

    def __dlpack_device__(self):
        return (_CUDA, self.memory.index)

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams_seen.append(stream)
        return _new_capsule(ctypes.addressof(self._tensor), _CAPSULE_NAME, None)


def _byte_range(address, itemsize, shape, strides):
    if 0 in shape:
        return address, address
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    low = address + sum(min(reach, 0) for reach in reaches)
    return low, address + sum(max(reach, 0) for reach in reaches) + itemsize


def _host_range(array):
    return _byte_range(array.ctypes.data, array.itemsize, array.shape, array.strides)


_mirrors = weakref.WeakValueDictionary()


def to_device(array, index=0):
    """A copy on a GPU, with the same strides, alignment and writability.

    While a copy lives, views of the same NumPy base go to the same device memory, so they overlap
    as they do on the host. Each call writes the present contents of its own array there.
    """
    array = np.asarray(array)
    if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    root = owner = array
    while (owner := getattr(owner, "base", None)) is not None:
        root = owner if isinstance(owner, np.ndarray) else root
    (low, high), (root_low, root_high) = _host_range(array), _host_range(root)
    start, end = min(low, root_low) // 64 * 64, max(high, root_high)
    key = (index, id(root), start, end)
    memory = _mirrors.get(key)
    if memory is None:
        memory = _mirrors[key] = Memory(end - start, index)
        memory.root = root  # so that nothing else gets its id
    shift = memory.address - start
    _copy(index, low + shift, low, high - low)
    address = array.ctypes.data + shift
    read_only = not array.flags.writeable
    return GpuArray(memory, address, array.dtype, array.shape, array.strides, read_only)


def to_host(array, order="C"):
    """A NumPy copy of any DLPack producer on a GPU. Raises the faults of earlier kernels."""
    tg.synchronize()
    capsule = array.__dlpack__(stream=1, max_version=(1, 0))
    tensor = _Versioned.from_address(_open_capsule(capsule, _CAPSULE_NAME))
    kind = next(name for name, code in _CODES.items() if code == tensor.code)
    special = {"bool": np.bool_, "bfloat": ml_dtypes.bfloat16}
    dtype = np.dtype(special.get(kind, kind if "_" in kind else f"{kind}{tensor.bits}"))
    shape = tuple(tensor.shape[: tensor.rank])
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.rank]]
    address = tensor.data + tensor.byte_offset
    low, high = _byte_range(address, dtype.itemsize, shape, strides)
    staged = np.empty(high - low, np.uint8)
    _copy(tensor.device[1], staged.ctypes.data, low, high - low)
    return np.ndarray(shape, dtype, staged, address - low, strides).copy(order)
