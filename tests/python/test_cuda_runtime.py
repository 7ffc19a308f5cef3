"""Streams, capture, faults, the cache and bad input on CUDA, mostly through the mock driver."""

import collections
import contextlib
import ctypes
import gc
import os
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import cuda_device
import tegula as tg
from cuda_device import GpuArray, Memory, to_device, to_host

pytestmark = pytest.mark.cuda
needs_mock = pytest.mark.skipif(cuda_device.ON_REAL_GPU, reason="needs the mock driver")

X = np.arange(24, dtype=np.float32).reshape(4, 6)
Call = collections.namedtuple("Call", "name device stream")


@tg.jit
def increment(x):
    return x + 1


@tg.jit
def divide(a, b):
    return a // b


@tg.jit
def row_at(x, index):
    return x[index] + 1


def faulting_call():
    return divide(to_device(np.ones(4, np.int32)), to_device(np.zeros(4, np.int32)))


@contextlib.contextmanager
def mock_setting(name, value):
    change = cuda_device.driver().tegula_mock_set
    change.argtypes, change.restype = (ctypes.c_char_p, ctypes.c_int64), ctypes.c_int64
    old = change(name.encode(), value)
    try:
        yield
    finally:
        change(name.encode(), old)


@contextlib.contextmanager
def driver_calls():
    take = cuda_device.driver().tegula_mock_take_log
    take.restype = ctypes.c_char_p
    take()
    calls = []
    yield calls
    for name, device, stream in map(str.split, take().decode().splitlines()):
        calls.append(Call(name, int(device), int(stream)))


def run_fresh(code, **environment):
    """What `code` prints in a new process, followed by the Tegula error that it raises, if any."""
    script = (
        "from test_cuda_runtime import *\n"
        f"os.environ.update({environment!r})\n"
        f"try:\n{textwrap.indent(textwrap.dedent(code), '    ')}\n"
        "except tg.Error as error:\n    print(type(error).__name__, error)"
    )
    path = os.pathsep.join([str(Path(__file__).parent), str(Path(tg.__file__).parents[1])])
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class FakeCuPy(types.ModuleType):
    """As much of CuPy as Tegula uses, since that is how Python chooses a stream without PyTorch."""

    STREAM = 77

    class ndarray(GpuArray):
        data = property(lambda self: types.SimpleNamespace(ptr=self.address))

    def __init__(self):
        super().__init__("cupy")
        self.cuda = types.SimpleNamespace(
            get_current_stream=lambda device: types.SimpleNamespace(ptr=self.STREAM),
            Device=contextlib.nullcontext,
        )

    def asarray(self, array):
        plain = to_device(array)
        return self.ndarray(plain.memory, plain.address, plain.dtype, plain.shape, plain.strides)

    def empty(self, shape, dtype):
        like = np.empty(shape, dtype)
        with mock_setting("capturing_stream", 0):  # CuPy's pool needs no call to the driver
            memory = Memory(like.nbytes)
        return self.ndarray(memory, memory.address, like.dtype, like.shape, like.strides)


@pytest.fixture
def fake_cupy(monkeypatch):
    if cuda_device.ON_REAL_GPU:
        pytest.skip("needs the mock driver")
    monkeypatch.setitem(sys.modules, "cupy", FakeCuPy())
    return sys.modules["cupy"]


class TestArrays:
    @pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, ml_dtypes.bfloat16])
    def test_views_survive_the_round_trip(self, dtype):
        x = X.astype(dtype)
        for view in (x, x.T, x[::-1, 1::2], np.broadcast_to(x[1], (3, 6)), x[:0], x[1, 2, ...]):
            np.testing.assert_array_equal(to_host(to_device(view)), view, strict=True)

    def test_the_target_follows_the_arguments(self):
        result = increment(to_device(X))
        assert isinstance(result, tg.DeviceArray)
        assert (result.shape, result.dtype) == ((4, 6), tg.float32)
        np.testing.assert_array_equal(to_host(increment(result)), X + 2)
        np.testing.assert_array_equal(increment(X), X + 1)

    def test_empty_arrays(self):
        assert to_host(increment(to_device(X[:0]))).shape == (0, 6)

    def test_outputs_go_through_the_array_namespace(self):
        x = to_device(X)
        x.__array_namespace__ = lambda: types.SimpleNamespace(from_dlpack=to_host)
        np.testing.assert_array_equal(increment(x), X + 1)

    def test_reference_keeps_overlaps_and_writes_back(self):
        @tg.jit
        def shift(to, source):
            to[...] = source + 1
            return source * 2

        host = X.flatten()
        whole, to, source = to_device(host), to_device(host[1:]), to_device(host[:-1])
        np.testing.assert_array_equal(
            to_host(shift.reference(to, source)), shift.reference(host[1:], host[:-1])
        )
        np.testing.assert_array_equal(to_host(whole), host)

    def test_verify_leaves_the_arguments_unchanged(self):
        @tg.jit
        def overwrite(source, to):
            to[...] = source + 1

        to = to_device(np.zeros_like(X))
        increment.verify(to_device(X))
        overwrite.verify(to_device(X), to)
        assert not to_host(to).any()

    def test_each_block_has_its_own_scratch(self):
        @tg.jit
        def recenter(x):
            y = x - tg.amax(x, dim=-1, keepdim=True)
            x[...] = y
            return y - tg.amin(y, dim=-1, keepdim=True)

        host = np.random.default_rng(0).standard_normal((11, 20001), np.float32)
        x = to_device(host)
        assert "scratch" in recenter.compile(x).kernels[0].source
        np.testing.assert_array_equal(to_host(recenter(x)), recenter(host))
        np.testing.assert_array_equal(to_host(x), host)

    @needs_mock
    def test_nothing_leaks(self):
        x = to_device(np.ones((256, 1024), np.float32))
        gc.collect()
        before = cuda_device.driver().tegula_mock_live_allocations()
        tg.sum(x)
        assert cuda_device.driver().tegula_mock_live_allocations() == before

    @needs_mock
    def test_a_producer_keeps_its_memory_until_the_kernel_is_done(self):
        x = increment(to_device(X))
        live = cuda_device.driver().tegula_mock_live_allocations
        with mock_setting("events_are_late", 1):
            result = increment(x)
            before = live()
            del x
            assert live() == before
        tg.synchronize()
        assert live() == before - 1
        np.testing.assert_array_equal(to_host(result), X + 2)


@needs_mock
class TestStreams:
    def test_a_warm_call_only_launches(self, fake_cupy):
        x = fake_cupy.asarray(X)
        first = increment(x)
        with driver_calls() as calls:
            result = increment(x)
        # Asking about a capture queues nothing.
        work = [call for call in calls if call.name != "cuStreamIsCapturing"]
        assert work == [Call("cuMemAlloc_v2", 0, 0), Call("cuLaunchKernel", 0, fake_cupy.STREAM)]
        assert type(result) is type(first) is fake_cupy.ndarray
        np.testing.assert_array_equal(to_host(result), X + 1)

    def test_workspace_follows_the_stream(self, fake_cupy):
        largest = tg.jit(lambda x: tg.amax(x))
        host = np.arange(1 << 18, dtype=np.float32).reshape(256, 1024)
        x = fake_cupy.asarray(host)
        with driver_calls() as calls:
            result = largest(x)
        counts = collections.Counter((call.name, call.stream) for call in calls)
        stream = fake_cupy.STREAM
        assert counts["cuMemAllocAsync", stream] == counts["cuMemFreeAsync", stream] > 0
        assert not any("Synchronize" in call.name for call in calls)
        np.testing.assert_array_equal(to_host(result), host.max())

    def test_other_producers_are_told_the_stream(self, fake_cupy):
        x = to_device(X)
        increment(x)
        assert x.streams_seen == [1]
        tg.jit(lambda a, b: a + b)(x, fake_cupy.asarray(X))
        assert x.streams_seen[-1] == fake_cupy.STREAM

    def test_a_mixed_call_precedes_the_other_librarys_work(self, fake_cupy):
        x, y = increment(to_device(X)), fake_cupy.asarray(X)
        live = cuda_device.driver().tegula_mock_live_allocations
        with mock_setting("events_are_late", 1):
            with driver_calls() as calls:
                result = tg.add(x, y)
            before = live()
            del x
            assert live() == before
        launch = calls.index(Call("cuLaunchKernel", 0, fake_cupy.STREAM))
        assert Call("cuEventRecord", 0, fake_cupy.STREAM) in calls[launch:]
        assert Call("cuStreamWaitEvent", 0, 0) in calls[launch:]
        np.testing.assert_array_equal(to_host(result), 2 * X + 1)

    @pytest.mark.parametrize(("before", "after"), [(0, 256 << 20), (1 << 40, 1 << 40)])
    def test_the_pool_keeps_a_workspace_across_waits(self, before, after):
        code = f"""
            with mock_setting("pool_keeps", {before}):
                increment(to_device(X))
                print(cuda_device.driver().tegula_mock_set(b"pool_keeps", ctypes.c_int64(0)))
        """
        assert run_fresh(code) == str(after)

    def test_a_gpu_without_pools_allocates_all_the_same(self):
        code = """
            with mock_setting("has_pools", 0):
                print(to_host(tg.sum(to_device(np.ones(1 << 18, np.float32)))))
                tg.synchronize()
                print(cuda_device.driver().tegula_mock_live_allocations())
        """
        assert run_fresh(code).split() == ["262144.0", "0"]

    def test_a_consumer_waits_for_a_device_array(self):
        result = increment(to_device(X))
        with driver_calls() as calls:
            result.__dlpack__(stream=5)
        assert Call("cuEventRecord", 0, 0) in calls
        assert Call("cuStreamWaitEvent", 0, 5) in calls

    def test_what_another_stream_gives_back_is_reused_only_after_a_wait(self):
        live = cuda_device.driver().tegula_mock_live_allocations
        x = to_device(X)
        gc.collect()
        tg.synchronize()
        before = live()
        for stream, kept in ((1, 0), (5, 1), (-1, 2)):
            cuda_device.consume(increment(x).__dlpack__(stream=stream, max_version=(1, 0)))
            assert live() == before + kept
        tg.synchronize()
        assert live() == before

        large = tg.jit(lambda x: tg.empty(1 << 25))(x)
        cuda_device.consume(large.__dlpack__(stream=5, max_version=(1, 0)))
        del large
        with driver_calls() as calls:
            increment(x)
        names = [call.name for call in calls]
        assert names.index("cuCtxSynchronize") < names.index("cuMemFreeAsync")
        assert live() == before

    def test_the_current_context_is_left_alone(self):
        with mock_setting("devices", 2), cuda_device._on(0):
            x = to_device(X, index=1)
            with driver_calls() as calls:
                result = increment(x)
            current = ctypes.c_void_p()
            cuda_device.driver().cuCtxGetCurrent(ctypes.byref(current))
            assert current.value == cuda_device._primary_context(0).value
        assert {call.device for call in calls} == {1}
        assert result.__dlpack_device__() == (2, 1)
        np.testing.assert_array_equal(to_host(result), X + 1)

    def test_the_very_first_call_can_be_captured(self):
        code = """
            cupy = sys.modules["cupy"] = FakeCuPy()
            x = cupy.asarray(X)
            with mock_setting("capturing_stream", cupy.STREAM):
                result = increment(x)
            print(to_host(result)[0, 0])
        """
        assert run_fresh(code) == "1.0"

    def test_an_index_from_a_tensor_needs_no_read_back(self, fake_cupy):
        x, index = fake_cupy.asarray(X), fake_cupy.asarray(np.array(2))
        with mock_setting("capturing_stream", fake_cupy.STREAM):
            result = row_at(x, index)
        np.testing.assert_array_equal(to_host(result), X[2] + 1)

    def test_a_read_back_refuses_a_capture(self, fake_cupy):
        first_rows = tg.jit(lambda x, count: x[:count] + 1)
        x, count = fake_cupy.asarray(X), fake_cupy.asarray(np.array(2))
        np.testing.assert_array_equal(to_host(first_rows(x, count)), X[:2] + 1)
        with mock_setting("capturing_stream", fake_cupy.STREAM):
            with pytest.raises(tg.DeviceError, match="cannot be captured"):
                first_rows(x, count)
            with pytest.raises(tg.DeviceError, match="cannot be captured"):
                increment.reference(x)


class TestFaults:
    def test_synchronize_raises_once_and_the_context_lives(self):
        faulting_call()
        with pytest.raises(ZeroDivisionError, match=Path(__file__).name):
            tg.synchronize()
        np.testing.assert_array_equal(to_host(increment(to_device(X))), X + 1)

    def test_a_later_call_raises(self):
        faulting_call()
        x = to_device(X)  # waits for the kernel
        with pytest.raises(tg.DivisionByZeroError, match="earlier call"):
            increment(x)
        tg.synchronize()


class TestCompiling:
    NO_DRIVER = {"TEGULA_CUDA_DRIVER": "/nonexistent/libcuda.so.1", "TEGULA_NVRTC": ""}  # noqa: RUF012

    def test_a_cuda_target_needs_no_driver(self):
        code = """
            plan = increment.compile(X, target="cuda:sm_80")
            print(plan.kernels[0].binary[1:4].decode(), plan.explain().splitlines()[0])
            tg.synchronize()
            plan(X)
        """
        built, refused = run_fresh(code, **self.NO_DRIVER).splitlines()
        assert built == "ELF 1 kernel for cuda (sm_80)"
        assert "the arguments are on cpu" in refused

    def test_nvrtc_leaves_the_driver_alone(self, tmp_path, monkeypatch):
        """Once it has started that, a forked child cannot use CUDA."""
        if not cuda_device.ON_REAL_GPU:
            (tmp_path / "libcuda.so.1").symlink_to(os.environ["TEGULA_CUDA_DRIVER"])
            monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
        code = """
            increment.compile(X, target="cuda:sm_90")
            print(Path("/proc/self/maps").read_text())
        """
        maps = run_fresh(code, TEGULA_NVRTC="", TEGULA_CACHE_DIR=str(tmp_path / "cache"))
        assert "libnvrtc" in maps
        assert "libcuda" not in maps

    def test_cpu_plans(self):
        assert increment.compile(X).kernels[0].binary == b""
        plan = increment.compile(to_device(X), target="cpu")
        np.testing.assert_array_equal(plan(X), X + 1)
        with pytest.raises(tg.InvalidValueError, match="are on cuda:0"):
            plan(to_device(X))

    @needs_mock
    def test_a_named_target_runs_on_its_own_architecture(self):
        plan = increment.compile(X, target="cuda:sm_90")
        np.testing.assert_array_equal(to_host(plan(to_device(X))), X + 1)
        with pytest.raises(tg.DeviceError, match="compiled for sm_80, but cuda:0 is sm_90"):
            increment.compile(X, target="cuda:sm_80")(to_device(X))

    @pytest.mark.parametrize(
        ("target", "message"),
        [
            ("cuda", "unknown target"),
            ("cuda:sm_9x", "unknown target"),
            ("cuda:sm_75", "needs sm_80"),
            ("cuda:sm_990", "too old for sm_990"),
        ],
    )
    def test_bad_targets(self, target, message):
        with pytest.raises(tg.Error, match=message):
            increment.compile(X, target=target)

    def test_an_architecture_that_nvrtc_lacks_gets_code_of_its_family(self):
        source = increment.compile(X, target="cuda:sm_107").kernels[0]
        assert source.binary.startswith(b"\x7fELF")

    @needs_mock
    def test_such_code_runs(self):
        code = (
            'with mock_setting("architecture", 107): print(to_host(increment(to_device(X)))[0, 0])'
        )
        assert run_fresh(code) == "1.0"

    def test_the_cache(self, tmp_path):
        def build(target="cuda:sm_90", guard="contextlib.nullcontext()", **environment):
            code = f"""
                with {guard}:
                    for _ in range(2):
                        increment.compile(X, target="{target}")
                print(tg.stats().compiles, tg.stats().cache_hits)
            """
            return run_fresh(code, TEGULA_CACHE_DIR=str(tmp_path / "cache"), **environment)

        assert build(guard="tg.no_compile()").startswith("CompileError [no_compile]")
        assert build() == "1 1"
        assert build(guard="tg.no_compile()") == "0 2"
        assert build("cuda:sm_80") == "1 1"
        if not cuda_device.ON_REAL_GPU:
            assert build(TEGULA_NVRTC="") == "1 1", "a wrapped cubin was taken for a plain one"
        for entry in (tmp_path / "cache").glob("*.bin"):
            entry.write_bytes(entry.read_bytes()[:-100])
        assert build() == "1 1"


class TestBadInput:
    def test_importing_loads_no_cuda(self):
        code = "increment(X); print(Path('/proc/self/maps').read_text())"
        maps = run_fresh(code)
        assert "libcuda" not in maps
        assert "libnvrtc" not in maps

    def test_no_driver(self):
        code = """
            nowhere = types.SimpleNamespace(index=0)
            increment(GpuArray(nowhere, 256, X.dtype, X.shape, X.strides))
        """
        said = run_fresh(code, TEGULA_CUDA_DRIVER="/nonexistent/libcuda.so.1")
        assert said.startswith("DeviceError cannot load the NVIDIA driver")

    @pytest.mark.parametrize("file", ["/nonexistent/libnvrtc.so", "libm.so.6"])
    def test_no_nvrtc(self, file):
        said = run_fresh("increment(to_device(X))", TEGULA_NVRTC=file)
        assert said.startswith("CompileError")
        assert "pip install" in said

    @needs_mock
    @pytest.mark.parametrize(
        ("setting", "value", "message"),
        [
            ("architecture", 75, "is an sm_75 GPU, but Tegula needs sm_80"),
            ("architecture", 990, "too old for sm_990"),
            ("driver_version", 11080, "supports only CUDA 11"),
            ("devices", 0, "CUDA_VISIBLE_DEVICES"),
        ],
    )
    def test_unusable_machines(self, setting, value, message):
        code = f"""
            x = to_device(X)
            with mock_setting("{setting}", {value}):
                increment(x)
        """
        assert message in run_fresh(code)

    @needs_mock
    def test_an_nvrtc_newer_than_the_driver(self):
        if os.environ["TEGULA_REAL_NVRTC"].endswith(".12"):
            pytest.skip("needs NVRTC 13")
        said = run_fresh('with mock_setting("driver_version", 12080): increment(to_device(X))')
        assert "newer than the NVIDIA driver" in said
        assert "nvidia-cuda-nvrtc-cu12" in said

    def test_a_device_that_does_not_exist(self):
        x = GpuArray(types.SimpleNamespace(index=99), 256, X.dtype, X.shape, X.strides)
        with pytest.raises(tg.DeviceError, match="there is no cuda:99"):
            increment(x)

    @needs_mock
    def test_out_of_memory(self):
        x = to_device(X)
        with mock_setting("out_of_memory", 1), pytest.raises(tg.OutOfMemoryError, match="96 bytes"):
            increment(x)
        np.testing.assert_array_equal(to_host(increment(x)), X + 1)

    def test_host_and_device_arguments(self):
        with pytest.raises(tg.InvalidValueError, match=r"'b' is on cpu, but .* on cuda:0"):
            divide(to_device(X), X)

    @needs_mock
    def test_arguments_on_two_gpus(self):
        with mock_setting("devices", 2), pytest.raises(tg.InvalidValueError, match="on cuda:1"):
            divide(to_device(X), to_device(X, index=1))

    def test_a_misaligned_pointer(self):
        x = np.zeros(17, np.uint8)[1:].view(np.float32)
        with pytest.raises(tg.InvalidValueError, match="not aligned to 4 bytes"):
            increment(to_device(x))

    def test_an_unsupported_dtype(self):
        with pytest.raises(tg.InvalidTypeError, match="complex64"):
            increment(to_device(X.astype(np.complex64)))

    def test_a_forked_child(self):
        code = """
            x = to_device(X)
            result = increment(x)
            if os.fork() == 0:
                del result
                tg.synchronize()
                print(increment(X)[0, 0])
                try:
                    increment(x)
                except tg.DeviceError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
        """
        on_cpu, on_gpu = run_fresh(code).splitlines()
        assert on_cpu == "1.0"
        assert "'spawn'" in on_gpu
