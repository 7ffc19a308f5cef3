"""Models that need no download, each with a loss."""

import torch
from torch import nn
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

VOCABULARY = 50


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=VOCABULARY, **sizes, **heads))


def gpt2():
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    return AutoModelForCausalLM.from_config(GPT2Config(vocab_size=VOCABULARY, **sizes, **dropout))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 16, 0, "gelu", batch_first=True)

    def forward(self, tokens):
        logits = self.layer(self.embedding(tokens)) @ self.embedding.weight.T
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.roll(1, 1).flatten())

    @staticmethod
    def batch():
        return torch.randint(VOCABULARY, (4, 7))


class ConvNet(nn.Module):
    def __init__(self, norm=nn.BatchNorm2d):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 4, 3, padding=1, bias=False), norm(4), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(4, 6, 3, stride=2), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        )

    def forward(self, images):
        return self.layers(images).square().mean()

    @staticmethod
    def batch():
        return torch.randn(4, 3, 12, 10)
