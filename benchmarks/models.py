"""Language models and their steps; their speed on a GPU, and the time that compiling them takes."""

import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

import tegula.torch
from harness import duration, print_table, race, ratio, verdict

LENGTHS = {"cpu": 128, "cuda": 2048}
MODELS = ("distilgpt2", "Llama")
Step = Callable[[], torch.Tensor]


def build(name: str) -> Any:
    """With random weights, which cost what trained ones do, and without dropout."""
    torch.manual_seed(0)
    if name == "distilgpt2":
        config = transformers.GPT2Config(n_layer=6)
    elif name == "Wide Llama":
        # Four of the layers of Llama 3.2 1B.
        sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 4}
        config = transformers.LlamaConfig(
            vocab_size=128256, tie_word_embeddings=True, num_key_value_heads=8, **sizes
        )
    else:
        # Six of the layers of SmolLM2-135M.
        sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 6}
        heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
        config = transformers.LlamaConfig(
            vocab_size=49152, tie_word_embeddings=True, **sizes, **heads
        )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tokens_for(model: Any, length: int | None = None) -> torch.Tensor:
    length = length or LENGTHS.get(model.device.type, LENGTHS["cpu"])
    seeded = torch.Generator().manual_seed(length)
    return torch.randint(model.config.vocab_size, (1, length), generator=seeded).to(model.device)


def prefill(model: Any, run: Callable[..., Any]) -> Step:
    tokens = tokens_for(model)
    return torch.no_grad()(lambda: run(tokens).logits)


def decode(model: Any, run: Callable[..., Any]) -> Step:
    with torch.no_grad():
        cache = model(tokens_for(model)).past_key_values
    saved = [(layer.keys, layer.values) for layer in cache.layers]
    token = tokens_for(model, 1)

    @torch.no_grad()
    def step() -> Any:
        for layer, (keys, values) in zip(cache.layers, saved, strict=True):
            layer.keys, layer.values = keys, values
        return run(token, past_key_values=cache).logits

    return step


def train(model: Any, run: Callable[..., Any]) -> Step:
    """Forward and backward. An optimiser would add the same time to each."""
    tokens = tokens_for(model)

    def step() -> Any:
        model.zero_grad()
        run(tokens, labels=tokens, use_cache=False).loss.backward()
        return model.get_input_embeddings().weight.grad

    return step


STEPS = {"prefill": prefill, "decode": decode, "training": train}


def step_on(backend: str, model: Any, step: str) -> Step:
    run = model if backend == "eager" else torch.compile(model, backend=backend, dynamic=False)
    return STEPS[step](model, run)


def replayed_step(backend: str, model: Any, step: str) -> Step:
    """With CUDA graphs. The first calls warm up and capture."""
    compiled = torch.compile(model, backend=backend, mode="reduce-overhead", dynamic=False)
    run = STEPS[step](model, compiled)

    def replay() -> torch.Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return run()

    for _ in range(5):
        replay()
    return replay


def gpu_model_speed(steps: Sequence[str]) -> None:
    """Each result may be twice as far from the f32 model's as eager's is."""
    with torch.device("cuda"):
        model = build("Wide Llama").bfloat16()
    rows = []
    for step in steps:
        torch.compiler.reset()
        expected = step_on("eager", copy.deepcopy(model).float(), step)()
        contenders = {each: step_on(each, model, step) for each in ("tegula", "eager", "inductor")}
        for backend in ("tegula", "inductor"):
            contenders[f"{backend} replayed"] = replayed_step(backend, model, step)
        errors = {name: (run() - expected).norm() for name, run in contenders.items()}
        assert all(error <= 2 * errors["eager"] for error in errors.values()), errors
        assert not tegula.torch.report(clear=True).fallbacks
        times = race(contenders, torch.cuda.synchronize)
        own, eager, inductor, own_replayed, replayed = times.values()
        speed_ups = min(eager, inductor) / own, min(eager, inductor, replayed) / own_replayed
        rows.append([step, *map(duration, times.values()), *map(ratio, speed_ups)])
    header = ["Step", "Tegula", "Eager", "Inductor", "Tegula, in graphs", "Inductor, in graphs"]
    header += ["Speed-up on best peer", "Speed-up in graphs"]
    print_table("Llama by `torch.compile`, bf16", header, rows)


def seconds_in_backend(backend: str, name: str) -> list[float]:
    """For each step in turn. What either backend sets up once is paid before, on a small graph."""
    torch.compile(lambda x: x.sin() + 1, backend=backend)(torch.ones(8))
    model, seconds = build(name), []
    for step in STEPS:
        torch.compiler.reset()
        torch._dynamo.utils.compilation_time_metrics.clear()
        tegula.torch.report(clear=True)
        start = time.perf_counter()
        step_on(backend, model, step)()
        whole = time.perf_counter() - start
        if backend == "tegula":
            own = sum(graph.compile_seconds for graph in tegula.torch.report().graphs)
        else:
            own = sum(torch._dynamo.utils.compilation_time_metrics["compile_fx_inner"])
        seconds += [own, whole]
    return seconds


def cold(backend: str, name: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        caches = {f"{each}_CACHE_DIR": f"{folder}/{each}" for each in ("TEGULA", "TORCHINDUCTOR")}
        command = [sys.executable, __file__, backend, name]
        done = subprocess.run(command, env=os.environ | caches, check=True, stdout=subprocess.PIPE)
    return list(json.loads(done.stdout))


def model_compile_time() -> None:
    rows = []
    for name in MODELS:
        ours, theirs = cold("tegula", name), cold("inductor", name)
        for number, step in enumerate(STEPS):
            times = [*ours[2 * number :][:2], *theirs[2 * number :][:2]]
            share = verdict(times[0] / times[2], 0.5, at_most=True)
            rows.append([f"{name}, {step}", *map(duration, times), share])
    header = ["Case", "Tegula", "Its first call", "Inductor", "Its first call", "Time ratio"]
    print_table("Cold compile of the backend alone", header, rows)


if __name__ == "__main__":
    print(json.dumps(seconds_in_backend(*sys.argv[1:])))
