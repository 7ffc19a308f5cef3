"""Runs an operator on NumPy arrays, and compares it with its reference."""

import ml_dtypes
import numpy as np
import torch

import tegula.torch  # noqa: F401
from gpu_calls import map_leaves
from tegula.torch._operator import OPERATORS

from . import references
from .cases import CASES

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]
ops = torch.ops.tegula


def function_of(name, overload="default"):
    return OPERATORS[getattr(getattr(ops, name), overload)].function


def converted(arguments, old, new):
    def convert(each):
        return each.astype(new) if isinstance(each, np.ndarray) and each.dtype == old else each

    return map_leaves(convert, arguments)


def strided_like(original, array):
    """`astype` closes the gaps of a view. This opens some again."""
    if not isinstance(array, np.ndarray) or original.flags.forc:
        return array
    return np.stack([array, array], -1)[..., 0]


def check(name, arguments, dtype, run):
    """`run` takes the arguments, and gives what the operator returns."""
    given = list(map(strided_like, arguments, converted(arguments, np.float64, dtype)))
    with np.errstate(all="ignore"):
        expected = getattr(references, name)(*converted(given, dtype, np.float64))
    results = run(*given)
    if name == "apply_adam":
        assert results is None
        results = tuple(given[:3])
    results = results if isinstance(results, tuple) else (results,)
    for got, wanted in zip(results, expected, strict=True):
        is_data = wanted.dtype == np.float64
        assert (got.dtype, got.shape) == (dtype if is_data else wanted.dtype, wanted.shape)
        if is_data:
            # One rounding to the data's dtype, after arithmetic in float32.
            rtol = float(ml_dtypes.finfo(dtype).eps) / 2 + 2e-6
            np.testing.assert_allclose(got.astype(np.float64), wanted, rtol, atol=1e-5)
        elif name == "ifmr":
            np.testing.assert_allclose(got, wanted, 1e-6)
        else:
            assert got.tobytes() == wanted.tobytes()


def as_tensors(arguments, device="cpu"):
    return [
        torch.from_numpy(each.copy()).to(device) if isinstance(each, np.ndarray) else each
        for each in converted(arguments, np.float64, np.float32)
    ]


def sample(name, device="cpu"):
    """The arguments of the operator's main case, for PyTorch."""
    if name == "sub_sample":
        return as_tensors([np.arange(40, dtype=np.int32) % 3 - 1, 12, 0.25], device)
    if name == "random_choice_with_mask":
        return as_tensors([np.arange(35).reshape(5, 7) % 3 == 0, 15], device)
    return as_tensors(CASES[name][0][0], device)
