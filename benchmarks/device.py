"""Whole language models run eagerly on the "tegula" device, against PyTorch on the CPU.

A process of its own, since the device must be imported before any backward pass.
"""

import copy

import tegula.torch.device
from harness import duration, print_table, race, restart_without_page_faults, verdict
from models import MODELS, STEPS, build

TARGET = 0.7


def main() -> None:
    device = tegula.torch.device.module
    device.set_option("memory", "host")
    device.set_option("strict", True)
    rows = []
    for name in MODELS:
        on_cpu = build(name)
        models = {"tegula": copy.deepcopy(on_cpu).to("tegula"), "eager": on_cpu}
        for step, make_step in STEPS.items():
            contenders = {each: make_step(model, model) for each, model in models.items()}
            expected = contenders["eager"]()
            error = (contenders["tegula"]().cpu() - expected).abs().max()
            assert error <= 1e-4 * expected.abs().max()
            own, eager = race(contenders, device.synchronize).values()
            ratio = verdict(eager / own, TARGET, suffix="x")
            rows.append([f"{name}, {step}", duration(own), duration(eager), ratio])
    header = ["Case", "Tegula", "Eager", "Speed-up on eager"]
    print_table('Models on the `"tegula"` device, f32', header, rows)


if __name__ == "__main__":
    restart_without_page_faults()
    main()
