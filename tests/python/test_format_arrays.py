"""How the 8- and 4-bit dtypes cross to and from each library."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tegula as tg
from cuda_device import to_device, to_host
from ops.formats import FOUR_BITS, ML_DTYPES, STORAGE, random_codes, stored, values_of

TORCH_DTYPES = {
    "float8_e4m3fn": torch.float8_e4m3fn,
    "float8_e5m2": torch.float8_e5m2,
    "float8_e8m0": torch.float8_e8m0fnu,
    "float4_e2m1": torch.float4_e2m1fn_x2,
}
CODES = {dtype: random_codes(dtype, (3, 37)) for dtype in STORAGE}
VALUES = {dtype: values_of(dtype)[codes].astype(np.float32) for dtype, codes in CODES.items()}


@tg.jit
def narrow(values):
    return {dtype: x.to(getattr(tg, dtype)) for dtype, x in values.items()}


@tg.jit
def widen(arrays):
    return {dtype: x.float() for dtype, x in arrays.items()}


def test_dtypes_equal_those_of_the_libraries():
    for dtype, theirs in [*ML_DTYPES.items(), *TORCH_DTYPES.items()]:
        assert getattr(tg, dtype) == theirs
    assert tg.hifloat8 != np.uint8


@pytest.mark.parametrize("how", ["__call__", "reference"])
def test_one_function_gives_each_library_its_own_layout(how):
    arrays = getattr(narrow, how)(VALUES)
    tensors = getattr(narrow, how)({dtype: torch.tensor(x) for dtype, x in VALUES.items()})
    for dtype, codes in CODES.items():
        assert arrays[dtype].dtype == ML_DTYPES.get(dtype, np.uint8)
        assert np.array_equal(arrays[dtype].view(np.uint8), codes)
        assert tensors[dtype].dtype == TORCH_DTYPES.get(dtype, torch.uint8)
        assert np.array_equal(tensors[dtype].view(torch.uint8), stored(codes, dtype))

    for dtype, x in getattr(widen, how)({d: arrays[d][::-1, 1:] for d in ML_DTYPES}).items():
        assert np.array_equal(x, VALUES[dtype][::-1, 1:])
    for dtype, x in getattr(widen, how)({d: tensors[d][::2] for d in TORCH_DTYPES}).items():
        assert np.array_equal(x, np.pad(VALUES[dtype][::2], ((0, 0), (0, dtype in FOUR_BITS))))


def test_verify_takes_packed_arguments_and_results():
    pairs = torch.tensor(stored(CODES["float4_e2m1"], "int4")).view(torch.float4_e2m1fn_x2)
    tg.jit(lambda x: (x[:, 1:], x.T, x[0, 1])).verify(pairs)
    assert torch.equal(tg.clone(pairs).view(torch.uint8), pairs.view(torch.uint8))
    assert tg.clone(pairs[:0]).shape == (0, 19)


def test_writes_reach_a_byte_for_each_element_but_not_packed_elements():
    fill = tg.jit(lambda x: x[1:].copy_(-3))
    x = np.zeros(3, ml_dtypes.int4)
    fill(x)
    assert x.tolist() == [0, -3, -3]
    raw = torch.zeros(3, dtype=torch.uint8)
    with pytest.raises(ValueError, match="float4_e2m1, whose elements share bytes"):
        fill(raw.view(torch.float4_e2m1fn_x2))
    with pytest.raises(ValueError, match="overlap"):
        tg.jit(lambda x, y: (y.copy_(1), x.float()))(raw.view(torch.float4_e2m1fn_x2), raw)


@pytest.mark.cuda
def test_dlpack_on_a_gpu():
    results = narrow({dtype: to_device(x) for dtype, x in VALUES.items()})
    pairs = results.pop("float4_e2m1")
    assert (pairs.dtype, pairs.shape) == (tg.float4_e2m1, (3, 19))
    assert np.array_equal(to_host(tg.cast(pairs, tg.float32))[:, :37], VALUES["float4_e2m1"])
    for dtype, result in results.items():
        array = to_host(result)
        assert array.dtype == (ML_DTYPES[dtype] if dtype in TORCH_DTYPES else np.uint8)
        assert np.array_equal(array.view(np.uint8), stored(CODES[dtype], dtype))
