"""The corners of DLPack and of the array API, with producers and consumers made by hand."""

import ctypes
import types

import ml_dtypes
import numpy as np
import pytest

import cuda_device
import tegula as tg
from cuda_device import GpuArray, to_device, to_host
from test_cuda_runtime import FakeCuPy, X, fake_cupy, increment, needs_mock  # noqa: F401

pytestmark = pytest.mark.cuda


def on_host(array, device_type):
    """A producer that is nothing else."""
    memory = types.SimpleNamespace(index=0, array=array)
    made = GpuArray(memory, array.ctypes.data, array.dtype, array.shape, array.strides)
    made._tensor.device[0] = device_type
    made.__dlpack_device__ = lambda: (device_type, 0)
    return made


@pytest.mark.parametrize("device_type", [1, 3], ids=["plain", "pinned"])
def test_host_memory_in_bfloat16(device_type):
    result = increment(on_host(X.astype(ml_dtypes.bfloat16), device_type))
    np.testing.assert_array_equal(result, (X + 1).astype(ml_dtypes.bfloat16), strict=True)


@pytest.mark.parametrize(
    ("flags", "stored"), [(0, [[0x21, 0xF7], [0x43, 0x65]]), (4, [[1, 2, 7, 15], [3, 4, 5, 6]])]
)
def test_fp4_whose_shape_counts_its_elements(flags, stored):
    plain = to_device(np.array(stored, np.uint8))
    x = GpuArray(plain.memory, plain.address, plain.dtype, (2, 4), (4, 1))
    x._tensor.code, x._tensor.bits, x._tensor.flags = 17, 4, flags
    assert to_host(tg.cast(x, tg.float32)).tolist() == [[0.5, 1, 6, -6], [1.5, 2, 3, 4]]


def test_a_result_says_version_1_1():
    capsule = increment(to_device(X)).__dlpack__(max_version=(1, 1))
    address = cuda_device._open_capsule(capsule, cuda_device._CAPSULE_NAME)
    assert list(cuda_device._Versioned.from_address(address).version) == [1, 1]


def test_a_result_can_be_copied_to_the_host():
    result = tg.jit(lambda x: x + 1, order="keep")(to_device(X.T))
    np.testing.assert_array_equal(np.from_dlpack(result, device="cpu"), X.T + 1)
    for refused in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 1)}):
        with pytest.raises(BufferError):
            result.__dlpack__(**refused)


def test_a_copy_of_a_result_is_its_own():
    result = increment(to_device(X))
    capsule = result.__dlpack__(max_version=(1, 1), copy=True)
    tg.jit(lambda x: x.__setitem__(..., 0))(result)
    copy = types.SimpleNamespace(__dlpack__=lambda **_: capsule)
    np.testing.assert_array_equal(to_host(copy), X + 1)


def test_a_library_may_not_narrow_a_result_silently():
    def as_jax(values):
        x = to_device(np.array(values, np.int32))
        x.__array_namespace__ = lambda: types.SimpleNamespace(
            from_dlpack=lambda result: to_host(result).astype(np.int32)
        )
        return x

    assert tg.sum(as_jax([3, 4])) == 7
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        tg.sum(as_jax([2**31 - 1, 4]))


@needs_mock
def test_an_argument_is_given_back_without_another_call():
    """JAX cannot donate an array until then."""
    x, given_back = to_device(X), []
    inner = increment(x)

    class Producer:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, **options):
            capsule = inner.__dlpack__(**options)
            tensor = cuda_device._Versioned.from_address(
                cuda_device._open_capsule(capsule, cuda_device._CAPSULE_NAME)
            )
            tensor.deleter = ctypes.cast(deleter, ctypes.c_void_p)
            return capsule

    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(given_back.append)
    increment(Producer())
    for _ in range(1000):
        pass
    assert len(given_back) == 1


def test_cupys_fp8_arrays_come_in_as_bytes(fake_cupy, monkeypatch):  # noqa: F811
    def view(self, dtype):
        self.bytes = type(self)(
            self.memory, self.address, np.dtype(dtype), self.shape, self.strides
        )
        return self.bytes

    monkeypatch.setattr(FakeCuPy.ndarray, "view", view, raising=False)
    x = fake_cupy.asarray(X.astype(ml_dtypes.float8_e4m3fn))
    monkeypatch.setattr(x._tensor, "code", 255)  # It cannot export them itself.
    np.testing.assert_array_equal(
        to_host(tg.cast(x, tg.float32)), to_host(to_device(X.astype(x.dtype)))
    )
