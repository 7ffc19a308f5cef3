"""Bad input gets a `tg.Error` with the op, the rule, the actual values and the user's line."""

import inspect

import numpy as np
import pytest

import tegula as tg

CAPTURED = np.ones(3)

BAD_BODIES = [
    (lambda x: x + x[:, :2], ValueError, r"\[add\] shapes \[2, 3\] and \[2, 2\] do not broadcast"),
    (lambda x: tg.softmax(x, 2), IndexError, r"\[softmax\] dim 2 is out of range .* 2 dims"),
    (lambda x: x.sum("rows"), TypeError, r"\[sum\] dim must be an int, got str"),
    (lambda x: x.sum(dims=1), TypeError, r"\[sum\] takes no keyword 'dims'"),
    (lambda x: x & x, TypeError, r"\[bitwise_and\] takes integers or bool, got float32"),
    (lambda x: tg.cast(x, "half"), TypeError, r"\[cast\] dtype must be a dtype .* 'half'"),
    (lambda x: tg.cast(x, tg.int8, rounding="up"), ValueError, r"\[cast\] rounding .* 'up'"),
    (lambda x: x.to(tg.int8) + 300, OverflowError, r"\[add\] the integer 300 does not fit int8"),
    (lambda x: x.reshape(4, -1), ValueError, r"\[reshape\] cannot reshape float32\[2, 3\]"),
    (lambda x: x[2], IndexError, r"\[index\] index 2 is out of range for dim 0 of size 2"),
    (lambda x: x[x > 0], TypeError, r"\[index\] how many elements a mask selects"),
    (lambda x: x.view(6), TypeError, r"\[view\] .*x.reshape.*tg.view"),
    (lambda x: x if x.sum() > 0 else -x, RuntimeError, r"\[bool\] .*Python's if.*tg.where"),
    (lambda x: max(x[0, 0], x[0, 1]), RuntimeError, r"\[bool\] .*tg.maximum"),
    (lambda x: float(x[0, 0]), RuntimeError, r"\[item\] .*cannot become a Python number"),
    (lambda x: np.asarray(x), RuntimeError, r"\[numpy\] .*NumPy cannot use it"),
    (lambda x: x * CAPTURED, RuntimeError, r"\[mul\] .*pass it as an argument"),
    (lambda x: CAPTURED * x, RuntimeError, r"\[mul\] .*pass it as an argument"),
    (lambda x: x.flatten().copy_(0), ValueError, r"\[copy_\] cannot write to a reshape"),
    (
        lambda x: 1 // x.to(tg.int32),
        ZeroDivisionError,
        r"\[floor_divide\] integer division by zero",
    ),
    (lambda x: x[x[1, 2].to(tg.int64)], IndexError, r"\[index\] index 5 is out of range .* size 2"),
]


@pytest.mark.parametrize(("body", "builtin", "pattern"), BAD_BODIES)
def test_a_bad_body_is_refused_with_its_line(body, builtin, pattern):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for run in (tg.jit(body), tg.jit(body).reference):
        with pytest.raises(builtin, match=pattern) as caught:
            run(x)
        assert isinstance(caught.value, tg.Error)
        assert str(caught.value).endswith(f"at {__file__}:{body.__code__.co_firstlineno}")
    assert tg.neg(x)[0, 1] == -1  # no trace was left open


def test_nothing_is_written_when_a_later_line_is_bad():
    @tg.jit
    def fill_both(first, second):
        first[...] = 1
        second[...] = 1

    first, second = np.zeros(3), np.zeros(3)
    fill_both(np.zeros(3), np.zeros(3))  # the check must hold on a warm call too
    second.flags.writeable = False
    with pytest.raises(
        tg.InvalidValueError, match=r"\[copy_\] cannot write to array argument 1 .*read-only"
    ):
        fill_both(first, second)
    with pytest.raises(tg.InvalidValueError, match="may share memory"):
        fill_both(first, np.lib.stride_tricks.as_strided(np.zeros(3), (3,), (0,)))
    assert not first.any()
    assert not second.any()


def test_a_traced_value_is_refused_after_its_trace():
    leaked = []
    tg.jit(lambda x: leaked.extend([x, x.shape[0]]))(np.ones((2, 2)))
    tensor, size = leaked
    uses = [
        lambda: tensor + 1,
        lambda: tg.exp(tensor),
        lambda: tensor[0],
        lambda: bool(tensor),
        lambda: size + 1,
        lambda: int(size),
        lambda: tg.zeros(size),
        lambda: tg.jit(lambda x: x * tensor)(np.ones(2)),
        lambda: tg.jit(lambda x: x * size)(np.ones(2)),
        lambda: tg.jit(lambda: tensor)(),
    ]
    for use in uses:
        with pytest.raises(tg.TraceError, match=r"(?s)after its trace had ended.*test_errors.py"):
            use()


def test_the_calculator_refuses_to_read_what_was_never_written():
    @tg.jit
    def half_filled(x):
        out = tg.empty_like(x)
        out[:1] = 0
        return out + x

    with pytest.raises(tg.InvalidValueError, match=r"\[add\] reads an element .* never written"):
        half_filled.verify(np.ones(2))


def test_bad_calls_are_refused():
    function = tg.jit(lambda x: x)
    cycle = []
    cycle.append(cycle)
    calls = [
        (lambda: function(), "needs the argument 'x'"),
        (lambda: function(1, 2), "at most 1 positional"),
        (lambda: function(1, x=2), "two values for 'x'"),
        (lambda: function(cycle), "nests containers"),
        (lambda: function.compile(1, target="tpu"), "unknown target 'tpu'"),
        (lambda: tg.jit(lambda: object())(), "returned a object"),
        (lambda: tg.jit(lambda x: function.reference(x))(np.ones(1)), "inside a jit function"),
        (lambda: tg.jit(3), "needs a Python function"),
        (lambda: tg.jit(dynamic="yes"), "dynamic must be"),
        (lambda: tg.set_num_threads(0), "thread"),
        (lambda: tg.zeros(2**40, 2**40), "too many elements"),
        (lambda: tg.zeros(2**55), "allocate"),
    ]
    for call, part in calls:
        with pytest.raises(tg.Error, match=part):
            call()


def test_a_users_own_exception_passes_through():
    with pytest.raises(KeyError, match="mine"):
        tg.jit(lambda x: {}["mine"])(np.ones(1))


def test_a_missing_compiler_says_what_to_install(fresh_process):
    code = """
        x = np.ones(1)
        try:
            tg.copy_(x, 2)
        except tg.CompileError as error:
            print(error)
        print(x, tg.neg.reference(x))
    """
    for settings in ({"PATH": "/nowhere", "CXX": ""}, {"CXX": "/nowhere/g++"}):
        output = fresh_process(code, **settings)
        assert "install" in output.lower()
        assert output.endswith("[1.] [-1.]")


def test_users_text_never_reaches_a_kernel():
    name = 'x */ "é" %s\n#error'
    namespace = {}
    exec(compile("def f(x): return 1 // x", name, "exec"), namespace)
    namespace["f"].__name__ = name
    function = tg.jit(namespace["f"])
    assert "error" not in function.compile(np.ones(1, int)).kernels[0].source
    with pytest.raises(ZeroDivisionError) as caught:
        function(np.zeros(1, int))
    assert name in str(caught.value)


def test_every_error_is_also_a_builtin():
    errors = [
        kind for kind in vars(tg).values() if inspect.isclass(kind) and tg.Error in kind.__bases__
    ]
    assert len(errors) == 14
    assert all(kind.__bases__[1].__module__ == "builtins" for kind in errors)
