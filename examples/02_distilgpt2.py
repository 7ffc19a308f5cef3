"""Swaps every LayerNorm and GELU of a real model for Tegula functions, and compares its text.

Needs `torch` and `transformers`, and downloads distilbert/distilgpt2 (350 MB) from Hugging Face.
"""

import math
from collections.abc import Callable

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.activations import NewGELUActivation

import tegula as tg

MODEL = "distilbert/distilgpt2"


@tg.jit
def layer_norm(x: tg.Tensor, weight: tg.Tensor, bias: tg.Tensor, eps: float) -> tg.Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred * tg.rsqrt((centred * centred).mean(-1, keepdim=True) + eps) * weight + bias


@tg.jit
def gelu(x: tg.Tensor) -> tg.Tensor:
    return 0.5 * x * (1 + tg.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


class Fused(torch.nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor], *arguments: object) -> None:
        super().__init__()
        self.function, self.arguments = function, arguments

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x, *self.arguments)


def swap_layers(model: torch.nn.Module) -> int:
    swapped = 0
    for name, layer in list(model.named_modules()):
        if isinstance(layer, torch.nn.LayerNorm):
            model.set_submodule(name, Fused(layer_norm, layer.weight, layer.bias, layer.eps))
        elif isinstance(layer, NewGELUActivation):
            model.set_submodule(name, Fused(gelu))
        else:
            continue
        swapped += 1
    return swapped


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    prompt = tokenizer("The roof was covered in clay tiles, and", return_tensors="pt")

    def generate() -> str:
        tokens = model.generate(
            **prompt, max_new_tokens=40, do_sample=False, pad_token_id=tokenizer.eos_token_id
        )
        return str(tokenizer.decode(tokens[0]))

    expected = generate()
    swapped = swap_layers(model)
    text = generate()
    print(text)
    assert text == expected, f"PyTorch wrote {expected!r}"
    counts = tg.stats()
    print(f"The same text, with {swapped} layers swapped:", end=" ")
    print(f"{counts.compiles + counts.cache_hits} kernels, {counts.launches} launches.")


if __name__ == "__main__":
    main()
