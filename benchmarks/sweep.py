"""Looks for cliffs: row workloads over widths, row counts, dtypes, layouts and AVX2."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import torch
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch._inductor.runtime.cache_dir_utils import cache_dir

import norms
import workloads
from chart import draw_chart
from harness import print_table, restart_without_page_faults
from peers import Data, Shape, Workload, compare

FLOOR = 0.8
ROUNDS = 7
CHART = Path(__file__).parent.parent / "build" / "sweep.svg"
WORKLOADS = [
    workloads.ADD_RMS_QUANT,
    workloads.SOFTMAX,
    workloads.PLAIN_LAYER_NORM,
    norms.RMS_NORM_BACKWARD,
    workloads.SWIGLU,
    workloads.COLUMN_SUM,
]
SQUARE = (1024, 1024)
FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}

Cases = dict[str, tuple[Shape, Data]]
# By the label of a case, the speed-up of each workload that takes its dtype.
Panel = dict[str, dict[str, float]]

PANELS: dict[str, Cases] = {
    "Width, at 2M elements": {
        str(width): ((2**21 // width, width), Data())
        for width in (7, 33, 128, 1000, 8191, 32768, 262144)
    },
    "Rows of 64": {
        label: ((rows, 64), Data())
        for label, rows in {"1": 1, "30": 30, "1000": 1000, "30k": 30_000, "1M": 10**6}.items()
    },
    "Dtype, 1024x1024": {label: (SQUARE, Data(dtype)) for label, dtype in FLOATS.items()},
    "Transposed": {
        "1024x1024": (SQUARE, Data(transposed=True)),
        "the same, f32": (SQUARE, Data(torch.float32, transposed=True)),
        "30000x100": ((30_000, 100), Data(transposed=True)),
        "64x32768": ((64, 32768), Data(transposed=True)),
    },
}
AVX2: Cases = {
    "1024x1024": (SQUARE, Data()),
    "the same, f32": (SQUARE, Data(torch.float32)),
    "30000x100": ((30_000, 100), Data()),
}


def takes(workload: Workload, data: Data) -> bool:
    """`tg.nn` has no f64."""
    return data.dtype != torch.float64 or workload is not norms.RMS_NORM_BACKWARD


def measure(cases: Cases) -> Panel:
    return {
        label: {
            workload.title: compare(workload, shape, data, ROUNDS).speed_up
            for workload in WORKLOADS
            if takes(workload, data)
        }
        for label, (shape, data) in cases.items()
    }


def with_avx2() -> Panel:
    """In a process of its own, since PyTorch chooses its instructions as it starts."""
    limits = {"TEGULA_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    # Inductor's cache would give it code that steps by 16 floats, and so wrong results.
    environment = {**os.environ, **limits, "TORCHINDUCTOR_CACHE_DIR": f"{cache_dir()}-avx2"}
    output = subprocess.check_output([sys.executable, __file__], env=environment)
    return dict(json.loads(output))


def cell(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}" + (f" (MISSES {FLOOR})" if ratio < FLOOR else "")


def sweep() -> None:
    panels = {title: measure(cases) for title, cases in PANELS.items()}
    if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        panels["AVX2 for all"] = with_avx2()
    titles = [workload.title for workload in WORKLOADS]
    rows = [
        [f"{title}: {label}", *(cell(ratios.get(name)) for name in titles)]
        for title, panel in panels.items()
        for label, ratios in panel.items()
    ]
    print_table("Speed-up on the best peer, in bf16 unless stated", ["Case", *titles], rows)
    every = [r for panel in panels.values() for ratios in panel.values() for r in ratios.values()]
    print(
        f"\nOf {len(every)} cases, {sum(ratio < FLOOR for ratio in every)} fall below {FLOOR}x. "
        f"The geometric mean is {statistics.geometric_mean(every):.2f}x."
    )
    CHART.parent.mkdir(exist_ok=True)
    CHART.write_text(draw_chart(panels, titles, FLOOR), encoding="utf-8")
    print(f"The chart is in {CHART}.", file=sys.stderr)


if __name__ == "__main__":
    restart_without_page_faults()
    assert "avx2" in str(pick_vec_isa()), "Inductor is not held to AVX2"
    torch.manual_seed(0)
    print(json.dumps(measure(AVX2)))
