"""PyTorch's functions have eager's gradients, also on their kinks and far from zero."""

import pytest
import torch

from gradients.compare import assert_same_gradients, function_of
from lowering.samples import ENTRIES, samples_of, spread

from .opinfo import check_gradients, variant_of

EDGES = torch.tensor([-800, -30, -6, -3, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3, 6, 20, 30, 800]).double()
ACTIVATIONS = """hardswish hardsigmoid relu6 softshrink hardshrink celu selu elu mish softplus
logsigmoid tanhshrink softsign""".split()
LINES = [
    *(f"F.{name}(x)" for name in ACTIVATIONS),
    *(f"F.{name}_loss(x, x.detach() * 0)" for name in ("huber", "smooth_l1", "l1")),
    "x.clamp_min(0) + torch.clamp(x, 0.5, 2)",
    "F.binary_cross_entropy_with_logits(x, x.cos().square())",
    "F.binary_cross_entropy(x.detach().clamp(0, 1) + (x - x.detach()), torch.full_like(x, 0.3))",
    "F.multi_margin_loss(x, torch.tensor(9))",
    "torch.logaddexp(x, x.abs()) + torch.logaddexp(x, torch.full_like(x, -inf))",
    "torch.std(x * 0) + sum(torch.std_mean(x * 0))",
    "F.normalize(x * 0, dim=0) + F.cosine_similarity(x * 0, x, 0)",
    "x.detach().clone().add_(x) * x",
    "x.abs().scatter_reduce_(0, x.long().clamp(0, 1), x.flip(0).abs(), 'amax')",
    # The math path, with a row that sees nothing.
    "h = x.view(4, 4).sin(); F.scaled_dot_product_attention(h[None, None, None], h, h, h > 0.9)",
]
NAMES = [
    *"cdist erfinv grid_sampler_2d index_reduce.amin native_layer_norm norm".split(),
    *"scatter_reduce.amax special.xlog1py xlogy linalg.vector_norm".split(),
    *(
        f"nn.functional.{name}"
        for name in """adaptive_max_pool2d batch_norm binary_cross_entropy conv_transpose2d
        cross_entropy embedding max_pool1d max_pool2d pdist unfold adaptive_avg_pool2d""".split()
    ),
]


@pytest.mark.parametrize("line", LINES)
def test_edges(line):
    function = function_of(["x"], line)
    assert_same_gradients(function, function, [EDGES], rtol=1e-7, atol=1e-9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_opinfo_samples(name):
    entry = ENTRIES[name]
    samples = spread(samples_of(entry, torch.float64, gradients=True), 6)
    assert samples
    for sample in samples:
        check_gradients(entry, sample, variant_of(entry, "function"))
