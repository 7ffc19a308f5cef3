"""A method means what its namesake in the caller's library does, or is refused with the fixes."""

import contextlib

import numpy as np
import pytest
import torch

import tegula as tg

LIBRARIES = {"torch": torch.tensor, "numpy": np.array}
VALUES = {
    "x": np.float32([[0.75, 0.25, -0.5], [-1.5, 2.5, 1.25]]),
    "y": np.float32([[2, -1, 0.5], [0.25, 3, 1]]),
    "square": np.float32([[1, 3, 2], [6, 4, 5], [7, 9, 8]]),
    "cube": np.float32(np.arange(12).reshape(2, 1, 6) * 5 % 12),
    "row": np.float32([3, 1, 2]),
    "n": np.int64([[2, 0, 1], [1, 2, 0]]),
    "pair": np.int64([1, 0]),
    "mask": np.array([[True, False, True], [False, False, True]]),
    "flags": np.array([[True, True, False], [False, True, False]]),
}
RECEIVERS = ["x", "cube", "row", "n", "flags"]
# Each is tried on each method. Most fit neither side.
ARGUMENTS = [
    *["", "0", "1", "-1", "2", "None", "0.5", "True", "()", "(0, 1)", "(3, 2)", "(2, 2, 3)"],
    *["0, 1", "1, 0", "1, 1", "2, 1", "3, 2", "-1, 2", "1, True", "1, False", "1, None"],
    *["1, False, True", "2, 1, False", "2, 0, 1", "None, 1", "2, 2, 3"],
    *["y", "n", "mask", "row", "square", "y, y", "y, 2", "mask, y", "mask, 2", "mask, flags"],
    *["1, n", "0, pair", "1, n, y", "1, n, 2", "0, pair, y", "(pair,), y", "(pair,), y, True"],
    *["dim=1", "axis=1", "axis=1, keepdims=True", "dim=1, keepdim=True", "1, ddof=1", "ddof=0"],
    *["1, unbiased=False", "1, correction=0", "min=0", "max=1", "y, alpha=2", "descending=True"],
    *["dim=1, descending=True", "decimals=1", "y, rounding_mode='floor'", "DTYPE", "dtype=DTYPE"],
]
# No line is taken by both.
NEVER_BOTH = {
    "torch": ["bincount", "dequantize", "item", "numpy", "tolist"],
    "numpy": ["dump", "item", "sort", "tolist", "view"],
}


def run(line, library, traced):
    """What the line gives, and its arguments afterwards."""
    names = [name for name in VALUES if name in compile(line, "<line>", "eval").co_names]
    dtype = torch.float64 if library == "torch" else np.float64
    function = eval(f"lambda {', '.join(names)}: {line}", {"DTYPE": dtype, "tg": tg, "np": np})
    arguments = [LIBRARIES[library](VALUES[name]) for name in names]
    return (tg.jit(function).reference if traced else function)(*arguments), arguments


def leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [np.asarray(np.nan if value is None else value)]


def agree(got, expected, library):
    # NumPy promotes by other rules, which the manual states.
    return len(got) == len(expected) and all(
        a.shape == b.shape
        and (a.dtype == b.dtype or library == "numpy")
        and np.allclose(a, b, rtol=1e-5, atol=1e-6, equal_nan=True)
        for a, b in zip(got, expected, strict=True)
    )


def accepted_by(library, name):
    """Each line that the library's own method takes, with its outcome."""
    for call in ["", *(f"({arguments})" for arguments in ARGUMENTS)]:
        for line in (f"{receiver}.{name}{call}" for receiver in RECEIVERS):
            try:
                outcome = run(line, library, traced=False)
            except TypeError:
                break
            except (ValueError, IndexError, RuntimeError):
                continue
            if callable(outcome[0]):
                break
            yield line, outcome


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("library", "theirs"), [("torch", torch.Tensor), ("numpy", np.ndarray)])
def test_what_both_accept_has_one_meaning(library, theirs):
    shared = {name for name in dir(tg.Tensor) if name[0] != "_" and hasattr(theirs, name)}
    compared, different = {"dtype"}, []
    for name in sorted(shared - compared):
        for line, expected in accepted_by(library, name):
            with contextlib.suppress(tg.Error, TypeError):
                if not agree(leaves(run(line, library, traced=True)), leaves(expected), library):
                    different.append(line)
                compared.add(name)
    assert different == []
    assert sorted(shared - compared) == NEVER_BOTH[library]


@pytest.mark.parametrize(
    ("library", "line", "fixes"),
    [
        ("torch", "x.var(1, False)", ["correction=0", "keepdim=True"]),
        ("torch", "tg.var(x, 1, True)", ["keepdim=", "correction="]),
        ("torch", "flags.where(mask, flags)", ["tg.where(b, a, c)", "tg.where(a, b, c)"]),
        ("numpy", "x.var(1)", ["ddof=0", "ddof=1"]),
        ("numpy", "x.max(1)", ["amax", "dim=1"]),
        ("numpy", "x.sort()", ["x[...] = tg.sort(x).values", "write tg.sort(x)"]),
        ("numpy", "x.transpose(0, 1)", ["leave the call out", "x.T"]),
        ("numpy", "x.sum(())", ["leave the call out", "None"]),
    ],
)
def test_two_meanings_are_refused_with_a_fix_for_each(library, line, fixes):
    with pytest.raises(tg.Error) as caught:
        run(line, library, traced=True)
    assert all(part in str(caught.value) for part in [*fixes, "<string>:1"])


@pytest.mark.parametrize(
    ("library", "line", "twin"),
    [
        ("torch", "x.where(mask, y)", None),
        ("torch", "x.where(condition=mask, other=0.5)", None),
        ("torch", "mask.where(x, y)", "x.where(mask, y)"),
        ("torch", "x.var(1, unbiased=False)", None),
        ("torch", "x.size(1) * x.size()[0]", None),
        ("numpy", "x.sum() / x.size", None),
        ("numpy", "x.var(1, ddof=0)", None),
        ("numpy", "x.max(dim=1).values", "x.max(1)"),
    ],
)
def test_one_meaning_is_taken(library, line, twin):
    got, expected = run(line, library, traced=True), run(twin or line, library, traced=False)
    assert agree(leaves(got), leaves(expected), library)


@pytest.mark.parametrize(
    ("test", "refused_for"),
    [
        (lambda x: isinstance(x, torch.Tensor), ["torch"]),
        (lambda x: torch.is_tensor(x), ["torch"]),
        (lambda x: isinstance(x, float | np.ndarray), ["numpy"]),
        (lambda x: isinstance(x, (torch.Tensor, np.ndarray, tg.Tensor)), []),
        (lambda x: isinstance(x, (int, list)), []),
        (lambda x: getattr(x, "is_cpu", False), []),
        (lambda x: hasattr(x, "nbytes"), ["numpy"]),
        (lambda x: hasattr(x, "shape") and not hasattr(x, "keys"), []),
    ],
)
def test_a_test_of_the_arguments_type_has_the_same_answer(test, refused_for):
    f = tg.jit(test)
    for library, make in LIBRARIES.items():
        if library in refused_for:
            with pytest.raises(tg.TraceError, match="a traced tensor"):
                f(make([1.0]))
        else:
            assert f(make([1.0])) == test(make([1.0]))


def test_a_trace_for_one_library_does_not_serve_the_other():
    f = tg.jit(lambda x: x.var(1))
    torch.testing.assert_close(f(torch.tensor(VALUES["x"])), torch.tensor(VALUES["x"]).var(1))
    with pytest.raises(tg.TraceError, match="ddof"):
        f(VALUES["x"])


class TestDTypes:
    def test_pytorchs_are_found_in_sets_and_as_keys(self):
        halves, limits = {torch.float16, torch.bfloat16}, {torch.float16: 3, torch.float32: 5}

        def f(x):
            return x * limits.get(x.dtype, 7) + (x.dtype in halves) + (x.dtype in {tg.float16})

        for dtype, expected in [(torch.float16, 5), (torch.bfloat16, 8), (torch.float32, 5)]:
            assert tg.jit(f).reference(torch.ones((), dtype=dtype)) == expected

    def test_numpys_are_found_in_a_process_without_pytorch(self, fresh_process):
        code = """
            sizes = {np.dtype("float32"): 4}
            print(tg.jit(lambda x: sizes.get(x.dtype, 0)).reference(np.ones(1, np.float32)))
        """
        assert fresh_process(code) == "4"

    def test_a_key_that_would_be_missed_is_refused(self):
        sizes = {np.dtype("float32"): 4}
        with pytest.raises(tg.TraceError, match=r"would not find.*tg\.float32\n.*test_namesakes"):
            tg.jit(lambda x: sizes.get(x.dtype, 0)).reference(VALUES["x"])

    def test_identity_holds_or_is_refused(self):
        assert tg.jit(lambda x: x.dtype is torch.float32).reference(torch.ones(1))
        assert tg.jit(lambda x: torch.ones(1).dtype is tg.float32).reference(torch.ones(1))
        with pytest.raises(tg.TraceError, match="Compare with =="):
            tg.jit(lambda x: x.dtype is torch.float32).reference(VALUES["x"])

    def test_pytorchs_users_keep_the_other_spellings(self):
        def f(x):
            bits = torch.finfo(x.dtype).bits
            return bits * (x.dtype in {tg.float32})

        def g(x):
            return torch.is_floating_point(x) and x.dtype == np.float32

        for function, expected in [(f, 32), (g, True), (lambda x: len(x.dtype.name), 7)]:
            assert tg.jit(function).reference(torch.ones(1)) == expected

    @pytest.mark.parametrize("other", ["'float32'", "'int8'", "'spam'", "float", "np.float32"])
    def test_equality_is_numpys(self, other):
        line = f"x.dtype == {other}"
        assert run(line, "numpy", traced=True)[0] == run(line, "numpy", traced=False)[0]
