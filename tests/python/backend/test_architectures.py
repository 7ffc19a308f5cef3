"""Small models of many families, and the usual ways of serving and training them."""

import pytest
import torch
import transformers
from torch import nn

import tegula.torch

from . import small_models
from .checks import check_close, compiled, plan_counts

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
SIZES["num_attention_heads"] = 4


def mixture_of_experts():
    config = transformers.MixtralConfig(vocab_size=50, num_key_value_heads=2, **SIZES)
    model = transformers.AutoModelForCausalLM.from_config(config)
    return model, {"input_ids": torch.randint(50, (2, 7)), "use_cache": False}


def vit():
    config = transformers.ViTConfig(image_size=32, patch_size=8, **SIZES)
    return transformers.ViTModel(config), {"pixel_values": torch.randn(2, 3, 32, 32)}


def convnext():
    config = transformers.ConvNextConfig(hidden_sizes=[8, 16], depths=[1, 1], num_stages=2)
    return transformers.ConvNextModel(config), {"pixel_values": torch.randn(2, 3, 64, 64)}


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sides = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()}
    tokens = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
    config = transformers.WhisperConfig(
        vocab_size=50, d_model=32, num_mel_bins=8, max_source_positions=10, **sides, **tokens
    )
    given = {
        "input_features": torch.randn(2, 8, 20),
        "decoder_input_ids": torch.randint(50, (2, 5)),
    }
    return transformers.WhisperModel(config), {**given, "use_cache": False}


def unet():
    import diffusers

    model = diffusers.UNet2DConditionModel(
        block_out_channels=(16, 16),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=16,
        attention_head_dim=2,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
    )
    given = {"sample": torch.randn(2, 4, 8, 8), "timestep": torch.tensor([3, 5])}
    return model, {**given, "encoder_hidden_states": torch.randn(2, 3, 16)}


@torch.no_grad()
@pytest.mark.parametrize("build", [mixture_of_experts, vit, convnext, whisper, unet])
def test_nothing_falls_back(build):
    model, given = build()
    check_close(compiled(model.eval())(**given)[0], model(**given)[0])


def test_a_mixture_of_experts_has_the_gradients_of_eager():
    model, given = mixture_of_experts()
    actual, expected = (
        torch.autograd.grad(caller(**given)[0].square().sum(), list(model.parameters()))
        for caller in (compiled(model), model)
    )
    for pair in zip(actual, expected, strict=True):
        check_close(*pair)


def test_generate_with_a_static_cache():
    model, prompt = small_models.llama().eval(), torch.tensor([[3, 1, 4, 1, 5]])
    options = {"min_new_tokens": 20, "max_new_tokens": 20, "do_sample": False}
    expected = model.generate(prompt, **options)
    config = transformers.CompileConfig(backend="tegula")
    config._compile_all_devices = True
    actual = model.generate(prompt, cache_implementation="static", compile_config=config, **options)
    assert torch.equal(actual, expected)
    report = tegula.torch.report()
    assert plan_counts(report) == [1] and not report.fallbacks


@torch.no_grad()
@pytest.mark.parametrize("mode", torch._inductor.list_mode_options())
def test_every_mode_of_pytorch(mode):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), torch.randn(5, 8)
    check_close(torch.compile(model, backend="tegula", mode=mode)(x), model(x))
    report = tegula.torch.report()
    assert [each.op for each in report.library_calls] == ["aten.addmm.default"] * (mode == "lite")
