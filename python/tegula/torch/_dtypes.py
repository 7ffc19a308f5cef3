"""PyTorch's names for Tegula's dtypes."""

import torch

import tegula as tg

# Those that PyTorch lacks cross as bytes.
_RENAMED = {
    "float4_e2m1": "float4_e2m1fn_x2",
    "float8_e8m0": "float8_e8m0fnu",
    "hifloat8": "uint8",
    "int4": "uint8",
    "uint4": "uint8",
}
_DTYPES = [value for value in vars(tg).values() if isinstance(value, tg.DType)]


def storage_dtype(dtype: tg.DType) -> torch.dtype:
    """The dtype of a tensor that holds elements of `dtype`."""
    held: torch.dtype = getattr(torch, _RENAMED.get(dtype.name, dtype.name))
    return held


def torch_dtype(value: object) -> torch.dtype | None:
    """PyTorch's equal of one of our dtypes or NumPy's, if it has one."""
    if isinstance(value, torch.dtype):
        return value
    held = next((storage_dtype(dtype) for dtype in _DTYPES if dtype == value), None)
    return None if held is torch.uint8 and tg.uint8 != value else held
