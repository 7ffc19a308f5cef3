"""Whole models and their recipes through `torch.compile` on the CPU, against eager and Inductor."""

import copy
import functools
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers

import architectures
import tegula.torch
from harness import duration, print_table, race, ratio
from models import MODELS, STEPS, Step, build, tokens_for

BACKENDS = ("tegula", "eager", "inductor")
Compile = Callable[[Any], Any]
Case = Callable[[], Callable[[Compile], Step]]
"""Builds a model, and gives what makes each contender's step."""


def compiler(backend: str) -> Compile:
    return functools.partial(
        torch.compile, backend=backend, dynamic=False, disable=backend == "eager"
    )


def language_model(name: str, step: str, dtype: torch.dtype) -> Callable[[Compile], Step]:
    model = build(name).to(dtype)
    return lambda compiled: STEPS[step](model, compiled(model))


def inference(
    built: Callable[[], architectures.Built], dtype: torch.dtype
) -> Callable[[Compile], Step]:
    torch.manual_seed(0)
    model, given = built()
    model = model.eval().to(dtype)
    given = {
        k: x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x
        for k, x in given.items()
    }

    def step_for(compiled: Compile) -> Step:
        run = compiled(model)
        return torch.no_grad()(lambda: run(**given)[0])

    return step_for


def static_cache(slots: int) -> Callable[[Compile], Step]:
    model = build("Llama")
    prompt, token = tokens_for(model), tokens_for(model, 1)

    @torch.no_grad()
    def step_for(compiled: Compile) -> Step:
        cache, run = (
            transformers.StaticCache(config=model.config, max_cache_len=slots),
            compiled(model),
        )
        model(prompt, past_key_values=cache)

        @torch.no_grad()
        def step() -> Any:
            for layer in cache.layers:
                layer.cumulative_length.fill_(prompt.shape[1])
            return run(token, past_key_values=cache).logits

        return step

    return step_for


def adamw(foreach: bool) -> Callable[[Compile], Step]:
    originals = list(build("Llama").parameters())
    grads = [torch.randn_like(each) for each in originals]

    def step_for(compiled: Compile) -> Step:
        parameters = copy.deepcopy(originals)
        for parameter, grad in zip(parameters, grads, strict=True):
            parameter.grad = grad
        run = compiled(torch.optim.AdamW(parameters, foreach=foreach).step)
        return lambda: run() or parameters[1].detach()

    return step_for


def has_bfloat16_products() -> bool:
    """Without them, PyTorch's bf16 is too slow to be a fair peer."""
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


case = functools.partial
MAIN: dict[str, Case] = {
    **{
        f"{name}, {step}": case(language_model, name, step, torch.float32)
        for name in MODELS
        for step in STEPS
    },
    "Llama, prefill, bf16": case(language_model, "Llama", "prefill", torch.bfloat16),
    "Llama, decode, bf16": case(language_model, "Llama", "decode", torch.bfloat16),
    "BERT, bf16": case(inference, architectures.bert, torch.bfloat16),
    "Llama, decode, static cache of 2048": case(static_cache, 2048),
    "Llama, decode, static cache of 32768": case(static_cache, 32768),
    "AdamW": case(adamw, False),
    "AdamW, `foreach`": case(adamw, True),
}
OTHERS: dict[str, Case] = {
    f"{name}{suffix}": case(inference, built, dtype)
    for name, built in architectures.ARCHITECTURES.items()
    for suffix, dtype in (("", torch.float32), (", bf16", torch.bfloat16))
}


def times_of(each: Case) -> list[float]:
    torch.compiler.reset()
    step_for = each()
    contenders = {backend: step_for(compiler(backend)) for backend in BACKENDS}
    ours, eager, inductor = (step().clone() for step in contenders.values())
    # In bf16 a rounding may choose another expert, so the errors are taken all together.
    error = 1e-4 if eager.dtype == torch.float32 else 5e-2
    assert all((x - eager).norm() <= error * eager.norm() for x in (ours, inductor))
    assert not tegula.torch.report(clear=True).fallbacks
    return list(race(contenders).values())


def table(title: str, cases: Mapping[str, Case]) -> None:
    rows, speed_ups = [], []
    for name, each in cases.items():
        if "bf16" in name and not has_bfloat16_products():
            continue
        own, *peers = times_of(each)
        speed_ups.append(min(peers) / own)
        rows.append([name, *map(duration, (own, *peers)), ratio(speed_ups[-1])])
    print_table(title, ["Case", "Tegula", "Eager", "Inductor", "Speed-up on best peer"], rows)
    mean, lowest = ratio(statistics.geometric_mean(speed_ups)), ratio(min(speed_ups))
    print(f"\nOf {len(rows)} cases, the geometric mean is {mean} and the lowest {lowest}.")


def model_speed() -> None:
    table("Models by `torch.compile`, f32 unless stated", MAIN)


def other_models() -> None:
    table("Other architectures", OTHERS)


def peak_bytes(step: Step) -> int:
    """Of PyTorch's allocator, from which a training graph's plans take all their memory."""
    step()
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events: Any = profile.profiler.kineto_results.events()
    changes = sorted(
        (each.start_ns(), each.nbytes()) for each in events if each.name() == "[memory]"
    )
    return int(torch.tensor([change for _, change in changes]).cumsum(0).max())


def training_memory() -> None:
    rows = []
    for name, checkpoints in ((name, on) for name in MODELS for on in (False, True)):
        torch.compiler.reset()
        model = build(name).train()
        tokens = tokens_for(model, 1024)
        if checkpoints:
            model.gradient_checkpointing_enable({"use_reentrant": False})

        def step(run: Any, model: Any = model, tokens: torch.Tensor = tokens) -> Any:
            run(tokens, labels=tokens, use_cache=False).loss.backward()
            model.zero_grad()

        peaks = [peak_bytes(functools.partial(step, compiler(each)(model))) for each in BACKENDS]
        rows.append([name + ", checkpointed" * checkpoints, *(f"{n >> 20} MB" for n in peaks)])
    print_table("Peak memory of a training step", ["Case", "Tegula", "Eager", "Inductor"], rows)


BENCHMARKS = (model_speed, other_models, training_memory)
