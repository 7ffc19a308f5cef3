"""Calling jit functions: arguments, results, specialisation, the cache and threads."""

import collections
import dataclasses
import gc
import inspect
import math
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tegula as tg


def counted(body, **options):
    """`body` jitted, and a list that grows by one with each trace."""
    traces = []

    def noting(*args, **kwargs):
        traces.append(None)
        return body(*args, **kwargs)

    return tg.jit(noting, **options), traces


def ramp(*shape):
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


def test_batches_compile_once_in_all_and_a_second_process_compiles_nothing(fresh_process):
    code = """
        f = tg.jit(lambda x, w: tg.softmax(x * w, -1))
        for rows in {}:
            assert np.allclose(f(np.ones((rows, 50), "f"), np.ones(50, "f")), 0.02)
        print(*tg.stats())
    """
    assert fresh_process(code.format((1, 3, 17, 1000))) == "1 0 4"
    assert fresh_process(code.format((1000, 0, 1))) == "0 1 2"


def test_no_compile_refuses_new_kernels_only(fresh_process):
    code = """
        x = np.ones(3)
        tg.neg(x)
        with tg.no_compile():
            tg.jit(lambda x: -x)(x)
            tg.exp.reference(x)
            try:
                tg.exp(x)
            except tg.CompileError as error:
                print("refused")
        print(round(tg.exp(x)[0], 3), tg.stats().compiles)
    """
    assert fresh_process(code) == "refused\n2.718 2"


def test_the_last_size_is_constant_for_four_values_with_the_same_bits_after():
    function, traces = counted(lambda x: tg.softmax(x, -1))
    static = tg.jit(lambda x: tg.softmax(x, -1), dynamic=False)
    for seen, width in enumerate([5, 6, 7, 8, 9, 10, 300, 5], 1):
        x = np.sin(ramp(3, width))
        assert function(x).tobytes() == static(x).tobytes()
        assert len(traces) == min(seen, 5)


@pytest.mark.parametrize(("dynamic", "count"), [(True, 1), (None, 2), (False, 3)])
def test_dynamic_chooses_which_sizes_specialise(dynamic, count):
    function, traces = counted(lambda x: x + 1, dynamic=dynamic)
    for shape in [(2, 3), (4, 3), (4, 5)]:
        assert np.array_equal(function(ramp(*shape)), ramp(*shape) + 1)
    assert len(traces) == count


def test_a_size_that_python_needs_is_guarded():
    function, traces = counted(lambda x: x * 2 if x.shape[0] > 8 else x * len(x))
    for rows, factor, count in [(9, 2, 1), (100, 2, 1), (3, 3, 2), (4, 4, 3), (3, 3, 3)]:
        assert np.array_equal(function(ramp(rows, 2)), ramp(rows, 2) * factor)
        assert len(traces) == count


def test_broadcasting_unifies_sizes_and_specialises_a_one_only_against_another_size():
    function, traces = counted(lambda x, y: x + y)
    for a, b, count in [(1, 1, 1), (5, 5, 1), (0, 0, 1), (1, 5, 2), (1, 7, 2), (7, 1, 3)]:
        assert np.array_equal(function(ramp(a, 2), ramp(b, 2)), ramp(a, 2) + ramp(b, 2))
        assert len(traces) == count
    with pytest.raises(ValueError, match=r"\[2, 2\] and \[3, 2\]"):
        function(ramp(2, 2), ramp(3, 2))


def test_floats_are_run_time_values_and_other_arguments_specialise():
    function, traces = counted(lambda x, k: x * (k if not isinstance(k, str) else len(k)))
    calls = [(0.5, 1), (2.0, 1), (np.float32(3), 1), (2, 2), (3, 3), (True, 4), (1, 5), ("ab", 6)]
    for k, count in calls:
        assert function(np.ones(1), k) == (2 if k == "ab" else k)
        assert len(traces) == count


def test_a_float_that_python_needs_is_guarded():
    function, traces = counted(lambda x, p: x * math.sqrt(p) if p > 0 else x)
    for p, expected, count in [(4.0, 2, 1), (9.0, 3, 2), (4.0, 2, 2), (0.0, 1, 3), (-5.0, 1, 3)]:
        assert function(np.ones(1), p) == expected
        assert len(traces) == count


def test_run_time_scalars_follow_python():
    def arithmetic(n: tg.Size, m: "tg.Size", a):
        traces.append(None)
        whole = [
            n + m,
            n - m,
            n * m,
            n // m,
            n % m,
            -n,
            abs(n),
            n**2,
            n < m,
            n == m,
            (n > 0) & (m > 0),
        ]
        return [
            *whole,
            n / m,
            a * n,
            a - 1,
            2 / a,
            a // m,
            a % m,
            a**2,
            -a,
            a >= n,
            isinstance(a, float),
        ]

    traces = []
    function = tg.jit(arithmetic)
    calls = [(7, 2, 0.3), (-7, 2, -2.5), (7, -2, 1e9), (0, 5, 7.0), (3, 3, -0.1)]
    results = [function(*call) for call in calls]
    assert len(traces) == 1
    assert repr(results) == repr([arithmetic(*call) for call in calls])
    with pytest.raises(ZeroDivisionError):
        function(1, 0, 1.0)


def test_defaults_keywords_and_positions_share_one_trace():
    @tg.jit
    def affine(x, /, scale=2.0, *, shift=0.0):
        """Scales and shifts."""
        traces.append(None)
        return x * scale + shift

    traces, x = [], np.ones(1)
    assert [affine(x), affine(x, 3.0), affine(x, shift=1.0, scale=5.0)] == [2, 3, 6]
    assert len(traces) == 1
    assert (affine.__name__, affine.__doc__) == ("affine", "Scales and shifts.")
    assert str(inspect.signature(affine)) == "(x, /, scale=2.0, *, shift=0.0)"


def test_arguments_and_results_nest():
    Pair = collections.namedtuple("Pair", "low high")

    @dataclasses.dataclass(frozen=True)
    class Options:
        activation: object
        dim: int

    @tg.jit
    def nested(pair, options, *more, **named):
        total = options.activation(pair.low + pair.high + sum(more) + named["extra"]["b"][0])
        return {"pair": Pair(total, total.sum(options.dim)), "rest": [None, "text", total.shape]}

    x = ramp(2, 3)
    result = nested(Pair(x, x), Options(tg.neg, 1), x, 1.0, extra={"b": [x]})
    assert result["pair"].high.tolist() == [-15, -51]
    assert result["rest"] == [None, "text", (2, 3)]


def test_a_returned_argument_is_itself_and_a_clone_is_not():
    x = ramp(3)
    same, copy, again = tg.jit(lambda x: (x, *[x.clone()] * 2))(x)
    assert same is x
    assert copy is again
    assert not np.shares_memory(copy, x)


def test_jit_functions_inline():
    inner = tg.jit(lambda x, k=2: x * k)
    plan = tg.jit(lambda x: inner(inner(x), k=3) + 1).compile(ramp(4))
    assert len(plan.kernels) == 1
    assert plan(ramp(4)).tolist() == [1, 7, 13, 19]


def test_a_plan_takes_only_its_own_kind_of_call():
    plan = tg.jit(lambda x, k: x * k).compile(ramp(2, 3), 2, target="cpu")
    assert np.array_equal(plan(ramp(9, 3), k=2), ramp(9, 3) * 2)
    for arguments in [(ramp(2, 4), 2), (ramp(2, 3), 3), (ramp(3, 2).T, 2), (np.ones((2, 3)), 2)]:
        with pytest.raises(tg.InvalidValueError, match="arguments differ"):
            plan(*arguments)


def test_verify_leaves_arguments_alone_and_reference_writes_them():
    function = tg.jit(lambda x: tg.copy_(x[1:], x[:-1]))
    x = ramp(4)
    function.verify(x)
    assert x.tolist() == [0, 1, 2, 3]
    function.reference(x)
    assert x.tolist() == [0, 0, 1, 2]


def test_overlapping_arguments_give_the_sequential_result():
    def update(a, b):
        a += b
        b *= a
        return a + b

    function = tg.jit(update)
    picks = [(0, 200), (0, 0), (0, 1), (1, 0), (0, 200), (0, 50)]
    for first, second in picks:
        ours, theirs = np.sin(ramp(300)), np.sin(ramp(300))
        result = function(ours[first : first + 100], ours[second : second + 100])
        assert np.array_equal(
            result, update(theirs[first : first + 100], theirs[second : second + 100])
        )
        assert np.array_equal(ours, theirs)


def test_threads_may_trace_compile_and_run_at_once():
    function = tg.jit(lambda x, k: (x * k).sum(-1))

    def work(seed):
        x = ramp(1 + seed % 40, 3 + seed % 2)
        return np.array_equal(function(x, seed % 3), (x * (seed % 3)).sum(-1))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(2000)))


def test_other_threads_run_while_a_kernel_compiles(fresh_process, tmp_path):
    # This compiler waits for a file that only another Python thread makes.
    compiler = tmp_path / "waiting-compiler"
    compiler.write_text(
        '#!/bin/sh\ntouch "$0.started"\nuntil [ -e "$0.go" ]; do sleep 0.05; done\nexec g++ "$@"\n'
    )
    compiler.chmod(0o700)
    code = """
        import os, threading, time
        def answer():
            while not os.path.exists(os.environ["CXX"] + ".started"):
                time.sleep(0.01)
            open(os.environ["CXX"] + ".go", "w").close()
        threading.Thread(target=answer).start()
        print(tg.neg(np.ones(1)))
    """
    assert fresh_process(code, CXX=str(compiler)) == "[-1.]"


def test_other_threads_run_while_a_kernel_runs(threads):
    threads(1)
    out = np.zeros(2**22)
    function = tg.jit(lambda out: tg.copy_(out, tg.fmod(out + 1e300, 7.0) * 0 + 1))
    function.compile(out)
    worker = threading.Thread(target=function, args=(out,))
    worker.start()
    saw_it_half_done = False
    while worker.is_alive() and not saw_it_half_done:
        saw_it_half_done = out[0] == 1 and out[-1] == 0
    worker.join()
    assert saw_it_half_done


def test_a_forked_child_runs_kernels(fresh_process):
    code = """
        import os
        tg.set_num_threads(2)
        x = np.ones((1000, 1000))
        tg.exp(x)
        if os.fork() == 0:
            os._exit(0 if tg.exp(x).shape == x.shape and tg.sum(x) == 1e6 else 1)
        print(os.wait()[1])
    """
    assert fresh_process(code) == "0"


def test_functions_are_collected_and_ops_pickle():
    def make():
        function = tg.jit(lambda x, again: function(x, False) if again else x + 1)
        function(ramp(1), True)
        return weakref.ref(function)

    reference = make()
    gc.collect()
    assert reference() is None
    assert pickle.loads(pickle.dumps([tg.exp, tg.int8])) == [tg.exp, tg.int8]


def test_an_empty_tuple_of_dims_means_what_it_does_in_pytorch():
    import torch

    x = torch.tensor([[0.0, 2.0]])
    for name in ("sum", "amax", "any", "all", "squeeze", "flip"):
        assert torch.equal(getattr(tg, name).reference(x, ()), getattr(torch, name)(x, ()))


def test_equal_static_arguments_that_trace_differently_do_not_share_a_trace():
    @dataclasses.dataclass(frozen=True)
    class Options:
        factor: object

    scale = tg.jit(lambda x, options: x * options.factor)
    x = np.array([100], np.int8)
    results = [scale.reference(x, Options(factor)).item() for factor in (2, 2.0, 0.0, -0.0)]
    assert repr(results) == "[-56, 200.0, 0.0, -0.0]"
    for mutable in (Options({2}), Options):
        with pytest.raises(tg.InvalidTypeError, match="could change"):
            scale(x, mutable)


def test_a_step_over_a_list_must_write_to_its_tensors():
    def in_place(weights, steps):
        for i, step in enumerate(steps):
            weights[i] -= step

    def rebinding(weights, steps):
        weights[0] = weights[0] - steps[0]

    weights = list(ramp(40, 2))
    tg.jit(in_place)(weights, [weights[0] + 1] * 40)
    assert np.array_equal(weights, ramp(40, 2) - [1, 2])
    with pytest.raises(tg.TraceError, match="changed a list"):
        tg.jit(rebinding)(weights, weights)


def test_compile_passes_on_an_array_named_target():
    loss = tg.jit(lambda x, target: x - target)
    assert loss.compile(x=ramp(2), target=ramp(2))(ramp(2), ramp(2) + 1).tolist() == [-1, -1]
