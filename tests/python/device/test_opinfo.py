"""The required operators run on the device as on the CPU. `make conformance` checks far more."""

import copy

import pytest
import torch

from device.calls import assert_matches_cpu, assert_raises_as_cpu, on
from device.opinfo import (
    REQUIRED,
    assert_as_on_cpu,
    check_error,
    check_sample,
    error_inputs_of,
    forms_of,
)
from lowering.cases import CASES, floats
from lowering.eager import assert_matches, with_gradients
from lowering.samples import ENTRIES, samples_of

pytestmark = pytest.mark.filterwarnings("ignore")

SAMPLED = {
    torch.float32: """cat erfinv grid_sampler_2d index_put kthvalue nonzero nn.functional.ctc_loss
        nn.functional.hardshrink nn.functional.interpolate.linear nn.functional.max_pool2d
        repeat_interleave unique""".split(),
    torch.bfloat16: "addcmul cummax logcumsumexp nn.functional.layer_norm topk".split(),
    torch.int64: "cumsum remainder scatter_add".split(),
}
ON_THE_HOST = ("_dimI", "embedding_sparse_backward")
TESTED_BY_NAME = """_dirichlet_grad is_pinned lstm native_dropout quantize_per_channel
    quantize_per_tensor rand""".split()


def test_each_required_operator_has_an_entry_or_a_test():
    assert set(REQUIRED.values()) - {"-"} <= ENTRIES.keys()
    unlisted = {name for name, entry in REQUIRED.items() if entry == "-"}
    assert unlisted == {*CASES, *ON_THE_HOST, *TESTED_BY_NAME}


@pytest.mark.parametrize(
    ("dtype", "name"),
    [(dtype, name) for dtype, names in SAMPLED.items() for name in names],
    ids=str,
)
def test_a_sample_in_each_form(dtype, name, strict):
    entry = ENTRIES[name]
    samples = samples_of(entry, dtype)
    sample = samples[len(samples) // 2]
    check_sample(entry, sample)
    for _, op in forms_of(entry, sample):
        check_sample(entry, sample, op)


@pytest.mark.parametrize("name", ["dot", "gather", "nn.functional.avg_pool2d", "roll", "take"])
def test_error_inputs(name):
    inputs = error_inputs_of(ENTRIES[name])
    assert inputs
    for bad in inputs:
        check_error(ENTRIES[name], bad)


@pytest.mark.parametrize("name", CASES)
def test_operators_that_opinfo_lacks(name, strict):
    assert_as_on_cpu(*CASES[name])


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_lstm_and_gru(kind, strict):
    layer, (x,) = kind(3, 4), floats((3, 2, 3))
    moved = copy.deepcopy(layer).to("tegula")

    def run(layer):
        return with_gradients(lambda x, *parameters: layer(x))

    results = run(moved)(x.to("tegula"), *moved.parameters())
    assert_matches(results, lambda: run(layer)(x, *layer.parameters()))


def test_rand_and_native_dropout(strict):
    x = torch.rand(10_000, device="tegula", requires_grad=True)
    y, mask = torch.native_dropout(x, 0.75, True)
    y.backward(torch.ones_like(y))
    grad, x, y, mask = (each.detach().cpu() for each in (x.grad, x, y, mask))
    assert (x.sort().values - torch.linspace(0, 1, len(x))).abs().max() < 0.025
    assert mask.float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert torch.equal(y, 4 * x * mask)
    assert torch.equal(grad, 4.0 * mask)


def test_is_pinned():
    x = torch.ones(3)
    assert [each.is_pinned() for each in (x, x.pin_memory(), x.to("tegula"))] == [
        False,
        True,
        False,
    ]


def test_the_dirichlet_gradient(strict):
    torch.manual_seed(0)
    alpha, beta = (3 * torch.randn(2, 5000, dtype=torch.float64)).clamp(-2, 6).exp()
    x = torch.distributions.Beta(alpha, beta).sample()
    x[:2] = torch.tensor([0.0, 1.0])
    assert_matches_cpu(torch._dirichlet_grad, x, alpha, alpha + beta, rtol=1e-6, atol=0)
    x, alpha = torch.rand(5), torch.rand(5) + 1
    assert_as_on_cpu(torch._dirichlet_grad, [x, alpha, alpha + 2])


def test_sparse_results_stay_on_the_host():
    def results(x, index):
        sparse = torch.ops.aten.embedding_sparse_backward(x, index, 5, -1, False)
        assert sparse.is_cpu
        return sparse, sparse._dimI()

    assert_as_on_cpu(results, [torch.randn(3, 2), torch.tensor([4, 0, 4])])


@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8])
def test_quantised_integers_are_the_cpus(dtype, strict):
    def results(x, scales, zeros):
        return (
            torch.quantize_per_tensor(x.T, 0.1, 3, dtype),
            torch.quantize_per_tensor(x, scales[1], zeros[1], dtype),
            torch.quantize_per_channel(x, scales, zeros, 0, dtype),
            torch.quantize_per_channel(x.nan_to_num(0, 0, 0).T, scales, zeros + 0.25, 1, dtype),
        )

    x = (torch.arange(-1500, 1500) * 0.05).view(1000, 3).T.contiguous()
    x[0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    tensors = x, torch.tensor([0.1, 0.3, 0.05]), torch.tensor([4, 3, 1])
    for ours, theirs in zip(results(*on("tegula", *tensors)), results(*tensors), strict=True):
        assert ours.is_cpu and torch.equal(ours, theirs) and ours.stride() == theirs.stride()
    assert_raises_as_cpu(results, x[:, 3:], tensors[1], tensors[2] + 300)


@pytest.mark.parametrize("rank", [2, 3])
def test_the_direct_entries_of_convolutions(rank, strict):
    kernel, stride, padding, dilation = [3] * rank, [2] * rank, [1] * rank, [2] * rank
    x, weight, bias = floats((2, 4, *[6] * rank), (4, 4, *kernel), (4,))
    for kind, extra in [("dilated", []), ("transpose", [padding])]:
        entry = getattr(torch.ops.aten, f"slow_conv_{kind}{rank}d")
        options = stride, padding, *extra, dilation
        assert_as_on_cpu(lambda x, w, b: entry(x, w, kernel, b, *options), [x, weight, bias])  # noqa: B023
        assert_as_on_cpu(lambda x, w: entry(x[0], w, kernel), [x.detach(), weight.detach()])  # noqa: B023

    def grouped(x, w, b):
        return torch.convolution(x, w[:, :1], b, stride, padding, dilation, False, [0], 4)

    def depthwise(x, w, b):
        entry = torch.ops.aten._conv_depthwise2d if rank == 2 else torch.ops.aten.conv_depthwise3d
        return entry(x, w[:, :1], kernel, b, stride, padding, dilation)

    assert_as_on_cpu(grouped, [x, weight, bias], on_device=depthwise)
