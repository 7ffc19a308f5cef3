"""Our own declarations of CUDA, NVRTC, cuBLASLt and DLPack, against their makers' headers."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = Path(sysconfig.get_path("purelib"))
DEVICE = ROOT / "python/tegula/torch/device/shim/runtime"

# We pass handles as void* and enums as int, so two types agree if a call treats them alike.
AGREEMENT = """
#include <cstddef>
#include <type_traits>

template <class Ours, class Theirs>
constexpr bool agree = sizeof(Ours) == sizeof(Theirs) &&
                       std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
template <class Theirs>
constexpr bool agree<void, Theirs> = true;
template <class Ours, class Theirs>
constexpr bool agree<Ours*, Theirs*> = [] {
  if constexpr (std::is_void_v<Theirs>) return true;
  else return agree<std::remove_cv_t<Ours>, std::remove_cv_t<Theirs>>;
}();
template <class R, class... Ours, class S, class... Theirs>
constexpr bool agree<R(Ours...), S(Theirs...)> = agree<R, S> && (agree<Ours, Theirs> && ...);

#define X(symbol, member) static_assert(agree<decltype(Api::member), decltype(&symbol)>, #symbol);
"""


def errors_in(source):
    folders = [ROOT / "src", ROOT / "python/bindings", PACKAGES / "torch/include/ATen"]
    folders += [PACKAGES / "nvidia/cu13/include", *PACKAGES.glob("nvidia/cu[db]*/include")]
    command = ["c++", "-std=c++20", "-fsyntax-only", "-x", "c++", *(f"-I{f}" for f in folders), "-"]
    done = subprocess.run(command, input=AGREEMENT + source, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def same_constants(header, prefix, names):
    """`names` has pairs of ours and theirs, and must cover the header."""
    pairs = dict(zip(names.split()[::2], names.split()[1::2], strict=True))
    assert set(re.findall(r"\b(k\w+) = \d", header.read_text())) == pairs.keys()
    return "".join(
        f"static_assert(long({prefix}{ours}) == long({theirs}));\n"
        for ours, theirs in pairs.items()
    )


def same_fields(ours, theirs, names):
    lines = []
    for own, their in zip(names.split()[::2], names.split()[1::2], strict=True):
        lines.append(f"offsetof({ours}, {own}) == offsetof({theirs}, {their})")
        lines.append(f"sizeof({ours}::{own}) == sizeof({theirs}::{their})")
    return "".join(f"static_assert({line});\n" for line in lines)


# With this, cuda.h declares each function by the name of its symbol, in all its versions.
CUDA = '#define __CUDA_API_VERSION_INTERNAL\n#include "cuda.h"\n'


def test_the_driver():
    constants = """
    kSuccess CUDA_SUCCESS  kOutOfMemory CUDA_ERROR_OUT_OF_MEMORY
    kNotInitialized CUDA_ERROR_NOT_INITIALIZED  kNoBinaryForGpu CUDA_ERROR_NO_BINARY_FOR_GPU
    kNotReady CUDA_ERROR_NOT_READY  kMultiprocessorCount CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    kCapabilityMajor CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    kCapabilityMinor CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
    kHasMemoryPools CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
    kMostDynamicSharedBytes CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    kReleaseThreshold CU_MEMPOOL_ATTR_RELEASE_THRESHOLD  kPortable CU_MEMHOSTALLOC_PORTABLE
    kDeviceMap CU_MEMHOSTALLOC_DEVICEMAP  kEventDisableTiming CU_EVENT_DISABLE_TIMING
    kNonBlocking CU_STREAM_NON_BLOCKING  kRelaxedCapture CU_STREAM_CAPTURE_MODE_RELAXED
    kLegacyStream CU_STREAM_LEGACY  kPerThreadStream CU_STREAM_PER_THREAD
    kBufferPointer CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT
    kBufferSize CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT"""
    fields = """function func  grid_x gridDimX  grid_y gridDimY  grid_z gridDimZ  block_x blockDimX
    block_y blockDimY  block_z blockDimZ  shared_bytes sharedMemBytes  parameters kernelParams
    extra extra  kernel kern  context ctx"""
    assert not errors_in(
        CUDA
        + '#include "cuda/driver.h"\nusing Api = tegula::cuda::Driver;\n'
        + "TEGULA_DRIVER_FUNCTIONS(X)\n"
        # The two special streams are numbers, cast to this.
        + "#define CUstream long\n"
        + same_constants(ROOT / "src/cuda/driver.h", "tegula::cuda::", constants)
        + same_fields("tegula::cuda::KernelNode", "CUDA_KERNEL_NODE_PARAMS_v2", fields)
    )


def test_the_driver_as_the_device_calls_it():
    header = (DEVICE / "gpu.h").read_text()
    found = re.findall(r'const DriverFunction<(.*)> \w+\(\s*"(\w+)"\)', header)
    assert len(found) == header.count("const DriverFunction<") > 10
    checks = (f"static_assert(agree<int({given}), decltype({name})>);\n" for given, name in found)
    assert not errors_in(CUDA + "".join(checks))


def test_nvrtc():
    assert not errors_in(
        '#include "nvrtc.h"\n#include "cuda/nvrtc.h"\n'
        "using Api = tegula::cuda::NvrtcApi;\nTEGULA_NVRTC_FUNCTIONS(X)"
    )


def test_cublaslt():
    constants = """
    kInvalidValue CUBLAS_STATUS_INVALID_VALUE  kNotSupported CUBLAS_STATUS_NOT_SUPPORTED
    kFloat32 CUDA_R_32F  kFloat64 CUDA_R_64F  kFloat16 CUDA_R_16F  kInt8 CUDA_R_8I
    kInt32 CUDA_R_32I  kBFloat16 CUDA_R_16BF  kFloat8E4M3 CUDA_R_8F_E4M3  kFloat8E5M2 CUDA_R_8F_E5M2
    kComputeF32 CUBLAS_COMPUTE_32F  kComputeF64 CUBLAS_COMPUTE_64F  kComputeI32 CUBLAS_COMPUTE_32I
    kComputeTf32 CUBLAS_COMPUTE_32F_FAST_TF32  kTransposeA CUBLASLT_MATMUL_DESC_TRANSA
    kTransposeB CUBLASLT_MATMUL_DESC_TRANSB  kEpilogue CUBLASLT_MATMUL_DESC_EPILOGUE
    kBiasPointer CUBLASLT_MATMUL_DESC_BIAS_POINTER  kScaleOfA CUBLASLT_MATMUL_DESC_A_SCALE_POINTER
    kScaleOfB CUBLASLT_MATMUL_DESC_B_SCALE_POINTER  kBatchCount CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
    kBatchStride CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET
    kMostWorkspace CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
    kReductionSchemes CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
    kAlignmentOfA CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES  kAddBias CUBLASLT_EPILOGUE_BIAS
    kReduceInComputeType CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE"""
    fields = "algorithm algo  workspace_bytes workspaceSize  status state  waves wavesCount"
    alignments = (
        f"static_assert(kAlignmentOfA + {n} == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_{x}_BYTES);\n"
        for n, x in enumerate("ABCD")
    )
    assert not errors_in(
        '#include "cublasLt.h"\n#include "cuda/cublas_api.h"\n'
        "using namespace tegula::cuda::cublas_lt;\nusing Api = Cublas;\n"
        "TEGULA_CUBLAS_FUNCTIONS(X)\n"
        + same_constants(ROOT / "src/cuda/cublas_api.h", "", constants)
        + same_fields("Heuristic", "cublasLtMatmulHeuristicResult_t", fields)
        + "".join(alignments)
    )


def test_dlpack():
    constants = """
    kCpu kDLCPU  kCuda kDLCUDA  kCudaHost kDLCUDAHost  kCudaManaged kDLCUDAManaged  kInt kDLInt
    kUInt kDLUInt  kFloat kDLFloat  kBFloat kDLBfloat  kBool kDLBool  kFloat8E4M3 kDLFloat8_e4m3fn
    kFloat8E5M2 kDLFloat8_e5m2  kFloat8E8M0 kDLFloat8_e8m0fnu  kFloat4E2M1 kDLFloat4_e2m1fn
    kReadOnly DLPACK_FLAG_BITMASK_READ_ONLY  kCopied DLPACK_FLAG_BITMASK_IS_COPIED
    kPadded DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED  kLegacyStream CU_STREAM_LEGACY
    kExtension kDLExtDev"""
    tensor = """data data  device_type device.device_type  device_id device.device_id  rank ndim
    type.code dtype.code  type.bits dtype.bits  type.lanes dtype.lanes  shape shape
    strides strides  byte_offset byte_offset"""
    versioned = """major_version version.major  minor_version version.minor  context manager_ctx
    deleter deleter  flags flags  tensor dl_tensor"""
    exchange = """major_version header.version.major  older_api header.prev_api
    view_object dltensor_from_py_object_no_sync"""
    assert not errors_in(
        f'{CUDA}#include "{PACKAGES}/torch/include/ATen/dlpack.h"\n'
        '#include "dlpack.h"\n#define CUstream long\nusing namespace tegula::python::dlpack;\n'
        "constexpr auto kReadOnly = Versioned::kReadOnly, kCopied = Versioned::kCopied,"
        " kPadded = Versioned::kPadded;\n"
        + same_constants(ROOT / "python/bindings/dlpack.h", "", constants)
        + same_fields("Tensor", "DLTensor", tensor)
        + same_fields("Managed", "DLManagedTensor", "tensor dl_tensor  deleter deleter")
        + same_fields("Versioned", "DLManagedTensorVersioned", versioned)
        + same_fields("ExchangeApi", "DLPackExchangeAPI", exchange)
    )


@pytest.mark.parametrize("wrong", ["int(void**, int)", "int(int*, size_t)", "int(void**)"])
def test_a_wrong_declaration_is_caught(wrong):
    assert errors_in(f"{CUDA}static_assert(agree<{wrong}, decltype(cuMemAlloc_v2)>);")
