"""`verify` follows floats that accumulate at duplicate indices, whose order is open."""

import numpy as np
import pytest

import tegula as tg
from gpu_calls import on_gpu


@tg.jit
def accumulate(x, index, source):
    sums = tg.index_add(x, 0, index, tg.exp(source), mask=index > 0)
    rows, factors = index.reshape(-1, 1).expand(-1, 5), source.reshape(-1, 5) / 100 + 1
    return sums, sums.argmax(-1), tg.scatter(x, 0, rows, factors, reduce="multiply")


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_any_order_of_duplicates_passes(target):
    random = np.random.default_rng(0)
    x, source = (random.standard_normal(shape, np.float32) for shape in [(3, 5), (70, 9, 5)])
    index = random.integers(0, 3, (70, 9))
    call = on_gpu if target == "cuda" else lambda function, *arguments: function(*arguments)
    call(accumulate.verify, x, index, source)

    expected = x.astype(np.float64)
    np.add.at(expected, index[index > 0], np.exp(source[index > 0].astype(np.float64)))
    np.testing.assert_allclose(call(accumulate, x, index, source)[0], expected, rtol=1e-5)
