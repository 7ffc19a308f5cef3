"""Exports SmolLM2-135M with its KV cache, for generate.cpp.

python export_smollm2.py FOLDER [--dtype bfloat16] [--quantize int4]
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers

import tegula.torch

NAME = "HuggingFaceTB/SmolLM2-135M"


class Decoder(torch.nn.Module):
    """Takes the tokens that follow those of its earlier calls, and scores the next one."""

    def __init__(self, model: Any, slots: int) -> None:
        super().__init__()
        self.model, config = model, model.config
        self.cache = transformers.StaticCache(config=config, max_cache_len=slots)
        heads = config.num_key_value_heads, config.head_dim
        self.cache.early_initialization(1, *heads, model.dtype, model.device)
        # Buffers that the model writes become the state of the export.
        for number, layer in enumerate(self.cache.layers):
            for part in ("keys", "values", "cumulative_length"):
                self.register_buffer(f"{part}_{number}", getattr(layer, part))

    def forward(self, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
        logits = self.model(tokens, past_key_values=self.cache, logits_to_keep=1).logits
        return {"logits": logits[0, -1].float()}


def export(model: Any, folder: str | Path, slots: int = 2048, quantize: Any = None) -> None:
    example = torch.zeros((1, min(slots, 16)), dtype=torch.int64)
    length = torch.export.Dim("length", max=slots)
    decoder = Decoder(model, slots)
    tegula.torch.export(decoder, (example,), folder, {"tokens": {1: length}}, quantize=quantize)


def write_vocabulary(tokenizer: Any, path: Path) -> None:
    """For each token, a byte with its length and then its bytes."""
    # The tokenizer spells the bytes that do not print with the characters from 256 on.
    printing = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printing]
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    spelled = [bytes(c if c < 256 else others[c - 256] for c in map(ord, each)) for each in tokens]
    path.write_bytes(b"".join(bytes([len(each)]) + each for each in spelled))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--quantize", choices=["int8", "int4"])
    options = parser.parse_args()
    smollm2 = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=options.dtype)
    export(smollm2.eval(), options.folder, quantize=options.quantize)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    write_vocabulary(tokenizer, options.folder / "vocabulary.bin")
    print("Try: generate", options.folder, 40, *tokenizer("The capital of France is").input_ids)
