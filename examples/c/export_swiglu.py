"""Exports a function for run_plans.c: python export_swiglu.py <folder>"""

import sys

import numpy as np

import tegula as tg


def swiglu(gate: tg.Tensor, up: tg.Tensor, scale: float) -> tg.Tensor:
    return gate * tg.sigmoid(gate) * up * scale


# With dynamic=True, the example's sizes do not matter: only its dtypes, ranks and layouts do.
example = np.ones((2, 8), np.float32)
tg.jit(swiglu, dynamic=True).compile(example, example, 1.0).export(sys.argv[1])
