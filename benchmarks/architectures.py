"""Models of other families, at the sizes of small published ones and with random weights."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

Built = tuple[Any, dict[str, Any]]
"""A model, and its arguments."""


def bert() -> Built:
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=6))
    return model, {"input_ids": torch.randint(30000, (4, 128))}


def mixture_of_experts(tokens: int) -> Built:
    sizes = {"hidden_size": 768, "moe_intermediate_size": 512, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 12, "num_key_value_heads": 4, "vocab_size": 16384}
    config = transformers.Qwen3MoeConfig(num_experts=32, num_experts_per_tok=4, **sizes, **heads)
    model = transformers.AutoModelForCausalLM.from_config(config)
    return model, {"input_ids": torch.randint(16384, (1, tokens)), "use_cache": False}


def vit() -> Built:
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 6}
    model = transformers.ViTModel(transformers.ViTConfig(**sizes))
    return model, {"pixel_values": torch.randn(1, 3, 224, 224)}


def convnext() -> Built:
    model = transformers.ConvNextModel(transformers.ConvNextConfig(depths=[2, 2, 4, 2]))
    return model, {"pixel_values": torch.randn(1, 3, 224, 224)}


def whisper_encoder() -> Built:
    model = transformers.WhisperModel(transformers.WhisperConfig()).encoder
    return model, {"input_features": torch.randn(1, 80, 3000)}


def unet() -> Built:
    import diffusers

    model = diffusers.UNet2DConditionModel(
        block_out_channels=(128, 256),
        layers_per_block=1,
        cross_attention_dim=256,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    )
    text = torch.randn(1, 77, 256)
    latents, step = torch.randn(1, 4, 32, 32), torch.tensor([500])
    return model, {"sample": latents, "timestep": step, "encoder_hidden_states": text}


ARCHITECTURES: dict[str, Callable[[], Built]] = {
    "Mixture of experts, 256 tokens": lambda: mixture_of_experts(256),
    "Mixture of experts, one token": lambda: mixture_of_experts(1),
    "ViT-S": vit,
    "ConvNeXt": convnext,
    "Whisper's encoder": whisper_encoder,
    "Diffusion U-Net": unet,
}
