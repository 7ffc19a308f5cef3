"""Flash attention as a tile program, against PyTorch in f64."""

import functools
import inspect
import math

import numpy as np
import pytest
import torch

import tegula as tg
from fuzz.arrays import in_layout

from .fences import Fenced
from .harness import Near, difference
from .numbers import finfo
from .products import operand, wide


def attention(q, k, v, scale):  # each [heads, length, d]
    d = q.shape[2]
    tg.check(k.shape[1] == v.shape[1], "k and v differ in length")
    out = tg.empty(q.shape, dtype=q.dtype)
    for h, i in tg.parallel(q.shape[:2], step=(1, 64)):
        qt = tg.view(q[h], (64, d), (i, 0))
        top, total, acc = tg.full((64, 1), -math.inf), tg.zeros((64, 1)), tg.zeros((64, d))
        for j in tg.loop(0, k.shape[1], 64):
            kt, vt = tg.view(k[h], (64, d), (j, 0)), tg.view(v[h], (64, d), (j, 0))
            s = tg.matmul(qt, kt, trans_b=True, out_dtype=tg.float32) * scale
            new_top = tg.maximum(top, tg.amax(s, dim=-1, keepdim=True))
            p, decay = tg.exp(s - new_top), tg.exp(top - new_top)
            total[...] = total * decay + tg.sum(p, dim=-1, keepdim=True)
            acc[...] = tg.matmul(tg.cast(p, v.dtype), vt, acc=acc * decay, out_dtype=tg.float32)
            top[...] = new_top
        tg.assemble_(out[h], tg.cast(acc / total, q.dtype), (i, 0))
    return out


@functools.cache
def compiled_for(target):
    return tg.jit(lambda given: attention(given["q"], given["k"], given["v"], given["scale"]))


def arguments(heads, queries, keys, d, dtype="float32"):
    lengths = {"q": queries, "k": keys, "v": keys}
    arrays = {name: operand(dtype, (heads, n, d), ord(name)) for name, n in lengths.items()}
    return {**arrays, "scale": d**-0.5}


def expected(q, k, v, scale):
    """Each weight is rounded to the dtype, and carries the f32 error of its score."""

    def weigh(values):
        parts = (torch.from_numpy(wide(x))[None] for x in (q, k, values))
        return torch.nn.functional.scaled_dot_product_attention(*parts, scale=scale)[0].numpy()

    error = float(finfo(q.dtype.name).eps) / 2 + 2.0**-18
    return Near(weigh(v), q.dtype.name, ulps=1, slack=error * weigh(abs(v)))


def check_attention(target, given):
    result = Fenced(target).call(compiled_for(target), given)
    assert difference(result, expected(**given), {}) is None


@pytest.mark.parametrize("d", [64, 80, 128])
def test_one_kernel_serves_every_length(target, d):
    check_attention(target, arguments(3, 63, 63, d))
    # The shim runs one thread at a time, so it gets every key but few queries.
    most_queries = 5 if target.is_simulated else math.inf
    with tg.no_compile():
        for heads, length in [(1, 1), (2, 64), (2, 65), (2, 1000), (1, 4096)]:
            queries = length if length < 1000 else min(length, most_queries)
            check_attention(target, arguments(heads, queries, length, d))


@pytest.mark.every_isa
def test_bfloat16(target):
    for queries, keys in [(63, 63), (1, 200), (130, 1), (0, 7)]:
        check_attention(target, arguments(2, queries, keys, 80, "bfloat16"))


def test_float16_with_heads_inside_tokens(target):
    given = arguments(3, 70, 100, 64, "float16")
    for name in "qk":
        given[name] = given[name].swapaxes(0, 1).copy().swapaxes(0, 1)
    check_attention(target, {**given, "v": in_layout(given["v"], "broadcast")})


def test_scores_far_beyond_the_range_of_exp(target):
    given = arguments(1, 5, 200, 64)
    given["q"], given["k"] = (np.round(40 * given[name]) for name in "qk")
    check_attention(target, given)


def test_the_calculator_agrees_and_finds_no_race():
    given = arguments(2, 65, 70, 8)
    assert difference(tg.jit(attention).reference(**given), expected(**given), {}) is None
    tg.jit(attention).verify(**given)


def test_it_is_one_kernel_without_temporaries(target):
    compile_for = functools.partial(target.call, compiled_for(target).compile)
    plan = compile_for(arguments(2, 1000, 1000, 64))
    assert len(plan.kernels) == 1
    assert "temporary" not in plan.explain()


def test_memory_does_not_grow_with_the_square_of_the_length(fresh_process):
    measure = """
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
x, f = np.ones((1, 8192, 8), np.float32), tg.jit(attention)
f(x[:, :256], x[:, :256], x[:, :256], 1.0)
before = peak()
assert (f(x, x, x, 1.0) == 1).all()
print(peak() - before)
"""
    growth = int(fresh_process(f"import math\n{inspect.getsource(attention)}{measure}"))
    assert growth < 8192**2 // 8


def test_the_same_bits_on_any_number_of_threads(threads):
    given, results = arguments(3, 300, 300, 64), set()
    for count in [1, 2, 5]:
        threads(count)
        results.add(tg.jit(attention)(**given).tobytes())
    assert len(results) == 1


def test_lengths_that_differ_are_refused_on_a_warm_call_too(target):
    given = arguments(2, 9, 9, 64)
    check_attention(target, given)
    with pytest.raises(tg.InvalidValueError, match=r"\[check\] k and v differ in length"):
        target.call(compiled_for(target), {**given, "v": given["v"][:, :8].copy()})
    with pytest.raises(tg.OutOfRangeError, match=r"\[index\]"):
        target.call(compiled_for(target), {**given, "k": given["k"][:1]})
