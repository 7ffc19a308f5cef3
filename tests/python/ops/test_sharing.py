"""Whether a result shares memory with its source is as without Tegula, or cannot be told."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
import torch

import tegula as tg


def both_ways(lines, make):
    """The results and the argument afterwards, without `jit` and with it."""
    scope = {"tg": tg, "torch": torch}
    exec("def f(x):\n" + "".join(f"    {line}\n" for line in lines.split("; ")), scope)
    for f in (scope["f"], tg.jit(scope["f"]).reference):
        x = make(np.arange(6, dtype=np.float32).reshape(2, 3))
        yield np.asarray(f(x)).tolist(), x.tolist()


@pytest.mark.parametrize(
    ("make", "lines", "fix"),
    [
        (torch.tensor, "y = x.flatten(); x *= 2; return y + 0", "alias=True"),
        (torch.tensor, "y = x.reshape(3, 2).T; x[0] = 9; return y", "alias=True"),
        (torch.tensor, "y = x.float(); y *= 2; return x + 0", "the tensor itself"),
        (torch.tensor, "y = x.to(torch.float32); y[0] = 7; return y", "the tensor itself"),
        (torch.tensor, "y = +x; x += 1; return y", "the tensor itself"),
        (torch.tensor, "y = x[0].expand(4, 3); x += 1; return y.sum()", "broadcast"),
        (torch.tensor, "h = x * 2; y = h.float().float(); y += 1; return h", "the tensor itself"),
        (np.array, "y = x.reshape(6); x += 1; return y", "alias=True"),
        (np.array, "a = x[0, 0]; x[0, 0] = x[0, 1]; x[0, 1] = a; return x", r"x\[i, \.\.\.\]"),
        (np.array, "total = x[0, 0]; total += x[0, 1]; return total", r"x\[i, \.\.\.\]"),
    ],
)
def test_a_difference_that_would_show_is_refused(make, lines, fix):
    with pytest.raises(tg.TraceError, match=rf"(?s){fix}.*clone.*<string>:\d.*<string>:\d"):
        list(both_ways(lines, make))


@pytest.mark.parametrize(
    ("make", "lines"),
    [
        (torch.tensor, "y = x.flatten().sum(); x *= 2; return y"),
        (torch.tensor, "y = x.flatten().clone(); x *= 2; return y"),
        (torch.tensor, "y = x.T.flatten(); x *= 2; return y"),
        (torch.tensor, "y = x[0].flatten(); x[1] = 0; return y"),
        (torch.tensor, "y = x.to(torch.float64); y *= 2; return y"),
        (torch.tensor, "y = (x * 2).float(); y += 1; return y"),
        (torch.tensor, "y = x.float(); y *= 2; x.copy_(y); return x + y"),
        (torch.tensor, "a = x[0, 0]; x[0, 0] = x[0, 1]; x[0, 1] = a; return x"),
        (np.array, "y = x.flatten(); x *= 2; return y"),
        (np.array, "y = +x; x += 1; return y"),
        (np.array, "x[0, 0] += x[0, 1]; return x[0, 0]"),
        (np.array, "a = x[0, 0, ...]; x[0, 0] = 5; return a"),
    ],
)
def test_one_that_cannot_show_is_not(make, lines):
    expected, got = both_ways(lines, make)
    assert got == expected


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    "reshaped",
    [
        "x.reshape(-1)",
        "x.reshape(x.shape[0], -1)",
        "x[:, -1].reshape(-1)",
        "x[:, :, ::2].reshape(-1, 1)",
        "x[:, 1:].reshape(x.shape[2], -1)",
        "x[:, None, :2].reshape(-1, x.shape[2])",
    ],
)
@pytest.mark.filterwarnings("ignore::tegula.RecompileWarning")
def test_a_reshape_of_an_argument_is_refused_exactly_where_it_is_a_view(make, reshaped):
    reshape = eval(f"lambda x: {reshaped}")

    # One function for all, so that a trace must not serve a layout that it is wrong for.
    @tg.jit
    def f(x):
        y = reshape(x)
        x[...] = 0
        return y + 0

    for shape in itertools.product([4, 2, 1], repeat=3):
        for order in itertools.permutations(range(3)):
            memory = np.arange(1.0, 1 + math.prod(shape)).reshape(shape)
            x = make(memory.transpose(order))
            expected = np.asarray(reshape(x))
            if np.shares_memory(expected, memory):
                with pytest.raises(tg.TraceError, match="this result is a copy here"):
                    f.reference(x)
            else:
                assert f.reference(x).tolist() == expected.tolist()


VIEWS = {
    "tg.transpose(x, 0, 2)": "x.swapaxes(0, 2)",
    "tg.permute(x, 1, 0, 2)": "x.swapaxes(0, 1)",
    "tg.unsqueeze(x, 1)": "x[:, None]",
    "tg.squeeze(x[:, :1])": "x[:, 0]",
    "tg.split(x, 2, 2)[1]": "x[:, :, 2:]",
    "tg.split(x, [1, 0, 1])[1]": "x[1:1]",
    "tg.chunk(x, 2, 1)[1]": "x[:, 2:]",
    "tg.view(x, (1, 2, 2), (1, 1, 0))": "x[1:, 1:3, :2]",
    "tg.view(x, (2, 2, 2), (0, 2, 2))": "x[:, 2:, 2:]",
    "tg.reshape(x[0, :, :1], (1, 3), alias=True)": "x[0, None, :, 0]",
}
ARRAYS = {
    "numpy": lambda: np.arange(48.0).reshape(2, 3, 8)[::-1, :, 1::2],
    "bfloat16": lambda: np.arange(24).astype(ml_dtypes.bfloat16).reshape(2, 3, 4),
    "torch": lambda: torch.arange(72.0).reshape(3, 3, 8)[1:, :, 1::2],
}


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize(("ours", "theirs"), VIEWS.items())
def test_a_write_through_a_view_of_a_real_array_reaches_it(kind, ours, theirs):
    x, twin = ARRAYS[kind](), ARRAYS[kind]()
    with tg.no_compile():
        view = eval(ours, {"tg": tg, "x": x})
    expected = eval(theirs, {"x": twin})
    assert type(view) is type(x)
    assert view.tolist() == expected.tolist()
    view[...] = expected[...] = -1
    assert x.tolist() == twin.tolist()


def test_a_view_that_cannot_reach_its_source_is_read_only():
    fixed = np.arange(6.0).reshape(2, 3)
    swapped = fixed.astype(">f8")
    fixed.flags.writeable = False
    for x in (fixed, swapped):
        view = tg.transpose(x, 0, 1)
        assert view.tolist() == x.T.tolist()
        assert not view.flags.writeable
