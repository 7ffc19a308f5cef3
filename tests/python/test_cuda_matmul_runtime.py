"""When cuBLASLt stands in for a kernel, and the tensor cores' check of themselves."""

import numpy as np
import pytest

import tegula as tg
from cuda_device import to_device, to_host
from gpu_calls import on_gpu
from test_cuda_runtime import driver_calls, needs_mock, run_fresh
from test_cuda_tiles import small_integers, tiled_matmul, wide

pytestmark = [pytest.mark.cuda]


@tg.jit(dynamic=True)
def product(a, b, out_dtype=None, allow_tf32=False):
    return tg.matmul(a, b, out_dtype=out_dtype, allow_tf32=allow_tf32)


def launches(function, *arguments):
    """The result, and the names of the calls that did the work."""
    with driver_calls() as calls:
        result = on_gpu(function, *arguments)
    # The tensor cores' check has a stream of its own.
    names = [call.name for call in calls if call.stream == 0]
    return result, [name for name in names if name.startswith(("cuLaunch", "cublasLtMatmul"))]


def operands(dtype, a_shape=(170, 150), b_shape=(150, 180)):
    return small_integers(0, a_shape, dtype), small_integers(1, b_shape, dtype)


def turned(x):
    return np.ascontiguousarray(x.swapaxes(-1, -2)).swapaxes(-1, -2)


def large_cases():
    a, b = operands("float16")
    yield pytest.param(a, b, None, id="plain")
    yield pytest.param(turned(a), turned(b), tg.float32, id="transposed")
    a, b = operands("bfloat16", (3, 101, 152), (3, 152, 99))
    yield pytest.param(a[:, 1:, 2:], b[:, 2:], tg.float32, id="batches of slices")
    yield pytest.param(a, b[0], tg.float32, id="shared right operand")
    yield pytest.param(*operands("float64"), None, id="float64")
    a, b = operands("int8", (170, 152), (152, 180))
    yield pytest.param(a, turned(b), None, id="int8")


@pytest.mark.parametrize(("a", "b", "out_dtype"), list(large_cases()))
class TestLargePlainMatmuls:
    def test_are_right(self, a, b, out_dtype):
        np.testing.assert_array_equal(on_gpu(product, a, b, out_dtype), wide(a) @ wide(b))

    @needs_mock
    def test_go_to_the_library(self, a, b, out_dtype):
        assert launches(product, a, b, out_dtype)[1] == ["cublasLtMatmul"]
        assert "cuBLASLt" in on_gpu(product.compile, a, b, out_dtype).explain()


@needs_mock
def test_tf32_only_when_allowed():
    a, b = operands("float32")
    assert launches(product, a, b)[1] == ["cublasLtMatmul"]
    assert launches(product, a, b, None, True)[1] == ["cublasLtMatmul_tf32"]


@needs_mock
def test_all_else_runs_our_kernel():
    a, b = operands("float16")
    for function, left, right, finish in [
        (product, a[:9], b, wide),
        (product, a[::-1], b, wide),
        (product, *operands("int8"), wide),
        (tg.jit(tiled_matmul), a, b, lambda x: np.maximum(x, 0)),
    ]:
        result, names = launches(function, left, right)
        assert names == ["cuLaunchKernel"]
        np.testing.assert_array_equal(result, finish(wide(left) @ wide(right)))
    assert "cublasLtMatmul" not in launches(product.verify, a, b)[1]


def multiply_once():
    a, b = operands("float16")
    result = product(to_device(a), to_device(b))
    print(np.array_equal(to_host(result), wide(a) @ wide(b)))


IMPORT = "from test_cuda_matmul_runtime import *\n"


def test_the_library_is_optional():
    assert run_fresh(IMPORT + "multiply_once()", TEGULA_CUBLASLT="none") == "True"


@needs_mock
def test_first_uses_can_be_captured_and_check_the_tensor_cores_once():
    code = """
cupy = sys.modules["cupy"] = FakeCuPy()
a, b = operands("float16")
large, small, right = cupy.asarray(a), cupy.asarray(a[:9]), cupy.asarray(b)
with mock_setting("capturing_stream", cupy.STREAM), driver_calls() as calls:
    results = [product(left, right) for left in (large, small, small)]
work = [call for call in calls if call.name in ("cuLaunchKernel", "cublasLtMatmul")]
print([call.stream == cupy.STREAM for call in work])
"""
    assert run_fresh(IMPORT + code) == "[True, False, True, True]"


@needs_mock
def test_tensor_cores_that_disagree_are_refused():
    code = "cuda_device.driver().tegula_simt_break_mma(True); multiply_once()"
    said = run_fresh(IMPORT + code, TEGULA_CUBLASLT="none")
    assert said.startswith("DeviceError [matmul] the tensor cores of cuda:0 (sm_90) disagree")
