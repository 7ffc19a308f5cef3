"""Lines of PyTorch as functions of the tensors that they name."""

import math

import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import tegula as tg
from lowering.eager import assert_matches, copies_of


def tensors(batch=4, dtype=torch.float32):
    """All that have a first dim of `batch` may have any other."""
    generator = torch.Generator().manual_seed(batch)

    def normal(*shape):
        return torch.randn(shape, generator=generator).to(dtype)

    return {
        "x": normal(batch, 8),
        "y": normal(batch, 8),
        "h": normal(batch, 6, 8),
        "q": normal(batch, 4, 6, 8),
        "k": normal(batch, 2, 6, 8),
        "images": normal(batch, 4, 9, 10),
        "w": normal(12, 8),
        "b": normal(12),
        "g": normal(8),
        "filters": normal(6, 4, 3, 3),
        "mask": normal(batch, 8) > 0,
        "labels": torch.randint(8, (batch,), generator=generator),
        "ids": torch.randint(12, (batch, 6), generator=generator),
        "i": torch.tensor([0, 2, -1]),
        "eps": 0.125 * batch,
    }


def function_of(lines, **options):
    """The statements are parted by "; ", and the last is the result. Also gives its arguments."""
    *statements, result = lines.split("; ")
    body = "".join(f"    {line}\n" for line in [*statements, f"return {result}"])
    used = compile(f"def f():\n{body}", "<line>", "exec").co_consts[0]
    values = {name: value for name, value in tensors(**options).items() if _names(used, name)}
    scope = {"torch": torch, "F": functional, "math": math, "tg": tg}
    exec(compile(f"def f({', '.join(values)}):\n{body}", "<line>", "exec"), scope)
    return scope["f"], list(values.values())


def _names(code, name):
    inner = [each for each in code.co_consts if isinstance(each, type(code))]
    own = (*code.co_names, *code.co_varnames, *code.co_cellvars)
    return name in own or any(_names(each, name) for each in inner)


def assert_as_eager(traced, function, arguments):
    """Of the results, and of the arguments afterwards."""
    arrays = [each for each in arguments if isinstance(each, torch.Tensor)]

    def run(f, arrays):
        given = iter(arrays)
        result = f(*(next(given) if isinstance(x, torch.Tensor) else x for x in arguments))
        return [*tree_leaves(result), *arrays]

    assert_matches(run(traced, copies_of(arrays)), lambda *each: run(function, each), *arrays)
