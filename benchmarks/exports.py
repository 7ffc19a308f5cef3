"""Exported models: an encoder against ONNX Runtime, and a decoder against a read of its weights."""

import functools
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

import ceilings
import tegula as tg
import tegula.torch
from harness import duration, print_table, race, ratio

DECODER = runpy.run_path(str(Path(__file__).parents[1] / "examples/cpp/export_smollm2.py"))
DECODED_TOKENS = 32


def onnx_session(model: Any, example: tuple[torch.Tensor, ...], path: Path) -> Any:
    """For just these sizes. Its threads stop spinning after a run, as they would take our cores."""
    torch.onnx.export(model, example, path, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tg.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def encoder_row(model: Any, plan: tg.Plan, shape: tuple[int, int], folder: Path) -> list[str]:
    ids, mask = torch.randint(1000, 20000, shape), torch.ones(shape, dtype=torch.int64)
    session = onnx_session(model, (ids, mask), folder / "model.onnx")
    given = {"input_ids": ids.numpy(), "attention_mask": mask.numpy()}
    contenders: dict[str, Callable[[], Any]] = {
        "ours": lambda: plan(**given)[0],
        "peer": lambda: session.run(None, given)[0],
    }
    for contender in contenders.values():
        np.testing.assert_allclose(contender(), model(ids, mask)[0], atol=1e-4)
    own, peer = race(contenders).values()
    return ["x".join(map(str, shape)), duration(own), duration(peer), ratio(peer / own)]


@torch.no_grad()
def exported_encoder() -> None:
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    sizes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    example = torch.ones(2, 4, 64, dtype=torch.int64).unbind()
    with tempfile.TemporaryDirectory() as folder:
        tegula.torch.export(model, example, folder, (sizes, sizes))
        plan = tg.Plan.load(folder)
        rows = [
            encoder_row(model, plan, shape, Path(folder)) for shape in ((1, 16), (3, 50), (8, 128))
        ]
    print_table("Exported MiniLM, f32", ["Tokens", "Tegula", "ONNX Runtime", "Speed-up"], rows)


def decoder_rows(
    plans: dict[str, tg.Plan], sizes: dict[str, int], prompt: np.ndarray
) -> list[list[str]]:
    def start_again(name: str) -> None:
        if name in plans:
            plans[name].reset_state()
            plans[name](prompt)

    def decode(plan: tg.Plan) -> None:
        for _ in range(DECODED_TOKENS):
            plan(prompt[:, :1])

    contenders: dict[str, Callable[[], object]] = {}
    for name, plan in plans.items():
        contenders[name] = functools.partial(decode, plan)
        contenders[f"read {name}"] = ceilings.reader(sizes[name])
    times = race(contenders, prepare=start_again)
    times |= {name: times[name] / DECODED_TOKENS for name in plans}
    return [
        [
            f"{name}, {size / 1e6:.0f} MB",
            str(prompt.size),
            f"{1 / times[name]:.0f}",
            f"{size / times[f'read {name}'] / 1e9:.0f} GB/s",
            f"{times[f'read {name}'] / times[name]:.2f}",
            ratio(times["bf16"] / times[name]),
        ]
        for name, size in sizes.items()
    ]


@torch.no_grad()
def exported_decoder() -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(DECODER["NAME"], dtype="bfloat16")
    short, long = (np.random.default_rng(0).integers(40000, size=(1, n)) for n in (64, 1000))
    plans, sizes = {}, {}
    for name in ("bf16", "int8", "int4"):
        with tempfile.TemporaryDirectory() as folder:
            DECODER["export"](model.eval(), folder, quantize=None if name == "bf16" else name)
            (weights,) = Path(folder).glob("*.safetensors")
            plans[name], sizes[name] = tg.Plan.load(folder), weights.stat().st_size
        (logits,), expected = plans[name](short), model(torch.tensor(short)).logits[0, -1].float()
        assert np.corrcoef(logits, expected)[0, 1] > (0.8 if name == "int4" else 0.98)
    rows = [row for prompt in (short, long) for row in decoder_rows(plans, sizes, prompt)]
    header = ["Weights", "Prompt", "Tokens a second", "A plain read", "Share of it"]
    print_table("Exported SmolLM2-135M, decode", [*header, "Speed-up on bf16"], rows)


BENCHMARKS = (exported_encoder, exported_decoder)
