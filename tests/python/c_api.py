"""The C API through ctypes. The operators' parameters are read from the header."""

import ctypes
import functools
import re
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_void_p
from pathlib import Path

import numpy as np

from cuda_device import SHIM_DIR, GpuArray, Memory

HEADER = (Path(__file__).parents[2] / "include/tegula/c_api.h").read_text()
CONSTANTS = {name: int(value) for name, value in re.findall(r"TEGULA_(\w+) = (\d+)", HEADER)}
# By operator, the type and the name of each parameter before the plan.
OPERATORS = {
    name: [tuple(part.strip().rsplit(None, 1)) for part in parameters.split(",")][:-2]
    for name, parameters in re.findall(r"tegula_(\w+)_plan\(([^)]*)\);", HEADER)
    if name != "export"
}


@functools.cache
def library():
    loaded = ctypes.CDLL(str(SHIM_DIR.parents[1] / "libtegula_c.so"))
    loaded.tegula_last_error.restype = ctypes.c_char_p
    return loaded


class CError(Exception):
    """Its text is the status's name and then the message."""


def call(name, *arguments):
    if status := getattr(library(), f"tegula_{name}")(*arguments):
        (kind,) = (k for k, v in CONSTANTS.items() if k.startswith("ERROR") and v == status)
        raise CError(f"{kind} {library().tegula_last_error().decode()}")


class DataType(ctypes.Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("dtype", DataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Quantizer(ctypes.Structure):
    _fields_ = (
        ("mode", c_int32),
        ("scale", POINTER(Tensor)),
        ("zero_point", POINTER(Tensor)),
        ("dtype", DataType),
    )


class Argument(ctypes.Structure):
    _fields_ = (
        ("kind", c_int32),
        ("tensor", POINTER(Tensor)),
        ("real", ctypes.c_double),
        ("integer", c_int64),
    )


def data_type(name):
    if name.upper() in CONSTANTS:
        return DataType(CONSTANTS[name.upper()], 8, 1)
    kind, bits = re.fullmatch(r"(\D+)(\d+)", name).groups()
    return DataType(CONSTANTS[kind.upper()], int(bits), 1)


def describe(array, **changes):
    """A pointer to the description of a NumPy array or a GpuArray, which it keeps alive."""
    if array is None or isinstance(array, POINTER(Tensor)):
        return array
    on_gpu, rank = isinstance(array, GpuArray), len(array.shape)
    fields = {
        "data": array.address if on_gpu else array.ctypes.data,
        "device": (2 if on_gpu else 1, 0),
        "ndim": rank,
        "dtype": data_type(array.dtype.name),
        "shape": (c_int64 * rank)(*array.shape),
        "strides": (c_int64 * rank)(*(stride // array.dtype.itemsize for stride in array.strides)),
    }
    pointer = ctypes.pointer(Tensor(**fields | changes))
    pointer.array = array
    return pointer


def quantizer(mode, scale=None, zero_point=None, dtype="int8"):
    made = Quantizer(
        CONSTANTS.get(f"QUANT_{mode}", mode),
        describe(scale),
        describe(zero_point),
        data_type(dtype),
    )
    return ctypes.pointer(made)


class Plan:
    def __init__(self, name, *arguments):
        self.handle, size = c_void_p(), c_size_t()
        call(f"{name}_plan", *arguments, byref(self.handle), byref(size))
        self.workspace_bytes, self.arguments = size.value, arguments

    def __del__(self):
        library().tegula_plan_destroy(self.handle)

    def run(self, *tensors, on_gpu=False, stream=None):
        """The workspace is misaligned, and on the CPU has a guard on each side."""
        pointers = [describe(tensor) for tensor in tensors]
        listed = (POINTER(Tensor) * len(pointers))(*pointers) if pointers else None
        size = self.workspace_bytes
        guarded, memory = np.full(size + 2, 255, np.uint8), Memory(size + 1) if on_gpu else None
        start = c_void_p((memory.address if on_gpu else guarded.ctypes.data) + 1)
        count = c_size_t(len(pointers))
        call("run", self.handle, listed, count, start, c_size_t(size), c_void_p(stream))
        call("synchronize")
        assert guarded[0] == guarded[-1] == 255

    def results(self):
        """The dtype, the shape and `same_as` of each."""
        count, tensor, same_as = c_size_t(), Tensor(), c_int64()
        call("plan_result_count", self.handle, byref(count))
        for index in range(count.value):
            call("plan_result", self.handle, c_size_t(index), byref(tensor), byref(same_as))
            dtype = (tensor.dtype.code, tensor.dtype.bits)
            yield dtype, tuple(tensor.shape[: tensor.ndim]), same_as.value


def plan_operator(name, **given):
    """Parameters that are not given are null or zero."""
    values = []
    scalars = {"double": ctypes.c_double, "bool": ctypes.c_bool, "int64_t": c_int64}
    for kind, parameter in OPERATORS[name]:
        value = given.pop(parameter, None)
        if parameter.endswith("_values"):
            items = given.pop(parameter.removesuffix("_values"), None)
            given.setdefault(parameter.replace("_values", "_count"), len(items or ()))
            value = items and (c_int64 * len(items))(*items)
        elif kind in scalars or kind == "size_t":
            value = scalars.get(kind, c_size_t)(value or 0)
        elif kind in ("const int64_t*", "const double*"):
            value = value and ctypes.pointer(scalars[kind[len("const ") : -1]](value))
        elif parameter == "reduction":
            value = c_int32(CONSTANTS.get(f"REDUCTION_{value}".upper(), 0))
        elif "DataType" in kind:
            value = value and ctypes.pointer(data_type(str(value).rpartition(".")[2]))
        elif "Quantizer" not in kind:
            value = describe(value)
        values.append(value)
    assert not given
    return Plan(name, *values)


def plan_export(folder, *values):
    """The export is destroyed at once, since its plans outlive it."""
    arguments = (Argument * len(values))()
    for argument, value in zip(arguments, values, strict=True):
        if isinstance(value, float):
            argument.kind, argument.real = CONSTANTS["ARGUMENT_FLOAT"], value
        elif isinstance(value, int):
            argument.kind, argument.integer = CONSTANTS["ARGUMENT_INTEGER"], value
        else:
            argument.kind, argument.tensor = CONSTANTS["ARGUMENT_TENSOR"], describe(value)
    exported = c_void_p()
    call("export_load", bytes(folder), byref(exported))
    try:
        return Plan("export", exported, arguments, c_size_t(len(values)))
    finally:
        library().tegula_export_destroy(exported)
