"""Which operators autocast changes on the device: those that it changes on CUDA.

PyTorch lists them only as macros, in a header that takes too long to compile.
"""

import re

import torch

from tegula.torch.device import _shim

RULES = ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE")
"""In the order of the C++ kernels."""


def read_rules() -> dict[str, str]:
    """The rule of each overload, such as `sum.dim_IntList`."""
    header = (_shim.TORCH / "include/ATen/autocast_mode.h").read_text().replace("\\\n", " ")
    # On CUDA these are given a dtype, through other overloads. The result is the same.
    rules = dict.fromkeys(re.findall(r'"(norm\.\w+)"', header), "FP32")
    # CUDA refuses this one, for its gradient in float16.
    rules["binary_cross_entropy"] = "FP32"
    rules["linalg_matrix_sqrth"] = "FP32"  # which the header leaves out
    for rule in RULES:
        macro = re.search(rf"#define AT_FORALL_{rule}\(_\)(.*)", header)
        if macro is None:
            raise ImportError(
                f"the Tegula device does not know how PyTorch {torch.__version__} lists its "
                "autocast rules. Update Tegula, or use an earlier PyTorch."
            )
        for op, overload in re.findall(r"_\((\w+)(?:,\s*(\w+))?\)", macro[1]):
            rules[f"{op}.{overload}" if overload else op] = rule
    return rules


def register(rules: dict[str, str]) -> None:
    for op, rule in rules.items():
        _shim.call("tegula_autocast", op.encode(), RULES.index(rule))
