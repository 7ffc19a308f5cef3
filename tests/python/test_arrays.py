"""Arrays on the way in and out."""

import sys

import numpy as np
import pytest
import torch

import tegula as tg
from fuzz.arrays import DTYPES, numpy_dtype


def test_every_dtype_crosses_in_both_frameworks():
    reverse = tg.jit(lambda *xs: [x[::-1] for x in xs])
    arrays = [np.array([0, 1, 1]).astype(numpy_dtype(name)) for name in DTYPES]
    tensors = [torch.tensor([0, 1, 1]).to(getattr(torch, name)) for name in DTYPES]
    for given in (arrays, tensors):
        for name, x, result in zip(DTYPES, given, reverse(*given), strict=True):
            assert (type(result), result.dtype) == (type(x), x.dtype)
            assert getattr(tg, name) == x.dtype
            assert result.tolist() == x.tolist()[::-1]


def test_any_pytorch_argument_makes_the_results_tensors():
    result = tg.add(np.ones(2, np.float32), torch.ones(2))
    assert result.tolist() == [2, 2]
    assert result.resize_(100).shape == (100,)
    assert isinstance(tg.zeros(2), np.ndarray)


def test_results_own_their_memory_and_calls_leak_no_reference():
    x = np.arange(1000.0)
    function = tg.jit(lambda x: x + 1)
    kept = function(x)[::2]
    references = sys.getrefcount(x)
    for _ in range(10):
        function(x * 0)[:] = -1
        function(x)
    assert np.array_equal(kept, x[::2] + 1)
    assert sys.getrefcount(x) == references


def test_arrays_that_need_converting_are_read_but_not_written():
    records = np.zeros(3, [("tag", "u1"), ("value", "f4")])
    records["value"] = [1, 2, 3]
    negated = torch.tensor([0 - 1j, 0 - 2j, 0 - 3j]).conj().imag
    for x in (np.array([1, 2, 3], ">f4"), records["value"], negated):
        assert tg.mul(x, 2).tolist() == [2, 4, 6]
        with pytest.raises(tg.InvalidValueError, match="cannot write"):
            tg.copy_(x, 0)
        assert x.tolist() == [1, 2, 3]


def test_an_equal_dtype_object_is_shared_not_copied():
    x = np.zeros(2, np.longlong)
    assert tg.copy_(x, 5) is x
    assert x.tolist() == [5, 5]


def test_any_nonzero_byte_is_true():
    x = np.array([0, 1, 2, 255], np.uint8).view(bool)
    assert tg.clone(x).view(np.uint8).tolist() == [0, 1, 1, 1]


def test_other_dlpack_producers_are_read():
    class Producer:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    assert tg.neg(Producer(np.arange(3))).tolist() == [0, -1, -2]


def test_gradients_are_never_silently_lost():
    weight = torch.nn.Parameter(torch.ones(2))
    assert tg.neg(weight).requires_grad
    with pytest.raises(tg.InvalidValueError, match="'x' requires gradients"):
        tg.neg.reference(weight)
    with torch.no_grad():
        assert type(tg.neg(weight)) is torch.Tensor

    saved = torch.ones(2)
    loss = (weight * saved).sum()
    tg.copy_(saved, 5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_pytorch_modes_do_not_disturb_a_call():
    x = torch.ones(2, 3)
    with torch.device("meta"):
        assert tg.sum(x, 1).tolist() == [3, 3]
    with torch.inference_mode():
        assert tg.copy_(torch.ones(2), 3).tolist() == [3, 3]
    tiny = torch.tensor([1e-40])
    torch.set_flush_denormal(True)
    try:
        doubled = tg.add(tiny, tiny)
    finally:
        torch.set_flush_denormal(False)
    assert doubled.item() == 2 * tiny.item() > 0


def freed(offset):
    tensor = torch.ones(100)[offset:]
    tensor.untyped_storage().resize_(0)
    return tensor


UNUSABLE = {
    "complex": (lambda: np.ones(2, complex), "complex128"),
    "strings": (lambda: np.array(["a"]), "<U1"),
    "objects": (lambda: np.array([None]), "object"),
    "masked": (lambda: np.ma.masked_array([1.0], [True]), "masked array"),
    "nine dims": (lambda: np.ones([1] * 9), "9 dims"),
    "complex tensor": (lambda: torch.ones(2, dtype=torch.complex64), "complex64"),
    "nine-dim tensor": (lambda: torch.ones([1] * 9), "9 dims"),
    "sparse": (lambda: torch.eye(2).to_sparse(), "not a dense tensor"),
    "meta": (lambda: torch.ones(2, device="meta"), "meta"),
    "freed": (lambda: freed(0), "no data"),
    "freed view": (lambda: freed(50), "no data"),
    "mutable object": (lambda: {1}, "could change"),
}


@pytest.mark.parametrize("case", UNUSABLE)
def test_unusable_arguments_are_refused(case):
    make, part = UNUSABLE[case]
    argument = make()
    with pytest.raises(
        tg.Error, match=rf"\[neg\] the argument 'x' .*{part}.*\n  at .*test_arrays.py"
    ):
        tg.neg(argument)
