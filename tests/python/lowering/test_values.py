"""The table gives eager's values and gradients, in the calculator."""

import math
from functools import partial

import pytest
import torch
from torch.nn import functional

import tegula as tg
from lowering.cases import CASES, floats
from lowering.eager import assert_matches, with_gradients
from lowering.lowered import calculate
from lowering.opinfo import check
from lowering.samples import ENTRIES, samples_of, spread
from tegula.torch.lowering import LOWERINGS
from tegula.torch.lowering.readers import READERS

aten = torch.ops.aten

# One or more for each file of the table.
SAMPLED = (
    """
    addbmm addmm arange cat cdist clamp constant_pad_nd cumprod diagonal_scatter div.floor_rounding
    erfinv gather grid_sampler_2d grid_sampler_3d index_add index_put index_reduce.mean kthvalue
    masked_scatter median nonzero_static pow repeat scatter_reduce.amax searchsorted slice_scatter
    topk unfold var_mean cummax cummin logcumsumexp
""".split()
    + [
        f"nn.functional.{name}"
        for name in """
        adaptive_avg_pool2d adaptive_max_pool3d avg_pool2d batch_norm binary_cross_entropy conv2d
        conv_transpose3d embedding_bag group_norm hardshrink interpolate.bicubic interpolate.nearest
        interpolate.linear layer_norm max_pool2d multilabel_margin_loss
        pad.replicate pdist unfold
    """.split()
    ]
)


def assert_lowers(function, *tensors):
    function = with_gradients(function)
    assert_matches(calculate(function, *tensors), function, *tensors)


@pytest.mark.parametrize("name", SAMPLED)
def test_opinfo_samples(name):
    samples = spread(samples_of(ENTRIES[name], torch.float32), 2)
    assert samples
    for place, sample in enumerate(samples):
        check(ENTRIES[name], sample, dynamic=place == 0)


@pytest.mark.parametrize("name", CASES)
def test_ops_that_opinfo_lacks(name):
    function, tensors = CASES[name]
    assert_lowers(function, *tensors)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 2e-15)])
def test_erfinv_keeps_its_relative_accuracy_at_both_ends(dtype, tolerance):
    small = torch.logspace(-30, 0, 200, dtype=dtype)
    y = torch.cat([small, small - 1, torch.linspace(-1.1, 1.1, 221, dtype=dtype)])
    (x,) = calculate(torch.erfinv, y)
    assert torch.equal(x.isnan(), y.abs() > 1)
    assert torch.equal(x.isinf(), y.abs() == 1)
    # PyTorch's own loses digits near 1, so the error is found from the inverse.
    x, y = x[y.abs() < 1].double(), y[y.abs() < 1].double()
    excess = torch.where(y.abs() < 0.5, x.erf() - y, 1 - y.abs() - x.abs().erfc())
    assert (excess.abs() * (x * x).exp() <= tolerance * x.abs()).all()


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize(
    "targets", [[[1, 1, 2], [3, 0, 0], [0, 0, 0], [2, 2, 2]], [1, 1, 2, 3, 2, 2, 2]]
)
def test_ctc_with_repeated_empty_and_impossible_targets(targets, zero_infinity):
    def loss(x, targets):
        lengths = [6, 2, 3, 4], [3, 1, 0, 3]
        return aten._ctc_loss(x.log_softmax(2), targets, *lengths, 0, zero_infinity)[0]

    assert_lowers(loss, *floats((6, 4, 4)), torch.tensor(targets))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.arange(2.1, -2.9, -1.5, dtype=x.dtype),
        lambda x: torch.linspace(4.3, -3, 50, dtype=x.dtype),
        lambda x: torch.logspace(0, 7, 8, 2, dtype=x.dtype),
        lambda x: functional.conv1d(x, x[:, :2, :2], padding=1, groups=2),
        lambda x: functional.conv_transpose1d(x, x.transpose(0, 1), stride=2),
    ],
)
def test_integer_results(function):
    assert_lowers(function, torch.arange(40).view(2, 4, 5) * 2**27 + 1)


def test_index_fill_takes_negative_indices():
    assert_lowers(lambda x, i: x.index_fill(1, i, 5), *floats((2, 4)), torch.tensor([-1, 0, 3]))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_a_grid_may_lie_far_outside_an_image_of_one_row(padding, align_corners):
    sample = partial(functional.grid_sample, padding_mode=padding, align_corners=align_corners)
    assert_lowers(lambda x, grid: sample(x, 4 * grid), *floats((2, 3, 1, 5), (2, 4, 6, 2)))


def apply(op, *arguments):
    with torch.no_grad():
        return tg.jit(LOWERINGS[op].function).reference(*arguments)


def test_the_lstm_cell_and_its_gradient():
    # With unit weights, the first product adds the two operands.
    def cell(of_input, of_hidden, state, *biases):
        unit = torch.eye(12)
        weights = torch.cat([unit, unit], 1), torch.zeros(12, 3)
        return torch.lstm_cell(
            torch.cat([of_input, of_hidden], 1), (state, state), *weights, *biases
        )

    tensors = floats((2, 12), (2, 12), (2, 3), (12,), (12,))
    hidden, state, workspace = apply(aten._thnn_fused_lstm_cell.default, *tensors)
    seed = (torch.arange(6.0) - 2).view(2, 3)
    backward = aten._thnn_fused_lstm_cell_backward_impl.default
    gates, before, bias = apply(backward, seed, seed, tensors[2], state, workspace, True)
    assert_matches(
        [hidden, state, gates, gates, before, bias, bias], with_gradients(cell), *tensors
    )


TIES = torch.tensor([[2, 0, 2, 1], [0, 5, 0, 0], [2, 0, 2, 1], [2, 0, 1, 1]])


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (aten.nonzero.default, [TIES]),
        (aten.equal.default, [TIES, TIES.T]),
        (aten.masked_select.default, [TIES, TIES[0] > 1]),
        (aten.index.Tensor, [TIES, [None, TIES[0] > 1]]),
        (aten.index_put.default, [TIES, [TIES == 1], torch.arange(4)]),
        (aten.repeat_interleave.Tensor, [TIES[0]]),
        (aten.bincount.default, [TIES[0], TIES[1] / 2, 5]),
        (aten._unique2.default, [TIES, True, True, True]),
        (aten._unique2.default, [torch.tensor([math.nan, 1, math.nan, 1])]),
        (aten._unique2.default, [TIES[:0], True, True, True]),
        (aten.unique_dim.default, [TIES, 0, True, True, True]),
        (aten.unique_consecutive.default, [TIES, True, True]),
    ],
)
def test_the_readers(op, arguments):
    assert_matches(READERS[op](*arguments), lambda: op(*arguments))
