"""Graphs of fake CUDA tensors, partitioned as for a GPU. Their plans run on the shim."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from gpu_calls import on_gpu
from tegula.torch.backend.attention import lower_attention
from tegula.torch.backend.options import Options
from tegula.torch.backend.partition import _Partitioner, partition
from test_cuda_matmul_runtime import launches
from test_cuda_runtime import needs_mock

pytestmark = pytest.mark.cuda
aten = torch.ops.aten
KEY = np.zeros((), np.int64)


@pytest.fixture
def partitioned(monkeypatch):
    monkeypatch.setattr(_Partitioner, "_key_for", lambda *_: None)

    def run(function, *tensors):
        with FakeTensorMode():
            fakes = [torch.empty(x.shape, dtype=x.dtype, device="cuda") for x in tensors]
            module = make_fx(function)(*fakes)
        lower_attention(module.graph)
        return partition(module, Options())

    return run


@needs_mock
@pytest.mark.parametrize(
    ("precision", "call"), [("highest", "cublasLtMatmul"), ("high", "cublasLtMatmul_tf32")]
)
def test_a_linear_layer_goes_to_the_library_with_pytorchs_precision(partitioned, precision, call):
    def layer(bias, x, weight):
        return aten.relu(aten.addmm(bias, x, weight))

    tensors = [torch.randint(-4, 5, shape).float() for shape in [(176,), (176, 176), (176, 176)]]
    torch.set_float32_matmul_precision(precision)
    try:
        (plan,) = partitioned(layer, *tensors).plans
    finally:
        torch.set_float32_matmul_precision("highest")
    (result,), calls = launches(plan.function, KEY, *(x.numpy() for x in tensors))
    assert calls == [call, "cuLaunchKernel"]
    np.testing.assert_array_equal(result, layer(*tensors))


def efficient(q, k, v, mask, **options):
    return aten._scaled_dot_product_efficient_attention(q, k, v, mask, False, **options)


@pytest.mark.parametrize("keys", [1, 70, 333])
def test_attention_of_one_query_is_in_the_plan(partitioned, keys):
    q, (k, v) = torch.randn(2, 3, 1, 32), torch.randn(2, 2, 3, keys, 32)
    mask = torch.randn(2, 3, 1, keys)
    mask[..., 1:65] = -torch.inf
    made = partitioned(lambda *given: efficient(*given, scale=0.3)[0], q, k, v, mask)
    assert not made.library_calls + made.fallbacks
    (result,) = on_gpu(made.plans[0].function, KEY, *(x.numpy() for x in (q, k, v, mask)))
    exact = functional.scaled_dot_product_attention(
        *(x.double() for x in (q, k, v, mask)), scale=0.3
    )
    np.testing.assert_allclose(result, exact, atol=1e-5)


@pytest.mark.parametrize(
    ("queries", "function"),
    [
        (2, lambda *given: efficient(*given, None)[0]),
        (1, lambda *given: efficient(*given, None)[:2]),
        (1, lambda *given: efficient(*given, None, is_causal=True)[0]),
        (1, lambda *given: efficient(*given, None, dropout_p=0.5)[0]),
    ],
)
def test_other_attention_is_pytorchs(partitioned, queries, function):
    made = partitioned(function, torch.empty(1, 2, queries, 32), *torch.empty(2, 1, 2, 9, 32))
    assert len(made.library_calls) == 1
