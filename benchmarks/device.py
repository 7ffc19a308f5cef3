"""Whole language models run eagerly on the "tegula" device, against PyTorch on the CPU.

A process of its own, since the device must be imported before any backward pass.
"""

import copy
import itertools

import torch

import tegula.torch.device
from harness import duration, print_table, race, restart_without_page_faults, verdict
from models import MODELS, STEPS, build

TARGET = 1.0
# With the error that is allowed, as a share of the largest result.
DTYPES = {"f32": (torch.float32, 1e-4), "bf16": (torch.bfloat16, 5e-2)}


def main() -> None:
    device = tegula.torch.device.module
    device.set_option("memory", "host")
    device.set_option("strict", True)
    rows = []
    for label, name in itertools.product(DTYPES, MODELS):
        dtype, tolerance = DTYPES[label]
        on_cpu = build(name).to(dtype)
        models = {"tegula": copy.deepcopy(on_cpu).to("tegula"), "eager": on_cpu}
        for step, make_step in STEPS.items():
            contenders = {each: make_step(model, model) for each, model in models.items()}
            expected = contenders["eager"]()
            error = (contenders["tegula"]().cpu() - expected).abs().max()
            assert error <= tolerance * expected.abs().max()
            own, eager = race(contenders, device.synchronize).values()
            ratio = verdict(eager / own, TARGET, suffix="x")
            rows.append([f"{name}, {label}, {step}", duration(own), duration(eager), ratio])
    header = ["Case", "Tegula", "Eager", "Speed-up on eager"]
    print_table('Models on the `"tegula"` device', header, rows)


if __name__ == "__main__":
    restart_without_page_faults()
    main()
