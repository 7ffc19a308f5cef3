"""Grouped products, and those by quantised weights."""

import pytest
import safetensors.torch
import torch

import tegula as tg
import tegula.torch
from tegula.torch.lowering import grouped_products, quantized_products

from .checks import compiled

ENDS = torch.tensor([0, 530, 531, 560, 560], dtype=torch.int32)
SPANS = list(zip([0, *ENDS[:-1].tolist()], ENDS.tolist(), strict=True))


def test_grouped_products_of_each_form():
    x, dy, w = torch.randn(565, 8), torch.randn(565, 136), torch.randn(5, 8, 136)
    product = tg.jit(grouped_products.grouped_mm)
    by_rows = torch.cat(
        [x[a:b].double() @ each.double() for (a, b), each in zip(SPANS, w, strict=True)]
    )
    by_rows = torch.cat([by_rows, torch.zeros(5, 136)]).float()
    by_depth = torch.stack([x[a:b].T.double() @ dy[a:b].double() for a, b in SPANS]).float()
    torch.testing.assert_close(product(x, w, ENDS), by_rows)
    torch.testing.assert_close(product.reference(w.mT, x.T, ENDS), by_rows.T)
    torch.testing.assert_close(product(x.T, dy, ENDS), by_depth, rtol=0, atol=2e-4)
    with pytest.raises(tg.InvalidValueError, match="offsets must rise"):
        product(x, w, ENDS.flip(0))


@pytest.mark.parametrize("outputs", [16, 176])
def test_pytorchs_packed_int4_weights(outputs, tmp_path):
    codes = torch.randint(16, (outputs, 96), dtype=torch.int32)
    packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    x, factors = torch.randn(3, 96).bfloat16(), torch.randn(3, outputs, 2).bfloat16()
    scales, zeros = factors.double().repeat_interleave(32, 0).unbind(-1)
    expected = x.double() @ ((codes.T - 8) * scales + zeros)
    actual = tg.jit(quantized_products.int4_product)(x, packed, 32, factors)
    torch.testing.assert_close(actual, expected.bfloat16())

    class Twice(torch.nn.Module):
        def forward(self, x):
            return [torch._weight_int4pack_mm_for_cpu(y, packed, 32, factors) for y in (x, -x)]

    tegula.torch.export(Twice(), (x,), tmp_path)
    results = tg.Plan.load(tmp_path)(x)
    torch.testing.assert_close(results, (expected.bfloat16(), -expected.bfloat16()))
    stored = safetensors.torch.load_file(next(tmp_path.glob("*.safetensors"))).values()
    (rows,) = [each for each in stored if each.dtype == torch.uint8]
    assert torch.equal(rows, (codes[:, ::2] + 16 * codes[:, 1::2]).byte())


def test_pytorchs_int8_weights():
    x, scales = torch.randn(3, 64).bfloat16(), torch.rand(20).bfloat16()
    codes = torch.randint(-128, 128, (20, 64), dtype=torch.int8)
    actual = compiled(torch._weight_int8pack_mm)(x, codes, scales)
    torch.testing.assert_close(actual, (x.double() @ codes.T.double() * scales).bfloat16())


def torchao_configs():
    from torchao import quantization as q
    from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

    return [
        q.Int8WeightOnlyConfig(),
        q.Int8DynamicActivationInt8WeightConfig(),
        q.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=q.PerGroup(32)),
        PrototypeInt4WeightOnlyConfig(group_size=32),
    ]


def torchao_model():
    from torchao.quantization import quantize_

    layers = [torch.nn.Sequential(torch.nn.Linear(64, 64).bfloat16()) for _ in range(4)]
    for layer, config in zip(layers, torchao_configs(), strict=True):
        quantize_(layer, config)
    return torch.nn.Sequential(*layers)


@torch.no_grad()
def test_torchaos_layers_have_no_fallback(tmp_path):
    model, x = torchao_model(), torch.randn(3, 64).bfloat16()
    expected = model(x)
    tegula.torch.export(model, (x,), tmp_path)
    for actual in (compiled(model)(x), *tg.Plan.load(tmp_path)(x)):
        assert (actual - expected).abs().max() <= 0.02 * expected.abs().max()
