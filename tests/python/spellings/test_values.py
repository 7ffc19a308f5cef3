"""Lines as people write them give eager's results, and serve any batch size."""

import pytest
import torch

import tegula as tg
from lowering.samples import ENTRIES, samples_of, spread

from .lines import assert_as_eager, function_of
from .opinfo import check, runs_in_eager, variant_of

LINES = [
    "torch.sigmoid(x)",
    'F.relu(x) + F.gelu(x, approximate="tanh") + F.silu(x)',
    "F.rms_norm(h, (8,), g, 1e-6)",
    "F.layer_norm(h, (h.size(-1),), g, g)",
    "F.group_norm(images, 2)",
    "F.batch_norm(x, g, g.abs(), training=False)",
    "F.normalize(x, dim=-1)",
    "torch.cat((-q[..., q.shape[-1] // 2 :], q[..., : q.shape[-1] // 2]), dim=-1)",
    "torch.stack((-q[..., 1::2], q[..., ::2]), dim=-1).flatten(-2)",
    "F.linear(x, w, b)",
    "F.linear(h, w, b)",
    "F.linear(h, w)",
    "u, v = F.linear(h, w).chunk(2, dim=-1); F.silu(u) * v",
    "torch.matmul(q, q.transpose(-1, -2)) / math.sqrt(q.size(-1))",
    "torch.bmm(h, h.mT)",
    'torch.einsum("bhqd,bhkd->bhqk", q, q)',
    'torch.einsum("ij,kj->ik", x, w)',
    'torch.einsum("ij,ij", x, y)',
    "F.cross_entropy(x, labels)",
    "F.cross_entropy(h.view(-1, 8), ids.view(-1) % 8, ignore_index=3, label_smoothing=0.1)",
    "F.mse_loss(x, y)",
    "F.binary_cross_entropy_with_logits(x, mask.to(x.dtype))",
    "F.embedding(ids, w)",
    "F.embedding(ids, w, padding_idx=0)",
    "F.one_hot(labels, 8)",
    "F.scaled_dot_product_attention(q, q, q, is_causal=True)",
    "F.scaled_dot_product_attention(q, k, k, enable_gqa=True, scale=0.3)",
    "F.scaled_dot_product_attention(h, h, h, attn_mask=torch.ones(6, 6, dtype=torch.bool).tril())",
    "k[:, :, None].expand(k.size(0), 2, 2, 6, 8).reshape(k.size(0), 4, 6, 8)",
    "torch.repeat_interleave(k, 2, dim=1)",
    "F.conv2d(images, filters, padding=1, stride=2)",
    'F.conv2d(images, filters, padding="same")',
    "F.conv1d(h, filters[:, :, 0].transpose(0, 1))",
    "F.max_pool2d(images, 2)",
    "F.max_pool2d(images, 3, 2, 1, ceil_mode=True)",
    "F.avg_pool2d(images, 2)",
    "F.adaptive_avg_pool2d(images, 1).flatten(1)",
    "F.interpolate(images, scale_factor=2)",
    'F.interpolate(images, size=(5, 7), mode="bilinear")',
    "F.pad(x, (1, 2), value=1.5)",
    'F.pad(images, (1, 1, 2, 2), mode="reflect")',
    "h.view(h.size(0), -1)",
    "q.transpose(1, 2).contiguous().view(q.size(0), 6, -1)",
    "h.view(*h.shape[:-1], 2, 4).unbind(-1)",
    "h.unflatten(-1, (2, 4)).movedim(1, -1)",
    'x.to(x.device).to(device="cpu", dtype=torch.float16).to(y).cpu()',
    "x + torch.zeros(x.shape, dtype=x.dtype, device=x.device)",
    "torch.ones(x.size(0), 3) * torch.full((x.size(0), 1), eps)",
    "torch.arange(x.shape[0])[:, None] + x",
    "x * torch.tensor(0.5) + torch.tensor(eps)",
    "x[:, :3] - torch.tensor([0.1, 0.2, 0.3])",
    "x.masked_fill(mask, torch.finfo(x.dtype).min)",
    "x.new_zeros(x.size(0), 3), x.new_ones(x.shape), x.new_full((2,), eps), x.new_tensor([1, 2])",
    "torch.zeros_like(x), torch.ones_like(x, dtype=torch.long), torch.full_like(x, eps)",
    "torch.where(mask, x, 0.0), torch.where(x > 0, 1, y)",
    "x.masked_fill_(mask, -math.inf).softmax(-1)",
    "F.softmax(x, dim=-1, dtype=torch.float32), torch.log_softmax(x, 1)",
    "torch.clamp(x, min=eps), x.clamp_min(eps), F.leaky_relu(x, eps), F.softplus(x)",
    "x[:, i]",
    "w[ids]",
    "x[torch.arange(x.size(0)), labels]",
    "q[:, i, :, i]",
    "q[:, 0, :, i]",
    "x[:, [0, 3]]",
    "x[:, i] = y[:, :3]; x",
    "x[mask] = 0; x",
    "h[mask[:, :6]] = g; h",
    "x[:, i] += 1; x",
    "o = torch.zeros(x.size(0), 10); o[:, 1:9] = x; o",
    "x.detach() * x.data",
    "x.t().mul_(2).add_(y.t(), alpha=eps); x",
    "x.view(-1)[::2].zero_(); x",
    "torch.add(x, y, out=y)",
    "F.relu(x, inplace=True)",
    "F.dropout(x, 0.5, training=False), F.dropout(x, 0.0)",
    "torch.topk(x, 2).indices, torch.max(x, 1).values, x.sort(dim=1, stable=True)[0]",
    "x.std(-1), torch.var_mean(x, 1), x.norm(dim=-1), torch.linalg.norm(x, dim=1)",
    "x.roll(1, 0), x.repeat(2, 1), x.expand_as(y), x.narrow(1, 1, 3)",
    "torch.split(x, 3, 1), torch.chunk(x, 2, 1)",
    "torch.gather(x, 1, labels[:, None]).squeeze(1)",
    "torch.triu(torch.full((x.size(0), x.size(0)), -math.inf), 1)",
    "torch.eye(x.size(0))",
    'x.div(2, rounding_mode="floor"), x.clone(memory_format=torch.contiguous_format)',
    "ids @ ids.t()",
    "torch.nn.GELU()(x)",
    "x.dim(), x.is_cuda, x.is_floating_point(), x.element_size(), x.dtype is torch.float32",
    "torch.cumsum(x, 1), torch.tril(h), torch.flatten(h, 1), torch.lerp(x, y, eps)",
    "torch.zeros(x.size(0), 8, dtype=x.dtype).scatter_add_(1, ids % 8, x[:, :6])",
    'F.cosine_similarity(x, y), F.kl_div(x, y.softmax(1), reduction="sum")',
    "v = x.float(); v = v * torch.rsqrt(v.pow(2).mean(-1, True) + eps); g * v.to(x.dtype)",
    "(x.float() * (1.0 + g.float())).type_as(x)",
    "t = torch.outer(torch.arange(q.shape[2], device=q.device).float(), g.float()); q * t.cos()",
    "x.half(), x.bfloat16(), x.long(), x.double(), x.bool(), x.contiguous(), x.t()",
    "x.index_put_((mask,), torch.tensor(2.0, dtype=x.dtype))",
    "torch.ops.aten.add.Tensor(x, y, alpha=2)",
]
# PyTorch's code for these asks whether a size is 1.
TRACED_AGAIN_FOR_ONE_ROW = ("einsum", "mse_loss")


@pytest.mark.parametrize("line", LINES)
def test_a_line_gives_eagers_results_for_any_batch(line):
    function, _ = function_of(line)
    traces = []
    traced = tg.jit(lambda *arguments: (traces.append(1), function(*arguments))[1], dynamic=True)
    for batch in (4, 7, *(() if any(name in line for name in TRACED_AGAIN_FOR_ONE_ROW) else [1])):
        assert_as_eager(traced.reference, function, function_of(line, batch=batch)[1])
    assert len(traces) == 1
    assert_as_eager(traced.reference, function, function_of(line, dtype=torch.bfloat16)[1])


def test_a_transformer_block_compiles_once():
    line = (
        "v = F.rms_norm(h, (8,), g, 1e-6); "
        "v = F.linear(v, w, b).view(h.size(0), -1, 3, 4).transpose(1, 2); "
        "v = F.scaled_dot_product_attention(v, v, v, is_causal=True); "
        "v = v.transpose(1, 2).contiguous().view(h.size(0), -1, 12); "
        "F.cross_entropy(torch.cat([F.silu(v), v], -1).flatten(0, 1), ids.view(-1))"
    )
    function, arguments = function_of(line)
    traced = tg.jit(function)
    assert_as_eager(traced, function, arguments)
    with tg.no_compile():
        for batch in (1, 9):
            assert_as_eager(traced, function, function_of(line, batch=batch)[1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "variant"),
    [
        *((name, "function") for name in "matmul nn.functional.linear".split()),
        ("nn.functional.interpolate.bilinear", "function"),
        ("nn.functional.max_pool2d", "function"),
        *((f"nn.functional.{name}", "function") for name in "softplus elu selu".split()),
        ("nn.functional.scaled_dot_product_attention", "function"),
        ("linalg.vector_norm", "function"),
        ("native_layer_norm", "function"),
        *((name, "method") for name in "div.floor_rounding to unfold diagonal".split()),
        *((name, "in_place") for name in "masked_fill index_put scatter_add cumsum tril".split()),
    ],
)
def test_opinfo_samples(name, variant):
    entry = ENTRIES[name]
    samples = [s for d in (torch.float32, torch.bfloat16) for s in spread(samples_of(entry, d), 8)]
    op = variant_of(entry, variant)
    samples = [s for s in samples if runs_in_eager(entry, s, op) and not s.kwargs.get("dropout_p")]
    assert samples
    for sample in samples:
        check(entry, sample, op)
