"""The required operators run on the device as on the CPU. `make conformance` checks far more."""

import copy

import pytest
import torch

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
ON_THE_HOST = (
    "_dimI",
    "_dirichlet_grad",
    "embedding_sparse_backward",
    "quantize_per_channel",
    "quantize_per_tensor",
)
TESTED_BY_NAME = ("is_pinned", "lstm", "native_dropout", "rand")


@pytest.fixture
def strict(option):
    option("strict", True)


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


def test_the_dirichlet_gradient_falls_back():
    x, alpha = torch.rand(5), torch.rand(5) + 1
    assert_as_on_cpu(torch._dirichlet_grad, [x, alpha, alpha + 2])


def test_sparse_and_quantised_results_stay_on_the_host():
    def results(x, index, scales):
        sparse = torch.ops.aten.embedding_sparse_backward(x, index, 5, -1, False)
        whole = torch.quantize_per_tensor(x, 0.1, 3, torch.qint8)
        by_row = torch.quantize_per_channel(x, scales, index, 0, torch.quint8)
        assert sparse.is_cpu and whole.is_cpu and by_row.is_cpu
        return sparse, sparse._dimI(), whole.int_repr(), by_row.int_repr()

    tensors = [torch.randn(3, 2), torch.tensor([4, 0, 4]), torch.tensor([0.1, 0.2, 0.05])]
    assert_as_on_cpu(results, tensors)
