"""Swaps the norms of a real model for Tegula's, gives it a GELU of our own, and compares its text
and its gradients.

Needs `torch` and `transformers`, and downloads distilbert/distilgpt2 (350 MB) from Hugging Face.
"""

import math

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tegula as tg
from tegula.torch import custom_op, patch

MODEL = "distilbert/distilgpt2"
SLOPE, CUBIC = math.sqrt(2 / math.pi), 0.044715


@tg.jit
def gelu_forward(x: tg.Tensor) -> tg.Tensor:
    return 0.5 * x * (1 + tg.tanh(SLOPE * (x + CUBIC * x**3)))


@tg.jit
def gelu_backward(dy: tg.Tensor, x: tg.Tensor) -> tg.Tensor:
    t = tg.tanh(SLOPE * (x + CUBIC * x**3))
    return dy * 0.5 * (1 + t + x * (1 - t * t) * SLOPE * (1 + 3 * CUBIC * x * x))


gelu = custom_op("example::gelu", gelu_forward, gelu_backward)


class Gelu(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> object:
        return gelu(x)


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    prompt = tokenizer("The roof was covered in clay tiles, and", return_tensors="pt")

    def generate() -> str:
        tokens = model.generate(
            **prompt, max_new_tokens=40, do_sample=False, pad_token_id=tokenizer.eos_token_id
        )
        return str(tokenizer.decode(tokens[0]))

    def gradient() -> object:
        """Of the first norm's weight, so it has passed through every layer."""
        loss = model(**prompt, labels=prompt.input_ids).loss
        return torch.autograd.grad(loss, model.transformer.h[0].ln_1.weight)[0]

    expected_text, expected_gradient = generate(), gradient()
    norms = patch(model)
    for block in model.transformer.h:
        block.mlp.act = Gelu()

    text = generate()
    print(text)
    assert text == expected_text, f"PyTorch wrote {expected_text!r}"
    counts = tg.stats()
    print(f"The same text, with {len(norms) + len(model.transformer.h)} layers swapped:", end=" ")
    print(f"{counts.compiles + counts.cache_hits} kernels, {counts.launches} launches.")
    torch.testing.assert_close(gradient(), expected_gradient, rtol=1e-4, atol=1e-4)
    print("The gradients match too.")


if __name__ == "__main__":
    main()
