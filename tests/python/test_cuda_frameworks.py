"""PyTorch's and CuPy's arrays, streams and graphs, which only a real GPU can give."""

import numpy as np
import pytest

import cuda_device
import tegula as tg

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not cuda_device.ON_REAL_GPU, reason="needs TEGULA_TEST_GPU=1"),
]


@tg.jit
def center(x):
    """Several kernels, with workspace between them."""
    return x - tg.amax(x)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def test_torch_allocates_the_outputs(torch):
    x = torch.randn(512, 1024, device="cuda")
    before = torch.cuda.memory_allocated()
    result = center(x)
    assert torch.cuda.memory_allocated() - before == x.nbytes
    assert torch.equal(result, x - x.max())
    assert torch.equal(center(x.T), x.T - x.max())
    assert torch.equal(center.reference(x[:2]), center(x[:2]))


def test_torch_current_stream(torch):
    x = torch.zeros(512, 1024, device="cuda")
    center(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x[0] = 1
        result = center(x)
        assert not torch.cuda.current_stream().query(), "the call waited for the GPU"
        assert torch.equal(result, x - 1)


def test_torch_graph_capture(torch):
    x = torch.zeros(256, 1001, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = center(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(result, x - x.max())


def test_torch_out_of_memory(torch):
    with pytest.raises(tg.OutOfMemoryError):
        tg.add(torch.zeros(1, device="cuda").expand(1 << 40), 1)


def test_torch_takes_a_device_array(torch):
    result = center(cuda_device.to_device(np.arange(3, dtype=np.float32)))
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.from_dlpack(result).tolist() == [-2, -1, 0]


def test_cupy_arrays_and_streams(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(1 << 20, dtype="float32").reshape(1024, -1)[::-1]
        result = center(x)
        assert isinstance(result, cupy.ndarray)
        cupy.testing.assert_array_equal(result, x - x.max())


def test_cupy_with_torch(cupy, torch):
    with cupy.cuda.Stream(non_blocking=True):
        result = tg.add(cupy.ones(1 << 20, "float32"), torch.ones(1 << 20, device="cuda"))
    assert bool((result == 2).all())


def test_a_cupy_argument_outlives_a_kernel_on_pytorchs_stream(cupy, torch):
    total, zeros = tg.jit(lambda a, b: a + b), torch.zeros(1 << 20, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        # The first turn compiles, and fills the pools.
        for cycles in (1, 200_000_000):
            torch.cuda.synchronize()
            torch.cuda._sleep(cycles)
            result = total(zeros, cupy.ones(1 << 20, "float32"))
            cupy.full(1 << 20, 7, "float32")
        assert bool((result == 1).all())


def test_jax_may_drop_a_result_that_it_has_yet_to_read(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    shift = tg.jit(lambda x, by: x + by)

    @jax.jit
    def read_late(matrix, y):
        for _ in range(20):
            matrix = jax.numpy.sin(matrix @ matrix)
        return y + matrix.sum()

    x, matrix = jax.numpy.zeros(1 << 22), jax.numpy.zeros((4096, 4096))
    results = [read_late(matrix, shift(x, float(by))) for by in range(12)]
    assert [set(np.asarray(result)[::1000]) for result in results] == [{by} for by in range(12)]


def test_results_keep_their_order_in_each_library(cupy, torch):
    double = tg.jit(lambda x: x * 2, order="keep")
    x = cupy.arange(24, dtype="float32").reshape(2, 3, 4).transpose(2, 0, 1)
    cupy.testing.assert_array_equal(double(x), x * 2)
    assert double(x).strides == x.strides
    tensor = torch.from_dlpack(x)[::2]
    assert torch.equal(double(tensor), tensor * 2)
    assert double(tensor).stride() == (tensor * 2).stride()
