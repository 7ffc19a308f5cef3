"""Each operator against its reference: in the calculator, on the CPU and on the GPU."""

import functools

import numpy as np
import pytest

import tegula as tg
from gpu_calls import on_gpu

from .calls import FLOATS, check, function_of
from .cases import CASES


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", CASES)
def test_in_the_calculator(name, dtype):
    main, others = CASES[name]
    for arguments in main + others:
        check(name, arguments, dtype, function_of(name).reference)


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", CASES)
def test_compiled_once_for_all_sizes(name, target):
    function = tg.jit(function_of(name).__wrapped__, dynamic=True)
    run = function if target == "cpu" else functools.partial(on_gpu, function)
    first, *others = CASES[name][0]
    check(name, first, np.float32, run)
    with tg.no_compile():
        for arguments in others:
            check(name, arguments, np.float32, run)


def test_dropout_compares_whole_words_of_the_published_stream():
    # Random123's known answer for a key and a counter of zero.
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    x, seed = np.ones((2, 2), np.float32), np.zeros(2, np.int64)
    for least in [*words, *(words + 0.5), *(words + 1), 2**32 - 0.5]:
        _, mask, next_seed = function_of("dropout_seeded")(x, seed, float(least) / 2**32)
        assert mask.ravel().tolist() == (words >= least).tolist()
        assert next_seed.tolist() == [0, 1]


def test_a_summed_product_is_rounded_once():
    a = np.array([2048, 1, 1, -2048], np.float16).reshape(4, 1, 1) * np.ones((3, 2), np.float16)
    b = np.array([40, 1, 1, 40], np.float16).reshape(4, 1, 1) * np.ones((2, 5), np.float16)
    assert function_of("bmm_v2").reference(a, b, [3, 5]).tolist() == [[4] * 5] * 3
