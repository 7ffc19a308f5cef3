"""The functions that the folders beside this file hold, for each version of the format.

They were written by the release that brought the version in, and must never be written again:
    TEGULA_ISA=generic python -c "import functions; functions.write('version-2')"
    TEGULA_ISA=generic python -c "import functions; functions.write_model('version-2-model')"
    python -c "import cuda_device, functions; functions.write_cuda('version-2-cuda')"
The last needs tests/python on the path, so that its cubins run on the mock driver too.
"""

import numpy as np

import tegula as tg


def every_step(x, counts, picks, scale, rounds: tg.Size):
    """It has each kind of argument, step and result, and a kernel that checks and prints."""
    tg.check(counts[0] >= 0, "the count is negative")
    for _ in tg.loop(0, rounds):
        x[...] = x * 2
    with tg.when(counts[0] > 1):
        x[...] = x + 1
    tg.print_if(counts[0] == 3, 'a "count" of {} (é)', counts[0])
    picked = tg.empty(picks.shape, dtype=x.dtype)
    for i in tg.parallel(picks.shape[0]):
        tg.print_if(picks[i] == 4, "pick {}", picks[i])
        picked[i] = x[picks[i]] * (scale / 2)
    return picked, tg.arange(counts[0]), x, x.shape[0] + rounds


def arguments(size=5, count=2, picks=(1, 0)):
    return np.arange(size, dtype=np.float32), np.array([count]), np.array(picks), 3.0, 2


def write(folder):
    # An export names the source file in its messages.
    every_step.__code__ = every_step.__code__.replace(co_filename="functions.py")
    tg.jit(every_step, dynamic=True).compile(*arguments()).export(folder)


def running_total(x, table, counts, calls):
    """All but `x` are a model's: a weight, state that is stored, and state that starts as zeros."""
    counts += table[x]
    calls += 1
    return tg.clone(counts), tg.clone(calls)


def write_model(folder, move=np.asarray):
    running_total.__code__ = running_total.__code__.replace(co_filename="functions.py")
    table, counts = np.arange(8, dtype=np.float16).reshape(4, 2), np.array([100, 200], np.float32)
    constants = list(map(move, (table, counts, np.zeros((), np.int64))))
    plan = tg.jit(running_total).compile(move(np.array(0)), *constants)
    plan._export_model(folder, ["x"], ["counts", "calls"], ["table", "counts", ""], constants)


def product(a, b):
    """A library may stand in for its kernel."""
    return a[:, 1:] @ b


def write_cuda(folder):
    product.__code__ = product.__code__.replace(co_filename="functions.py")
    a, b = np.ones((64, 65), np.float32), np.ones((64, 64), np.float32)
    tg.jit(product, dynamic=True).compile(a, b, target="cuda:sm_90").export(folder)
